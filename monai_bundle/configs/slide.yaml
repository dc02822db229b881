# Analyses one H&E slide or tile. `pcadetect slide` and the Slicer module run this file.
image: null
output_dir: null
microns_per_pixel: null  # by default, the file's
model: null  # a directory that `pcadetect train histology` wrote
nuclei_model: null  # by default, the shipped one
overwrite: false
device: auto

analysis:
  _target_: pcadetect.workflows.slides.SlideRun
  image: "@image"
  output_dir: "@output_dir"
  microns_per_pixel: "@microns_per_pixel"
  model: "@model"
  nuclei_model: "@nuclei_model"
  overwrite: "@overwrite"
  device: "@device"

initialize:
  - _target_: pcadetect.bundle_arguments.check_config_ids
    config_name: slide.yaml

run:
  - $@analysis.run_or_exit()
