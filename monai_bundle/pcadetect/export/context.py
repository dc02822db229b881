"""The data that every export is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from pcadetect.entries import LesionEntry
from pcadetect.findings.result import Lesion, Reading, Result, Revision
from pcadetect.imaging.study import Study
from pcadetect.storage.identity import IdentityRecord, derive_tracking_uid
from pcadetect.storage.priors import Prior


@dataclass(frozen=True)
class ExportContext:
    """All images share the T2's grid, in LPS order."""

    result: Result
    reading: Reading
    study: Study
    zones: sitk.Image
    labels: sitk.Image
    """The lesion label map, rejected lesions included."""
    likelihood: sitk.Image | None
    axes: str
    """The T2's own axis order."""
    previous_revision: Revision | None = None
    """The signed revision that this read amends."""
    subtraction: sitk.Image | None = None
    """The dynamic series' early subtraction image, on its own grid."""
    identity: IdentityRecord = field(default_factory=IdentityRecord)
    priors: Sequence[Prior] = ()
    """In the order of `result.priors`. Their images lie on their own grids."""
    registered_labels: Mapping[str, sitk.Image] = field(default_factory=dict)
    """By prior key, its lesions on the current grid."""

    @cached_property
    def lesions(self) -> list[Lesion]:
        """The lesions to export: the index lesion first, then by category, then by probability."""
        result = self.result
        return sorted(
            result.lesions, key=lambda lesion: (lesion.id != result.index_lesion, -(lesion.pirads or 0))
        )

    def get_entry(self, lesion: Lesion) -> LesionEntry:
        return self.reading.scores[lesion.id]

    def format_lesion_name(self, lesion: Lesion) -> str:
        return self.result.mark_if_draft(f"Lesion {lesion.id}")

    def get_tracking_uid(self, lesion: Lesion) -> str:
        """Return the DICOM tracking UID, which a matched lesion keeps from study to study."""
        assert self.study.origin
        return self.identity.tracking_uids.get(lesion.id) or derive_tracking_uid(self.study.origin, lesion.id)

    def get_lesion_mask(self, lesion: Lesion) -> np.ndarray:
        return sitk.GetArrayViewFromImage(self.labels) == lesion.id

    @cached_property
    def gland(self) -> np.ndarray:
        return sitk.GetArrayViewFromImage(self.zones) > 0
