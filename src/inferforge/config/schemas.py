"""JSON Schemas of the files that users write, for their editors.

msgspec describes the structs. The rest is what the readers take beyond those: `points/convert.py` and `ops/inputs.py`.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any, get_args

import msgspec

from inferforge.config.forge import Settings
from inferforge.points import schema as points
from inferforge.records.files import write_whole
from inferforge.tasks import contract
from inferforge.tasks.events import Tier

Json = dict[str, Any]
KINDS = {"point": points.Point, "task": contract.Draft, "forge": Settings}
_KEYS = {("Draft", "waive"): contract.Waivable, ("AgentSpec", "tiers"): Tier}
_QUOTED = {"integer": r"^-?\d+(\.0+)?([eE]\+?\d+)?$", "number": r"^-?\d+(\.\d+)?([eE][+-]?\d+)?$"}
_TEXT, _NOTHING = {"type": "string"}, {"type": "null"}


def schema(kind: str) -> Json:
    [top], structs = msgspec.json.schema_components([KINDS[kind]])
    remarks = _remarks()
    for name, struct in structs.items():
        for key, value in struct["properties"].items():
            if (name, key) in _KEYS:
                value["propertyNames"] = {"enum": get_args(_KEYS[name, key])}
            notes = {"default": default} if (default := value.pop("default", None)) not in (None, [], {}, ()) else {}
            notes |= {"description": remarks[name, key]} if (name, key) in remarks else {}
            options = _forms(value) + [_NOTHING] * (key not in struct["required"])  # `key:` alone says nothing
            struct["properties"][key] = _any(options) | notes
    if kind == "forge":  # only where there are several kinds to choose from must one be named
        structs["Replay"]["required"].remove("kind")
    return {"title": f"Infer-forge: {kind}", **_any([top] + [_NOTHING] * (kind != "point")), "$defs": structs}


def _forms(given: Json) -> list[Json]:
    """Each way in which a value may be written."""
    if "anyOf" in given:
        options = [option for option in given["anyOf"] if option != _NOTHING]
        if options[1:]:  # a choice between types leaves no room for a list of one
            return [form for option in options for form in _forms(option)[: 1 if "items" in option else None]]
        return _forms(options[0])
    if "enum" in given:
        return [given, _spelt(given["enum"])]
    if given.get("$ref", "").endswith("/Point"):
        return [given, _TEXT | {"description": "a Point's file, from the workspace's root"}]
    if given.get("$ref", "").endswith("/Import"):
        return [given, _TEXT | {"minLength": 1, "description": "a Task's id, or another document's key"}]
    match given.get("type"):
        case "array":
            item, inner = _any(_forms(given["items"])), given["items"].get("$ref", "")
            alone = [item] if inner.endswith("/Import") else [] if inner else [{"allOf": [_TEXT, item]}]
            return [given | {"items": item}, *alone]
        case "object" if "additionalProperties" in given:
            return [given | {"additionalProperties": _any(_forms(given["additionalProperties"]))}]
        case "integer" | "number":
            return [given, _TEXT | {"pattern": _QUOTED[given["type"]]}]
        case "boolean":
            return [given, _spelt(["true", "false", "1", "0"])]
    return [given]


def _any(options: list[Json]) -> Json:
    return {"anyOf": options} if options[1:] else options[0]


def _spelt(words: list[str]) -> Json:
    """In any case, and with a space or - for _. A pattern here takes no flags."""
    either = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))
    return _TEXT | {"pattern": f"^({either.replace('_', '[_ -]')})$"}


def _remarks() -> dict[tuple[str, str], str]:
    """The comment beside each field, by its struct and name."""
    found: dict[tuple[str, str], str] = {}
    for module in (points, contract, sys.modules[Settings.__module__]):
        for body in Path(str(module.__file__)).read_text(encoding="utf-8").split("\nclass ")[1:]:
            beside = re.findall(r"^    (\w+): .*?  # (.*)", body, re.MULTILINE)
            found |= {(body.partition("(")[0], field): remark for field, remark in beside}
    return found


def write_schemas(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        write_whole(folder / f"{kind}.json", json.dumps(schema(kind)).encode(), durably=False)


def modeline(folder: Path, kind: str, path: Path) -> str:
    """The comment by which yaml-language-server finds, from the file at `path`, its schema in `folder`."""
    return f"# yaml-language-server: $schema={os.path.relpath(folder / f'{kind}.json', path.resolve().parent)}\n"
