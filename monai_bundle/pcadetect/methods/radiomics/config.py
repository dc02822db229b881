"""The config of a radiomics model."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from pcadetect.evaluation.examples import Task
from pcadetect.features.finding import Group, list_feature_names
from pcadetect.methods.config import ListParser, MethodConfig, Sequences
from pcadetect.methods.harmonisation import Harmonisation

TASKS = {
    "significant": Task(label="Significant cancer, by radiomics"),
    "tumour": Task(label="Tumour rather than normal tissue, by radiomics"),
    "grade": Task(label="Grade group, if it is cancer", classes=(1, 2, 3, 4, 5), column="grade_group"),
    "grade-2": Task(label="Grade group 2, if it is cancer"),
    "grade-3": Task(label="Grade group 3, if it is cancer"),
    "grade-4+": Task(label="Grade group 4 or 5, if it is cancer"),
}


class RadiomicsConfig(MethodConfig):
    task: Literal["significant", "tumour", "grade", "grade-2", "grade-3", "grade-4+"]
    sequences: Sequences
    features: Annotated[tuple[Group, ...], ListParser, Field(min_length=1)] = get_args(Group)
    region: Literal["point", "outline"] = "point"
    selector: Literal["lasso", "rfe"] = "lasso"
    classifier: Literal["svm", "forest"] = "svm"
    balance: Literal["weights", "oversample", "none"] = "weights"
    search: Literal["quick", "full"] = "full"
    harmonise: Harmonisation = "none"
    anatomy: bool = True
    """Whether intensities are relative to the gland, rather than to the point's surroundings."""
    equalised_t2: bool = False
    """The model learned from equalised T2, and cannot be given any other."""

    @property
    def columns(self) -> list[str]:
        """The names of the head's input features."""
        # A mirrored region's position follows from its zone and the crop's edge, so it is not a feature.
        groups = [group for group in self.features if group != "location" or self.task != "tumour"]
        return list_feature_names(self.sequences, groups)
