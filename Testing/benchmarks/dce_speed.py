"""Time a warm run with and without a dynamic series, in one process.

Usage: python Testing/benchmarks/dce_speed.py STUDY DCE_DIRECTORY
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from pcadetect.request import Request
from pcadetect.startup import load_analyser

REPEAT_COUNT = 6


def main(study, dce_directory):
    analyser, seconds = load_analyser("cpu"), {(study,): [], (study, dce_directory): []}
    for _ in range(REPEAT_COUNT):
        for paths, durations in seconds.items():
            with tempfile.TemporaryDirectory() as output_directory:
                start = time.perf_counter()
                result = analyser.run(Request(files=paths, output_dir=output_directory))
                durations.append(time.perf_counter() - start)
    without_dce, with_dce = (statistics.median(durations[1:]) for durations in seconds.values())
    print(f"{without_dce:.2f} s; with {len(result.dce.acquisition.seconds)} time points {with_dce:.2f} s")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
