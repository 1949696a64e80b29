# List this after a segmentation bundle's inference.yaml or evaluate.yaml to let six scales vote.
fusion: dominant  # or: and, or
inferer: {_target_: sonolesion.engines.ScaleVotingInferer, fusion: "@fusion"}
