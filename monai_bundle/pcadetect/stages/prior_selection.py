"""Which priors a result has: the stored ones and the requested ones, checked and in order of time."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from pcadetect.contract.notices import Notice, create_notice
from pcadetect.contract.priors import ALL, LATEST, compare_patients, format_prior_role
from pcadetect.errors import InputError
from pcadetect.findings.comparison import PriorRecord
from pcadetect.findings.sign_off_rules import LOCAL_TREATMENTS
from pcadetect.stages.outputs import Inputs
from pcadetect.storage.identity import IdentityRecord, PriorIdentity
from pcadetect.storage.priors import Prior, import_priors, load_stored_prior


def select_priors(inputs: Inputs) -> Inputs:
    """Set `inputs.priors`, oldest first, and merge the request's matches into the reading."""
    request, existing = inputs.request, inputs.existing
    comparisons = existing.result.priors if existing else []
    stored_keys = [comparison.key for comparison in comparisons]
    aliases = {ALL: stored_keys, LATEST: stored_keys[-1:]}
    removed_keys = {key for name in request.remove_priors for key in aliases.get(name, [name])}
    requested = _import_requested_priors(inputs)
    direct_keys = {chain[-1].record.key for chain in requested}
    priors: dict[str, Prior] = {}
    for comparison in (comparison for comparison in comparisons if comparison.key not in removed_keys):
        assert existing
        if comparison.key in direct_keys:  # It keeps its position, and its files may be damaged.
            priors[comparison.key] = next(
                chain[-1] for chain in requested if chain[-1].record.key == comparison.key
            )
            continue
        record = existing.find_identity() or IdentityRecord()
        prior = load_stored_prior(
            existing, existing.result, comparison, record, f"The stored prior {comparison.key}"
        )
        priors[comparison.key] = _check_prior(prior, inputs)
    for chain in requested:
        keys = [prior.record.key for prior in chain]
        if not {*keys} <= priors.keys():  # Moving the chain to the end keeps its own order.
            priors |= {key: priors.pop(key, prior) for key, prior in zip(keys, chain, strict=True)}
        priors[keys[-1]] = chain[-1]

    ordered = _sort_known([*priors.values()], _get_negative_interval)
    ordered = _sort_known(ordered, lambda prior: prior.identity.sort_key)
    for first, second in itertools.combinations(ordered, 2):
        _check_pair(first, second)
    notices = [
        *inputs.notices,
        *_merge_corrections(inputs, ordered, comparisons),
        *_describe(ordered, inputs),
    ]
    return replace(inputs, priors=ordered, notices=notices)


def _import_requested_priors(inputs: Inputs) -> list[list[Prior]]:
    """Return each requested prior after its own priors, all checked against the current study."""
    chains: list[list[Prior]] = []
    for directory in inputs.request.priors:
        if directory.resolve() == inputs.request.output_dir.resolve():
            raise InputError(f"{directory} is the result that is being written, so it cannot be its prior.")
        *own_priors, prior = import_priors(directory)
        prior = _check_prior(prior, inputs)
        for other in (chain[-1] for chain in chains):
            if other.record.key == prior.record.key and other.record != prior.record:
                raise InputError(create_notice("prior_repeated", source=prior.source, other=other.source))
        chains.append([*(_check_prior(_rebase_prior(own, prior), inputs) for own in own_priors), prior])
    return chains


def _rebase_prior(inherited: Prior, parent: Prior) -> Prior:
    """Make a prior of `parent` relative to the current study."""
    first, second = inherited.interval_days, parent.interval_days
    return replace(
        inherited,
        interval_days=None if first is None or second is None else first + second,
        is_identity_verified=inherited.is_identity_verified and parent.is_identity_verified,
    )


def _check_prior(prior: Prior, inputs: Inputs) -> Prior:
    """Raise InputError unless `prior` can be an earlier study of this patient. Update what is known of it."""
    current, earlier = PriorIdentity.from_origin(inputs.study.identity, inputs.study.origin), prior.identity
    is_same_patient = compare_patients(dict(earlier.identity), dict(current.identity))
    if is_same_patient is False:
        raise InputError(create_notice("prior_other_patient", source=prior.source, other="this study"))
    interval_days = prior.interval_days
    if current.date and earlier.date:
        interval_days = (current.date - earlier.date).days
    is_same_study = _has_same_t2(prior, inputs) or (
        current.study_uid and current.study_uid == earlier.study_uid
    )
    if is_same_study and not interval_days:
        raise InputError(create_notice("prior_same_study", source=prior.source))
    is_later_that_day = interval_days == 0 and "" < current.study_time[:4] < earlier.study_time[:4]
    if (interval_days or 0) < 0 or is_later_that_day:
        raise InputError(create_notice("prior_later", source=prior.source))
    if (history := prior.record.study.history) in LOCAL_TREATMENTS and not inputs.reading.is_treated:
        raise InputError(create_notice("prior_treated", source=prior.source, history=history))
    is_verified = bool(is_same_patient or prior.is_identity_verified)
    return replace(prior, interval_days=interval_days, is_identity_verified=is_verified)


def _check_pair(first: Prior, second: Prior) -> None:
    if compare_patients(dict(first.identity.identity), dict(second.identity.identity)) is False:
        raise InputError(create_notice("prior_other_patient", source=first.source, other=second.source))
    uid, date = first.identity.study_uid, first.identity.date
    if uid and (uid, date) == (second.identity.study_uid, second.identity.date):
        raise InputError(create_notice("prior_repeated", source=first.source, other=second.source))


def _has_same_t2(prior: Prior, inputs: Inputs) -> bool:
    return inputs.study.inputs["t2"].sha256.startswith(prior.record.key)


def _get_negative_interval(prior: Prior) -> int | None:
    return None if prior.interval_days is None else -prior.interval_days


def _sort_known(priors: list[Prior], get_key: Callable[[Prior], int | str | None]) -> list[Prior]:
    """Sort the priors that have a key. The others keep their indices."""
    keyed = iter(sorted((key, index) for index, key in enumerate(map(get_key, priors)) if key is not None))
    return [prior if get_key(prior) is None else priors[next(keyed)[1]] for prior in priors]


def _resolve_key(key: str, keys: list[str]) -> str:
    if key == LATEST and keys:
        return keys[-1]
    if key not in keys:
        raise InputError(create_notice("prior_unknown", key=key, keys=", ".join(keys) or "none"))
    return key


def _merge_corrections(inputs: Inputs, priors: list[Prior], stored: Sequence[PriorRecord]) -> list[Notice]:
    """Apply `request.matches`, and drop the stored matches of priors that were removed or renumbered."""
    reading, keys, notices = inputs.reading, [prior.record.key for prior in priors], []
    for old in stored:
        if old.key not in keys:
            reading.matches.pop(old.key, None)
            continue
        new = priors[keys.index(old.key)].record
        matched_ids = {prior_id for ids in reading.matches.get(old.key, {}).values() for prior_id in ids}
        old_centres, new_centres = (
            {lesion.id: lesion.center_lps_mm for lesion in record.study.lesions if lesion.id in matched_ids}
            for record in (old, new)
        )
        # A signed read keeps its lesion ids for good. A draft that is analysed again need not.
        if old_centres.keys() != new_centres.keys() or (not old.revision and old_centres != new_centres):
            del reading.matches[old.key]
            role = format_prior_role(keys.index(old.key), len(keys))
            notices.append(create_notice("prior_matches_dropped", prior=role))
    merged: dict[str, dict[int, list[int]]] = {}
    entries: list[tuple[str, Mapping[int, list[int] | None]]] = [
        *reading.matches.items(),
        *inputs.request.matches.items(),
    ]
    for key, links in entries:
        corrections = merged.setdefault(_resolve_key(key, keys), {})
        for lesion_id, prior_ids in links.items():
            corrections.pop(lesion_id, None)
            if prior_ids is not None:
                corrections[lesion_id] = sorted({*prior_ids})
    reading.matches = {key: dict(sorted(merged[key].items())) for key in sorted(merged) if merged[key]}
    return notices


def _describe(priors: list[Prior], inputs: Inputs) -> Iterator[Notice]:
    """Yield a notice for each assumption that the comparison rests on."""
    for index, prior in enumerate(priors):
        conditions = {
            "prior_vouched": not prior.is_identity_verified,
            "prior_undated": prior.is_identity_verified and prior.interval_days is None,
            "prior_unsigned": not prior.record.revision,
            "prior_same_day": prior.interval_days == 0,
            "prior_same_images": _has_same_t2(prior, inputs),
        }
        role = format_prior_role(index, len(priors))
        yield from (create_notice(code, prior=role) for code, is_true in conditions.items() if is_true)
    is_ordered = all(prior.interval_days is not None for prior in priors) or all(
        prior.identity.date for prior in priors
    )
    if len(priors) > 1 and not is_ordered:
        yield create_notice("prior_order_assumed")
