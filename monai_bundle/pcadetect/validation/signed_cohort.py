"""`cohort`: signed reads and biopsy results as a cohort that holds no patient identity."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from pcadetect.contract import layout
from pcadetect.datasets.biopsies import Biopsy, read_biopsies
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.filesystem.outputs import check_output_directory, check_output_file, stage_outputs
from pcadetect.filesystem.transaction import list_files
from pcadetect.findings.result import Lesion
from pcadetect.imaging.geometry import create_image_like
from pcadetect.imaging.image_io import write_image
from pcadetect.imaging.masks.reader import read_mask
from pcadetect.imaging.volumes.reader import read_volume
from pcadetect.storage.signed_reads import SEQUENCES, SignedRead, find_result_directories, load_signed_read
from pcadetect.validation.biopsy_join import group_by_patient, join_biopsies
from pcadetect.validation.layout import MODEL_LABELLED, READER_CORRECTED

COHORT_FILE, FINDINGS_FILE = "cohort.csv", "findings.csv"
_MARKER_FILE = ".cohort"
"""Lists the files that were written, so that `overwrite` removes those and none of the user's."""
_MAX_LISTED_LINES = 10


def write_signed_cohort(
    root: Path,
    output_directory: Path,
    biopsy_table: Path | None = None,
    *,
    max_days: int,
    overwrite: bool = False,
) -> list[str]:
    """Write the cohort, and beside it the table that links it to the results. Return a summary's lines."""
    sources_path = (resolved := output_directory.resolve()).with_name(f"{resolved.name}.sources.csv")
    check_output_directory(output_directory, _MARKER_FILE, overwrite=overwrite)
    check_output_file(sources_path, overwrite=overwrite, inputs=[biopsy_table] if biopsy_table else [])
    biopsies = read_biopsies(biopsy_table) if biopsy_table else []
    reads, exclusions = _load_reads(root)
    counts = Counter(cause for cause, _ in exclusions.values())
    lines = [
        f"Results: {len(reads) + len(exclusions)}. In the cohort {len(reads)}, left out {len(exclusions)}."
    ]
    lines += [f"  {count} left out: {cause}" for cause, count in counts.items()]
    if not reads:
        raise InputError(" ".join([f"{root} holds no signed read that can be used.", *lines]))
    patients = group_by_patient(reads)
    join = join_biopsies(biopsies, patients, max_days)

    marker = output_directory / _MARKER_FILE
    existing_files = (
        set(marker.read_text("utf-8").splitlines()) & {*list_files(output_directory)}
        if marker.is_file()
        else set()
    )
    rows, finding_rows, sources = [], [], []
    with stage_outputs(output_directory, sorted(existing_files)) as directory:
        for patient_reads in patients:
            for read in patient_reads:
                names = {
                    "case": _create_pseudonym("case", read),
                    "patient": _create_pseudonym("patient", patient_reads[0]),
                }
                images = _copy_images(read, directory, names["case"])
                rows.append(
                    names | images | _describe_study(read, join.biopsies[read], directory, names["case"])
                )
                finding_rows += _describe_findings(read, join.biopsies[read], names | images)
                sources.append(
                    {"result": read.directory.relative_to(root), "status": "in the cohort"} | names
                )
        # The order of the result directories' names could identify patients.
        write_csv(directory / COHORT_FILE, sorted(rows, key=lambda row: row["patient"]))
        write_csv(
            directory / FINDINGS_FILE,
            sorted(finding_rows, key=lambda row: row["patient"]),
            ["case", "patient"],
        )
        (directory / _MARKER_FILE).write_text("\n".join(list_files(directory)), encoding="utf-8")
    sources += [
        {"result": path.relative_to(root), "status": f"left out: {detail or cause}"}
        for path, (cause, detail) in exclusions.items()
    ]
    with stage_outputs(sources_path.parent) as directory:
        write_csv(directory / sources_path.name, sources)

    lines += _summarise_rows(rows, reads, len(patients))
    if biopsy_table:
        unused_count = sum(map(len, join.unused_lines.values()))
        lines.append(
            f"Biopsy rows: {len(biopsies)}. Joined {len(biopsies) - unused_count}, not used {unused_count}."
        )
        for cause, numbers in join.unused_lines.items():
            listed = ", ".join(map(str, numbers[:_MAX_LISTED_LINES]))
            lines.append(
                f"  {len(numbers)} not used: {cause} (line "
                f"{listed}{', ...' if numbers[_MAX_LISTED_LINES:] else ''})"
            )
    return [
        *lines,
        f"The cohort is {output_directory / COHORT_FILE}. {sources_path.name}, beside its folder, "
        "links it to the results: do not share that.",
    ]


def _load_reads(root: Path) -> tuple[list[SignedRead], dict[Path, tuple[str, str]]]:
    """Return one read for each T2, and the cause and the detail for each other result."""
    reads, exclusions = [], {}
    for directory in find_result_directories(root):
        try:
            if read := load_signed_read(directory):
                reads.append(read)
            else:
                exclusions[directory] = "it was never signed", ""
        except InputError as error:
            exclusions[directory] = "its files are damaged or were changed", str(error)
    read_by_hash: dict[str, SignedRead] = {}
    for read in sorted(
        reads, key=lambda read: (read.reading.signed_at or datetime.min, read.result.revision), reverse=True
    ):
        if read_by_hash.setdefault(read.result.inputs["t2"].sha256, read) is not read:
            exclusions[read.directory] = "another result has a later signed read of its study", ""
    return list(read_by_hash.values()), exclusions


def _create_pseudonym(prefix: str, read: SignedRead) -> str:
    """Derive it from the T2's voxels: it is stable, and unlike a hash of an id it cannot be reversed."""
    digest = hashlib.sha256(f"{prefix} {read.result.inputs['t2'].sha256}".encode())
    return f"{prefix}-{digest.hexdigest()[:12]}"


def _copy_images(read: SignedRead, directory: Path, case: str) -> dict[str, Any]:
    """Write the voxels and the grid alone, since a header that a viewer has saved can name the patient."""
    (directory / case).mkdir()
    cells: dict[str, Any] = dict.fromkeys(SEQUENCES)
    for name in (name for name in SEQUENCES if name in read.result.inputs):
        image, cells[name] = read_volume(read.directory / f"{name}.nrrd"), f"{case}/{name}.nrrd"
        write_image(
            create_image_like(sitk.GetArrayViewFromImage(image), image),
            directory / cells[name],
            compress=True,
        )
    cells["zones"] = f"{case}/zones.nrrd"
    write_image(
        sitk.Cast(read_mask(read.files[layout.ZONES]), sitk.sitkUInt8),
        directory / cells["zones"],
        compress=True,
    )
    return cells | {"high_b": read.result.inputs["hbv"].b_value if cells["hbv"] else None}


def _describe_study(
    read: SignedRead, biopsies: Sequence[Biopsy], directory: Path, case: str
) -> dict[str, Any]:
    result, outcome = read.result, _summarise_biopsies(biopsies)
    labels = read_mask(read.files[layout.LESIONS])

    def write_mask(name: str, lesions: Sequence[Lesion]) -> dict[str, str]:
        if not lesions:
            return {name: "", f"{name}_source": ""}
        voxels = sitk.GetArrayViewFromImage(labels)
        selected = np.where(np.isin(voxels, [lesion.id for lesion in lesions]), voxels, 0).astype(np.uint8)
        write_image(create_image_like(selected, labels), directory / case / f"{name}.nrrd", compress=True)
        return {
            name: f"{case}/{name}.nrrd",
            f"{name}_source": " and ".join(sorted({*map(_get_mask_source, lesions)})),
        }

    cancers, basis = _locate_cancers(read, biopsies)
    return {
        "zones_source": READER_CORRECTED if result.gland.source == "reader" else MODEL_LABELLED,
        **write_mask("reader_lesions", result.lesions),
        **write_mask("lesions", cancers),
        "lesions_basis": basis,
        "age": result.age,
        "psa": result.psa,
        "volume_ml": None if result.gland.truncated else result.gland.volume_ml,
        "history": result.history,
        "pirads": result.pirads,
        **outcome,
        "revision": result.revision,
    }


def _describe_findings(
    read: SignedRead, biopsies: Sequence[Biopsy], study_cells: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return a row for each lesion, rejected ones too. Only a targeted biopsy gives it an outcome."""
    return [
        study_cells
        | {"case": f"{study_cells['case']}-{lesion.id}", "exam": study_cells["case"], "lesion": lesion.id}
        | dict(zip("xyz", lesion.center_lps_mm, strict=True))
        | {"decision": decision, "mask_source": _get_mask_source(lesion), "pirads": lesion.pirads}
        | _summarise_biopsies([biopsy for biopsy in biopsies if biopsy.lesion_id == lesion.id])
        for decision, lesions in (
            ("accepted", read.result.lesions),
            ("rejected", read.result.rejected_lesions),
        )
        for lesion in lesions
    ]


def _get_mask_source(lesion: Lesion) -> str:
    """A mask that the reader only accepted, or that was grown from the reader's point, is the model's."""
    return READER_CORRECTED if lesion.source == "reader" and lesion.outlined else MODEL_LABELLED


def _summarise_biopsies(biopsies: Sequence[Biopsy]) -> dict[str, int | None]:
    """Return the worst outcome. The grade is unknown if a significant row has none."""
    significant = max((biopsy.significant or 0 for biopsy in biopsies), default=None)
    grades = [biopsy.grade_group for biopsy in biopsies if biopsy.significant == significant]
    return {
        "significant": significant,
        "grade_group": None if None in grades else max(filter(None, grades), default=0 if grades else None),
    }


def _locate_cancers(read: SignedRead, biopsies: Sequence[Biopsy]) -> tuple[list[Lesion], str]:
    """Return the lesions that are significant cancer, and the evidence for that."""
    result, positive_ids = read.result, {biopsy.lesion_id for biopsy in biopsies if biopsy.significant}
    if targeted := [
        lesion for lesion in result.lesions + result.rejected_lesions if lesion.id in positive_ids
    ]:
        return targeted, "targeted biopsy"
    if positive_ids and len(result.lesions) == 1 and not any(biopsy.lesion_id for biopsy in biopsies):
        return result.lesions, "the only lesion of a significant study"
    return [], "not located" if positive_ids else ""


def _summarise_rows(
    rows: Sequence[dict[str, Any]], reads: Sequence[SignedRead], patient_count: int
) -> list[str]:
    outcomes = Counter(row["significant"] for row in rows)
    lines = [
        f"Patients: {patient_count}. Studies: {outcomes[1]} significant, {outcomes[0]} not, "
        f"{outcomes[None]} with no outcome.",
        "Studies whose zones a reader corrected: "
        f"{sum(row['zones_source'] == READER_CORRECTED for row in rows)}. "
        "The others' are model-labelled.",
    ]
    if count := sum(row["lesions_basis"] == "not located" for row in rows):
        lines.append(
            f"Significant studies with no cancer mask, since no biopsy row names the lesion: {count}."
        )
    if count := sum(not read.identity.patient_id for read in reads):
        lines.append(f"Studies with no patient id, which may be of another row's patient: {count}.")
    return lines
