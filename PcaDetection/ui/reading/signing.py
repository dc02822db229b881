"""Signing off: the reader signs exactly what the panel has shown, on top of the latest revision."""

from pcadetect.contract import layout
from slicer.i18n import tr as _

from PcaDetection.backend.settings import Settings
from PcaDetection.dialogs import confirm_action
from PcaDetection.errors import UserError
from PcaDetection.mrml.analysis import Analysis
from PcaDetection.mrml.entries import STUDY
from PcaDetection.mrml.revisions import Signature, get_latest_revision
from PcaDetection.ui.widgets import Ui
from PcaDetection.views import formatting
from PcaDetection.views.live_reading import LiveReading


class SignOffPanel:
    def __init__(self, ui: Ui, settings: Settings) -> None:
        self._ui, self._settings = ui, settings
        self._analysis: Analysis | None = None
        self._reading = LiveReading([], None, None)
        ui.readerEdit.text = settings.reader

    def show(self, analysis: Analysis | None, reading: LiveReading) -> None:
        if analysis is not self._analysis:
            self._ui.reasonEdit.text = ""
            if analysis and not self._ui.readerEdit.text and not get_latest_revision(analysis.result):
                self._ui.readerEdit.text = analysis.get_entries().get(f"{STUDY}.reader", "")
        self._analysis, self._reading = analysis, reading
        self.show_status()

    def show_status(self) -> None:
        if not (analysis := self._analysis):
            return
        ui, signature = self._ui, Signature.from_files(analysis.files)
        is_signed = analysis.is_signed
        ui.readerCaption.visible = ui.readerEdit.visible = ui.signButton.visible = not is_signed
        ui.reasonCaption.visible = ui.reasonEdit.visible = not is_signed and signature is not None
        ui.standingLabel.text = formatting.describe_status(self._reading, signature, is_signed=is_signed)

    def get_signer(self) -> tuple[str, str]:
        """Return the reader's name and the reason for an amendment, or raise UserError if one is missing."""
        assert self._analysis
        reader, reason = self._ui.readerEdit.text.strip(), self._ui.reasonEdit.text.strip()
        if not reader:
            raise UserError(_("Enter your name under “Reader”, then press Sign off."))
        if (number := get_latest_revision(self._analysis.result)) and not reason:
            message = _("This amends revision {number}. Enter why under “Reason”, then press Sign off.")
            raise UserError(message.format(number=number))
        return reader, reason

    def remember_reader(self, reader: str) -> None:
        self._settings.reader, self._ui.reasonEdit.text = reader, ""
        self._settings.save()


def confirm_signature(analysis: Analysis, reader: str, reason: str) -> None:
    """Show the measured read. Raises UserError unless the reader confirms it and it has no later edit."""
    analysis.collect_edits()
    if analysis.is_pending:
        raise UserError(_("Nothing was signed, because the read was edited meanwhile. Press Sign off again."))
    reading, number = LiveReading.from_analysis(analysis), get_latest_revision(analysis.result) + 1
    if undecided_ids := [str(lesion.id) for lesion in reading.lesions if not lesion.is_decided]:
        raise UserError(_("Accept or reject lesion {ids}.").format(ids=", ".join(undecided_ids)))
    paragraphs = [
        # A message box takes its text for HTML if the first line looks like it, as a patient's name can.
        _("Check the read:"),
        analysis.describe_patient(),
        "\n".join(formatting.describe_read(reading)),
        "\n".join(formatting.describe_study_entries(analysis.result, analysis.get_entries())),
        formatting.format_warnings(analysis.result),
        _("Reason for the amendment: {reason}").format(reason=reason) if number > 1 else "",
        _("Sign this off as {reader}? It is kept unchanged as revision {number} in {folder}.").format(
            reader=reader, number=number, folder=analysis.directory
        ),
    ]
    report_text = analysis.files.get(layout.TEXT_REPORT, b"").decode("utf-8-sig")
    if not confirm_action("\n\n".join(filter(None, paragraphs)), _("Sign off"), details=report_text):
        raise UserError(_("Nothing was signed."))
