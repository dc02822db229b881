"""Confirmation dialogs."""

import qt
import slicer


def confirm_action(question: str, title: str, details: str = "") -> bool:
    """Ask a yes-or-no question. In Slicer's testing mode no dialog opens, and the answer is yes.

    `confirmYesNoDisplay` would write `question`, which can name the patient, to the application log.
    """
    if slicer.app.testingEnabled():
        return True
    box = qt.QMessageBox
    options = {"windowTitle": title, "icon": box.Question, "standardButtons": box.Yes | box.No}
    return (
        slicer.util.messageBox(question, **options | ({"detailedText": details} if details else {}))
        == box.Yes
    )
