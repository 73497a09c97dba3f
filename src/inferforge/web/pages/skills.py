"""The baseline of Skills and Tools, its history, and one Skill or Tool (S1 to S4). Looking takes no baseline."""

import re
from html import unescape
from posixpath import normpath
from typing import NamedTuple
from urllib.parse import unquote, urlencode

from markupsafe import Markup, escape
from starlette.responses import Response

from inferforge.capability.rules import Decision
from inferforge.config.yamlfile import FRONT_MATTER
from inferforge.errors import BadInput, suggest
from inferforge.ops import skills as ops
from inferforge.records.log import Record
from inferforge.skills.baseline import Adopted
from inferforge.skills.read import SCOPES, Item
from inferforge.tasks.state import Task
from inferforge.web.visit import Visit
from inferforge.wording import skills as wording

VERSIONS, CHARACTERS = 10, 200_000  # the most on a page


class Step(NamedTuple):
    """One version of the history."""

    record: Record[Adopted]
    before: str
    task: Task | None
    decisions: list[Decision]


def _history(visit: Visit, version: str, key: str = "") -> dict[str, object]:
    """A page of it, latest first; with `key`, of the versions that changed that."""
    records, skip = ops.history(visit.caller), visit.number("skip", 0)
    befores = ["", *(each.event.version for each in records)]
    wanted = [pair for pair in zip(records, befores, strict=False) if not key or key in pair[0].event.changes][::-1]
    steps = [
        Step(each, before, *(ops.decided(visit.caller, each.event.task) if each.event.task else (None, [])))
        for each, before in wanted[skip : skip + VERSIONS]
    ]
    return {
        "version": version,
        "current": befores[-1],
        "wording": wording,
        "adopted": next((each for each in records if each.event.version == version), None),
        "steps": steps,
        "skip": skip,
        "total": len(wanted),
        "size": VERSIONS,
    }


def skills(visit: Visit) -> Response:
    version, items = ops.listed(visit.caller, version=visit.text("version"))
    history = _history(visit, version)
    _, drift, strays = ops.check(visit.caller) if version == history["current"] else ("", [], [])
    ordered = sorted(items.values(), key=lambda item: (item.repo, item.name))
    shelves = {scope: [item for item in ordered if item.scope == scope] for scope in (*SCOPES, "")}
    return visit.page("skills.html", items=items, shelves=shelves, drift=drift, strays=strays, **history)


def skill(visit: Visit) -> Response:
    version, item = ops.show(visit.caller, visit.path["name"], version=visit.text("version"))
    history, name = _history(visit, version, item.key), visit.given.get("file", "")
    if name and name not in item.files:
        raise BadInput(f'{item.key} has no file "{name[:80]}".', suggest(name, item.files))
    drift = ops.drift(visit.caller) if version == history["current"] else []
    text = _text(item.files[name].data) if name else _without_front_matter(item.text)
    return visit.page(
        "skill.html",
        item=item,
        file=name,
        text=text and text[:CHARACTERS],
        cut=len((text or "")[CHARACTERS:]),
        linked=_linked,
        drift=[each for each in drift if each.key == item.key],
        **history,
    )


def _text(data: bytes) -> str | None:
    return None if b"\0" in data else data.decode("utf-8-sig", errors="replace")


def _without_front_matter(text: str) -> str:
    """It is not parsed, as a repo's may be no YAML."""
    return FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", text))


def _linked(html: Markup, item: Item, page: str) -> Markup:
    """With each link to one of its own files leading to that file, on the `page` that has this Skill."""

    def href(found: re.Match[str]) -> str:
        name = normpath(unquote(unescape(found[1]).partition("#")[0]))
        query = f"{'&' if '?' in page else '?'}{urlencode({'file': name})}"
        return f'<a href="{escape(page + query)}"' if name in item.files else found[0]

    return Markup(re.sub(r'<a href="([^"]*)"', href, html))
