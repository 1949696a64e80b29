# Score the pipeline of inference.yaml on held-out images. "" lists the shared settings: see docs/evaluation.md.
"": {dataset_dir, output_dir, checkpoint, threshold, fold, skip_bad_files, mask_labels, split_file, manifest,
  include_secondary_captures, diagnoses, diagnosis_column, diagnosis_map, by, batch_size, runtime, device}
bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: bgmnet_segmentation}
settings: {_target_: sonolesion.bundle.EvaluationSettings.load, bundle_root: "@bundle_root",
  dataset_dir: "@dataset_dir", output_dir: "@output_dir", checkpoint: "@checkpoint", threshold: "@threshold",
  fold: "@fold", skip_bad_files: "@skip_bad_files", mask_labels: "@mask_labels", split_file: "@split_file",
  manifest: "@manifest", include_secondary_captures: "@include_secondary_captures", diagnoses: "@diagnoses",
  diagnosis_column: "@diagnosis_column", diagnosis_map: "@diagnosis_map", by: "@by", batch_size: "@batch_size",
  runtime: "@runtime", device: "@device"}
pipeline: {_target_: sonolesion.bundle.load_pipeline, settings: "@settings"}
network_def: $@pipeline.network_def
network: $@pipeline.network
preprocessing: $@pipeline.preprocessing
inferer: $@pipeline.inferer
postprocessing: $@pipeline.postprocessing
evaluation_run: {_target_: sonolesion.evaluation.builders.build_evaluation_run, settings: "@settings"}
dataset: {_target_: sonolesion.inference.stream.ViewStream, data: "@evaluation_run", transform: "@preprocessing"}
handlers: []
evaluator: {_target_: sonolesion.inference.builders.build_evaluator, settings: "@settings", dataset: "@dataset",
  network: "@network", inferer: "@inferer", postprocessing: "@postprocessing", val_handlers: "@handlers"}
evaluation: &steps [{_target_: sonolesion.bundle.start_run}, $@settings.require_paths(), $@evaluator.run(),
  $@evaluation_run.finish()]
run: *steps
