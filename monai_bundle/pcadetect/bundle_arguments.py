"""The arguments of `python -m monai.bundle run`, which MONAI stores as top-level ids of the config."""

import inspect
import sys
import traceback
from collections import defaultdict
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

from monai.bundle import ConfigComponent, ConfigExpression, ConfigParser, ReferenceResolver

from pcadetect.errors import InputError, exit_on_input_error
from pcadetect.paths import get_bundle_root, parse_config_path
from pcadetect.request import Request

_MONAI_IDS = ("_meta_", "imports", "initialize", "run", "finalize", "save_execute_config")
_FIELD_BY_ID = {name: name for name in Request.model_fields} | {"dataset_dir": "study"}
_NEGATED_FLAGS = {
    f"_{name.removeprefix('no_')}": (name, name.startswith("no_"))
    for name, field in Request.model_fields.items()
    if field.annotation in (bool, bool | None)
}
"""Fire reads a bare `--no_identity` as `_identity = False`. This maps that id to the field and its value."""


def get_calling_parser() -> ConfigParser:
    """Return the parser that is instantiating the caller. MONAI has no reference to the config's root."""
    if not (parsers := _get_active_parsers()):
        raise RuntimeError("get_calling_parser must be called from a bundle config.")
    return parsers[0]


def _get_active_parsers() -> list[ConfigParser]:
    """Return the parser of each stack frame that is a ConfigParser method, from the innermost."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return [owner for owner in owners if isinstance(owner, ConfigParser)]


def check_config_ids(config_name: str, base_name: str | None = None) -> None:
    """Exit with status 2 if the calling config has an id that the shipped file `config_name` would ignore.

    The ids of the shipped file `base_name` are accepted, unless they are on the command line.
    """
    base_ids = (
        {*ConfigParser.load_config_file(get_bundle_root() / "configs" / base_name)} if base_name else set()
    )
    with exit_on_input_error():
        _refuse_unknown_ids(
            get_calling_parser(), config_name, base_ids - _get_command_line_arguments().keys()
        )


def build_request(parser: ConfigParser) -> Request:
    """Build a Request from the ids that name its fields, and from the id `options`."""
    negated_ids = {config_id for config_id in _NEGATED_FLAGS if parser.get(config_id) is False}
    _refuse_unknown_ids(parser, "inference.yaml", {*_FIELD_BY_ID, *negated_ids})
    arguments = _get_command_line_arguments()
    fields: dict[str, Any] = dict(_NEGATED_FLAGS[config_id] for config_id in negated_ids)
    for config_id, name in _FIELD_BY_ID.items():
        if parser.get(config_id) is None:
            continue
        if name == "study" and name in fields:
            raise InputError("--dataset_dir and --study name the same field. Give only one of them.")
        fields[name] = _read_field(parser, config_id, arguments[config_id])
    options = (
        _parse_literal(arguments["options"][-1]) if arguments["options"] else _resolve_id(parser, "options")
    )
    if not isinstance(options, dict):
        raise InputError("""--options is not a mapping. Write it as --options '{"t2_series": "10"}'.""")
    fields |= {str(name): value for name, value in options.items()}
    if "output_dir" not in fields:
        raise InputError("--output_dir is missing. Give the directory to write the result to.")
    return Request.checked(**fields)


def _refuse_unknown_ids(parser: ConfigParser, config_name: str, extra_ids: set[str]) -> None:
    """An id of the user's own is accepted if it holds code, or if another id refers to it."""
    config = parser.get()
    known_ids = {*ConfigParser.load_config_file(get_bundle_root() / "configs" / config_name), *extra_ids}
    references = ReferenceResolver.find_refs_in_config(list(config.values()), id="#")
    used_ids = {*known_ids, *_MONAI_IDS, *(ReferenceResolver.split_id(target)[0] for target in references)}
    arguments = _get_command_line_arguments()
    for config_id, value in config.items():
        if config_id not in used_ids and (config_id in arguments or not _contains_code(value)):
            matches = get_close_matches(str(config_id), known_ids, n=1)
            advice = f"Did you mean --{matches[0]}?" if matches else "Check its spelling."
            raise InputError(f"--{config_id} is not an option of {config_name}. {advice}")


def _contains_code(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_contains_code, value))
    return ConfigComponent.is_instantiable(value) or ConfigExpression.is_expression(value)


def _get_command_line_arguments() -> defaultdict[str, list[str]]:
    """Return each flag's values as typed. Fire and MONAI rewrite `2024_01`, `Doe, John` and `scan#2`.

    There are none if another program, or another bundle's config, runs this config.
    """
    arguments = defaultdict(list)
    main_name = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "")
    if main_name == "monai.bundle.__main__" and len(set(map(id, _get_active_parsers()))) == 1:
        for token, next_token in zip(sys.argv[1:], [*sys.argv[2:], "--"], strict=True):
            if _is_flag(token):
                flag, separator, text = token.lstrip("-").partition("=")
                if separator or not _is_flag(next_token):
                    arguments[flag.replace("-", "_")].append(text if separator else next_token)
    return arguments


def _is_flag(token: str) -> bool:
    return token.startswith("--") or (token.startswith("-") and token[1:2].isalpha())


def _read_field(parser: ConfigParser, config_id: str, texts: list[str]) -> Any:
    """Return a field's value from its command-line `texts` or, if there are none, from the config."""
    annotation = Request.model_fields[_FIELD_BY_ID[config_id]].annotation
    if get_origin(annotation) in (Union, UnionType):
        annotation = get_args(annotation)[0]
    if not texts or (annotation is Path and _refers_to_config(parser, texts[-1])):
        value = _resolve_id(parser, config_id)
        if annotation is Path and value is not None:
            return parse_config_path(value, config_id)
        return _to_elements(value, get_args(annotation)[0]) if get_origin(annotation) is tuple else value
    if get_origin(annotation) is tuple:
        element_type = get_args(annotation)[0]
        values = [_parse_text(text, element_type if text[:1] != "[" else list) for text in texts]
        return [element for value in values for element in _to_elements(value, element_type)]
    return _parse_text(texts[-1], annotation)


def _to_elements(value: Any, element_type: Any) -> list[Any]:
    """Accept one element, such as one id or one point, in place of a list."""
    if not isinstance(value, list | tuple):
        return [value]
    is_one_point = get_origin(element_type) is tuple and value and not isinstance(value[0], list | tuple)
    return [value] if is_one_point else list(value)


def _parse_text(text: str, annotation: Any) -> Any:
    """Keep a path or a string as typed, unless it is in Fire's own quotes."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text if annotation in (str, Path) and not is_quoted else _parse_literal(text)


def _parse_literal(text: str) -> Any:
    from fire.parser import DefaultParseValue

    return DefaultParseValue(text)


def _refers_to_config(parser: ConfigParser, text: str) -> bool:
    """Tell whether a path is built from the config's ids, as in `$@bundle_root + '/eval'`."""
    references = ReferenceResolver.match_refs_pattern(text)
    return bool(references) and all(target and target in parser for target in references)


def _resolve_id(parser: ConfigParser, config_id: str) -> Any:
    value = parser.get_parsed_content(config_id)
    if "::" in str(value):
        raise InputError(
            f"{config_id} contains '#' or '::', which MONAI rewrites in a config. "
            f"Give it on the command line, as --{config_id}."
        )
    return value
