"""Training the detector, and fitting its operating point."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import LogisticRegression

from pcadetect.datasets.cohort import Case
from pcadetect.errors import InputError
from pcadetect.evaluation.detection import find_detection_threshold
from pcadetect.evaluation.intervals import bootstrap_interval, bootstrap_mean
from pcadetect.evaluation.metrics import compute_roc_auc
from pcadetect.findings.candidates import find_candidates
from pcadetect.methods.detector.examples import DetectorCase, has_only_masks
from pcadetect.methods.detector.inference import HIT_RATE, compute_peak_logit, predict_likelihood
from pcadetect.methods.detector.method import MIN_PEAK, DetectorMethod, build_case_row
from pcadetect.methods.detector.outline_sizes import OutlineComparison
from pcadetect.methods.segmentation.method import NetworkMethod, Validation
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import DetectorNet
from pcadetect.transforms.detector_patches import DetectorPatches


@dataclass
class DetectorTask:
    """Learns from slices at findings and from whole studies, with `significant` and outlines or points.

    A row of masks alone gives positions and shapes for the planted lesions.
    """

    patch_size: int
    cancer_share: float
    planted_share: float
    false_lesions_per_study: float

    method_class: ClassVar[type[NetworkMethod[Any, Any]]] = DetectorMethod

    @staticmethod
    def is_usable(case: Case) -> bool:
        return DetectorMethod.is_testable(case) or has_only_masks(case)

    def create_sampler(
        self, examples: list[DetectorCase], initial_network: DetectorNet | None = None
    ) -> DetectorPatches:
        if not any(len(example.cancer) for example in examples):
            raise InputError(
                "A fold has no outlined or pointed-at cancer to learn from. Add `lesions`, or x, y and z."
            )
        if not any(example.is_whole_study for example in examples):
            raise InputError(
                "The detector's threshold is set on whole studies, and there are too few. Add some."
            )
        if all(len(example.cancer) for example in examples if example.sections):
            raise InputError("A fold has no case with `significant` 0 to learn from. Add some.")
        return DetectorPatches(
            examples, size=self.patch_size, cancer_share=self.cancer_share, planted_share=self.planted_share
        )

    def validate(
        self,
        cases: list[Case],
        examples: list[DetectorCase],
        out_of_fold_networks: list[DetectorNet],
        inferer: SliceInferer,
    ) -> Validation:
        imaged = [index for index, case in enumerate(cases) if not has_only_masks(case)]
        cases, examples = [cases[index] for index in imaged], [examples[index] for index in imaged]
        maps = [
            predict_likelihood(example.stack, out_of_fold_networks[index], inferer)
            for index, example in zip(imaged, examples, strict=True)
        ]
        outlines = OutlineComparison.from_maps(cases, examples, maps)
        peak_fraction = outlines.fit_peak_fraction()
        rows, false_peaks = [], {}
        for index, (case, example, likelihood) in enumerate(zip(cases, examples, maps, strict=True)):
            candidates = find_candidates(likelihood, MIN_PEAK, peak_fraction)
            rows.append(build_case_row(case, example, likelihood, candidates))
            if example.is_whole_study and (example.true_positive_mask.any() or not case.significant):
                false_peaks[index] = np.array(
                    [
                        candidate.peak
                        for candidate in candidates
                        if not example.true_positive_mask[candidate.index]
                    ]
                )
        validation = self._summarise(cases, examples, rows, false_peaks)
        validation.fitted["peak_fraction"] = peak_fraction
        validation.metrics |= outlines.estimate_metrics()
        return validation

    def _summarise(
        self,
        cases: list[Case],
        examples: list[DetectorCase],
        rows: list[dict[str, Any]],
        false_peaks: dict[int, np.ndarray],
    ) -> Validation:
        patients = np.array([case.patient for case in cases])
        significant = np.array([bool(case.significant) for case in cases])
        # Findings are the rows with a point. A cohort with none is measured by its studies.
        finding = np.array([case.point is not None for case in cases])
        if len(set(significant[finding])) < 2:
            finding[:] = True
        located = significant & np.array([len(example.cancer) > 0 for example in examples])
        threshold = find_detection_threshold(
            list(false_peaks.values()), self.false_lesions_per_study, MIN_PEAK
        )
        hit = np.array([row["hit_peak"] >= threshold for row in rows])
        peaks, labels = np.array([row["peak"] for row in rows])[finding], significant[finding]
        false_lesions = np.array([(values >= threshold).sum() for values in false_peaks.values()])

        hits = bootstrap_mean(hit[located & finding], patients[located & finding].tolist())
        false_lesion_rate = bootstrap_mean(false_lesions, patients[list(false_peaks)].tolist())
        auc = bootstrap_interval(
            lambda indices: compute_roc_auc(labels[indices], peaks[indices]), patients[finding].tolist()
        )
        metrics = {
            HIT_RATE: hits,
            "False lesions per whole study": false_lesion_rate,
            "AUC at the finding": auc,
        }
        calibration = LogisticRegression(C=100).fit(compute_peak_logit(peaks)[:, None], labels)
        return Validation(
            performance=(
                f"On unseen patients it hit {hits.value:.0%} ({hits.low:.0%} to {hits.high:.0%}) of "
                f"{(located & finding).sum()} significant findings, with {false_lesion_rate.value:.2g} "
                f"false lesions a study ({len(false_peaks)} studies). AUC for significance {auc}."
            ),
            metrics=metrics,
            cases=rows,
            fitted={
                "threshold": threshold,
                "slope": float(calibration.coef_[0, 0]),
                "intercept": float(calibration.intercept_[0]),
            },
            experimental=not auc.low > 0.5,
        )
