# Trains and cross-validates the anatomy network. `pcadetect train anatomy` runs this file.
dataset_dir: null  # a cohort table or a public data set
cohorts: "@dataset_dir"  # or a list of them
expert_cohorts: []  # further cohorts, whose masks experts drew
output_dir: null
device: auto
seed: 0
start_from: null  # a model folder, or shipped, to fine-tune
reseat_masks: false  # with start_from
public_ids: false
steps: $4500 if @start_from is None else 800

bundle_root:
  _target_: pcadetect.paths.get_bundle_root
network_def:  # The architecture, for tools that load models/model.pt. Changing it does not change the training.
  _target_: pcadetect.networks.ensembles.AnatomyNet

augmentation:
  _target_: pcadetect.transforms.anatomy_patches.Augmentation
  zoom: 1.55
  degrees: 14
  bend: 3.5
  tumour_probability: 0.15
  scanner_probability: 0.65
  transform: null  # a Compose of dictionary transforms, on the keys image and label

task:
  _target_: pcadetect.methods.anatomy.training.AnatomyTask
  patch_size: 80
  expert_weight: 2
  augmentation: "@augmentation"
  register_masks: "@reseat_masks"

loss:
  _target_: pcadetect.networks.losses.ZoneLoss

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
  batch_size: 16
  inferer: "@train#inferer"

train:
  dataset:
    _target_: pcadetect.methods.anatomy.training.AnatomyCohorts
    cohorts: "@cohorts"
    expert_cohorts: "@expert_cohorts"
  inferer:
    _target_: pcadetect.methods.segmentation.fitting.TrainingInferer
  trainer:
    _target_: pcadetect.methods.anatomy.training.AnatomyTraining
    task: "@task"
    fitter: "@fitter"
    dataset: "@train#dataset"
    max_epochs: 1  # of `steps` batches each
    output_dir: "@output_dir"
    device: "@device"
    seed: "@seed"
    start_from: "@start_from"
    public_ids: "@public_ids"
training: "@train#trainer"

initialize:
  - _target_: pcadetect.bundle_arguments.check_config_ids
    config_name: train.yaml

run:
  - $@training.run()
