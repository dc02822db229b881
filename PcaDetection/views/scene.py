"""Loading a result into the scene, under one subject hierarchy folder, preserving the reader's edits."""

from dataclasses import asdict, replace
from pathlib import Path

import slicer
import vtk
from pcadetect.contract.layout import LIKELIHOOD, SUBTRACTION
from slicer.i18n import tr as _

from PcaDetection.mrml import blinding, entries, segments
from PcaDetection.mrml.analysis import T2_FILE, Analysis, AnalysisState
from PcaDetection.mrml.clinical_fields import format_clinical
from PcaDetection.mrml.edits import Edits
from PcaDetection.mrml.identity import read_from_result
from PcaDetection.mrml.nodes import ensure_node, remove_node
from PcaDetection.mrml.result_directory import IMAGES, ResultContents, has_changed_images
from PcaDetection.mrml.volumes import Node
from PcaDetection.views import display, enhancement, formatting, slice_plot
from PcaDetection.views.live_reading import LiveReading


def add_analysis(
    directory: Path, key: str, study_uid: str = "", *, draft: Edits | None, is_blinded: bool
) -> Analysis:
    """Load a result directory, and apply the unmeasured `draft`. If that fails, the scene is left as it was.

    `is_blinded` applies only to a result whose lesions no reader has reviewed.
    """
    contents = ResultContents.read(directory, loaded_fingerprints={})
    scene = slicer.mrmlScene
    tree = scene.GetSubjectHierarchyNode()
    existing_ids = {node.GetID() for node in scene.GetNodes()}
    name = tree.GenerateUniqueItemName(_("PcaDetection"))
    item = tree.CreateFolderItem(tree.GetSceneItemID(), name)
    try:
        record = scene.AddNewNodeByClass("vtkMRMLTextNode", f"{name} {_('record')}")
        record.SetForceCreateStorageNode(record.CreateStorageNodeNever)
        tree.CreateItem(item, record)
        analysis = Analysis(record, AnalysisState(name, str(directory), key, {"study_uid": study_uid}))
        analysis.state.ijk_to_ras = contents.volumes[T2_FILE].ijk_to_ras.tolist()
        analysis.state.is_blinded = is_blinded and blinding.is_unreviewed(contents.files, draft)
        _fill_nodes(analysis, contents, sent=None)
        if draft:
            _restore_edits(analysis, draft)
    except Exception:
        for node in [node for node in scene.GetNodes() if node.GetID() not in existing_ids]:
            if scene.IsNodePresent(node):
                scene.RemoveNode(node)
        tree.RemoveItem(item)
        raise
    return analysis


def refresh_analysis(analysis: Analysis, sent: Edits) -> None:
    """Load the measurement of the edits that were `sent`. Later edits are kept, still unmeasured."""
    loaded = {
        name: fingerprint for name, fingerprint in analysis.state.volumes.items() if analysis.get_node(name)
    }
    _fill_nodes(analysis, ResultContents.read(analysis.directory, loaded), sent)


def _restore_edits(analysis: Analysis, edits: Edits) -> None:
    """Apply unmeasured `edits` to a result that has just been loaded."""
    for role, masks in edits.masks.items():
        node = analysis.get_node(role)
        by_id = {
            analysis.find_segment_id(role, segment.label) or key: segment for key, segment in masks.items()
        }
        for key in analysis.state.measured[role].keys() - by_id.keys():
            node.RemoveSegment(key)
        for key, segment in by_id.items():
            segments.write_mask(node, key, segment, analysis.t2)
    for point in edits.points:
        analysis.get_node("missed").AddControlPoint(analysis.to_local(point))
    if edits.rejected is not None:
        analysis.state.rejected = edits.rejected
    analysis.state.clinical |= edits.clinical
    analysis.state.entered |= edits.entered
    analysis.save_state()
    display.show_rejections(analysis)


def ensure_segmentation(analysis: Analysis, role: str) -> Node:
    title = _("zones") if role == "zones" else _("lesions")
    node, is_new = ensure_node(analysis, role, "vtkMRMLSegmentationNode", title)
    if is_new:
        analysis.state.measured[role] = {}
        node.SetReferenceImageGeometryParameterFromVolumeNode(analysis.t2)
        display.style_segmentation(node, role)
    return node


def ensure_points_node(analysis: Analysis) -> Node:
    node, is_new = ensure_node(analysis, "missed", "vtkMRMLMarkupsFiducialNode", _("missed lesions"))
    if is_new:
        node.SetControlPointLabelFormat(_("Missed") + " %d")
        display.style_points(node, locked=False)
    return node


def get_overlay_titles(analysis: Analysis) -> dict[str, str]:
    """Return the file name and title of each map that can be overlaid on the T2."""
    return {} if analysis.state.is_blinded else _get_map_titles(analysis)


def _get_map_titles(analysis: Analysis) -> dict[str, str]:
    titles = {LIKELIHOOD: _("Lesion likelihood")}
    titles |= {overlay["file"]: overlay["label"] for overlay in analysis.result["overlays"]}
    return {name: title for name, title in titles.items() if name in analysis.state.volumes}


def _fill_nodes(analysis: Analysis, contents: ResultContents, sent: Edits | None) -> None:
    state = analysis.state
    if sent is None:
        later_rejections, later_clinical = False, {}
    else:
        later_rejections = state.rejected != (
            analysis.get_measured_rejections() if sent.rejected is None else sent.rejected
        )
        as_sent = format_clinical(analysis.result) | sent.clinical
        later_clinical = {key: text for key, text in state.clinical.items() if text != as_sent[key]}
        sent_entries = entries.read_entries(analysis.files) | sent.entered
        state.entered = {
            key: text for key, text in state.entered.items() if text != sent_entries.get(key, "")
        }
    has_new_subtraction = analysis.files.get(SUBTRACTION) != contents.files.get(SUBTRACTION)
    analysis.store_files(contents.files)
    # The panel names the patient whom the result's own files name, also after a correction of the study.
    state.identity = asdict(replace(read_from_result(contents.files), study_uid=analysis.identity.study_uid))
    state.has_changed_images = sent is None and has_changed_images(analysis.directory, contents.result)
    state.clinical = format_clinical(contents.result) | later_clinical
    if not later_rejections:
        state.rejected = analysis.get_measured_rejections()

    _fill_volumes(analysis, contents)
    enhancement.load_subtraction(analysis, has_new_subtraction)
    _fill_segments(analysis, "zones", contents.masks["zones"], sent)
    _fill_points(analysis, sent)
    if not state.is_blinded:
        _fill_segments(analysis, "lesions", contents.masks["lesions"], sent)
        rows = formatting.build_findings_table(contents.result, LiveReading.from_analysis(analysis))
        _fill_table(analysis, "table", _("findings table"), rows)
        _fill_table(analysis, "features", _("radiomics"), formatting.read_features_table(contents.files))
    slice_plot.update_plot(analysis)
    display.show_rejections(analysis)
    analysis.save_state()


def _fill_volumes(analysis: Analysis, contents: ResultContents) -> None:
    for name in analysis.state.volumes.keys() - contents.fingerprints.keys():
        remove_node(analysis, name)
    analysis.state.volumes = contents.fingerprints
    titles = dict(zip(IMAGES, (_("T2"), _("ADC"), _("high-b")), strict=True)) | _get_map_titles(analysis)
    for name, title in titles.items():
        if volume := contents.volumes.get(name):
            node, is_new = ensure_node(analysis, name, "vtkMRMLScalarVolumeNode", title)
            if is_new:
                volume.copy_to_node(node)
            else:
                slicer.util.updateVolumeFromArray(node, volume.voxels)
            if name not in IMAGES:
                threshold = contents.result.get("likelihood_threshold") or 0.5
                display.style_overlay(node, title, threshold if name == LIKELIHOOD else None)
            elif is_new:
                display.style_image(node, name, contents.masks["zones"])
        if name not in IMAGES and (node := analysis.get_node(name)):
            # A saved scene needs the maps, and no selector or tree may offer one during a blinded read.
            node.SetHideFromEditors(analysis.state.is_blinded)


def _fill_segments(
    analysis: Analysis, role: str, stored: list[segments.SegmentMask], sent: Edits | None
) -> None:
    had_node = analysis.get_node(role) is not None
    node = ensure_segmentation(analysis, role)
    previous = analysis.state.measured[role]
    baseline = previous
    if had_node and sent and role in sent.masks:
        baseline = {
            key: (segment.label or 0, segment.compute_digest()) for key, segment in sent.masks[role].items()
        }
    digests = {
        key: segment.compute_digest() for key, segment in segments.read_from_scene(node, analysis.t2).items()
    }
    edited_ids = {
        key for key in digests.keys() | baseline.keys() if digests.get(key) != baseline.get(key, (0, None))[1]
    }
    ids = {label: key for key, (label, _digest) in [*previous.items(), *baseline.items()]}

    measured = {}
    for segment in stored:
        assert segment.label is not None
        key = ids.get(segment.label, f"{role}-{segment.label}")
        measured[key] = (segment.label, segment.compute_digest())
        if key not in edited_ids:
            if digests.get(key) != segment.compute_digest():
                segments.write_mask(node, key, segment, analysis.t2)
            segments.set_metadata(node, key, segment)
    for key in (previous.keys() | baseline.keys()) - measured.keys() - edited_ids:
        if node.GetSegmentation().GetSegment(key):
            node.RemoveSegment(key)
    analysis.state.measured[role] = measured
    node.CreateClosedSurfaceRepresentation()


def _fill_points(analysis: Analysis, sent: Edits | None) -> None:
    missed = ensure_points_node(analysis)
    for key, point in analysis.get_missed_points().items():
        if sent and point in sent.points:
            missed.RemoveNthControlPoint(missed.GetNthControlPointIndexByID(key))
    node, is_new = ensure_node(analysis, "findings", "vtkMRMLMarkupsFiducialNode", _("findings"))
    if is_new:
        display.style_points(node, locked=True)
    with slicer.util.NodeModify(node):
        node.RemoveAllControlPoints()
        for lesion in analysis.get_lesions():
            node.AddControlPointWorld(analysis.to_world(lesion["center_lps_mm"]), str(lesion["id"]))


def _fill_table(analysis: Analysis, role: str, title: str, rows: formatting.Rows) -> None:
    if not rows:
        remove_node(analysis, role)
        return
    table = vtk.vtkTable()
    for index, name in enumerate(rows[0]):
        column = vtk.vtkStringArray()
        column.SetName(name)
        for row in rows[1:]:
            column.InsertNextValue(row[index] if index < len(row) else "")
        table.AddColumn(column)
    node, _is_new = ensure_node(analysis, role, "vtkMRMLTableNode", title)
    node.SetAndObserveTable(table)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
