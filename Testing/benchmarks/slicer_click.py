"""From a click in the Slicer panel to the filled scene, against the bundle alone in the same warm worker.

    python Testing/benchmarks/slicer_click.py [DICOM_DIRECTORY] [--rounds N]

Without a directory it takes the synthetic study. The views' pipelines run, but painting them is left out:
here it would be done in software. Targets: Analyse at most 1.5 times the bundle, Update at most 0.5.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "Testing"))

from slicer_module.host.application import Host  # noqa: E402


def wait_for_steps(steps):
    for _progress in steps:
        time.sleep(0.002)


def measure_click(gui_driver, name):
    """Return the seconds until the panel is idle again, and the longest that it did not respond."""
    start = time.perf_counter()
    ticks = [start]
    getattr(gui_driver.ui, f"{name}Button").click()
    gui_driver.wait_until(lambda: ticks.append(time.perf_counter()) or not gui_driver.panel.runner.is_busy)
    assert not gui_driver.ui.problemLabel.text, gui_driver.ui.problemLabel.text
    return ticks[-1] - start, np.diff(ticks).max()


def trim_mask(gui_driver, role, label):
    mask = gui_driver.read_mask(role, label)
    mask[:, np.argwhere(mask)[:, 1].min()] = 0
    gui_driver.write_mask(role, label, mask)
    gui_driver.wait_for_timers()


def measure_round(gui_driver, study, directory):
    """Yield the name, seconds and longest pause of each step, from an empty scene and results directory."""
    gui_driver.host.scene.Clear()
    shutil.rmtree(directory / "results", ignore_errors=True)
    assert gui_driver.select_directory(study) == ""
    start = time.perf_counter()
    wait_for_steps(
        gui_driver.panel.logic.worker.run_job(
            "", "analyse", study=study, output_dir=directory / "results" / "bundle"
        )
    )
    yield "The bundle alone", time.perf_counter() - start, 0
    yield "Analyse", *measure_click(gui_driver, "analyse")
    trim_mask(gui_driver, "lesions", gui_driver.analysis.result["lesions"][0]["id"])
    yield "Update, a lesion edited", *measure_click(gui_driver, "update")
    gui_driver.ui.psaEdit.text = "7"
    yield "Update, PSA changed", *measure_click(gui_driver, "update")
    trim_mask(gui_driver, "zones", 2)
    yield "Update, a zone edited", *measure_click(gui_driver, "update")
    yield "Load other series", *measure_click(gui_driver, "others")
    for row in range(gui_driver.ui.lesionTable.rowCount):
        gui_driver.ui.lesionTable.selectRow(row)
        gui_driver.set_scores(t2=4, dwi=4)
        gui_driver.ui.acceptButton.click()
    gui_driver.ui.readerEdit.text, gui_driver.host.dialogs.confirms_signature = "Reader A", True
    yield "Sign off", *measure_click(gui_driver, "sign")
    yield "Export", *measure_click(gui_driver, "export")


def measure_cancel(gui_driver):
    gui_driver.ui.analyseButton.click()
    gui_driver.wait_until(lambda: gui_driver.ui.progressBar.maximum == 100)
    start = time.perf_counter()
    gui_driver.ui.cancelButton.click()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        host = Host(directory)
        host.load(ROOT)
        from slicer_module.gui_driver import GuiDriver

        gui_driver, study = (
            GuiDriver(host),
            options.study.absolute() if options.study else directory / "study",
        )
        gui_driver.ui.resultsEdit.text = str(directory / "results")
        gui_driver.panel.auto_updater.set_paused(True)  # Each update is started, and timed, by hand.
        if not options.study:
            wait_for_steps(gui_driver.panel.logic.worker.run_job("", "sample", folder=study))
        list(measure_round(gui_driver, study, directory))  # Warms the worker and makes the views.
        measured = defaultdict(list)
        for _ in range(options.rounds):
            for name, *timings in measure_round(gui_driver, study, directory):
                measured[name].append(timings)
        cancel_seconds = measure_cancel(gui_driver)
        host.scene.Clear()
        host.close_panel()

    medians = {name: [*map(statistics.median, zip(*rows, strict=True))] for name, rows in measured.items()}
    print(f"{f'Median of {options.rounds}':26}{'seconds':>8}{'ratio':>8}{'longest pause':>15}")
    for name, (seconds, pause) in medians.items():
        print(f"{name:26}{seconds:8.2f}{seconds / medians['The bundle alone'][0]:8.2f}{pause:15.2f}")
    print(f"{'Cancel':26}{cancel_seconds:8.2f}")


if __name__ == "__main__":
    main()
