"""The panel's section for H&E slides."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

slicer = pytest.importorskip("slicer")


def click(driver, name, *paths):
    from PcaDetection.selftest import click_and_wait

    driver.host.dialogs.paths += paths
    return click_and_wait(driver.panel, getattr(driver.panel.slide.ui, f"{name}Button"))


def write_slide_result(directory, **score_fields):
    """A grey 256 µm square, with a nucleus at the top left and one scored cell at the bottom right."""
    directory.mkdir()
    Image.new("RGB", (256, 256), (128, 128, 128)).save(directory / "overview.png")
    (directory / "nuclei.csv").write_text("x,y,confidence\n256,128,0.9\n")
    cells = np.full((8, 8), np.nan, np.float32)
    cells[6, 5] = 0.5
    sitk.WriteImage(sitk.GetImageFromArray(cells), directory / "score_map.nrrd")
    score = {"label": "cancer", "value": 0.5, "classes": [0, 1], "patch_count": 1}
    summary = {"format_version": 1, "microns_per_pixel": 0.25, "overview_microns_per_pixel": 1}
    summary |= {"tissue_mm2": 0.065, "nucleus_count": 1, "warnings": ["Few nuclei."]}
    summary["score"] = score | {"map_microns_per_pixel": 32} | score_fields
    summary["models"] = {"histology": {"experimental": True, "performance": "AUC 0.55."}}
    (directory / "slide.json").write_text(json.dumps(summary))
    return directory


def test_nuclei_and_map_are_drawn_where_they_lie_on_the_slide(gui_driver, tmp_path):
    def find_centre(is_coloured):
        """Return (x, y) in µm of the pixels that satisfy `is_coloured`, below the legend."""
        red, green, _blue = gui_driver.host.layouts.render_view("PcaSlide").astype(int).transpose(2, 0, 1)
        return np.median(np.argwhere(is_coloured(red, green)), axis=0)[::-1] * 256 / len(red)

    ui = gui_driver.panel.slide.ui
    assert "no slide result" in click(gui_driver, "open", tmp_path)
    assert click(gui_driver, "open", write_slide_result(tmp_path / "slide")) == ""
    assert "cancer: score 0.50" in ui.summaryLabel.text
    assert "Few nuclei." in ui.summaryLabel.text
    ui.mapBox.checked = False
    assert find_centre(lambda red, green: green > red + 100) == pytest.approx((64, 32), abs=2)
    ui.mapBox.checked = True
    pixels = gui_driver.host.layouts.render_view("PcaSlide")
    cell, mirrored = (pixels[208 * len(pixels) // 256, x * len(pixels) // 256] for x in (176, 80))
    assert (np.ptp(cell) > 50, mirrored.tolist()) == (True, [128] * 3)
    node_count = len(gui_driver.get_node_ids())
    assert click(gui_driver, "open", tmp_path / "slide") == ""
    assert len(gui_driver.get_node_ids()) == node_count


def test_a_grade_is_shown_as_a_grade_with_its_model_performance(gui_driver, tmp_path):
    directory = write_slide_result(tmp_path / "slide", value=3, classes=[1, 2, 3, 4, 5])
    assert click(gui_driver, "open", directory) == ""
    text = gui_driver.panel.slide.ui.summaryLabel.text
    assert "cancer: grade 3," in text
    assert "The model is experimental: AUC 0.55." in text


@pytest.mark.slow
def test_a_tile_is_analysed_once_its_extra_is_agreed_to(gui_driver, tmp_path, monkeypatch):
    from packaging.requirements import Requirement
    from slide_images import draw_tissue

    from PcaDetection.backend import environment

    pixels, centres = draw_tissue()
    Image.fromarray(pixels).save(tmp_path / "tile.png")
    ui, read_requirements = gui_driver.panel.slide.ui, environment.read_requirements
    assert click(gui_driver, "image", tmp_path / "tile.png") == ""
    with monkeypatch.context() as patch:
        patch.setattr(
            environment,
            "read_requirements",
            lambda extra: [Requirement("absent-reader")] if extra == "slides" else read_requirements(extra),
        )
        assert "Nothing was installed" in click(gui_driver, "analyse")
    assert "absent-reader" in gui_driver.host.dialogs.questions[-1]
    assert "µm per pixel" in click(gui_driver, "analyse")
    ui.scaleEdit.text = "0,5"
    assert click(gui_driver, "analyse") == ""
    assert int(ui.summaryLabel.text.split()[1]) == pytest.approx(len(centres), rel=0.2)
