"""Which lesions are biopsy targets, and their names and colours in every export."""

from collections.abc import Sequence

from pcadetect.contract.pirads import MIN_SUSPICIOUS_CATEGORY
from pcadetect.contract.sectors import SIDES

type Rgb = tuple[int, int, int]

TARGET_COLOURS: tuple[Rgb, ...] = (
    (230, 25, 45),
    (240, 50, 230),
    (255, 150, 0),
    (40, 80, 255),
    (0, 240, 220),
    (0, 200, 90),
    (140, 40, 170),
    (150, 95, 35),
    (255, 180, 200),
    (0, 115, 115),
    (120, 125, 0),
    (125, 0, 20),
)
"""In the order of the plan: the index lesion is red. None is the colour of a zone."""
NON_TARGET_COLOUR: Rgb = (170, 170, 170)


def get_target_colour(index: int) -> Rgb:
    """Return the colour of the plan's target at `index`. Each further round of the palette is darker."""
    round_index, colour_index = divmod(index, len(TARGET_COLOURS))
    red, green, blue = (round(channel * 0.9**round_index) for channel in TARGET_COLOURS[colour_index])
    return red, green, blue


def is_biopsy_target(category: int | None, reader_choice: bool | None) -> bool:
    """Return `reader_choice`. If it is None, every lesion but one of category 1 or 2 is a target."""
    if reader_choice is not None:
        return reader_choice
    return category is None or category >= MIN_SUSPICIOUS_CATEGORY


def format_target_name(lesion_id: int, side: str, sectors: Sequence[str], category: int | None) -> str:
    """Return a name such as `Lesion 1 left mid PZpl PI-RADS 4`. `side` is that of the outline."""
    location = [word for word in sectors[0].split() if word not in SIDES]
    return " ".join([f"Lesion {lesion_id}", side, *location, *([f"PI-RADS {category}"] if category else [])])
