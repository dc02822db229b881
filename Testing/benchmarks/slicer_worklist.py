"""Process CPU time for opening a worklist, searching it, and going to the next patient.

    python Testing/benchmarks/slicer_worklist.py RESULT_DIRECTORY [--count 2000]

The list holds copies of the unsigned result under different names, all in the system's file cache. The views'
pipelines run, but painting them is left out. Targets: the list within 2 s, the next patient within 1 s.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "Testing"))

from slicer_module.host.application import Host  # noqa: E402
from slicer_module.result_lists import copy_result  # noqa: E402

OPENED_COUNT = 6


def measure_cpu_seconds(host, action):
    """Include the task that `action` starts, and the painting of the panel."""
    start = time.process_time()
    action()
    host.qt_application.processEvents()
    while host.widget.panel.runner.is_busy:
        host.qt_application.processEvents()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        home = Path(temporary_directory)
        for index in range(options.count):
            directory = home / "list" / f"{index:05}"
            copy_result(options.result, directory, f"P{index}", has_images=index < OPENED_COUNT)
        host = Host(home)
        host.load(ROOT)
        panel = host.widget.panel
        worklist, panel.ui.resultsEdit.text = panel.worklist, str(home / "list")
        seconds = {
            f"List {options.count} results": measure_cpu_seconds(
                host, lambda: setattr(worklist.section, "collapsed", False)
            ),
            "Search": measure_cpu_seconds(host, lambda: worklist.ui.searchEdit.setText("p1")),
            "Clear the search": measure_cpu_seconds(host, worklist.ui.searchEdit.clear),
        }
        assert len(worklist.table.rows) == options.count
        first, *later = (measure_cpu_seconds(host, worklist.ui.nextButton.click) for _ in range(OPENED_COUNT))
        assert panel.current.analysis.identity.patient_id == f"P{OPENED_COUNT - 1}"
        seconds["First patient, which creates the views"] = first
        seconds[f"Next patient, median of {len(later)}"] = statistics.median(later)
        seconds["Next patient, slowest"] = max(later)
        host.scene.Clear()
        host.close_panel()
    for name, value in seconds.items():
        print(f"{name:42}{value:6.2f} s")


if __name__ == "__main__":
    main()
