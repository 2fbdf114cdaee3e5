#!/usr/bin/env bash
# The study of Parmar & Walden on a cohort of your own: three 3D networks on one split, their
# ensembles and saliency maps, then five-fold cross-validation.
#
#   parmar_study.sh BIDS_DIR OUT_DIR [options for adflow-model train...]
#
# Run it again to resume. ENGINE=spm segments with SPM12, as the paper did. RECIPE=parmar-small
# suits a CPU. The figures are in OUT_DIR/paper.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 BIDS_DIR OUT_DIR [options for adflow-model train...]" >&2
    exit 2
fi
dataset=$1
out=$2
shift 2

# A scan that cannot be read is named (exit status 3), and should not stop the study.
adflow "$dataset" "$out/derivatives" participant --engine "${ENGINE:-fast}" --model none ||
    (($? == 3))

study() {
    local name=$1
    shift
    adflow-model train "$out/derivatives" "$out/models/$name" \
        --recipe "${RECIPE:-parmar}" --labels "$dataset" --cache-dir "$out/cache" "$@"
    adflow-model evaluate "$out/derivatives" "$out/evaluation-$name" \
        --model "$out/models/$name" --labels "$dataset" --saliency
}
study parmar "$@"
study parmar-cv --set split.test=0.2 split.trials=5 split.rotate_test=true "$@"

adflow-model paper parmar "$out/evaluation-parmar" "$out/evaluation-parmar-cv" "$out/paper"
