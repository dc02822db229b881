# Tests the pipeline, or one model, on a labelled cohort, as `pcadetect evaluate` does.
dataset_dir: null  # a cohort table, or a public data set
output_dir: null
model: pipeline  # or a shipped model's name, such as anatomy, or a model directory
skip_seen: false
overwrite: false
workers: null
device: auto
seed: 0

evaluator:
  _target_: pcadetect.bundle.evaluation.BundleEvaluation
  model: "@model"
  cohort: "@dataset_dir"
  output_dir: "@output_dir"
  options:
    skip_seen: "@skip_seen"
    overwrite: "@overwrite"
    workers: "@workers"
    device: "@device"
    seed: "@seed"

initialize:  # It can be given alone, or after train.yaml as other bundles' evaluate.json is.
  - _target_: pcadetect.bundle_arguments.check_config_ids
    config_name: evaluate.yaml
    base_name: train.yaml

run:
  - $@evaluator.run()
