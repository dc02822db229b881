"""A stage of the pipeline, and the State that carries each stage's output to the later ones."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pcadetect.findings.result import ModelInfo
from pcadetect.imaging.study import Study
from pcadetect.networks.device import StudyInferer
from pcadetect.request import Request
from pcadetect.stages.outputs import Inputs, StageOutput

Progress = Callable[[str, float], None]
"""Takes the label of the stage that starts, and the completed fraction of the work."""


@dataclass
class State:
    """One analysis. `state[Anatomy]` is the output of that class."""

    original_request: Request
    """Only the first stage reads it. `state[Inputs].request` has the stored settings too."""
    inferer: StudyInferer
    progress: Progress | None = None
    study: Study | None = None
    """Images in memory. With them, no result directory is read or written."""
    outputs: dict[type, StageOutput] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)

    def __getitem__[Output: StageOutput](self, output_class: type[Output]) -> Output:
        output = self.outputs[output_class]
        assert isinstance(output, output_class)
        return output

    def add_outputs(self, *outputs: StageOutput) -> None:
        self.outputs |= {type(output): output for output in outputs}

    @property
    def models(self) -> dict[str, ModelInfo]:
        """Every model that has contributed so far."""
        return {name: info for output in self.outputs.values() for name, info in output.models.items()}


class Stage:
    """A step of the pipeline. Subclasses set the three attributes and implement `run`."""

    name: str
    """The key in `timings`."""
    label: str
    """What the user sees while it runs."""
    starts_at: float
    """The approximate fraction of a run that is complete when it starts."""
    runs_when_signed = False

    def __call__(self, state: State) -> State:
        if Inputs in state.outputs and state[Inputs].signed_result and not self.runs_when_signed:
            return state
        if state.progress:
            state.progress(self.label, self.starts_at)
        start = time.perf_counter()
        output = self.run(state)
        state.add_outputs(output, *output.restored_outputs)
        state.timings[self.name] = round(time.perf_counter() - start, 3)
        return state

    def run(self, state: State) -> StageOutput:
        """Compute this stage's output from those of the earlier stages."""
        raise NotImplementedError
