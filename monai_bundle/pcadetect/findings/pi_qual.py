"""The technical prerequisites of PI-QUAL v2 (doi:10.1007/s00330-024-10795-4). The score is the reader's."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from pcadetect.findings.enhancement_schema import DynamicScan
from pcadetect.imaging.diffusion import MAX_FIT_B, TARGET_B, is_b_at_least
from pcadetect.imaging.study import Provenance, TechniqueCheck

_THICKNESS_TOLERANCE_MM, _MAX_DCE_INTERVAL_S, _INTERVAL_TOLERANCE_S = 0.05, 15, 0.05
_NOT_STATED = "not stated"


def check_essential_prerequisites(inputs: Mapping[str, Provenance]) -> Iterator[TechniqueCheck]:
    """Check the T2 and the diffusion images. A missing image fails its prerequisites."""
    yield _check_thickness("T2", inputs["t2"].slice_thickness_mm, 3)
    adc, hbv = inputs.get("adc"), inputs.get("hbv")
    if diffusion := adc or hbv:
        yield _check_thickness("DWI", diffusion.slice_thickness_mm, 4)

    value, met = ("absent", False) if hbv is None else (_NOT_STATED, None)
    if hbv and hbv.b_value:
        value, met = f"{hbv.b_value:g} s/mm²", is_b_at_least(hbv.b_value, TARGET_B)
    yield TechniqueCheck(item="High b-value", value=value, recommended=f"{TARGET_B} s/mm² or more", met=met)

    value, met = ("absent", False) if adc is None else (_NOT_STATED, None)
    if adc and adc.source_b_values:
        value = f"{', '.join(f'{b:g}' for b in adc.source_b_values)} s/mm²"
        met = sum(is_b_at_least(MAX_FIT_B, b) for b in adc.source_b_values) >= 2
    required = f"two or more, up to {MAX_FIT_B} s/mm²"
    yield TechniqueCheck(item="b-values for the ADC map", value=value, recommended=required, met=met)


def check_dce_prerequisites(scan: DynamicScan | None) -> Iterator[TechniqueCheck]:
    """Yield nothing without a dynamic series, as PI-QUAL v2 can be scored without one."""
    if scan is None:
        return
    acquisition = scan.acquisition
    yield _check_thickness("DCE", acquisition.slice_thickness_mm, 3)
    interval_s = max(later - earlier for earlier, later in pairwise(acquisition.seconds))
    yield TechniqueCheck(
        item="DCE longest interval",
        value=f"{interval_s:.1f} s",
        recommended=f"up to {_MAX_DCE_INTERVAL_S} s",
        met=interval_s < _MAX_DCE_INTERVAL_S + _INTERVAL_TOLERANCE_S,
    )
    methods = {"fat suppression": acquisition.fat_suppressed, "subtraction": scan.subtraction_s}
    value = " and ".join(name for name, is_present in methods.items() if is_present)
    yield TechniqueCheck(
        item="DCE fat signal",
        value=value or _NOT_STATED,
        recommended="fat suppression or subtraction",
        met=bool(value) or None,
    )


def _check_thickness(sequence: str, thickness_mm: float, max_mm: float) -> TechniqueCheck:
    return TechniqueCheck(
        item=f"{sequence} slice thickness",
        value=f"{thickness_mm:.2g} mm",
        recommended=f"up to {max_mm} mm",
        met=thickness_mm < max_mm + _THICKNESS_TOLERANCE_MM,
    )
