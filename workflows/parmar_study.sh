#!/usr/bin/env bash
# The study of Parmar & Walden on a cohort of your own: three 3D networks on one split, their
# ensembles and saliency maps, then five-fold cross-validation.
#
#   parmar_study.sh BIDS_DIR OUT_DIR [options for adflow-model train...]
#
# Run it again to resume. ENGINE=spm segments with SPM12, as the paper did.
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

for recipe in parmar parmar-cv; do
    adflow-model train "$out/derivatives" "$out/models/$recipe" \
        --recipe "$recipe" --labels "$dataset" --cache-dir "$out/cache" "$@"
    adflow-model evaluate "$out/derivatives" "$out/evaluation-$recipe" \
        --model "$out/models/$recipe" --labels "$dataset" --saliency
done
