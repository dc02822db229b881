# The one pipeline: `pcadetect run`, the Slicer module and `python -m monai.bundle run` all run this file.
imports:
  - $import pathlib

# dataset_dir: a DICOM directory or zip, a directory of volume files, or one with a directory for each case.
# Or else volume files in t2, adc and hbv.
dataset_dir: null
t2: null
adc: null
hbv: null
output_dir: null
overwrite: false
psa: null
age: null
history: null
# Every other field of pcadetect.request.Request is an id too, as in --zones ./zones.nrrd, or a key of options.
options: {}
device: auto

bundle_root:
  _target_: pcadetect.paths.get_bundle_root
models_dir: $pathlib.Path(@bundle_root) / 'models'

network_def:
  _target_: pcadetect.networks.ensembles.AnatomyNet
detector_def:
  _target_: pcadetect.networks.ensembles.DetectorNet

min_certainty: 0.3
min_gland_ml: 5

# The steps of the stage FindZones, for tools that run network_def alone. They load models/model.pt into it.
preprocessing:
  _target_: Compose
  transforms:
    - _target_: pcadetect.bundle.transforms.LoadT2d
      keys: image
    - _target_: pcadetect.bundle.transforms.ToNetworkGridd
      keys: image
dataset:
  _target_: Dataset
  data:
    _target_: pcadetect.bundle.dataset.list_t2_images
    dataset_dir: "@dataset_dir"
  transform: "@preprocessing"
inferer:
  _target_: pcadetect.bundle.transforms.AnatomyInferer
  device: "@device"
postprocessing:
  _target_: Compose
  transforms:
    - _target_: pcadetect.bundle.transforms.ExtractZonesd
      keys: pred
      image_key: image
      min_certainty: "@min_certainty"
      min_gland_ml: "@min_gland_ml"

anatomy_model:
  _target_: pcadetect.stages.networks.TrainedNetwork
  name: anatomy
  network: "@network_def"
  directory: "@models_dir"
detector_model:  # MONAI Label reserves the id detector.
  _target_: pcadetect.stages.networks.TrainedNetwork
  name: detector
  network: "@detector_def"
  directory: "@models_dir"
model_store:
  _target_: pcadetect.stages.models.ModelStore
  directory: "@models_dir"

pipeline:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: pcadetect.stages.study.ReadStudy
    - _target_: pcadetect.stages.anatomy.FindZones
      model: "@anatomy_model"
      min_certainty: "@min_certainty"
      warning_certainty: 0.55
      min_gland_ml: "@min_gland_ml"
    - _target_: pcadetect.stages.diffusion.PrepareDiffusion
    - _target_: pcadetect.stages.detection.MapLikelihood
      model: "@detector_model"
    - _target_: pcadetect.stages.lesions.FindLesions
      models: "@model_store"
    - _target_: pcadetect.stages.reading.ApplyReading
    - _target_: pcadetect.stages.radiomics.MeasureRadiomics
    - _target_: pcadetect.stages.auxiliary_predictions.ScoreSlices
      models: "@model_store"
    - _target_: pcadetect.stages.auxiliary_predictions.PredictAuxiliary
      models: "@model_store"
      always: [radiomics, pradhc, grade]
    - _target_: pcadetect.stages.evidence.JoinEvidence
      models: "@model_store"
    - _target_: pcadetect.stages.calibration.ApplyCalibration
    - _target_: pcadetect.stages.enhancement.MeasureEnhancement
    - _target_: pcadetect.stages.signing.SignOff
    - _target_: pcadetect.stages.priors.ComparePriors
    - _target_: pcadetect.stages.writing.WriteResult

evaluator:
  _target_: pcadetect.bundle.run.BundleRun
  pipeline: "@pipeline"
  device: "@device"
  parser:
    _target_: pcadetect.bundle_arguments.get_calling_parser

run:
  - $@evaluator.run()
