"""Opening slides, their scale, their tissue and their stain."""

import numpy as np
import pytest
import skimage.data
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.errors import InputError
from pcadetect.methods.histology import reader
from pcadetect.methods.histology.reader import open_slide, wrap_pixels
from pcadetect.methods.histology.stain import REFERENCE_STAINS, normalise_pixels
from pcadetect.methods.histology.tissue import find_tissue
from PIL import ExifTags, Image
from slide_images import GLASS, HEADER_TEXT, LABEL_COLOUR, draw_tissue, write_svs

PIXELS, CENTRES = draw_tissue()


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGB"), ("a.png", "RGBA"), ("a.JPG", "RGB"), ("a.jpg", "CMYK"), ("a.tif", "RGB")],
)
def test_a_tile_gives_its_pixels_and_its_stated_scale(name, mode, tmp_path):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name, dpi=(50_800, 50_800))
    with open_slide(tmp_path / name) as slide:
        assert (slide.size, slide.microns_per_pixel) == ((256, 192), 0.5)
        assert np.abs(slide.read_region(0, 0, 256, 192, 0.5) - PIXELS.astype(int)).mean() < 5


def test_a_tiled_tiff_states_its_scale_as_a_resolution(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", PIXELS, tile=(64, 64), resolution=(4e4, 4e4), resolutionunit="CENTIMETER"
    )
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.microns_per_pixel == 0.25


@pytest.mark.parametrize("tile", [None, (64, 64)])
@pytest.mark.parametrize("dpi", [72, 96])
def test_a_print_resolution_of_a_tiff_is_no_scale(dpi, tile, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, tile=tile, resolution=(dpi, dpi), resolutionunit="INCH")
    with pytest.raises(InputError, match="does not state its scale"), open_slide(tmp_path / "a.tif"):
        pass


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_an_exif_rotation_leaves_the_pixels_in_their_stored_order(name, orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif)
    with open_slide(tmp_path / name, 0.5) as slide:
        assert np.abs(slide.read_region(0, 0, 256, 192, 0.5) - PIXELS.astype(int)).mean() < 5


@pytest.mark.parametrize("tile", [None, (64, 64)])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_tiff_is_refused_only_if_its_orientation_is_not_top_left(orientation, tile, tmp_path):
    path, tag = tmp_path / "a.tif", (ExifTags.Base.Orientation, "H", 1, orientation, True)
    tifffile.imwrite(path, PIXELS, tile=tile, extratags=[tag])
    if orientation == 1:
        with open_slide(path, 0.5) as slide:
            assert (slide.read_region(0, 0, 256, 192, 0.5) == PIXELS).all()
    else:
        with pytest.raises(InputError, match=f"Orientation = {orientation},"), open_slide(path, 0.5):
            pass


def test_a_tiled_label_is_not_read_as_a_pyramid_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PIXELS, tile=(64, 64), metadata=None)
        for shape, colour in [((64, 85, 3), GLASS), ((32, 32, 3), LABEL_COLOUR)]:
            writer.write(np.full(shape, colour, np.uint8), tile=(64, 64), subfiletype=1, metadata=None)
    with open_slide(tmp_path / "a.tif", 0.5) as slide:
        assert slide.handle.level_count == 3
        assert (slide.read_region(2, 2, 8, 8, 4.0) == GLASS).all()


@pytest.mark.parametrize(
    ("dpi", "provided", "message"),
    [
        (None, None, "does not state its scale"),
        ((72, 72), None, "does not state its scale"),
        ((300, 300), None, "does not state its scale"),
        ((50_800, 101_600), None, "0.5 x 0.25"),
        ((50_800, 101_600), 0.5, "0.5 x 0.25"),
        (None, 40, "not the magnification"),
        (None, 0, "supported range"),
        (None, float("nan"), "supported range"),
    ],
)
def test_a_scale_is_never_guessed(dpi, provided, message, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", dpi=dpi)
    with pytest.raises(InputError, match=message), open_slide(tmp_path / "a.png", provided):
        pass


def test_a_provided_scale_replaces_that_of_the_file_with_a_warning(tmp_path):
    path = write_svs(tmp_path / "a.svs", PIXELS, 0.499)
    with open_slide(path, 0.25) as different, open_slide(path, 0.5) as rounded:
        assert different.microns_per_pixel == 0.25
        assert "0.499" in different.scale_warning
        assert rounded.scale_warning is None


@pytest.mark.parametrize("suffix", ["svs", "png"])
@pytest.mark.parametrize("kept_fraction", [0, 0.001, 0.3])
def test_a_truncated_file_is_refused_without_its_header_text(suffix, kept_fraction, tmp_path):
    path = tmp_path / f"a.{suffix}"
    write_svs(path, PIXELS) if suffix == "svs" else Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(InputError, match="cannot be read") as caught, open_slide(path, 0.5) as slide:
        find_tissue(slide)
    assert HEADER_TEXT not in str(caught.value)


def test_an_untiled_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_UNTILED_PIXELS", 256 * 192 - 1)
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="the limit"), open_slide(tmp_path / "a.png", 0.5):
        pass


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0.1, 1.05), st.integers(-20, 30), st.integers(-20, 30))
def test_a_pixel_does_not_depend_on_the_region_that_it_is_read_in(scale, left, top):
    slide = wrap_pixels(PIXELS, scale)
    expected = slide.read_region(-20, -20, 80, 80, 0.5)[top + 20 : top + 45, left + 20 : left + 50]
    assert np.abs(slide.read_region(left, top, 30, 25, 0.5) - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("value", [255, GLASS, (240, 236, 220), 205])
def test_blank_glass_is_refused(value):
    noise = np.random.default_rng(0).integers(-3, 1, PIXELS.shape)
    with pytest.raises(InputError, match="blank glass"):
        find_tissue(wrap_pixels((noise + value).astype(np.uint8), 0.5))


OTHER_IMAGES = {
    "immunohistochemistry": skimage.data.immunohistochemistry,
    "portrait": skimage.data.astronaut,
    "fundus": skimage.data.retina,
    "grey": lambda: PIXELS[..., [1, 1, 1]],
    "green": lambda: PIXELS[..., [1, 0, 2]],
    "inverted": lambda: 255 - PIXELS,
    "flat pink": lambda: np.full_like(PIXELS, (200, 120, 190)),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, PIXELS.shape, np.uint8),
}


@pytest.mark.parametrize("name", OTHER_IMAGES)
def test_an_image_that_is_not_h_and_e_is_refused(name):
    with pytest.raises(InputError, match="does not look like H&E"):
        find_tissue(wrap_pixels(OTHER_IMAGES[name](), 0.5))


def test_glass_and_pen_marks_are_not_tissue():
    pixels = np.full((400, 600, 3), GLASS, np.uint8)
    pixels[:192, :256], pixels[300:350, :300], pixels[300:350, 300:] = PIXELS, (20, 140, 70), (20, 70, 200)
    tissue = find_tissue(wrap_pixels(pixels, 0.5))
    assert tissue.area_mm2 == pytest.approx(0.128 * 0.096, rel=0.02)
    assert tissue.contains_points(np.array([(60, 40), (250, 40), (50, 162), (250, 162)])).tolist() == [
        1,
        0,
        0,
        0,
    ]


def test_normalisation_undoes_a_weaker_stain_and_maps_nuclei_to_haematoxylin():
    faded = (GLASS * (PIXELS / GLASS) ** np.array([0.7, 0.6, 0.5])).astype(np.uint8)
    original, restored = (
        normalise_pixels(pixels, find_tissue(wrap_pixels(pixels, 0.5)).normalisation).numpy()
        for pixels in (PIXELS, faded)
    )
    assert np.abs(original - restored).mean() < 0.1 * original.mean()
    columns, rows = CENTRES.astype(int).T
    haematoxylin, eosin = original[:, rows, columns].mean(axis=1) @ np.linalg.pinv(REFERENCE_STAINS)
    assert haematoxylin > 5 * abs(eosin)


def test_a_faded_slide_rich_in_red_cells_is_accepted(data_dir):
    pixels = np.asarray(Image.open(data_dir / "histology/nuclei/TCGA-B0-5698.jpg").reduce(2))
    faded = (255 * np.sqrt(pixels / 255)).astype(np.uint8)
    assert find_tissue(wrap_pixels(faded, 0.5)).mask.mean() > 0.9
