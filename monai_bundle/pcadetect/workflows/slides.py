"""`slide`. The command line, the worker and `python -m monai.bundle run` all run `slide.yaml`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from pcadetect.contract import slide_layout
from pcadetect.errors import InputError, exit_on_input_error
from pcadetect.export.slide.files import write_slide_files
from pcadetect.export.slide.report import SCORE_PLOT
from pcadetect.filesystem.outputs import check_output_directory, stage_outputs
from pcadetect.methods.base import BaseMethod
from pcadetect.methods.follow_up import apply_risk_offset
from pcadetect.methods.histology.analysis import Progress, analyse_slide
from pcadetect.methods.histology.method import Histology
from pcadetect.methods.histology.nuclei import NucleiMethod
from pcadetect.methods.histology.reader import open_slide
from pcadetect.methods.model_storage import Model, load_model, read_card
from pcadetect.paths import get_bundle_root, parse_config_path


@dataclass
class SlideRun:
    """The fields are the ids of `slide.yaml`."""

    image: Path
    output_dir: Path
    microns_per_pixel: float | None
    model: Path | None
    nuclei_model: Path | None
    overwrite: bool
    device: str

    def run(self, progress: Progress = lambda label, fraction: None) -> dict[str, Any]:
        """Write the output directory, and return the contents of its summary."""
        image, output = (
            parse_config_path(self.image, "image"),
            parse_config_path(self.output_dir, "output_dir"),
        )
        if not isinstance(self.microns_per_pixel, int | float | None) or self.microns_per_pixel is True:
            raise InputError(f"microns_per_pixel = {self.microns_per_pixel!r} is not a number, such as 0.25.")
        check_output_directory(output, slide_layout.SUMMARY, overwrite=self.overwrite is True)
        if image.resolve().parent == output.resolve():
            raise InputError(f"{image} is in the output directory, where it could be replaced. Name another.")
        nuclei_model = (
            "nuclei" if self.nuclei_model is None else parse_config_path(self.nuclei_model, "nuclei_model")
        )
        models = [self._load_model(nuclei_model, NucleiMethod)]
        if self.model is not None:
            models.append(self._load_model(parse_config_path(self.model, "model"), Histology))
        methods: dict[str, Any] = {card.method: method for method, card in models}
        with open_slide(image, self.microns_per_pixel) as slide:
            analysis = analyse_slide(slide, methods["nuclei"], methods.get("histology"), progress)
            if score := analysis.score:
                prediction = apply_risk_offset(score.prediction, models[-1].card)
                analysis = replace(analysis, score=score._replace(prediction=prediction))
            progress("Writing", 0.95)
            with stage_outputs(output, [slide_layout.SCORE_MAP, f"{SCORE_PLOT}.png"]) as directory:
                return write_slide_files(directory, analysis, {card.method: card.info for _, card in models})

    def run_or_exit(self) -> dict[str, Any]:
        """The entry point of MONAI's command line, which would print a traceback for an InputError."""
        with exit_on_input_error():
            return self.run()

    def _load_model(self, model: str | Path, method_class: type[BaseMethod]) -> Model:
        if (name := read_card(model).method) != method_class.name:
            raise InputError(
                f"{model} holds a model of `{name}`, where one of `{method_class.name}` is needed."
            )
        method, card = load_model(model)
        return Model(method.to_device(self.device), card)


def run_slide_config(progress: Progress, **settings: Path | float | str | None) -> dict[str, Any]:
    """`settings` are config ids. Paths must be Path objects, since the parser evaluates a str."""
    parser = ConfigParser()
    parser.read_config(get_bundle_root() / "configs" / "slide.yaml")
    parser.update(settings)
    return parser.get_parsed_content("analysis").run(progress)
