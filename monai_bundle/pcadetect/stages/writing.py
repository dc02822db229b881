"""The last stage: the result directory."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from pcadetect.contract import layout
from pcadetect.contract.choices import FREE_TEXT_ENTRIES, STUDY_ENTRIES
from pcadetect.contract.notices import create_notice
from pcadetect.datasets.tables import write_csv
from pcadetect.export.context import ExportContext
from pcadetect.export.plan import list_targets
from pcadetect.export.report.appendix import select_reported_models
from pcadetect.export.report.content import build_report
from pcadetect.export.report.html import build_radiomics_sections, build_slice_sections, render_html
from pcadetect.export.report.key_images import KeyImages
from pcadetect.export.report.pdf import render_pdf
from pcadetect.export.report.text import render_text
from pcadetect.export.segmentations import write_lesions, write_zones
from pcadetect.export.targets import write_surfaces, write_targets
from pcadetect.findings.result import Overlay, Result, Revision
from pcadetect.imaging.geometry import reorient_image, resample_window
from pcadetect.imaging.image_io import write_image
from pcadetect.imaging.study import Identity, Study
from pcadetect.stages import cache
from pcadetect.stages.conclusion import build_result
from pcadetect.stages.outputs import (
    Anatomy,
    Comparison,
    Detection,
    Enhancement,
    Inputs,
    Quality,
    Radiomics,
    Segmentation,
    WrittenResult,
)
from pcadetect.stages.priors import add_comparison
from pcadetect.stages.signing import compute_signed_hash
from pcadetect.stages.state import Stage, State
from pcadetect.storage.identity import IdentityRecord, compute_study_key
from pcadetect.storage.priors import inherit_tracking_uids, write_prior
from pcadetect.storage.revisions import archive_signed_read, read_report_reference
from pcadetect.storage.stored import compute_volume_hash
from pcadetect.storage.writer import ResultWriter, write_json, write_result

REMOVED_TEXT = "[Left out of this copy without identity.]"


class WriteResult(Stage):
    name, label, starts_at = "write", "Writing the result and the report", 0.85
    runs_when_signed = True

    def run(self, state: State) -> WrittenResult:
        inputs, study = state[Inputs], state[Quality].study
        request, result = inputs.request, inputs.signed_result or add_comparison(build_result(state), state)
        zones, labels, likelihood = (
            state[Anatomy].zones,
            state[Segmentation].labels,
            state[Detection].likelihood,
        )
        result.overlays, maps = [], {}
        for output in state.outputs.values():
            for file, (label, image) in output.overlays.items():
                result.overlays.append(Overlay(file=file, label=label))
                maps[file] = resample_window(image, study.t2, is_label_map=True)
        if inputs.settings.no_identity:
            study = replace(study, identity=Identity(), origin=None)
        if request.copy_to:
            _remove_free_text(inputs)
            if result.signed_off:
                result.signed_sha256 = compute_signed_hash(inputs, zones, labels, result.models)
        result.study_key = inputs.reading.study_key = compute_study_key(study)

        previous = _find_previous_revision(inputs, result)
        identity = _build_identity_record(inputs, study, result)
        dynamic_volumes, reuses_revision = state[Enhancement].volumes, cache.reuses_revision(inputs)
        context = ExportContext(
            result,
            inputs.reading,
            study,
            zones,
            labels,
            likelihood,
            inputs.axes,
            previous,
            subtraction=dynamic_volumes.subtraction if dynamic_volumes else None,
            identity=identity,
            priors=inputs.priors,
            registered_labels=state[Comparison].registered_labels if inputs.priors else {},
        )
        replaced = None if request.copy_to else inputs.destination
        with write_result(request.copy_to or request.output_dir, replaced) as writer:
            directory = writer.staging_directory
            if replaced:
                archive_signed_read(replaced, directory, reading_is_signed=reuses_revision)
            _write_volumes(inputs, context, maps, writer)
            _write_dynamic_volumes(inputs, state[Enhancement], result, writer)
            _write_records(inputs, state[Radiomics], identity, directory)
            _write_exports(state, context, maps, identity, directory)
            is_new_revision = result.signed_off and not reuses_revision
            writer.finish(result, is_new_revision=is_new_revision, removes_identity=inputs.removes_identity)
        return WrittenResult(result)


def _remove_free_text(inputs: Inputs) -> None:
    """Any free text can name the patient, the signing date is near the study's, and so can a path."""
    reading = inputs.reading
    reading.findings = reading.findings.model_copy(
        update={
            name: REMOVED_TEXT
            for name in FREE_TEXT_ENTRIES
            if getattr(reading.findings, name) not in ("", *STUDY_ENTRIES[name].suggestions)
        }
    )
    reading.signed_at, reading.reason = None, reading.reason and REMOVED_TEXT
    inputs.settings.models = {
        name: reference.model_copy(update={"directory": None})
        for name, reference in inputs.settings.models.items()
    }


def _build_identity_record(inputs: Inputs, study: Study, result: Result) -> IdentityRecord:
    record, existing = IdentityRecord.from_study(study), inputs.existing
    if not inputs.settings.no_identity:
        record.priors = {prior.record.key: prior.identity for prior in inputs.priors}
        record.tracking_uids = inherit_tracking_uids(inputs.priors, result)
    if existing and not inputs.settings.no_identity:
        record.signed_reports = dict((existing.find_identity() or IdentityRecord()).signed_reports)
        if not (inputs.signed_result and layout.DICOM in inputs.export_directories):
            record.signed_reports |= read_report_reference(existing)
    return record


def _write_volumes(
    inputs: Inputs, context: ExportContext, maps: dict[str, sitk.Image], writer: ResultWriter
) -> None:
    directory, volume_sha256 = writer.staging_directory, {}
    for name in context.study.inputs:
        file, image = f"{name}.nrrd", context.study.volumes[name]
        if inputs.existing and cache.reuses_image_files(inputs):
            writer.keep_file(file)
            volume_sha256[file] = inputs.existing.result.volume_sha256[file]
        else:
            write_image(reorient_image(image, context.axes), directory / file)
            volume_sha256[file] = compute_volume_hash(image)
    if context.likelihood is not None:
        maps = maps | {layout.LIKELIHOOD: context.likelihood}
        volume_sha256[layout.LIKELIHOOD] = compute_volume_hash(context.likelihood)
    context.result.volume_sha256 = volume_sha256
    for file, image in maps.items():
        write_image(reorient_image(image, context.axes), directory / file, compress=True)
    write_zones(reorient_image(context.zones, context.axes), directory / layout.ZONES)
    colours = {target.lesion.id: target.colour for target in list_targets(context)}
    write_lesions(reorient_image(context.labels, context.axes), colours, directory / layout.LESIONS)
    for prior, comparison in zip(context.priors, context.result.priors, strict=True):
        labels = reorient_image(context.registered_labels[comparison.key], context.axes)
        write_prior(prior, comparison, labels, directory)


def _write_dynamic_volumes(
    inputs: Inputs, enhancement: Enhancement, result: Result, writer: ResultWriter
) -> None:
    if enhancement.volumes:
        if not (enhancement.is_stored and cache.reuses_image_files(inputs)):
            enhancement.volumes.write_files(writer.staging_directory)
        else:
            for name in enhancement.volumes.sha256:
                writer.keep_file(name)
        result.volume_sha256 |= enhancement.volumes.sha256


def _write_records(inputs: Inputs, radiomics: Radiomics, identity: IdentityRecord, directory: Path) -> None:
    settings = inputs.settings
    write_json(directory / layout.READING, inputs.reading)
    write_json(directory / layout.SETTINGS, settings)
    if not settings.no_identity:
        write_json(directory / layout.IDENTITY, identity)
    if settings.radiomics_params and inputs.request.radiomics_params:
        shutil.copyfile(inputs.request.radiomics_params, directory / Path(settings.radiomics_params).name)
    if radiomics.rows:
        write_csv(directory / layout.FEATURES, radiomics.rows)
        text = json.dumps(radiomics.settings, indent=1)
        (directory / layout.FEATURE_SETTINGS).write_text(text + "\n", encoding="utf-8")


def _write_exports(
    state: State,
    context: ExportContext,
    maps: dict[str, sitk.Image],
    identity: IdentityRecord,
    directory: Path,
) -> None:
    inputs, result, key_images = state[Inputs], context.result, KeyImages(context)
    models = select_reported_models(result.models, experimental=inputs.settings.experimental)
    report = build_report(context, models, key_images)
    if not _copy_signed_files(inputs, [layout.REPORT], directory):
        extra_sections = [
            *build_slice_sections(context, models, key_images, maps),
            *build_radiomics_sections(state[Radiomics].report_rows),
        ]
        (directory / layout.REPORT).write_text(render_html(report, extra_sections), encoding="utf-8")
    # A read that was signed without a text report gets none, as its wording would differ from the PDF's.
    has_text = not cache.reuses_revision(inputs) or layout.TEXT_REPORT in result.file_sha256
    if has_text and not _copy_signed_files(inputs, [layout.TEXT_REPORT], directory):
        (directory / layout.TEXT_REPORT).write_text(render_text(report), encoding="utf-8")
    has_all_glyphs = True
    if not _copy_signed_files(inputs, [layout.PDF], directory):
        pdf, has_all_glyphs = render_pdf(report, context.reading.signed_at)
        (directory / layout.PDF).write_bytes(pdf)
    if not _copy_signed_files(inputs, [layout.TARGETS], directory):
        write_targets(context, directory / layout.TARGETS)
    subdirectories = [
        name for name in inputs.export_directories if not _copy_signed_subdirectory(inputs, name, directory)
    ]
    if layout.SURFACES in subdirectories:
        write_surfaces(context, directory / layout.SURFACES)
    if layout.DICOM in subdirectories:
        from pcadetect.export.dicom import write_dicom

        numbers = [number for number in identity.signed_reports if number <= _get_previous_number(result)]
        predecessor = identity.signed_reports[max(numbers)] if numbers else None
        write_dicom(
            context, report, (directory / layout.PDF).read_bytes(), directory / layout.DICOM, predecessor
        )
    if not has_all_glyphs and (notice := create_notice("font_missing")) not in result.notices:
        result.add_notices(notice)


def _get_previous_number(result: Result) -> int:
    return result.revision - 1 if result.signed_off else result.revision


def _find_previous_revision(inputs: Inputs, result: Result) -> Revision | None:
    revision = inputs.existing.find_revision(_get_previous_number(result)) if inputs.existing else None
    if revision and inputs.request.copy_to:
        return Revision(number=revision.number, reader=revision.reader, signed_at=None)
    return revision


def _copy_signed_subdirectory(inputs: Inputs, subdirectory: str, directory: Path) -> bool:
    """Objects that were exported for this signed read keep their UIDs."""
    if not (inputs.existing and inputs.signed_result):
        return False
    return any(
        _copy_signed_files(inputs, [name for name in names if name.startswith(f"{subdirectory}/")], directory)
        for names in (inputs.signed_result.exports, inputs.existing.result.exports)
    )


def _copy_signed_files(inputs: Inputs, names: list[str], directory: Path) -> bool:
    """Copy `names` from the signed read that the result keeps. Return False unless all are intact."""
    if not (names and inputs.existing and cache.reuses_revision(inputs)):
        return False
    sources = {name: path for name in names if (path := inputs.existing.find_signed_file(name))}
    if len(sources) < len(names):
        return False
    for name, path in sources.items():
        (directory / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, directory / name)
    return True
