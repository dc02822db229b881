import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.methods.detector.loss import PeakLoss
from pcadetect.transforms.batch_augment import BatchRandom, blur_batch, dilate_batch
from pcadetect.transforms.detector_patches import DetectorExample, DetectorPatches
from pcadetect.transforms.lesion_planting import GlandSection, extract_templates, plant_lesions
from torch.nn import functional

CPU = torch.device("cpu")
ROWS, COLUMNS = np.ogrid[:64, :64]


def build_disc(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) <= radius


def build_example(cancer_radius=0, has_signal=True):
    """A gland of radius 24, with a cancer at the slice's centre."""
    gland, cancer = build_disc(32, 32, 24), build_disc(32, 32, cancer_radius) & bool(cancer_radius)
    diffusion = np.stack([np.where(cancer, 700, 1400), np.where(cancer, 200, 100)]) * has_signal
    stack = np.concatenate([diffusion, [gland & (ROWS > 42), gland & (ROWS <= 42)]])
    labels = np.stack([cancer, np.ones_like(cancer)])
    return DetectorExample(torch.tensor(stack[None]).float(), torch.tensor(labels[None]).float())


def draw_batch(examples, seed=0, **fractions):
    return DetectorPatches(examples, size=40, **fractions).draw_batch(np.random.default_rng(seed), 48, CPU)


@settings(max_examples=10)
@given(rows=st.integers(1, 12), columns=st.integers(1, 12), radius=st.integers(0, 4))
def test_the_filters_equal_torch_pooling(rows, columns, radius):
    images = torch.rand(2, 1, rows, columns, generator=torch.Generator().manual_seed(0))
    assert torch.equal(dilate_batch(images, radius), functional.max_pool2d(images, 2 * radius + 1, 1, radius))
    expected = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    assert torch.allclose(blur_batch(images, passes=1), expected, atol=1e-6)


def test_a_cancer_at_the_centre_of_its_slice_lies_anywhere_in_its_patch():
    _, targets = draw_batch([build_example(4)], cancer_share=1, planted_share=0)
    centroids = np.array([np.argwhere(mask.numpy() > 0.5).mean(axis=0) for mask in targets[:, 0]])
    assert (centroids.std(axis=0) > 5).all()


def test_a_batch_depends_only_on_its_seed():
    examples, fractions = [build_example(4), build_example()], {"cancer_share": 0.3, "planted_share": 0.5}
    first, repeated, other = (draw_batch(examples, seed, **fractions)[0] for seed in (1, 1, 2))
    assert first.isfinite().all()
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)


def test_a_row_of_masks_gives_templates_and_no_patches():
    imaged, masks_only = build_example(4), build_example(9, has_signal=False)
    sampler = DetectorPatches([imaged, masks_only], size=40, cancer_share=0.5, planted_share=0.5)
    assert [template.mask.shape for template in sampler.templates] == [(1, 9, 9), (1, 19, 19)]
    assert [example is imaged for example, _ in sampler.slices] == [True]
    assert sampler.contrasts.tolist() == [[0.5, 2]]


def test_planted_cancers_are_labelled_where_diffusion_is_restricted():
    inputs, targets = draw_batch(
        [build_example(2), *[build_example()] * 20, build_example(7, False)], cancer_share=0, planted_share=1
    )
    cancer, gland = targets[:, 0] > 0.5, inputs[:, 3:].sum(dim=1) > 0.99
    assert cancer.any(dim=(1, 2)).float().mean() > 0.6
    assert inputs[:, 1][cancer].mean() < inputs[:, 1][gland & ~cancer].mean() - 0.5
    assert inputs[:, 2][cancer].mean() > inputs[:, 2][gland & ~cancer].mean() + 0.5


def test_a_template_keeps_its_position_in_a_gland_of_another_size_on_either_side():
    [template] = extract_templates(build_disc(44, 40, 4)[None], build_disc(32, 32, 20)[None])
    section, rng = GlandSection.from_mask(build_disc(20, 30, 10)), np.random.default_rng(0)
    centroids, scales = map(
        np.array, zip(*(template.draw_placement(section, rng) for _ in range(40)), strict=True)
    )
    assert set(np.sign(scales[:, 0])) == {-1, 1}
    offsets = (centroids - (30, 20)) * np.sign(scales)
    assert offsets.mean(axis=0) == pytest.approx((4, 6), abs=0.5)


def test_a_mimic_never_has_both_a_lower_adc_and_a_higher_signal():
    is_mimic, masks = np.arange(40) >= 10, torch.tensor(build_disc(32, 32, 8)).float().expand(40, 1, 64, 64)
    random, contrasts = BatchRandom(np.random.default_rng(0), 40, 64, CPU), np.tile([0.5, 2], (40, 1))
    planted = plant_lesions(random, torch.ones(40, 2, 64, 64), masks, contrasts, is_mimic)
    adc, hbv = planted[..., 28:37, 28:37].mean(dim=(2, 3)).T
    assert ((adc < 0.9) & (hbv > 1.1)).tolist() == (~is_mimic).tolist()
    assert (planted[..., :20, :] == 1).all()


def test_the_peak_loss_counts_a_small_false_peak_and_ignores_one_beside_a_cancer():
    target = torch.tensor(np.stack([build_disc(20, 20, 5), np.ones((64, 64))])[None]).float()

    def compute_peak_term(row, column):
        logits = 16 * target[:, :1].maximum(torch.tensor(build_disc(row, column, 1.5))) - 8
        return float(PeakLoss(1, peak_weight=1)(logits, target) - PeakLoss(1, peak_weight=0)(logits, target))

    assert compute_peak_term(20, 27) < 0.01
    assert compute_peak_term(50, 50) == pytest.approx(8, abs=0.01)
