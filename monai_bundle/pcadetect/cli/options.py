"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from pcadetect.contract.methods import AUXILIARY_METHODS


class CommandWithPoints(TyperCommand):
    """Typer has no repeatable option with three values, so the three after `--point` are joined into one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = list(args)
        for start in reversed([index + 1 for index, argument in enumerate(args) if argument == "--point"]):
            args[start : start + 3] = [" ".join(args[start : start + 3])]
        return super().parse_args(ctx, args)


def _build_option(panel: str, help_text: str, *names: str, **kwargs: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, show_default=False, **kwargs)


_FILES, _SERIES, _PATIENT = "Volume files (NIfTI, NRRD or MHA)", "Choosing series", "Patient"
_READER, _MODELS, _EXPORTS = "The reader's corrections", "Models and features", "Exports"

T2 = Annotated[Path | None, _build_option(_FILES, "The axial T2.")]
Adc = Annotated[Path | None, _build_option(_FILES, "The ADC map.")]
Hbv = Annotated[Path | None, _build_option(_FILES, "The high-b image.")]
Dwi = Annotated[
    Path | None, _build_option(_FILES, "A 4D multi-b series; b-values in its .bval, .json or NRRD header.")
]
HighB = Annotated[float | None, _build_option(_FILES, "The high b-value in s/mm², if the files do not say.")]

StudyUid = Annotated[str | None, _build_option(_SERIES, "The study to take from a folder of several.")]
Series = Annotated[str | None, _build_option(_SERIES, "A series number or UID to use.", metavar="N")]
Rules = Annotated[Path | None, _build_option(_SERIES, "A YAML file of your site's series names.")]

Psa = Annotated[float | None, _build_option(_PATIENT, "PSA in ng/mL.")]
Age = Annotated[float | None, _build_option(_PATIENT, "Age in years, in place of the DICOM tag.")]
History = Annotated[
    str | None,
    _build_option(_PATIENT, "untreated, surveillance, 5-ARI, radiotherapy, focal therapy or prostatectomy."),
]

Pirads = Annotated[
    int | None, _build_option(_PATIENT, "The study's PI-RADS category, if no lesion is scored.")
]

Zones = Annotated[
    Path | None, _build_option(_READER, "Named segments, or 1 = peripheral and 2 = transition.")
]
Lesions = Annotated[
    Path | None, _build_option(_READER, "All lesions: labels, .seg.nrrd, DICOM SEG or RTSTRUCT.")
]
Points = Annotated[
    list[str] | None,
    _build_option(_READER, "Add a lesion at an LPS point (mm). Repeatable.", "--point", metavar="X Y Z"),
]
Entries = Annotated[
    list[str] | None,
    _build_option(
        _READER,
        "Set an entry of the study or a lesion, as in t_stage=T2 or 1.dwi=4. A blank clears it. Repeatable.",
        "--entry",
        metavar="[ID.]NAME=VALUE",
    ),
]
Reject = Annotated[list[int] | None, _build_option(_READER, "Reject a lesion. Repeatable.", metavar="ID")]
Accept = Annotated[
    list[int] | None,
    _build_option(_READER, "Accept a lesion, also a rejected one. Repeatable.", metavar="ID"),
]
SignOff = Annotated[
    bool, _build_option(_READER, "Sign the read off. Every lesion must be decided.", "--sign-off")
]
Reader = Annotated[str | None, _build_option(_READER, "Who signs, for the report.", metavar="NAME")]
Reason = Annotated[
    str | None,
    _build_option(_READER, "Why a signed read is amended. Required from revision 2 on.", metavar="TEXT"),
]

Priors = Annotated[
    list[Path] | None,
    _build_option(
        _PATIENT,
        "An earlier result of this patient to compare with. Repeatable; `none` removes the stored ones.",
        "--prior",
        metavar="RESULT",
    ),
]
Matches = Annotated[
    list[str] | None,
    _build_option(
        _READER,
        "Correct a match with a prior's lesions, as in 2=1, 2=1,3, 2=new or 2=auto. Repeatable.",
        "--match",
        metavar="[KEY:]ID=IDS",
    ),
]

Dicom = Annotated[
    bool | None, _build_option(_EXPORTS, "Write DICOM objects and surfaces.", "--dicom/--no-dicom")
]
Surfaces = Annotated[bool | None, _build_option(_EXPORTS, "Write STL surfaces.", "--surfaces/--no-surfaces")]
NoIdentity = Annotated[
    bool | None, _build_option(_EXPORTS, "Leave the patient's identity out.", "--no-identity/--identity")
]
CopyTo = Annotated[
    Path | None,
    _build_option(
        _EXPORTS, "With --no-identity: write a copy here, and leave RESULT unchanged.", "--output", "-o"
    ),
]

Models = Annotated[
    list[str] | None,
    _build_option(
        _MODELS,
        "Your own model in place of a shipped one; METHOD=shipped undoes it.",
        "--model",
        metavar="METHOD=FOLDER",
    ),
]
Opinions = Annotated[
    list[str] | None,
    _build_option(
        _MODELS,
        f"Also ask {' or '.join(AUXILIARY_METHODS)}. Repeatable; `none` undoes it.",
        "--opinion",
        metavar="METHOD",
    ),
]
Experimental = Annotated[
    bool | None,
    _build_option(_MODELS, "Put experimental predictions in the report.", "--experimental/--no-experimental"),
]
FeatureMaps = Annotated[
    bool | None,
    _build_option(_MODELS, "Also write voxel-wise radiomics maps.", "--feature-maps/--no-feature-maps"),
]
RadiomicsParams = Annotated[
    Path | None, _build_option(_MODELS, "A PyRadiomics parameter file; `default` undoes it.")
]
Device = Annotated[str, _build_option(_MODELS, "auto (a CUDA GPU if there is one), cpu, cuda or cuda:N.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier result, keeping the reader's work.")
]
