"""`pcadetect run` and `pcadetect update`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from pcadetect.cli import options
from pcadetect.contract.priors import ALL, LATEST
from pcadetect.errors import InputError


def run(
    output_dir: Annotated[Path, typer.Option("--output", "-o", help="The result folder to write.")],
    study: Annotated[Path | None, typer.Argument(help="A DICOM folder or zip.", show_default=False)] = None,
    overwrite: options.Overwrite = False,
    psa: options.Psa = None,
    age: options.Age = None,
    history: options.History = None,
    pirads: options.Pirads = None,
    priors: options.Priors = None,
    t2: options.T2 = None,
    adc: options.Adc = None,
    hbv: options.Hbv = None,
    dwi: options.Dwi = None,
    high_b: options.HighB = None,
    study_uid: options.StudyUid = None,
    t2_series: options.Series = None,
    adc_series: options.Series = None,
    hbv_series: options.Series = None,
    dwi_series: options.Series = None,
    rules: options.Rules = None,
    zones: options.Zones = None,
    lesions: options.Lesions = None,
    points: options.Points = None,
    entries: options.Entries = None,
    dicom: options.Dicom = None,
    surfaces: options.Surfaces = None,
    no_identity: options.NoIdentity = None,
    models: options.Models = None,
    opinions: options.Opinions = None,
    experimental: options.Experimental = None,
    feature_maps: options.FeatureMaps = None,
    radiomics_params: options.RadiomicsParams = None,
    device: options.Device = "auto",
) -> None:
    """Analyse one study: gland, zones, lesions and a report."""
    run_analysis(**locals())


def update(
    output_dir: Annotated[Path, typer.Argument(metavar="RESULT", help="A result folder.")],
    psa: options.Psa = None,
    age: options.Age = None,
    history: options.History = None,
    pirads: options.Pirads = None,
    priors: options.Priors = None,
    zones: options.Zones = None,
    lesions: options.Lesions = None,
    points: options.Points = None,
    entries: options.Entries = None,
    reject: options.Reject = None,
    accept: options.Accept = None,
    matches: options.Matches = None,
    sign_off: options.SignOff = False,
    reader: options.Reader = None,
    reason: options.Reason = None,
    dicom: options.Dicom = None,
    surfaces: options.Surfaces = None,
    no_identity: options.NoIdentity = None,
    copy_to: options.CopyTo = None,
    models: options.Models = None,
    opinions: options.Opinions = None,
    experimental: options.Experimental = None,
    feature_maps: options.FeatureMaps = None,
    radiomics_params: options.RadiomicsParams = None,
    device: options.Device = "auto",
) -> None:
    """Apply the reader's corrections and reading.json to a result, and export it again."""
    run_analysis(**locals(), update=True)


def run_analysis(*, device: str, points: list[str] | None = None, **values: Any) -> None:
    """Run the pipeline with a progress bar, and print the result. `values` that are None stay unset."""
    from pcadetect.cli.display import print_result, show_stage_progress
    from pcadetect.request import Request
    from pcadetect.startup import load_analyser

    values["points"] = [_parse_point(text) for text in points or ()]
    values["findings"], values["scores"] = _parse_entries(values.pop("entries", None) or ())
    values["matches"] = _parse_matches(values.get("matches") or ())
    if Path("none") in (priors := values.get("priors") or ()):
        values["priors"], values["remove_priors"] = [path for path in priors if path != Path("none")], [ALL]
    if (reader := values.pop("reader", None)) is not None:
        values["findings"]["reader"] = reader
    request = Request.checked(**build_request_fields(**values))
    with show_stage_progress() as progress:
        progress("Loading the models", 0)
        result = load_analyser(device).run(request, progress)
    print_result(result)


def build_request_fields(*, models: list[str] | None = None, **values: Any) -> dict[str, Any]:
    """Drop `values` that are None, and translate the reset keywords `shipped`, `none` and `default`."""
    fields = {name: value for name, value in values.items() if value is not None}
    directories = dict(map(_parse_model_option, models or ()))
    fields["models"] = {name: text for name, text in directories.items() if text != "shipped"}
    fields["shipped_models"] = [name for name, text in directories.items() if text == "shipped"]
    if fields.get("opinions") == ["none"]:
        fields["opinions"] = ()
    if fields.get("radiomics_params") == Path("default"):
        fields["radiomics_params"] = None
    return fields


def _parse_entries(texts: Iterable[str]) -> tuple[dict[str, str], dict[int, dict[str, str]]]:
    """Return the `findings` and the `scores` that the `--entry` options set."""
    findings: dict[str, str] = {}
    scores: dict[int, dict[str, str]] = {}
    for text in texts:
        key, separator, value = text.partition("=")
        lesion_id, _, name = key.strip().lower().replace("-", "_").rpartition(".")
        if not separator or (lesion_id and not lesion_id.isdecimal()):
            raise InputError(
                f"--entry {text} is not NAME=VALUE or ID.NAME=VALUE, as in t_stage=T2 or 1.dwi=4."
            )
        entry = scores.setdefault(int(lesion_id), {}) if lesion_id else findings
        if entry.setdefault(name, value) != value:
            raise InputError(f"--entry {key} is given twice, with different values. Give it once.")
    return findings, scores


def _parse_matches(texts: Iterable[str]) -> dict[str, dict[int, list[int] | None]]:
    matches: dict[str, dict[int, list[int] | None]] = {}
    for text in texts:
        if not (
            match := re.fullmatch(
                r"(?:(\w+):)?(\d+) *= *(new|auto|\d+(?: *[,+] *\d+)*)", text.strip().lower()
            )
        ):
            raise InputError(f"--match {text} is not [KEY:]ID=IDS, as in 2=1, 2=1,3, 2=new or 2=auto.")
        prior_ids = None if match[3] == "auto" else [*map(int, re.findall(r"\d+", match[3]))]
        if matches.setdefault(match[1] or LATEST, {}).setdefault(int(match[2]), prior_ids) != prior_ids:
            raise InputError(f"--match names lesion {match[2]} twice. Write a merge as {match[2]}=1,3.")
    return matches


def _parse_model_option(text: str) -> tuple[str, str]:
    method, _, directory = text.partition("=")
    if not directory:
        raise InputError(f"--model {text} names no method. Write it as METHOD=FOLDER, as in detector={text}.")
    return method, directory


def _parse_point(text: str) -> tuple[float, float, float]:
    try:
        x, y, z = map(float, text.split())
    except ValueError:
        raise InputError(
            f"--point {text} is not three numbers. Write it as --point -14.5 49.4 20.8."
        ) from None
    return x, y, z
