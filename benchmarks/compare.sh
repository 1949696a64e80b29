#!/usr/bin/env bash
# The comparison in docs/comparison.md: one hour per run on two cores. It resumes an interrupted run.
# Usage: benchmarks/compare.sh DATA [--report-only], where DATA contains busi/, breast/ and bus_uclm/.
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."

resunet=multiscale_resunet_segmentation
fcos=sbe_fcos_detection+width=128
# An ablation gets as many epochs as its method had.
skunet_schedule=max_epochs=90+max_minutes=null
fcos_schedule=max_epochs=44+max_minutes=null
sonolesion compare \
    skunet_segmentation+$skunet_schedule \
    $resunet $resunet+fusion=single $resunet+fusion=and $resunet+fusion=or $resunet+skip_empty=true \
    bgmnet_segmentation+width=64 \
    r2attunet_segmentation \
    se_unet_segmentation \
    skunet_segmentation+selective=false+$skunet_schedule \
    skunet_segmentation+grouped=false+$skunet_schedule \
    $fcos $fcos+enhancement=clahe+$fcos_schedule $fcos+enhancement=none+$fcos_schedule \
    --data "$data/busi" --external "$data/breast" --output benchmarks/comparison \
    --with short_run "segmenter_dataset_dir=$data/bus_uclm" "${@:2}"
python benchmarks/update_docs.py
