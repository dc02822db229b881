"""Deleting a result directory, after confirmation."""

import shutil
from pathlib import Path

from pcadetect.contract import layout
from slicer.i18n import tr as _

from PcaDetection.backend.directories import create_staging_directory, get_draft_path
from PcaDetection.dialogs import confirm_action
from PcaDetection.errors import UserError
from PcaDetection.mrml.recovery import is_being_written
from PcaDetection.mrml.result_directory import read_result
from PcaDetection.mrml.revisions import get_latest_revision
from PcaDetection.mrml.worklist.catalog import Catalog
from PcaDetection.mrml.worklist.claims import Claims


def delete_result(directory: Path, claims: Claims) -> bool:
    """Delete `directory` and its unmeasured edits. Return False if the reader declines."""
    question = _build_question(directory, claims)
    if not confirm_action(question, _("Delete result")):
        return False
    if _build_question(directory, claims) != question:
        raise UserError(_("Nothing was deleted, because the result changed meanwhile."))
    # One rename takes it off the list, so that a failure cannot leave half a result under its name.
    with create_staging_directory(directory) as staging_directory:
        moved = directory.rename(staging_directory / directory.name)
        get_draft_path(directory).unlink(missing_ok=True)
        shutil.rmtree(moved)
    return True


def _build_question(directory: Path, claims: Claims) -> str:
    """Describe what would be lost. Raises UserError unless `directory` is one result that is not in use."""
    if reader := claims.find_other_reader(directory):
        raise UserError(_("Nothing was deleted, because {reader} has it open.").format(reader=reader))
    if is_being_written(directory):
        raise UserError(_("Nothing was deleted, because another program is writing this result."))
    if directory.is_symlink() or directory.is_junction():
        raise UserError(_("Nothing was deleted: {folder} is a link.").format(folder=directory))
    result, row = read_result(directory), Catalog().read_row(directory)
    for path in directory.glob(f"*/**/{layout.RESULT}"):
        if path.parent.parent != directory / layout.REVISIONS:
            message = _("Nothing was deleted, because another result is inside it: {folder}")
            raise UserError(message.format(folder=path.parent))
    revision_count = get_latest_revision(result)
    # Version 0.2.0 did not record its files.
    own_names = {name.partition("/")[0] for name in result.get("file_sha256", ())}
    foreign_names = sorted({path.name for path in directory.iterdir()} - own_names - {layout.RESULT})
    paragraphs = [
        # A message box takes its text for HTML if the first line looks like it, as a patient's name can.
        _("Delete this result? That cannot be undone."),
        str(row.identity) if row and row.identity else _("The patient is not identified."),
        _("Signed revisions that are deleted with it: {count}.").format(count=revision_count)
        if revision_count
        else _("It has never been signed."),
        _("These files go too, and the result does not list them: {names}.").format(
            names=", ".join(foreign_names)
        )
        if foreign_names
        else "",
        str(directory),
    ]
    return "\n\n".join(filter(None, paragraphs))
