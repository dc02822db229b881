"""Directories of results for the worklist, made by copying one result under other patients' names."""

import json
import shutil

from pcadetect.contract import layout
from pcadetect.paths import hash_file


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))


def copy_result(source, directory, name, date="20000101", *, has_images=True, **result_fields):
    """Copy `source` as the patient `name`, whose id is that name in upper case."""
    shutil.copytree(source, directory, ignore=None if has_images else shutil.ignore_patterns("*[!n]"))
    identity = {"name": f"Phantom^{name}", "patient_id": name.upper(), "study_date": date}
    edit_json(directory / layout.IDENTITY, identity=identity)
    hashes = json.loads((source / layout.RESULT).read_bytes())["file_sha256"]
    hashes[layout.IDENTITY] = hash_file(directory / layout.IDENTITY)
    edit_json(directory / layout.RESULT, file_sha256=hashes, **result_fields)
    return directory
