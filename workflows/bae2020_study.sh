#!/usr/bin/env bash
# The study of Bae et al. (2020) on two cohorts of your own: five trials of five folds on each,
# tested within each cohort and on the other.
#
#   bae2020_study.sh FIRST_BIDS_DIR SECOND_BIDS_DIR OUT_DIR [options for adflow-model train...]
#
# Both datasets need diagnosis, age and sex, and different Names in dataset_description.json.
# Run it again to resume. ENGINE=fast trades the paper's ANTs registration for speed, and
# RECIPE=bae2020-small the paper's size. The tables are in OUT_DIR/paper.
set -euo pipefail

if (($# < 3)); then
    echo "usage: $0 FIRST_BIDS_DIR SECOND_BIDS_DIR OUT_DIR [options for adflow-model train...]" >&2
    exit 2
fi
datasets=("$1" "$2")
names=(first second)
out=$3
shift 3

for i in 0 1; do
    # A scan that cannot be read is named (exit status 3), and should not stop the study.
    adflow "${datasets[i]}" "$out/derivatives-${names[i]}" participant --engine "${ENGINE:-ants}" --model none ||
        (($? == 3))
    adflow-model train "$out/derivatives-${names[i]}" "$out/models/${names[i]}" \
        --recipe "${RECIPE:-bae2020}" --labels "${datasets[i]}" "$@"
done

# On its own cohort a model is scored on each trial's test set (Table 1); on the other, on everyone (Table 2).
for i in 0 1; do
    adflow-model evaluate "$out/derivatives-${names[i]}" "$out/tested-on-${names[i]}" \
        --model "$out/models/first" "$out/models/second" --labels "${datasets[i]}"
done

# Every test between the two, DeLong's among them, and then the paper's three tables.
adflow-model compare "$out/tested-on-first" "$out/tested-on-second" --out-dir "$out/comparison"
adflow-model paper bae2020 "$out/tested-on-first" "$out/tested-on-second" "$out/paper"
