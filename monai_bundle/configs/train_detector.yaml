# Trains and cross-validates the detector. `pcadetect train detector` runs this file.
cohorts: null  # a cohort table or a public data set, or a list of them
output_dir: null
device: auto
seed: 0
start_from: null  # a model folder, or shipped, to fine-tune
public_ids: false
steps: 800

task:
  _target_: pcadetect.methods.detector.training.DetectorTask
  patch_size: 40
  cancer_share: 0.2
  planted_share: 0.35
  false_lesions_per_study: 0.75

loss:
  _target_: pcadetect.methods.detector.loss.PeakLoss
  cancer_weight: 4.0
  peak_weight: 0.15

optimizer:
  _target_: pcadetect.networks.optimiser.ConvMuon
  _mode_: callable
  lr: $0.008 if @start_from is None else 0.004
  weight_decay: 0.05

fitter:
  _target_: pcadetect.methods.segmentation.fitting.Fitter
  loss: "@loss"
  optimizer: "@optimizer"
  steps: "@steps"
  batch_size: 32

training:
  _target_: pcadetect.methods.segmentation.training.CrossValidation
  task: "@task"
  fitter: "@fitter"
  cohorts: "@cohorts"
  output_dir: "@output_dir"
  device: "@device"
  seed: "@seed"
  start_from: "@start_from"
  public_ids: "@public_ids"

initialize:
  - _target_: pcadetect.bundle_arguments.check_config_ids
    config_name: train_detector.yaml

run:
  - $@training.run()
