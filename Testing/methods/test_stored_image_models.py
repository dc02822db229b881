"""Models whose cards predate the diffusion settings give the scores that they gave then."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pcadetect.features.patches import Scan
from pcadetect.heads.stored import StoredHead
from pcadetect.methods.registry import get_method_class
from pcadetect.networks.backbone_files import require_backbone
from pcadetect.networks.slice_net import SliceNet
from pcadetect.paths import hash_file
from planted_cohort import build_planted_study

pytestmark = pytest.mark.slow

POINT = np.array([10.0, -8, 0])
# Commit 2bf8065 computed these, with `compute_scores`.
EXPECTED_SCORES = {
    "pradhc": [0.7495, 0.573, 0.6941, 0.4286, 0.5384],
    "deep-stack": [0.0056],
    "fuzzy-knn": [0.2557],
}


def build_identity_scaler(feature_count, prefix=""):
    arrays = {"columns": np.arange(feature_count)} | {
        name: np.full(feature_count, value) for name, value in (("fill", 0.0), ("mean", 0.0), ("scale", 1.0))
    }
    return {prefix + name: array for name, array in arrays.items()}


def write_pradhc(directory, rng):
    network = SliceNet("pradhc", require_backbone("efficientnet-b0"))
    with torch.no_grad():
        for parameter in [*network.blocks[1:].parameters(), *network.classifier.parameters()]:
            parameter.copy_(torch.from_numpy(rng.normal(0, 0.05, tuple(parameter.shape))))
    torch.save(network.state_dict(), directory / "network.pt")
    return {"centre": "gland", "size": 96, "network": "pradhc"}


def write_deep_stack(directory, rng):
    classifier = {"weights": rng.normal(0, 0.1, 1024), "intercept": 0.0, "link": [1.0, 0.0]}
    metadata = {"classes": [0, 1], "cuts": [0.5], "backbones": [hash_file(require_backbone("resnet18"))]}
    StoredHead(build_identity_scaler(1024) | classifier | metadata).save(directory / "head.npz")
    return {"centre": "finding", "size": 48, "backbone": ["resnet18"]}


def write_fuzzy_knn(directory, rng):
    arrays = build_identity_scaler(1536, "deep.") | build_identity_scaler(6, "texture.")
    arrays |= {"components": rng.normal(0, 0.1, (1536, 16)), "vectors": rng.normal(0, 2, (20, 22))}
    arrays |= {"value": rng.dirichlet([1, 1], 20), "neighbours": 5, "fuzziness": 1.2, "classes": [0, 1]}
    backbone_hash = hash_file(require_backbone("efficientnet-b3"))
    StoredHead(arrays | {"backbones": [backbone_hash]}).save(directory / "head.npz")
    return {"centre": "finding", "size": 65}


WRITERS = {"pradhc": write_pradhc, "deep-stack": write_deep_stack, "fuzzy-knn": write_fuzzy_knn}


def compute_scores(name, directory):
    settings = WRITERS[name](directory, np.random.default_rng(0))
    model = get_method_class(name).load(directory, settings | {"sequences": ["t2"]})
    images = build_planted_study(POINT)
    scan = Scan({"t2": images["t2"]}, gland=images["gland"])
    scores = [model.predict_finding(scan, POINT, None).probabilities[0, 1]]
    if name == "pradhc":
        output = model.score_slices(scan)
        scores += [*output.scores[2:5], sitk.GetArrayViewFromImage(output.grad_cam).mean()]
    return scores


@pytest.mark.parametrize("name", WRITERS)
def test_a_card_without_the_newer_settings_gives_its_earlier_scores(name, backbones, tmp_path):
    assert compute_scores(name, tmp_path) == pytest.approx(EXPECTED_SCORES[name], abs=2e-4)
