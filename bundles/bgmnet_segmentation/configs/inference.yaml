# The pipeline of BGM-Net. "" lists the shared settings: see docs/inference.md.
"": {dataset_dir, output_dir, checkpoint, threshold, formats, spacing_mm, include_secondary_captures, image_size,
  manifest, batch_size, runtime, device}

network_def: {_target_: sonolesion.networks.BGMNet, encoder: $@settings.encoder, width: $@settings.width,
  boundary: $@settings.boundary, multiscale: $@settings.multiscale}
preprocessing: {_target_: sonolesion.inference.builders.build_preprocessing, size: $@settings.image_size}
inferer: {_target_: sonolesion.engines.SinglePassInferer}
postprocessing: {_target_: sonolesion.engines.build_lesion_postprocessing, network: "@network",
  min_confidence: $@settings.threshold}

bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: bgmnet_segmentation}
settings: {_target_: sonolesion.bundle.InferenceSettings.load, bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  output_dir: "@output_dir", checkpoint: "@checkpoint", threshold: "@threshold", formats: "@formats",
  spacing_mm: "@spacing_mm", include_secondary_captures: "@include_secondary_captures", image_size: "@image_size",
  manifest: "@manifest", batch_size: "@batch_size", runtime: "@runtime", device: "@device"}
network: {_target_: sonolesion.bundle.load_network, network: "@network_def", settings: "@settings"}
pipeline: {_target_: sonolesion.bundle.Pipeline, settings: "@settings", network_def: "@network_def",
  network: "@network", preprocessing: "@preprocessing", inferer: "@inferer", postprocessing: "@postprocessing"}
inference_run: {_target_: sonolesion.inference.builders.build_inference_run, pipeline: "@pipeline"}
dataset: {_target_: sonolesion.inference.stream.ViewStream, data: "@inference_run", transform: "@preprocessing"}
handlers: []
evaluator: {_target_: sonolesion.inference.builders.build_evaluator, settings: "@settings", dataset: "@dataset",
  network: "@network", inferer: "@inferer", postprocessing: "@postprocessing", val_handlers: "@handlers"}
inference: &steps [{_target_: sonolesion.bundle.start_run}, $@settings.require_paths(),
  {_target_: sonolesion.inference.builders.run_inference, run: "@inference_run", evaluator: "@evaluator"}]
run: *steps
