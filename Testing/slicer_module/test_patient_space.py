"""On a real study, the scene's segments are the command line's, voxel for voxel in patient space."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pcadetect.imaging.reader import read_study
from pcadetect.request import Request, Source
from scipy.spatial.transform import Rotation

slicer = pytest.importorskip("slicer")

SEQUENCES = ("t2", "adc", "hbv")
LPS = np.diag([-1.0, -1, 1, 1])


@pytest.fixture(scope="module")
def dicom(data_dir):
    return data_dir / "dicom" / "ProstateX-0005"


@pytest.fixture(scope="module")
def study(dicom):
    return read_study(Source(study=dicom))


@pytest.fixture(scope="module")
def expected(analyser, dicom, tmp_path_factory):
    directory = tmp_path_factory.mktemp("command-line") / "result"
    analyser.run(Request(study=dicom, output_dir=directory))
    return directory


def build_rigid_matrix(degrees, shift):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift
    return matrix


def transform_image(image, ras):
    """Return the same voxels, with their geometry transformed by the matrix `ras`."""
    matrix, copy = LPS @ ras @ LPS, sitk.Image(image)
    copy.SetOrigin((matrix @ [*image.GetOrigin(), 1])[:3].tolist())
    copy.SetDirection((matrix[:3, :3] @ np.reshape(image.GetDirection(), (3, 3))).ravel().tolist())
    return copy


def make_left_handed(image):
    flipped = image[:, :, ::-1]
    assert np.linalg.det(np.reshape(flipped.GetDirection(), (3, 3))) < 0
    return flipped


def add_transform_node(matrix):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(node, matrix)
    return node


def load_volumes(gui_driver, images, directory):
    nodes = []
    for name, image in images.items():
        sitk.WriteImage(image, directory / f"{name}.nrrd")
        nodes.append(gui_driver.load_volume(directory / f"{name}.nrrd", name))
    gui_driver.wait_for_timers()
    assert len(gui_driver.panel.inputs.get_selection().get_nodes()) == 3
    return nodes


def count_differing_voxels(gui_driver, expected, directory):
    count = 0
    for role in ("zones", "lesions"):
        reference = sitk.ReadImage(expected / f"{role}.seg.nrrd")
        actual = sitk.Resample(
            gui_driver.export_labels(role, directory), reference, interpolator=sitk.sitkNearestNeighbor
        )
        assert sitk.GetArrayViewFromImage(reference).any()
        count += (sitk.GetArrayViewFromImage(actual) != sitk.GetArrayViewFromImage(reference)).sum()
    return count


def check_before_and_after_saving(gui_driver, expected, directory):
    assert count_differing_voxels(gui_driver, expected, directory) == 0
    gui_driver.save_and_reopen(directory / "scene.mrb")
    assert count_differing_voxels(gui_driver, expected, directory) == 0
    assert not gui_driver.ui.pendingLabel.visible


def test_from_the_dicom_folder_and_the_views_lie_in_the_oblique_t2s_plane(
    gui_driver, dicom, study, expected, tmp_path
):
    gui_driver.analyse(dicom)
    normal = LPS[:3, :3] @ np.reshape(study.t2.GetDirection(), (3, 3))[:, 2]
    assert normal[2] < 0.999
    for name in ("PcaT2", "PcaAdc", "PcaHighB"):  # The other layouts' views are oriented when they are shown.
        view = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
        axes = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
        assert abs(axes[:3, 2] @ normal) == pytest.approx(1), name
        assert axes[0, 0] < -0.9, name
    check_before_and_after_saving(gui_driver, expected, tmp_path)


def test_a_mirrored_preset_does_not_mirror_the_view(gui_driver, study, tmp_path):
    from vtk import vtkMatrix3x3

    from PcaDetection.views.display import orient_view

    sitk.WriteImage(study.t2, tmp_path / "t2.nrrd")
    view = slicer.vtkMRMLSliceNode()
    view.AddSliceOrientationPreset("Axial", vtkMatrix3x3())
    orient_view(view, gui_driver.load_volume(tmp_path / "t2.nrrd", "t2"), "axial")
    axes = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
    assert np.diag(axes)[:2] == pytest.approx((-1, 1), abs=0.01)


def test_from_left_handed_volumes(gui_driver, study, expected, tmp_path):
    load_volumes(gui_driver, {name: make_left_handed(getattr(study, name)) for name in SEQUENCES}, tmp_path)
    assert gui_driver.click_button("analyse") == ""
    check_before_and_after_saving(gui_driver, expected, tmp_path)


def test_from_volumes_that_parent_transforms_put_in_place(gui_driver, study, expected, tmp_path):
    outer, inner = build_rigid_matrix((0, 0, 170), (30, 0, 0)), build_rigid_matrix((12, -8, 0), (5, -60, 25))
    inverse = np.linalg.inv(outer @ inner)
    nodes = load_volumes(
        gui_driver, {name: transform_image(getattr(study, name), inverse) for name in SEQUENCES}, tmp_path
    )
    parent = add_transform_node(inner)
    parent.SetAndObserveTransformNodeID(add_transform_node(outer).GetID())
    for node in nodes:
        node.SetAndObserveTransformNodeID(parent.GetID())
    assert gui_driver.click_button("analyse") == ""
    assert nodes[0].GetParentTransformNode() is parent
    check_before_and_after_saving(gui_driver, expected, tmp_path)


def test_a_left_handed_result_of_the_command_line_opens_and_updates(
    gui_driver, analyser, study, expected, tmp_path
):
    files = {name: tmp_path / f"{name}.nii" for name in SEQUENCES}
    for name, path in files.items():
        sitk.WriteImage(make_left_handed(getattr(study, name)), path)
    analyser.run(Request(**files, output_dir=tmp_path / "result"))
    assert gui_driver.open_result(tmp_path / "result") == ""
    assert count_differing_voxels(gui_driver, tmp_path / "result", tmp_path) == 0
    lesion = gui_driver.analysis.result["lesions"][0]["id"]
    mask = gui_driver.read_mask("lesions", lesion)
    mask[tuple(np.argwhere(mask)[0])] = 0
    gui_driver.write_mask("lesions", lesion, mask)
    assert gui_driver.apply_edits() == ""
    assert np.array_equal(gui_driver.read_mask("lesions", lesion), mask)
    assert count_differing_voxels(gui_driver, tmp_path / "result", tmp_path) == 0


def test_a_warp_is_applied_and_the_node_is_left_alone(host):
    import vtk

    from PcaDetection.mrml.volumes import Volume

    voxels = np.zeros((12, 20, 20), np.float32)
    voxels[5:7, 9:11, 9:11] = 1
    node = slicer.util.addVolumeFromArray(voxels, np.diag([1.0, 1, 3, 1]))
    corners, targets = vtk.vtkPoints(), vtk.vtkPoints()
    for corner in np.ndindex(2, 2, 2):
        corners.InsertNextPoint(np.multiply(corner, 40))
        targets.InsertNextPoint(np.multiply(corner, 40) + np.array([4, -2, 0]))
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    spline.SetSourceLandmarks(corners)
    spline.SetTargetLandmarks(targets)
    warp = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(spline)
    node.SetAndObserveTransformNodeID(warp.GetID())

    world = Volume.from_node(node)
    centre = np.average(np.argwhere(world.voxels > 0), axis=0, weights=world.voxels[world.voxels > 0])
    assert (world.ijk_to_ras @ [*centre[::-1], 1])[:3] == pytest.approx([13.5, 7.5, 16.5], abs=0.1)
    assert np.array_equal(slicer.util.arrayFromVolume(node), voxels)


@settings(max_examples=25)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3), st.integers(-40, 40))
def test_any_axis_order_keeps_each_voxel_at_its_position(
    running_host, tmp_path_factory, order, signs, degrees
):
    from PcaDetection.mrml.volumes import Volume

    image = sitk.GetImageFromArray(np.arange(60, dtype=np.int16).reshape(3, 4, 5))
    image.SetSpacing((0.5, 0.7, 3))
    image.SetOrigin((10, -20, 30))
    image.SetDirection(
        (build_rigid_matrix((degrees, 0, 0), 0)[:3, :3] @ (np.eye(3)[:, order] * signs)).ravel().tolist()
    )
    path = tmp_path_factory.mktemp("axes") / "image.nrrd"
    sitk.WriteImage(image, path)
    volume = Volume.read(path)
    assert np.linalg.det(volume.ijk_to_ras) > 0
    position = LPS @ volume.ijk_to_ras @ [*np.argwhere(volume.voxels == 7)[0][::-1], 1]
    assert position[:3] == pytest.approx(image.TransformIndexToPhysicalPoint((2, 1, 0)))
