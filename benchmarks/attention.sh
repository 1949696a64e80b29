#!/usr/bin/env bash
# The attention analysis in SK-U-Net's model card. Usage: benchmarks/attention.sh DATA, as for compare.sh.
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."
configs=bundles/skunet_segmentation/configs
python -m monai.bundle run evaluation --config_file "['$configs/evaluate.yaml','$configs/attention.yaml']" \
    --dataset_dir "['$data/busi','$data/breast']" --output_dir runs/attention
cp runs/attention/attention.csv benchmarks/attention.csv
