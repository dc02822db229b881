"""The host itself: a scene with Slicer's module logics, `slicer.app`, and a reader who answers dialogs."""

import importlib.util
import os
import sys
import types
from pathlib import Path
from typing import ClassVar

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import slicer
import vtk
from PySide6 import QtCore, QtWidgets
from slicer_module.host import faults, scripted
from slicer_module.host.dicom_database import DicomDatabase, import_dicom
from slicer_module.host.layout_manager import LayoutManager
from slicer_module.host.pythonqt import Proxy, create_qt_module, unwrap
from slicer_module.host.widgets import UiLoader

_Button = QtWidgets.QMessageBox.StandardButton
_LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Cameras": "vtkSlicerCamerasModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Sequences": "vtkSlicerSequencesLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Texts": "vtkSlicerTextsLogic",
}
# Like PythonSlicer, this starts Python as a child of its own and waits for it.
_LAUNCHER = '#!/bin/sh\n"{python}" "$@"\nexit $?\n'


@vtk.calldata_type(vtk.VTK_OBJECT)
def _add_to_hierarchy(scene, _event, node):
    """Give each new data node an item at the top of the subject hierarchy, as the application does."""
    if node.IsA("vtkMRMLStorableNode") and not node.GetHideFromEditors() and not scene.IsBatchProcessing():
        tree = scene.GetSubjectHierarchyNode()
        tree.CreateItem(tree.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_from_hierarchy(scene, _event, node):
    if node.IsA("vtkMRMLStorableNode") and not scene.IsClosing():
        tree = scene.GetSubjectHierarchyNode()
        if item := tree.GetItemByDataNode(node):
            tree.RemoveItem(item, False, False)


class DialogStub:
    """Answers the dialogs, and remembers what they asked."""

    def __init__(self):
        self.questions, self.answers, self.paths, self.opened = [], [], [], []
        self.confirms_signature = False

    def answer_message_box(self, text, **options):
        """Without a prepared answer, agree to the licence and to nothing that downloads."""
        self.questions.append(text)
        if options["windowTitle"] in ("Sign off", "Send to PACS"):
            is_confirmed = self.confirms_signature
        else:
            is_confirmed = self.answers.pop(0) if self.answers else "licence" in text
        return (_Button.Yes if is_confirmed else _Button.No).value

    def getExistingDirectory(self, parent, caption, /):
        return str(self.paths.pop(0))

    def getOpenFileName(self, parent, caption, directory="", name_filter="", /):
        return str(self.paths.pop(0))

    def openUrl(self, url, /):
        self.opened.append(Path(url.toLocalFile()))
        return True


class SegmentEditor:
    """Follows `qMRMLSegmentEditorWidget` in when it puts its source volume into the slice views."""

    __slots__ = ("autoShowSourceVolumeNode", "effect", "segment", "segmentation", "source")

    def __init__(self, layouts):
        self.autoShowSourceVolumeNode = True
        self.segmentation = self.source = self.segment = self.effect = None
        layouts.layoutLogic().GetLayoutNode().AddObserver("ModifiedEvent", self._on_layout_changed)
        # The widget's selector takes the scene's first segmentation, and with it a source volume.
        if node := slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSegmentationNode"):
            self.setSegmentationNode(node)

    def setSegmentationNode(self, node, /):
        if node is not self.segmentation:
            self.segmentation, self.effect = node, None
            self.setSourceVolumeNode(node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()))

    def segmentationNode(self):
        return self.segmentation

    def setSourceVolumeNode(self, node, /):
        if node is not self.source:
            self.source = node
            self._show_source()

    def setCurrentSegmentID(self, segment, /):
        self.segment = segment

    def setActiveEffectByName(self, name, /):
        self.effect = name

    def _on_layout_changed(self, *_event):
        if self.effect:
            self._show_source()

    def _show_source(self):
        if self.source and self.autoShowSourceVolumeNode:
            for composite_node in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
                if self.source.GetID() not in (
                    composite_node.GetBackgroundVolumeID(),
                    composite_node.GetForegroundVolumeID(),
                ):
                    composite_node.SetBackgroundVolumeID(self.source.GetID())
                    composite_node.SetForegroundVolumeID(None)


class Application(QtCore.QObject):
    startupCompleted = QtCore.Signal()

    def __init__(self, logic, layouts):
        super().__init__()
        self.cpp_signals = {"focusChanged(QWidget*,QWidget*)": QtWidgets.QApplication.instance().focusChanged}
        self.focusWidget = QtWidgets.QApplication.focusWidget
        self.applicationLogic = lambda: logic
        self.layoutManager = lambda: layouts
        self.testingEnabled = lambda: False
        self.pauseRender = self.resumeRender = lambda: None
        self.processEvents = lambda: QtWidgets.QApplication.processEvents()
        self.startupEnvironment = QtCore.QProcessEnvironment.systemEnvironment


class Host:
    """There can be only one in a process, as with Slicer."""

    samples: ClassVar = []

    def __init__(self, home):
        self.qt_application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self.qt_application.setStyle("Fusion")
        self.dialogs, self.editor, self.widget, self.selected = DialogStub(), None, None, ""
        self.settings_file = home / "Slicer.ini"
        self._make_scene(home)
        self._install_modules()
        launcher = home / "bin" / "PythonSlicer"
        launcher.parent.mkdir()
        launcher.write_text(_LAUNCHER.format(python=sys.executable))
        launcher.chmod(0o755)
        os.environ["PATH"] += os.pathsep + str(launcher.parent)

    def load(self, root):
        """Load the module by path and build its panel, as Slicer does at its start."""
        spec = importlib.util.spec_from_file_location("PcaDetection", root / "PcaDetection.py")
        self.module = sys.modules["PcaDetection"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        slicer.app = Proxy(Application(self.logic, self.layouts))
        self.description = self.module.PcaDetection(types.SimpleNamespace()).parent
        unwrap(slicer.app).startupCompleted.emit()
        self.open_panel()

    def open_panel(self):
        self.window = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self.window).setContentsMargins(0, 0, 0, 0)
        self.widget = self.module.PcaDetectionWidget(Proxy(self.window))
        self.widget.setup()
        self.window.show()
        self.select("PcaDetection")

    def close_panel(self):
        self.widget.cleanup()
        self.window.deleteLater()
        QtCore.QCoreApplication.sendPostedEvents(None, QtCore.QEvent.Type.DeferredDelete)

    def select(self, name):
        if self.selected == "PcaDetection" != name:
            self.widget.exit()
        self.selected = name
        if self.editor:
            self.editor.effect = None
        if name == "PcaDetection":
            self.widget.enter()

    def get_module_widget(self, name):
        """Create Segment Editor's widget on first use, as the application does."""
        if name == "SegmentEditor":
            self.editor = self.editor or SegmentEditor(self.layouts)
            return types.SimpleNamespace(editor=self.editor)
        return {"PcaDetection": self.widget}[name]

    def _make_scene(self, home):
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self.scene.AddNode(slicer.vtkMRMLCrosshairNode())
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene)
        cache, data = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(home / "cache"))
        cache.SetMRMLScene(self.scene)
        data.SetCacheManager(cache)
        self.scene.SetCacheManager(cache)
        self.scene.SetDataIOManager(data)
        self.logic = slicer.vtkSlicerApplicationLogic()
        self.logic.SetMRMLScene(self.scene)
        self.logic.SetTemporaryPath(str(home))
        slicer.modules = types.SimpleNamespace()
        for name, class_name in _LOGICS.items():
            logic = getattr(slicer, class_name)()
            logic.SetMRMLApplicationLogic(self.logic)
            self.logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
        labels = slicer.vtkMRMLColorTableNode()
        labels.SetTypeToLabels()
        labels.SetSingletonTag(
            "FileGenericColors.txt"
        )  # A label map's default, from a file that the wheel lacks.
        labels.SetSaveWithScene(False)
        self.scene.AddNode(labels)
        self.scene.AddObserver(self.scene.NodeAddedEvent, _add_to_hierarchy)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, _remove_from_hierarchy)
        resolve = slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy
        self.scene.AddObserver(self.scene.EndCloseEvent, lambda scene, _event: resolve(scene))
        self.layouts = LayoutManager(self.scene, self.logic)
        slicer.dicomDatabase = DicomDatabase()
        faults.pop_faults()  # The wheel has no colour files, and says so.

    def _install_modules(self):
        host = self

        class Settings(QtCore.QSettings):
            def __init__(self):
                super().__init__(str(host.settings_file), QtCore.QSettings.Format.IniFormat)

        class Dialogs:
            def __getattr__(self, name):
                return getattr(host.dialogs, name)

        def register_sample(*, category, sampleName, uris, fileNames, thumbnailFileName, customDownloader):
            assert len(uris) == len(fileNames)  # As SampleDataSource does, so neither can be left out.
            assert Path(thumbnailFileName).is_file()
            self.samples.append(customDownloader)

        replacements = {
            "QUiLoader": UiLoader,
            "QSettings": Settings,
            "QFileDialog": Dialogs(),
            "QDesktopServices": Dialogs(),
        }
        sample_logic = types.SimpleNamespace(registerCustomSampleDataSource=register_sample)
        sys.modules["qt"] = create_qt_module(replacements)
        sys.modules["slicer.ScriptedLoadableModule"] = scripted
        sys.modules["slicer.i18n"] = types.SimpleNamespace(
            tr=lambda text: text, translate=lambda _, text: text
        )
        sys.modules["DICOMLib"] = types.SimpleNamespace(
            DICOMUtils=types.SimpleNamespace(importDicom=import_dicom)
        )
        sys.modules["SampleData"] = types.SimpleNamespace(SampleDataLogic=sample_logic)
        sys.modules["qt"].QMessageBox = types.SimpleNamespace(
            Yes=_Button.Yes.value, No=_Button.No.value, Question=QtWidgets.QMessageBox.Icon.Question.value
        )
        slicer.util.messageBox = lambda text, **options: self.dialogs.answer_message_box(text, **options)
        slicer.util.selectModule = self.select
        slicer.util.getModuleWidget = self.get_module_widget
