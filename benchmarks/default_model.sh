#!/usr/bin/env bash
# Train and score the default model. It resumes an interrupted run, and replaces the shipped weights.
# Usage: benchmarks/default_model.sh DATA. DATA holds busi/, bus_uclm/, breast/ and BUSBRA/; other_organs/ and fetal/, whose
# files default_model/other_organs.csv lists; and initial_weights/, a copy of this bundle's models/ from release 0.4.0.
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."
results=benchmarks/default_model
datasets=("$data/busi" "$data/bus_uclm" "$data/breast" "$data/BUSBRA")

[ -e runs/default/training.json ] || sonolesion train breast_lesion_segmentation "${datasets[@]/#/--data=}" \
    --output runs/default "checkpoint=$data/initial_weights" "other_organ_dir=$data/other_organs" \
    max_epochs=4 learning_rate=0.0005 val_interval=1000
python benchmarks/ship.py runs/default

sonolesion evaluate "${datasets[@]/#/--data=}" --output runs/default/scores precision=float32
cp runs/default/scores/per_image.csv $results/shipped
python benchmarks/default_model_checks.py prompts $results/shipped/prompts.csv "${datasets[@]:0:3}"
python benchmarks/default_model_checks.py validation $results/shipped/validation.csv "${datasets[@]}"
python benchmarks/default_model_checks.py organs $results/shipped/organs.csv "$data/fetal"

# The initial weights have not seen BUS-BRA. Keep the header and the rows of fold 0.
sonolesion evaluate --data "$data/BUSBRA" --checkpoint "$data/initial_weights" --output runs/initial precision=float32
awk -F, 'NR == FNR { is_held_out[$2]; next } $2 in is_held_out' $results/shipped/per_image.csv runs/initial/per_image.csv \
    > $results/without_bus_bra/per_image.csv
python benchmarks/update_docs.py
