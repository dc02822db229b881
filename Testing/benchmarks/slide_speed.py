"""Time and memory of `pcadetect slide` on 20,000 x 20,000 pyramids, beside MONAI's sliding window.

Usage: python Testing/benchmarks/slide_speed.py DATA/histology/nuclei

Each measurement is a process of its own on one CPU thread. Times are CPU seconds, without the imports.
"""

import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

SIDE, CELL_SIDE, TILE_SIDE = 20_000, 800, 400
CELL_COUNT = SIDE // CELL_SIDE
TISSUE_FRACTIONS = (0.1, 0.25, 0.5, 1.0)


def encode_jpeg(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=80, subsampling=2)
    return stream.getvalue()


def write_pyramid(path, images, tissue_fraction):
    """Write an SVS at 0.25 µm with JPEG tiles. Its central cells hold `images`, and the others glass."""
    offsets = np.arange(CELL_COUNT) - CELL_COUNT // 2
    ranks = np.hypot(offsets, offsets[:, None]).ravel().argsort(kind="stable").argsort()
    cells = [np.full((CELL_SIDE, CELL_SIDE, 3), 243, np.uint8), *images]
    indices = np.where(ranks < tissue_fraction * ranks.size, ranks % len(images) + 1, 0).reshape(
        CELL_COUNT, -1
    )
    quadrants = [
        [[encode_jpeg(block) for block in np.hsplit(half, 2)] for half in np.vsplit(cell, 2)]
        for cell in cells
    ]
    grid = range(SIDE // TILE_SIDE)
    levels = {1: [quadrants[indices[y // 2, x // 2]][y % 2][x % 2] for y in grid for x in grid]}
    for factor in (4, 16):
        reduced = np.array([Image.fromarray(cell).reduce(factor) for cell in cells])
        level = reduced[indices].swapaxes(1, 2).reshape(SIDE // factor, SIDE // factor, 3)
        starts = range(0, len(level), TILE_SIDE)
        level = np.pad(level, [(0, TILE_SIDE), (0, TILE_SIDE), (0, 0)], "edge")
        levels[factor] = [
            encode_jpeg(level[y : y + TILE_SIDE, x : x + TILE_SIDE]) for y in starts for x in starts
        ]
    with tifffile.TiffWriter(path) as writer:
        for factor, tiles in levels.items():
            writer.write(
                iter(tiles),
                shape=(SIDE // factor, SIDE // factor, 3),
                dtype=np.uint8,
                tile=(TILE_SIDE, TILE_SIDE),
                compression="zlib",
                description="Aperio Image Library\n|MPP = 0.25",
                metadata=None,
            )
    # tifffile copies encoded tiles as they are, but accepts the tag for JPEG only with imagecodecs installed.
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in file.pages:
            page.tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
            page.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.YCBCR)


def run_command(path):
    from pcadetect.workflows.slides import run_slide_config

    start, seconds_by_step = time.process_time(), {}

    def record_step(label, fraction):
        seconds_by_step[label] = time.process_time() - start

    summary = run_slide_config(record_step, image=path, output_dir=path.with_suffix(""), device="cpu")
    return {
        "tissue_mm2": summary["tissue_mm2"],
        "nuclei": summary["nucleus_count"],
        "seconds_to_nuclei": seconds_by_step["Writing"],
        "seconds_with_outputs": time.process_time() - start,
    }


def run_sliding_window(path):
    """Use the same reader, normalisation, weights, tile size and peak picking, on the whole image."""
    import torch
    from monai.inferers import SlidingWindowInferer
    from pcadetect.methods.histology import detection, reader, stain, tissue
    from pcadetect.methods.model_storage import load_model

    start, method = time.process_time(), load_model("nuclei").method
    with reader.open_slide(path) as slide, torch.no_grad():
        found_tissue = tissue.find_tissue(slide)
        pixels = slide.read_region(0, 0, *slide.get_grid_size(tissue.WORKING_SPACING), tissue.WORKING_SPACING)
        image = stain.normalise_pixels(pixels[None], found_tissue.normalisation)
        logits = SlidingWindowInferer((detection.TILE_SIZE,) * 2)(image, method.network.eval())
        peaks = detection.find_peaks(logits[0, 0].numpy(), method.threshold)
        nuclei = detection.select_nuclei(peaks, slide, found_tissue)
    return {"nuclei": len(nuclei.points), "seconds_to_nuclei": time.process_time() - start}


def measure_in_subprocess(function, path):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, function.__name__, path]
    result = json.loads(subprocess.check_output(command, env=environment))
    print(path.stem, function.__name__, {name: round(value, 2) for name, value in result.items()}, flush=True)
    return result


def main(tile_directory):
    paths = sorted(tile_directory.glob("*.jpg"))
    images = [np.asarray(Image.open(path))[:CELL_SIDE, :CELL_SIDE] for path in paths]
    with tempfile.TemporaryDirectory() as directory:
        results = []
        for fraction in TISSUE_FRACTIONS:
            write_pyramid(path := Path(directory, f"tissue-{fraction:.0%}.svs"), images, fraction)
            results.append(measure_in_subprocess(run_command, path))
            if fraction == 0.5:  # Its time does not depend on the tissue.
                baseline = measure_in_subprocess(run_sliding_window, path)
    areas, seconds = np.array([(row["tissue_mm2"], row["seconds_to_nuclei"]) for row in results]).T
    slope, intercept = np.polyfit(areas, seconds, 1)
    print(f"{intercept:.1f} s + {slope:.2f} s per mm², r² = {np.corrcoef(areas, seconds)[0, 1] ** 2:.4f}")
    print("Times the speed of MONAI:", (baseline["seconds_to_nuclei"] / seconds).round(2))


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(Path(sys.argv[1]))
    else:
        measurement = globals()[sys.argv[1]](Path(sys.argv[2]))
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps(measurement | {"peak_gb": peak_bytes / 1e9}))
