"""Synthetic H&E images with known nuclear centres, as tiles, pyramids and cohorts."""

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from scipy import ndimage

HAEMATOXYLIN, EOSIN = np.array([0.62, 0.70, 0.35]), np.array([0.15, 0.90, 0.40])
GLASS = 243
HEADER_TEXT = "Doe^John-8675309"
LABEL_COLOUR = (1, 254, 253)


def draw_tissue(width=256, height=192, *, pitch=32, seed=0):
    """Return RGB at 0.5 µm per pixel, and the centres in pixels of nuclei on a jittered grid of `pitch`."""
    rng = np.random.default_rng(seed)
    centres = np.mgrid[pitch / 2 : width - 8 : pitch, pitch / 2 : height - 8 : pitch].reshape(2, -1).T
    centres = np.rint(centres + rng.uniform(-1, 1, centres.shape) * (pitch / 2 - 9))
    canvas = ImageDraw.Draw(mask := Image.new("F", (width, height)))
    for centre in centres.tolist():
        canvas.circle(centre, 6, fill=1)
    nuclei = ndimage.gaussian_filter(np.asarray(mask), 1)
    chromatin, fibres = 1 + ndimage.gaussian_filter(rng.normal(size=(2, height, width)), (0, 1.5, 1.5))
    densities = (1.5 * nuclei * chromatin + 0.1)[..., None] * HAEMATOXYLIN
    densities += (0.7 * (1 - nuclei) * fibres)[..., None] * EOSIN
    return (GLASS * np.exp(-densities)).clip(0, 255).astype(np.uint8), centres + 0.5


def write_svs(path, pixels, microns_per_pixel=0.5):
    """Write a pyramid in Aperio's layout, with HEADER_TEXT in its header and a label of LABEL_COLOUR."""
    header = f"Aperio Image Library\n|MPP = {microns_per_pixel}|Patient = {HEADER_TEXT}"
    with tifffile.TiffWriter(path) as writer:
        for level in (pixels, np.asarray(Image.fromarray(pixels).reduce(4))):
            writer.write(level, tile=(256, 256), description=header, metadata=None)
        label = np.full((64, 64, 3), LABEL_COLOUR, np.uint8)
        writer.write(label, description="Aperio Image Library\nlabel 64x64", subfiletype=1, metadata=None)
    return path


def write_slide_cohort(directory, pair_count=5):
    """Write matched pairs with two tiles for each patient. A patient with recurrence has denser nuclei."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = ["case,patient,pair,slide,nuclei,microns_per_pixel,recurrence"]
    for index in range(4 * pair_count):
        recurrence = index // 2 % 2
        pixels, centres = draw_tissue(128, 128, pitch=20 if recurrence else 40, seed=index)
        Image.fromarray(pixels).save(directory / f"{index}.png")
        np.savetxt(directory / f"{index}.csv", centres, delimiter=",", header="x,y", comments="")
        lines.append(f"s{index},p{index // 2},m{index // 4},{index}.png,{index}.csv,0.5,{recurrence}")
    (table := directory / "slides.csv").write_text("\n".join(lines))
    return table
