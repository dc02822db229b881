"""Run this to make the Slicer pictures of `docs/images/` again, from the synthetic study."""

import sys
import tempfile
from pathlib import Path

from pcadetect.contract.pirads import LARGE_MM
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "Testing"))

from slicer_module.host.application import Host  # noqa: E402
from slicer_module.host.layout_manager import SIZE  # noqa: E402


def save_screenshot(gui_driver, name, home, views):
    """Put the panel beside `views`, with a palette of 256 colours to keep the file small."""
    gui_driver.wait_for_auto_update()
    gui_driver.save_panel_image(home / "panel.png")
    with Image.open(home / "panel.png") as panel:
        image = Image.new("RGB", (panel.width + panel.height, panel.height))
        image.paste(panel)
        image.paste(Image.fromarray(views).resize((panel.height,) * 2, Image.LANCZOS), (panel.width, 0))
    image = image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE)
    image.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


def main(home):
    host = Host(home)
    host.load(ROOT)
    from slicer_module.gui_driver import GuiDriver

    gui_driver = GuiDriver(host)
    gui_driver.ui.resultsEdit.text = str(home / "PcaDetection-results")
    assert gui_driver.click_button("sample") == ""
    gui_driver.ui.psaEdit.text, gui_driver.ui.historyCombo.currentText = "6.5", "Untreated"
    assert gui_driver.click_button("analyse") == ""
    ui = gui_driver.ui
    for _ in range(ui.lesionTable.rowCount):
        lesion = gui_driver.panel.findings.selected
        score = 5 if (lesion.size_mm or 0) >= LARGE_MM else 4
        gui_driver.set_scores(t2=score, dwi=score, dce="positive")
        ui.acceptButton.click()
    gui_driver.wait_for_auto_update()
    ui.lesionTable.selectRow(0)
    save_screenshot(gui_driver, "slicer-reading", home, gui_driver.render_views())

    ui.entryTabs.currentIndex = ui.indicationCombo.currentIndex = ui.biopsyCombo.currentIndex = 1
    ui.recommendationCombo.currentIndex = ui.qualityCombo.currentIndex = 2
    assert gui_driver.click_button("dce") == ""
    views = gui_driver.render_views()
    views[SIZE[1] :, SIZE[0] :] = host.layouts.render_view("PcaOther")
    save_screenshot(gui_driver, "slicer-editing", home, views)
    host.close_panel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
