"""The table of methods. The commands, `Request` and the Slicer settings derive their names from it."""

from typing import Literal, NamedTuple

_CLASSIFIER_OPTIONS = ("set", "overwrite", "patients", "patient-pattern")


class MethodSpec(NamedTuple):
    """What can be known of a method without importing it."""

    class_path: str
    """`module.Class`, relative to `pcadetect.methods`."""
    shipped: bool = False
    """Whether the bundle has a model of this name."""
    for_slides: bool = False
    """Whether it takes H&E slides. A run uses every other shipped model."""
    variants: tuple[str, ...] = ()
    """The names of further shipped models of this method."""
    on_request: bool = False
    """Whether a run uses it only if `Request.opinions` names it."""
    backbone: str | None = None
    """The ImageNet backbone of its shipped model."""
    weights_file: str | None = None
    """Set for a segmentation network, whose card is `<name>.json` and not `model.json`."""
    trainer_path: str = "workflows.training.train_model"
    """`module.function`, relative to `pcadetect`."""
    train_options: tuple[str, ...] = _CLASSIFIER_OPTIONS
    """Which of the method-dependent options of `train` it takes. With `set`, it validates any setting."""
    evaluate_options: tuple[str, ...] = ("seed", "positive", "patients", "patient-pattern")
    parallelism: Literal["default", "optional", "unsupported"] = "optional"
    """Whether `compare` runs its folds in worker processes."""


def _create_network_spec(class_path: str, weights_file: str, *train_options: str) -> MethodSpec:
    return MethodSpec(
        class_path,
        shipped=True,
        weights_file=weights_file,
        trainer_path="workflows.network_training.train_network",
        train_options=("steps", "from", *train_options),
        evaluate_options=(),
    )


METHOD_SPECS = {
    # The bundle specification requires the main network's file to be `model.pt`.
    "anatomy": _create_network_spec(
        "anatomy.method.AnatomyMethod", "model.pt", "reseat-masks", "expert-masks"
    ),
    "detector": _create_network_spec("detector.method.DetectorMethod", "detector.pt"),
    "radiomics": MethodSpec("radiomics.method.Radiomics", shipped=True, parallelism="default"),
    "grade": MethodSpec("radiomics.method.Grade", shipped=True, parallelism="default"),
    "pradhc": MethodSpec("cnn.pradhc.Pradhc", shipped=True, backbone="efficientnet-b0"),
    "deep-stack": MethodSpec("cnn.deep_stack.DeepStack", shipped=True, on_request=True, backbone="resnet50"),
    "fuzzy-knn": MethodSpec(
        "cnn.fuzzy_knn.FuzzyKnnMethod", shipped=True, on_request=True, backbone="efficientnet-b3"
    ),
    # Its folds share their nested detectors, so they cannot run in parallel.
    "significance": MethodSpec(
        "significance.method.Significance",
        shipped=True,
        train_options=(*_CLASSIFIER_OPTIONS, "steps"),
        parallelism="unsupported",
    ),
    "clinical": MethodSpec("tabular.clinical.Clinical", shipped=True, variants=("clinical-pirads",)),
    "report-text": MethodSpec("tabular.report_text.ReportText"),
    "nuclei": MethodSpec(
        "histology.nuclei.NucleiMethod",
        shipped=True,
        for_slides=True,
        trainer_path="workflows.nuclei_training.train_nuclei",
        train_options=("steps", "overwrite"),
        evaluate_options=("seed",),
    ),
    "histology": MethodSpec(
        "histology.method.Histology",
        for_slides=True,
        train_options=("set", "steps", "overwrite"),
        evaluate_options=("seed",),
    ),
}

METHOD_BY_SHIPPED_MODEL = {
    model: name for name, spec in METHOD_SPECS.items() if spec.shipped for model in (name, *spec.variants)
}
SHIPPED_MODELS = tuple(METHOD_BY_SHIPPED_MODEL)
CALIBRATION, CALIBRATION_FILE = "calibration", "calibration.json"
"""The name and the file of a site's calibration model, which is no method and is never shipped."""
RUN_MODELS = (
    *(model for model, name in METHOD_BY_SHIPPED_MODEL.items() if not METHOD_SPECS[name].for_slides),
    CALIBRATION,
)
"""The valid keys of `Request.models`."""
AUXILIARY_METHODS = tuple(name for name, spec in METHOD_SPECS.items() if spec.on_request)
"""The valid items of `Request.opinions`."""
BACKBONE_BY_METHOD = {name: spec.backbone for name, spec in METHOD_SPECS.items() if spec.backbone}
WEIGHTS_BY_NETWORK = {name: spec.weights_file for name, spec in METHOD_SPECS.items() if spec.weights_file}
