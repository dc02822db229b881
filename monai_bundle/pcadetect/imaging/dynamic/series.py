"""Finds a study's dynamic series, whether its time points are series, files of one series or frames."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from pcadetect.contract import series_names
from pcadetect.contract.notices import Notice, create_notice
from pcadetect.errors import InputError
from pcadetect.imaging import limits
from pcadetect.imaging.dicom.frames import Frame
from pcadetect.imaging.dicom.pixels import Decoder
from pcadetect.imaging.dicom.rules import Rules
from pcadetect.imaging.dicom.series import Series
from pcadetect.imaging.dicom.series_types import classify_frame
from pcadetect.imaging.dicom.stack import compute_slice_grid
from pcadetect.imaging.dicom.subseries import MIN_SLICES, SubSeries
from pcadetect.imaging.dynamic.slices import TimedSlice, read_timed_slices
from pcadetect.imaging.geometry import compute_covered_grid
from pcadetect.imaging.study import DynamicAcquisition, TimeSeries

MIN_TIME_POINTS = 4
"""Fewer are T1 images from before and after the contrast agent."""
MAX_DURATION_S = 3600
_MIN_PIXEL_MM = 0.7
"""Finer pixels are interpolated by the scanner, so they are skipped."""
_DERIVED_TYPES = {"SUB", "SUBTRACTION", "MIP", "PROJECTION", "MAP", "F", "FAT", "OP", "OPP", "OUT"}
_DERIVED_NAME = re.compile(r"\bsub(tr\w*)?\b|\bmip\b|ktrans|\b(f|fat|opp)$")
_DAY_S = 86_400


class DynamicSeriesError(Exception):
    """The dynamic series cannot be measured. `notice` gives the cause, and names no file."""

    def __init__(self, code: str, **parameters: str | int) -> None:
        super().__init__(code)
        self.notice: Notice = create_notice(code, **parameters)


@dataclass(frozen=True)
class DynamicSeries:
    all_series: list[Series]
    slices: list[list[TimedSlice]]
    """By slice position, then in time order."""
    grid: sitk.Image
    acquisition: DynamicAcquisition

    def load_time_series(self, t2: sitk.Image | None = None) -> TimeSeries:
        """Read the pixels. With `t2`, only those that it covers, and none finer than was acquired."""
        start, size, step = (0, 0, 0), self.grid.GetSize(), 1
        if t2 is not None:
            covered = compute_covered_grid(t2, self.grid)
            start, size = self.grid.TransformPhysicalPointToIndex(covered.GetOrigin()), covered.GetSize()
            step = math.ceil(_MIN_PIXEL_MM / min(self.grid.GetSpacing()[:2]))
        columns, rows, slices = (
            slice(low, low + count, stride)
            for low, count, stride in zip(start, size, (step, step, 1), strict=True)
        )
        grid = self.grid[columns, rows, slices]
        shape = (len(self.acquisition.seconds), *grid.GetSize()[::-1])
        if math.prod(shape) > 2 * limits.MAX_VOXELS:
            raise DynamicSeriesError(
                "dce_too_large", voxel_count=math.prod(shape), limit=2 * limits.MAX_VOXELS
            )
        values = np.empty(shape, np.float32)
        jobs = [
            (timed, (time_index, slice_index))
            for slice_index, time_points in enumerate(self.slices[slices])
            for time_index, timed in enumerate(time_points)
        ]
        try:
            with Decoder() as decoder:
                for timed, index in sorted(jobs, key=lambda job: job[0].file):
                    values[index] = timed.read_pixels(decoder)[rows, columns]
        except InputError:
            raise DynamicSeriesError("dce_unreadable") from None
        return TimeSeries(values, grid, self.acquisition)


def find_dynamic_series(all_subseries: list[SubSeries], rules: Rules) -> DynamicSeries | None:
    """Return the axial series with the most time points, or None. Raises DynamicSeriesError."""
    by_name: dict[str, list[Series]] = defaultdict(list)
    for series in dict.fromkeys(subseries.series for subseries in all_subseries):
        if any(_is_candidate(frame, rules) for frames in series.samples.values() for frame in frames):
            # Some scanners put the phase's number or time into the name.
            by_name[re.sub(r"[\d\s]+", "", series_names.normalise_name(series.sample.name))].append(series)
    try:
        groups = [
            (all_series, slices)
            for all_series in by_name.values()
            if sum(map(_count_frames, all_series)) >= MIN_TIME_POINTS * MIN_SLICES
            for slices in _group_slices(all_series, rules)
            if _count_time_points(slices) >= MIN_TIME_POINTS
        ]
        if not groups:
            return None
        return _arrange_slices(
            *max(
                groups,
                key=lambda group: (_count_time_points(group[1]), _is_fat_suppressed(group[1][0].frame)),
            )
        )
    except InputError:
        raise DynamicSeriesError("dce_unreadable") from None


def _is_candidate(frame: Frame, rules: Rules) -> bool:
    series_type = classify_frame(frame, rules)
    return (
        series_type.role == "other"
        and not series_type.is_certain
        and series_type.code != "localiser"
        and frame.plane == "axial"
        and "EP" not in frame.sequence
        and (frame.tr < 100 if frame.tr else "GR" in frame.sequence)
        and not frame.image_type & _DERIVED_TYPES
        and not _DERIVED_NAME.search(series_names.normalise_name(frame.name))
        and rules.match_role(frame.name) != "ignore"
    )


def _count_frames(series: Series) -> int:
    return len(series.files) * max(map(len, series.samples.values()))


def _group_slices(all_series: list[Series], rules: Rules) -> list[list[TimedSlice]]:
    """Separate echoes, Dixon images and the flip angles of a T1 map, and drop copies of a file."""
    groups: dict[tuple, dict[tuple, TimedSlice]] = defaultdict(dict)
    is_candidate: dict[int, bool] = {}
    slices = list(read_timed_slices([file for series in all_series for file in series.files]))
    for timed in slices:
        frame = timed.frame
        if id(frame) not in is_candidate:
            is_candidate[id(frame)] = _is_candidate(frame, rules)
        if is_candidate[id(frame)]:
            key = frame.image_type, frame.shape, round(frame.te or 0, 1), timed.flip_angle
            groups[key][timed.uid or timed.file, frame.index] = timed
    return [list(group.values()) for group in groups.values()]


def _count_time_points(slices: list[TimedSlice]) -> int:
    position_count = len({tuple(round(mm) for mm in timed.frame.position or ()) for timed in slices})
    return round(len(slices) / position_count) if position_count >= MIN_SLICES else 0


def _is_fat_suppressed(frame: Frame) -> bool:
    return bool(
        frame.sequence & {"FS", "SFS", "WE"}
        or frame.image_type & {"W", "WATER"}
        or series_names.FAT_SUPPRESSED.search(series_names.normalise_name(frame.name))
    )


def _arrange_slices(all_series: list[Series], slices: list[TimedSlice]) -> DynamicSeries:
    first = slices[0].frame
    frames = {id(timed.frame): timed.frame for timed in slices}
    subseries = SubSeries(all_series[0], classify_frame(first, Rules()), list(frames.values()))
    axes, frames_by_position, origin, spacing = compute_slice_grid(subseries)
    position_by_frame = {
        id(frame): index for index, group in enumerate(frames_by_position) for frame in group
    }
    by_position: list[list[TimedSlice]] = [[] for _ in frames_by_position]
    for timed in slices:
        by_position[position_by_frame[id(timed.frame)]].append(timed)
    if len(set(map(len, by_position))) > 1:
        raise DynamicSeriesError("dce_incomplete")
    times = _select_clock(np.array([[timed.clocks for timed in group] for group in by_position], float))
    seconds = np.median(np.sort(times), axis=0)

    grid = sitk.Image((*first.shape[::-1], len(by_position)), sitk.sitkUInt8)
    grid.SetOrigin(origin.tolist())
    grid.SetSpacing(spacing)
    grid.SetDirection(axes.T.ravel().tolist())
    files = {timed.file for timed in slices}
    used_series = [series for series in all_series if not files.isdisjoint(series.files)]
    acquisition = DynamicAcquisition(
        seconds=(seconds - seconds[0]).round(2).tolist(),
        series_numbers=sorted({series.number for series in used_series if series.number is not None}),
        pixel_mm=(round(spacing[0], 4), round(spacing[1], 4)),
        slice_thickness_mm=round(first.thickness or spacing[2], 4),
        fat_suppressed=_is_fat_suppressed(first),
    )
    ordered = [
        [group[index] for index in order] for group, order in zip(by_position, np.argsort(times), strict=True)
    ]
    return DynamicSeries(used_series, ordered, grid, acquisition)


def _select_clock(clocks: np.ndarray) -> np.ndarray:
    """From [slice position, image, clock], return the first clock that separates all time points."""
    for times in np.moveaxis(clocks, -1, 0):
        if np.isnan(times).any():
            continue
        # Without a date, or with the study's date on every image, the time wraps around at midnight.
        times = (times - times[0, 0] + _DAY_S / 2) % _DAY_S
        if np.diff(np.sort(times)).min() >= 0.2 and np.ptp(times) <= MAX_DURATION_S:
            return times
    raise DynamicSeriesError("dce_untimed")
