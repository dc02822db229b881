"""Time the backbones' features of one study against a baseline: timm, eager, one slice at a time.

Usage: python Testing/benchmarks/deep_features.py ADC_VOLUME HIGH_B_VOLUME GLAND_MASK
"""

import sys
import time
from dataclasses import replace

import numpy as np
import torch
from pcadetect.features.patches import Scan, find_interior_point
from pcadetect.imaging.masks.reader import read_mask
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.methods.cnn import deep_features
from pcadetect.methods.cnn.examples import GlandSlices, extract_finding_views
from pcadetect.methods.model_storage import load_model
from pcadetect.networks.backbone_files import require_backbone
from pcadetect.networks.backbones import Backbone, PooledBackbone
from pcadetect.networks.device import SliceInferer
from pcadetect.transforms.slice_images import to_rgb_tensor

REPEATS = 5


def build_eager_extractor(name, size):
    backbone = Backbone(name, require_backbone(name), stages=True).eval()
    network = PooledBackbone(backbone, centred=True)
    network.backbone = backbone  # Without the fusion of batch normalisation.

    @torch.no_grad()
    def extract_features(images, *_, **__):
        return np.vstack([network(image[None]).numpy() for image in to_rgb_tensor(images, size)])

    return extract_features


def measure_seconds(call):
    times = []
    for _ in range(REPEATS + 1):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return np.median(times[1:])


def main(adc, hbv, gland):
    scan = Scan({"adc": read_volume(adc), "hbv": read_volume(hbv)}, gland=read_mask(gland))
    config, inferer = load_model("deep-stack").method.config, SliceInferer()
    slices, point = GlandSlices(scan, config), find_interior_point(scan.gland)
    views = np.concatenate(
        [extract_finding_views(scan, point + shift, config).views for shift in ((-8, 0, 0), (8, 0, 0))]
    )
    studies = {"two lesions": views, "every gland slice": slices.extract_images(slices.gland_slice_indices)}
    for method, name in (("deep-stack", "resnet50"), ("fuzzy-knn", "efficientnet-b3")):
        model = replace(load_model(method).method, use_cache=False)
        extractor, size = (
            deep_features.get_feature_extractor(name, stages=True, pooling="centre"),
            model.config.size,
        )
        extract_eagerly = build_eager_extractor(name, size)
        for title, images in studies.items():
            seconds = measure_seconds(
                lambda: extractor.extract_features(images, size, inferer, use_cache=False)  # noqa: B023
            )
            eager_seconds = measure_seconds(lambda: extract_eagerly(images))  # noqa: B023
            speedup = eager_seconds / seconds
            print(f"{method}, {title}: {seconds:.3f} s against {eager_seconds:.3f} s, {speedup:.1f}x")
        expected = model.predict_probabilities(views, [None] * len(views))
        extractor.extract_features = extract_eagerly
        difference = np.abs(model.predict_probabilities(views, [None] * len(views)) - expected).max()
        print(f"  probabilities differ by {difference:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
