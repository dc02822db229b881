"""The 3D Slicer module: its entry points. The work is done in the package of the same name."""

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# Slicer loads this file as the module `PcaDetection`, which shadows the package: make it both.
__path__ = [str(Path(__file__).with_suffix(""))]
# The module imports `pcadetect.contract`, from the same copy of the package that its worker runs.
if (_bundle := str(Path(__file__).with_name("monai_bundle"))) not in sys.path:
    sys.path.insert(0, _bundle)
# Slicer's Reload runs only this file again, so the submodules must be imported again.
for _name in [name for name in sys.modules if name.startswith("PcaDetection.")]:
    del sys.modules[_name]


class PcaDetection(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("PcaDetection")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = [
            "Cameras",
            "Colors",
            "DICOM",
            "Markups",
            "SampleData",
            "SegmentEditor",
            "Segmentations",
            "Sequences",
        ]
        parent.contributors = [_("The PcaDetection contributors")]
        parent.helpText = _(
            "Finds the prostate, its zones and suspicious lesions in an MRI study. "
            "Choose a study, or press Use sample study, then press Analyse."
        )
        parent.acknowledgementText = _(
            "The models learned from PROSTATEx (The Cancer Imaging Archive) and the PI-CAI labels. "
            "They are licensed under CC BY-NC 4.0, for non-commercial use. "
            "The nuclei model learned from MoNuSeg, and is licensed under CC BY-NC-SA 4.0."
        )
        slicer.app.connect("startupCompleted()", self._register)

    def _register(self) -> None:
        """Offer the sample study and the reading layout, without importing the rest at every start."""
        import SampleData

        from PcaDetection.views.layout import register_layout

        register_layout()
        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="PcaDetection",
            sampleName=_("Synthetic prostate MRI"),
            uris=[],  # Nothing is downloaded, but SampleData counts these two.
            fileNames=[],
            thumbnailFileName=str(Path(__file__).parent / "Resources" / "Icons" / "PcaDetection.png"),
            customDownloader=self._use_sample,
        )

    def _use_sample(self, _source: Any) -> None:
        slicer.util.selectModule("PcaDetection")
        slicer.util.getModuleWidget("PcaDetection").panel.use_sample()


class PcaDetectionLogic(ScriptedLoadableModuleLogic):
    """Holds the parameter node, and in `core` the analyses and the worker."""

    def __init__(self) -> None:
        from PcaDetection.logic import Logic

        super().__init__()
        self.core = Logic()


class PcaDetectionWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from PcaDetection.ui.panel import Panel

        super().setup()
        self.logic = PcaDetectionLogic()
        self.panel = Panel(self.logic.core, self.logic.getParameterNode)
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.close()


class PcaDetectionTest(ScriptedLoadableModuleTest):
    """Clicks through the panel with the real worker and the shipped models. It clears the scene."""

    def runTest(self) -> None:
        self.test_reading_the_sample_study()

    def test_reading_the_sample_study(self) -> None:
        from PcaDetection.selftest import run_self_test

        run_self_test(self)
