# PRADHC with its paper's settings: every layer learns, and one split tests on 30% of the patients.
# Other methods run from this file too: --method deep-stack --options '{}' --test_share None
cohorts: null  # a cohort table or a class folder, or a list of them
output_dir: null
device: auto
seed: 0

method: pradhc
test_share: 0.3
options:
  supervision: slice
  size: 224
  frozen: 0
  epochs: 15
  learning_rate: 0.0001
  batch_size: 64

training:
  _target_: pcadetect.workflows.bundle_training.BundleTraining
  method: "@method"
  cohorts: "@cohorts"
  output_dir: "@output_dir"
  options: "@options"
  test_share: "@test_share"
  device: "@device"
  seed: "@seed"

initialize:
  - _target_: pcadetect.bundle_arguments.check_config_ids
    config_name: train_pradhc.yaml

run:
  - $@training.run()
