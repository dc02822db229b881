"""The series that the analysis does not use and a radiologist needs: T1, DCE, sagittal and coronal."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import SimpleITK as sitk

from pcadetect.errors import InputError
from pcadetect.imaging import limits
from pcadetect.imaging.dicom.pixels import Decoder
from pcadetect.imaging.dicom.rules import Rules
from pcadetect.imaging.dicom.selection import SeriesSelection
from pcadetect.imaging.dicom.stack import compute_slice_grid, stack_frames
from pcadetect.imaging.dicom.subseries import MIN_SLICES, SubSeries, split_series
from pcadetect.imaging.dynamic.series import DynamicSeries, DynamicSeriesError, find_dynamic_series
from pcadetect.imaging.geometry import create_image_like


@dataclass
class AuxiliarySeries:
    """One series, or the several into which a scanner has split a dynamic scan."""

    all_subseries: list[SubSeries]
    dynamic: DynamicSeries | None = None
    """The same images in time order, if they are the dynamic series that the analysis measures."""

    @property
    def title(self) -> str:
        first, last = self.all_subseries[0], self.all_subseries[-1]
        numbers = dict.fromkeys(
            str(subseries.series.number) for subseries in (first, last) if subseries.series.number is not None
        )
        return " ".join(
            filter(None, ["–".join(numbers), first.first_frame.name, f"({first.first_frame.plane})"])
        )

    def load_volumes(self) -> list[sitk.Image]:
        """Return its time points in order."""
        if self.dynamic:
            try:
                time_series = self.dynamic.load_time_series()
            except DynamicSeriesError as error:
                raise InputError(error.notice) from None
            return [create_image_like(volume, time_series.grid) for volume in time_series.values]
        frame_count = sum(len(subseries.frames) for subseries in self.all_subseries)
        if (
            voxel_count := frame_count * math.prod(self.all_subseries[0].first_frame.shape)
        ) > 2 * limits.MAX_VOXELS:
            raise InputError(
                f"The series has {voxel_count:,} voxels; the limit is {2 * limits.MAX_VOXELS:,}."
            )
        volumes = []
        with Decoder() as decoder:
            for subseries in self.all_subseries:
                slices = [
                    sorted(
                        {(f.uid, f.index): f for f in slice_frames}.values(),
                        key=lambda f: (f.instance_number or 0, f.index),
                    )
                    for slice_frames in compute_slice_grid(subseries)[1]
                ]
                if len({len(slice_frames) for slice_frames in slices}) > 1:
                    raise InputError("The series' time points differ in slice count. Export it again.")
                volumes += [
                    stack_frames(SubSeries(subseries.series, subseries.series_type, list(frames)), decoder)
                    for frames in zip(*slices, strict=True)
                ]
        return volumes


def find_auxiliary_series(selection: SeriesSelection, rules: Rules) -> list[AuxiliarySeries]:
    groups, used = defaultdict(list), {subseries.series for _, subseries in selection.list_used_subseries()}
    measured = []
    with suppress(DynamicSeriesError):  # Its images are then listed like those of any other series.
        if dynamic := find_dynamic_series(selection.all_subseries, rules):
            used.update(dynamic.all_series)
            all_subseries = [sub for sub in selection.all_subseries if sub.series in dynamic.all_series]
            measured.append(AuxiliarySeries(all_subseries, dynamic))
    for series in dict.fromkeys(
        subseries.series
        for subseries in selection.all_subseries
        if subseries.series not in used and _is_auxiliary(subseries)
    ):
        for subseries in split_series(series, rules, parse_all=True):
            if _is_auxiliary(subseries) and subseries.slice_count >= MIN_SLICES:
                first = subseries.first_frame
                is_dynamic = subseries.series_type.code == "gradient_echo"
                key = (
                    (first.name, first.plane, first.shape, subseries.slice_count) if is_dynamic else subseries
                )
                groups[key].append(subseries)
    return [
        AuxiliarySeries(
            sorted(group, key=lambda subseries: (subseries.series.time, subseries.series.number or 0))
        )
        for group in groups.values()
    ] + measured


def _is_auxiliary(subseries: SubSeries) -> bool:
    role, _, is_certain, code = subseries.series_type
    return role == "t2" or (role == "other" and not is_certain and code != "localiser")
