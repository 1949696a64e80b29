# List this after evaluate.yaml to also write attention.csv: each block's mean attention, and its correlation with lesion area.
+handlers: [{_target_: sonolesion.evaluation.attention.AttentionAnalysis, network: "@network", output_dir: $@settings.output_dir}]
settings#runtime: pytorch  # the analysis reads the output of inner layers
