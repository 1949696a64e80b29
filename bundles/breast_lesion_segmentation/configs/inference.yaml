# The pipeline of the default model. "" lists the shared settings: see docs/inference.md.
"": {dataset_dir, output_dir, checkpoint, threshold, formats, spacing_mm, include_secondary_captures, image_size,
  manifest, batch_size, runtime, device, zoom_size}
max_windows: {default: 2, min: 0, description: The maximum number of zoomed second passes per image}
key_frame_interval: {default: 7, min: 1, description: The number of a cine's frames that may share one first pass}
precision: {default: auto, choices: [auto, float32, bfloat16, int8],
  description: int8 applies to the second pass; auto selects it in OpenVINO on x86-64}

network_def: {_target_: sonolesion.networks.LesionViT, depth: $@settings.depth, variant: $@settings.variant}
preprocessing: {_target_: sonolesion.inference.builders.build_zoom_preprocessing, image_size: $@settings.image_size}
inferer: {_target_: sonolesion.engines.ZoomInferer, image_size: $@settings.image_size, zoom_size: $@settings.zoom_size,
  max_windows: $@settings.max_windows, key_frame_interval: $@settings.key_frame_interval}
postprocessing: {_target_: sonolesion.engines.TransformChain, transforms: [
  {_target_: sonolesion.engines.ScoreLesionsd, network: "@network", threshold: $@settings.threshold}]}

bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: breast_lesion_segmentation}
settings: {_target_: sonolesion.bundle.InferenceSettings.load, bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  output_dir: "@output_dir", checkpoint: "@checkpoint", threshold: "@threshold", formats: "@formats",
  spacing_mm: "@spacing_mm", include_secondary_captures: "@include_secondary_captures", image_size: "@image_size",
  manifest: "@manifest", batch_size: "@batch_size", runtime: "@runtime", device: "@device", zoom_size: "@zoom_size",
  max_windows: "@max_windows", key_frame_interval: "@key_frame_interval", precision: "@precision"}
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
