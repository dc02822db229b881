"""Grouping signed reads by patient, and assigning each biopsy result to one of them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pcadetect.datasets.biopsies import Biopsy
from pcadetect.errors import InputError
from pcadetect.storage.signed_reads import SignedRead


class BiopsyJoin(NamedTuple):
    biopsies: dict[SignedRead, list[Biopsy]]
    unused_lines: dict[str, list[int]]
    """The table's other lines, by cause."""


def normalise_patient_id(text: str) -> str:
    """Undo what typing and spreadsheets do to an id: letter case, spaces, leading zeros and a final `.0`."""
    key = re.sub(r"^(\d+)\.0$", r"\1", "".join(text.casefold().split()))
    return key.lstrip("0") or key


def group_by_patient(reads: Sequence[SignedRead]) -> list[list[SignedRead]]:
    """Join reads by patient id, or by name and birth date. Each group is in order of study date."""
    group_by_key: dict[object, list[SignedRead]] = {}
    for read in reads:
        identity = read.identity
        name = " ".join(re.findall(r"\w+", identity.name.casefold()))
        keys = [
            *filter(
                None,
                [
                    normalise_patient_id(identity.patient_id),
                    name and identity.birth_date and (name, identity.birth_date),
                ],
            ),
            read,
        ]
        group = list(dict.fromkeys([read, *(other for key in keys for other in group_by_key.get(key, ()))]))
        linked_keys = (
            [key for key, members in group_by_key.items() if members[0] in group] if group[1:] else []
        )
        group_by_key |= dict.fromkeys([*keys, *linked_keys], group)
    groups = {id(group): group for group in group_by_key.values()}.values()
    return [
        sorted(group, key=lambda read: (str(read.study_date), read.result.inputs["t2"].sha256))
        for group in groups
    ]


def join_biopsies(
    biopsies: Sequence[Biopsy], patients: Sequence[Sequence[SignedRead]], max_days: int
) -> BiopsyJoin:
    """Assign each row to the patient's last study before it. Where that is not certain, it is not used."""
    reads_by_id: defaultdict[str, list[SignedRead]] = defaultdict(list)
    reads_by_name = defaultdict(list)
    for reads in patients:
        for key in {normalise_patient_id(read.identity.patient_id) for read in reads} - {""}:
            reads_by_id[key] += reads
        for read in reads:
            reads_by_name[read.directory.name.casefold()].append(read)
    join = BiopsyJoin(defaultdict(list), defaultdict(list))
    for biopsy in biopsies:
        named_reads = reads_by_name[biopsy.case.casefold()]
        patient_reads = reads_by_id[normalise_patient_id(biopsy.patient)]
        try:
            read = _select_read(biopsy, named_reads, patient_reads, max_days)
        except InputError as cause:
            join.unused_lines[str(cause)].append(biopsy.line)
        else:
            lesion_ids = [lesion.id for lesion in read.result.lesions + read.result.rejected_lesions]
            if biopsy.lesion_id not in (None, *lesion_ids):
                raise InputError(
                    f"Line {biopsy.line} of the biopsy table names lesion {biopsy.lesion_id}, which "
                    "that signed "
                    'read lacks. Use the report\'s numbers, or ignore the column with --map "lesion=".'
                )
            join.biopsies[read].append(biopsy)
    return join


def _select_read(
    biopsy: Biopsy, named_reads: list[SignedRead], patient_reads: list[SignedRead], max_days: int
) -> SignedRead:
    if biopsy.significant is None:
        raise InputError("it has no outcome")
    if biopsy.patient and named_reads:
        named_reads = [read for read in named_reads if read in patient_reads or not read.identity.patient_id]
        if not named_reads:
            raise InputError("its case is another patient's")
    if not (reads := named_reads or patient_reads):
        raise InputError("no signed read has its patient or case")
    if len(named_reads) > 1:
        raise InputError("several result folders have the name in its case")
    if len({read.identity.birth_date for read in reads} - {""}) > 1:
        raise InputError("studies with its patient id have different birth dates")
    if biopsy.date and all(read.study_date for read in reads):
        days = {read: (biopsy.date - read.study_date).days for read in reads if read.study_date}
        if (
            min_days := min((count for count in days.values() if count >= 0), default=max_days + 1)
        ) > max_days:
            raise InputError(f"no signed study lies in the {max_days} days before it")
        reads = [read for read in reads if days[read] == min_days]
    if len(reads) > 1:
        raise InputError("the patient has several studies, and the dates do not tell which is meant")
    return reads[0]
