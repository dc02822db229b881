"""The candidates' sizes against reference masks, and the outline level that removes their bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from pcadetect.datasets.cohort import Case
from pcadetect.evaluation.intervals import Estimate, bootstrap_mean
from pcadetect.findings.candidates import DEFAULT_PEAK_FRACTION, find_candidates
from pcadetect.findings.measurements import measure_axial_diameters
from pcadetect.methods.detector.examples import DetectorCase

PEAK_FRACTIONS = np.arange(20, 85, 5) / 100
MIN_FOUND_PEAK = 0.3
"""A cancer with a lower peak was missed, and has no outline to compare."""
MIN_LESION_COUNT = 10
"""With fewer outlined cancers, the level is not fitted."""
PIRADS_5_MM = 15.0


@dataclass(frozen=True)
class OutlineComparison:
    """A row for each outlined cancer that a candidate found. A column is one of `PEAK_FRACTIONS`."""

    cases: list[Case]
    reference_mm: np.ndarray
    """The largest axial diameter; likewise `candidate_mm`."""
    candidate_mm: np.ndarray
    dice: np.ndarray

    @classmethod
    def from_maps(
        cls, cases: Sequence[Case], examples: Sequence[DetectorCase], maps: Sequence[np.ndarray]
    ) -> Self:
        """`maps` must be out-of-fold. A patient who has slices is counted by those alone."""
        has_slices = {
            case.patient for case, example in zip(cases, examples, strict=True) if not example.is_whole_study
        }
        row_cases, rows = [], []
        for case, example, likelihood in zip(cases, examples, maps, strict=True):
            if not case.significant or (example.is_whole_study and case.patient in has_slices):
                continue
            labels, count = ndimage.label(example.lesion_mask)
            pixel_mm = np.array(example.grid.GetSpacing()[1::-1])
            for reference in (labels == label for label in range(1, count + 1)):
                if (peak := float(likelihood[reference].max())) >= MIN_FOUND_PEAK:
                    row_cases.append(case)
                    rows.append(_compare_outlines(likelihood, peak, reference, pixel_mm))
        values = np.array(rows).reshape(len(rows), len(PEAK_FRACTIONS), 3)
        return cls(row_cases, values[:, 0, 0], values[..., 1], values[..., 2])

    def fit_peak_fraction(self) -> float:
        """Return the level at which the candidates' mean diameter is the references'."""
        return float(PEAK_FRACTIONS[self._select_column(np.ones(len(self.cases), bool))])

    def estimate_metrics(self) -> dict[str, Estimate]:
        """Measure each fold's cancers at the level that was fitted on the other folds."""
        if len(self.cases) < MIN_LESION_COUNT:
            return {}
        folds, patients = np.array([case.fold for case in self.cases]), [str(c.patient) for c in self.cases]
        cells = np.arange(len(folds)), [self._select_column(folds != fold) for fold in folds]
        diameters = self.candidate_mm[cells]
        values = {
            "Diameter bias at half the peak, mm": self.candidate_mm[:, _DEFAULT_COLUMN] - self.reference_mm,
            "Diameter bias, mm": diameters - self.reference_mm,
            "Absolute diameter error, mm": abs(diameters - self.reference_mm),
            "Same side of 15 mm": (diameters >= PIRADS_5_MM) == (self.reference_mm >= PIRADS_5_MM),
            "Outline Dice": self.dice[cells],
        }
        return {name: bootstrap_mean(column, patients) for name, column in values.items()}

    def _select_column(self, is_selected: np.ndarray) -> int:
        if is_selected.sum() < MIN_LESION_COUNT:
            return _DEFAULT_COLUMN
        errors = self.candidate_mm[is_selected] - self.reference_mm[is_selected, None]
        return int(abs(errors.mean(axis=0)).argmin())


_DEFAULT_COLUMN = PEAK_FRACTIONS.tolist().index(DEFAULT_PEAK_FRACTION)


def _compare_outlines(
    likelihood: np.ndarray, peak: float, reference: np.ndarray, pixel_mm: np.ndarray
) -> list[tuple[float, float, float]]:
    """For each level, return both diameters and the Dice, of the candidate with the most overlap."""
    reference_mm, rows = measure_axial_diameters(reference, pixel_mm).max(), []
    for fraction in PEAK_FRACTIONS:
        masks = [candidate.mask for candidate in find_candidates(likelihood, peak, fraction)]
        overlap, mask = max(((np.sum(mask & reference), mask) for mask in masks), key=lambda pair: pair[0])
        diameter_mm = measure_axial_diameters(mask, pixel_mm).max()
        rows.append((reference_mm, diameter_mm, 2 * overlap / (mask.sum() + reference.sum())))
    return rows
