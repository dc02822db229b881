"""The entry point of `configs/evaluate.yaml`."""

from dataclasses import dataclass
from typing import Any

from pcadetect.cli.commands.evaluate import evaluate
from pcadetect.errors import exit_on_input_error
from pcadetect.paths import parse_config_path


@dataclass
class BundleEvaluation:
    model: Any
    cohort: Any
    output_dir: Any
    options: dict[str, Any]
    """Further parameters of `pcadetect evaluate`."""

    def run(self) -> None:
        """Write the evaluation. Invalid input ends the process with status 2."""
        with exit_on_input_error():
            evaluate(
                str(self.model),
                parse_config_path(self.cohort, "dataset_dir"),
                parse_config_path(self.output_dir, "output_dir"),
                **self.options,
            )
