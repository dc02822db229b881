"""The entry point that reads a Study from DICOM or from volume files."""

import hashlib
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pcadetect.contract.notices import Notice, create_notice
from pcadetect.errors import InputError
from pcadetect.imaging import diffusion
from pcadetect.imaging.acquired import AcquiredImages, Volume
from pcadetect.imaging.dicom.load import load_selected_series, open_series_selection
from pcadetect.imaging.dicom.rules import read_rules
from pcadetect.imaging.dicom.selection import SeriesSelection
from pcadetect.imaging.dicom.volume_source import attach_dicom_source
from pcadetect.imaging.dynamic.series import DynamicSeriesError, find_dynamic_series
from pcadetect.imaging.geometry import create_image_like, reorient_image, resample_image
from pcadetect.imaging.quality.sanity import check_acquired
from pcadetect.imaging.study import ImageNumbers, Provenance, Study
from pcadetect.imaging.volumes.study_files import load_volume_files
from pcadetect.request import Source


def read_study(source: Source, *, with_dce: bool = False) -> Study:
    """Read a study, and compute the diffusion maps that it lacks where that is possible.

    `with_dce` adds the dynamic series of a DICOM study, if it has one, as the image `dce`.
    """
    has_dicom = bool(source.study or source.files)
    if has_dicom and any((source.t2, source.adc, source.hbv, source.dwi, source.study and source.files)):
        raise InputError("A DICOM study and other image files were both given. Give one or the other.")
    if has_dicom:
        with open_series_selection(source) as selection:
            study = assemble_study(load_selected_series(selection, source), source)
            return add_dynamic_series(study, selection, source) if with_dce else study
    if source.t2 is None:
        raise InputError("No T2 image was given. Give a DICOM folder or zip, or a volume file with --t2.")
    acquired = load_volume_files(source.t2, source)
    if source.t2_source:
        acquired = attach_dicom_source(acquired, source.t2_source)
    return assemble_study(acquired, source)


def add_dynamic_series(study: Study, selection: SeriesSelection, source: Source) -> Study:
    """An unusable dynamic series adds a note: the rest of the analysis does not depend on it."""
    try:
        dynamic = find_dynamic_series(selection.all_subseries, read_rules(source.rules))
        return study.replace_images(dce=dynamic.load_time_series(study.t2) if dynamic else None)
    except DynamicSeriesError as error:
        return replace(study, notes=[*study.notes, error.notice])


def assemble_study(acquired: AcquiredImages, source: Source) -> Study:
    """Validate `acquired`, convert ADC to um²/s, and compute the missing diffusion maps."""
    check_acquired(acquired)
    notes = list(acquired.notes)
    adc = (
        _convert_adc_units(acquired.adc, notes) if acquired.adc else _fit_adc_volume(acquired.sources, notes)
    )
    hbv = (
        _resolve_b_value(acquired.hbv, source.high_b, notes)
        if acquired.hbv
        else _compute_high_b_volume(acquired.sources, adc, notes)
    )
    if adc and not hbv:
        notes.append(create_notice("high_b_missing"))
    if hbv and not adc:
        notes.append(create_notice("adc_missing"))
    if adc and hbv and hbv.b and not diffusion.is_b_at_least(hbv.b, diffusion.TARGET_B):
        notes.append(create_notice("high_b_extrapolated", b=hbv.b, target_b=diffusion.TARGET_B))
    volumes = {"t2": acquired.t2, "adc": adc, "hbv": hbv}
    return Study(
        images={role: volume.image for role, volume in volumes.items() if volume},
        inputs={role: _create_provenance(volume) for role, volume in volumes.items() if volume},
        identity=acquired.identity,
        origin=acquired.origin,
        age=acquired.age,
        synthetic=acquired.synthetic,
        notes=notes,
    )


def _convert_adc_units(adc: Volume, notes: list[Notice]) -> Volume:
    array = sitk.GetArrayViewFromImage(adc.image)
    factor, unit = diffusion.detect_adc_scale(array)
    if factor == 1:
        return adc
    notes.append(create_notice("adc_converted", unit=unit))
    return replace(adc, image=create_image_like((array * factor).astype(np.float32), adc.image))


def _resample_sources(sources: list[Volume], grid: sitk.Image) -> dict[float, np.ndarray]:
    return {volume.b or 0: sitk.GetArrayFromImage(resample_image(volume.image, grid)) for volume in sources}


def _format_b_values(sources: list[Volume]) -> str:
    return ", ".join(f"{volume.b:g}" for volume in sources)


def _fit_adc_volume(sources: list[Volume], notes: list[Notice]) -> Volume | None:
    if not sources:
        return None
    highest = sources[-1]
    notes.append(create_notice("adc_fitted", b_values=_format_b_values(sources)))
    if not diffusion.is_b_at_least(diffusion.MAX_FIT_B, highest.b or 0):
        notes.append(create_notice("adc_fit_includes_high_b", b=highest.b or 0, max_b=diffusion.MAX_FIT_B))
    return replace(
        highest,
        image=create_image_like(diffusion.fit_adc(_resample_sources(sources, highest.image)), highest.image),
        b=None,
        computed=True,
        source_b_values=tuple(volume.b or 0 for volume in sources),
    )


def _compute_high_b_volume(sources: list[Volume], adc: Volume | None, notes: list[Notice]) -> Volume | None:
    if not sources or not adc:
        return None
    highest = sources[-1]
    array = diffusion.compute_high_b(
        _resample_sources(sources, highest.image),
        sitk.GetArrayFromImage(resample_image(adc.image, highest.image)),
    )
    notes.append(create_notice("high_b_computed", b=diffusion.TARGET_B, b_values=_format_b_values(sources)))
    return replace(
        highest, image=create_image_like(array, highest.image), b=diffusion.TARGET_B, computed=True
    )


def _resolve_b_value(hbv: Volume, option_b: float | None, notes: list[Notice]) -> Volume:
    if hbv.b is None and option_b is None:
        notes.append(create_notice("high_b_assumed", b=diffusion.TARGET_B))
    elif (
        hbv.b
        and option_b
        and not (diffusion.is_b_at_least(hbv.b, option_b) and diffusion.is_b_at_least(option_b, hbv.b))
    ):
        notes.append(create_notice("high_b_option_ignored", b=hbv.b, option_b=option_b))
    return replace(hbv, b=hbv.b or option_b)


def _create_provenance(volume: Volume) -> Provenance:
    image = reorient_image(volume.image)
    geometry = (
        np.round([*image.GetSize(), *image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()], 3) + 0.0
    )
    digest = hashlib.sha256(geometry.tobytes())
    digest.update(sitk.GetArrayViewFromImage(image).data)
    column_mm, row_mm, slice_mm = image.GetSpacing()
    return Provenance(
        sha256=digest.hexdigest(),
        series_number=volume.series_number,
        b_value=volume.b,
        computed=volume.computed,
        source_b_values=list(volume.source_b_values),
        pixel_mm=(round(column_mm, 4), round(row_mm, 4)),
        slice_thickness_mm=round(volume.thickness_mm or slice_mm, 4),
        images=None if volume.computed else _locate_image_numbers(volume),
    )


def _locate_image_numbers(volume: Volume) -> ImageNumbers | None:
    if volume.image_numbers is None:
        return None
    first, second = (np.array(volume.image.TransformIndexToPhysicalPoint((0, 0, k))) for k in (0, 1))
    return ImageNumbers(
        numbers=volume.image_numbers,
        first_lps_mm=tuple(first.round(3)),
        step_lps_mm=tuple((second - first).round(4)),
    )
