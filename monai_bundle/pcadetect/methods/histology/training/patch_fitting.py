"""Fitting stage 2's network. Each patch is taught its slide's label."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from pcadetect.evaluation.examples import Examples
from pcadetect.methods.histology.training.fitting import fit_network, jitter_stain
from pcadetect.networks.slide_nets import FEATURE_COUNT, PatchNet

_ABSENT_CLASS_LOGIT = -1e4


def fit_feature_head(examples: Examples, classes: Sequence[int]) -> nn.Linear:
    """Fit a logistic regression to the patches' features, with equal weight for each class and patient."""
    keys = list(zip(examples.labels.tolist(), examples.patients, strict=True))
    slide_counts, patient_counts = Counter(keys), Counter(label for label, _ in set(keys))
    weights = np.array([1 / (slide_counts[key] * patient_counts[key[0]]) for key in keys])
    sizes = np.array([len(row.values) for row in examples.inputs])
    features = (scaler := StandardScaler()).fit_transform(np.vstack([row.values for row in examples.inputs]))
    # The weights add up to the number of slides, so the penalty does not weaken with more patches.
    patch_weights = np.repeat(weights / weights.mean() / sizes, sizes)
    model = LogisticRegression(C=0.1, max_iter=500).fit(
        features, np.repeat(examples.labels, sizes), patch_weights
    )
    coefficients = np.zeros((len(classes), FEATURE_COUNT))
    intercepts = np.where(np.isin(classes, model.classes_), 0.0, _ABSENT_CLASS_LOGIT)
    rows = np.searchsorted(classes, model.classes_)[-len(model.coef_) :]  # Two classes have one row.
    coefficients[rows] = model.coef_ / scaler.scale_
    intercepts[rows] = model.intercept_ - coefficients[rows] @ scaler.mean_
    head = nn.Linear(FEATURE_COUNT, len(classes))
    head.load_state_dict({"weight": torch.from_numpy(coefficients), "bias": torch.from_numpy(intercepts)})
    return head


def fit_patch_network(
    examples: Examples,
    classes: Sequence[int],
    prepare_input: Callable[[np.ndarray, np.ndarray], torch.Tensor],
    *,
    steps: int,
    seed: int,
    device: torch.device,
) -> nn.Module:
    """Draw each class equally often, and within it each patient, whatever his number of slides."""
    rows_by_class: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (label, patient) in enumerate(zip(examples.labels.tolist(), examples.patients, strict=True)):
        rows_by_class[label][patient].append(row)
    strata = [list(rows_by_patient.values()) for _, rows_by_patient in sorted(rows_by_class.items())]

    def sample_patch(rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        patients = strata[rng.integers(len(strata))]
        row = rng.choice(patients[rng.integers(len(patients))])
        pixels, normalisation = examples.inputs[row]
        patch = np.rot90(pixels[rng.integers(len(pixels))], rng.integers(4))[:: rng.choice([-1, 1])]
        image = jitter_stain(prepare_input(np.ascontiguousarray(patch), normalisation), rng)
        return image, torch.tensor(classes.index(examples.labels[row]))

    torch.manual_seed(seed)
    network = PatchNet(len(classes))
    return fit_network(network, sample_patch, nn.CrossEntropyLoss(), steps=steps, seed=seed, device=device)
