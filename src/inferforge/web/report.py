"""A Task as one file: HTML that needs nothing else and runs nothing, or Markdown for a pull request."""

import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment
from markupsafe import Markup

from inferforge import __version__
from inferforge.errors import ForgeError
from inferforge.lines import clean
from inferforge.ops.caller import Caller, operation
from inferforge.web.access import POLICY
from inferforge.web.dossier import dossier
from inferforge.web.patch import patch_of
from inferforge.web.render import environment, exact

# Not all punctuation, so that the source reads well too. A mention or a bare link is broken by a word joiner.
_MARKS = re.compile(r"[\\`*\[\]|~&#$]|<(?!= )|(?<![a-z])_|_(?![a-z])|^>|^[-+=](?!\d)|(?<=\d)[.)](?= |$)")
_LINKS = re.compile(r"(?<=@)(?=\w)|(?<=#)(?=\d)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)


def _as_text(value: object) -> str:
    """On one line, with nothing that Markdown or a forge would act on."""
    if isinstance(value, Markup):
        return value
    return _MARKS.sub(r"\\\g<0>", _LINKS.sub("\u2060", " ".join(clean(value).split())))


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _as_code(text: str) -> Markup:
    text = " ".join(exact(text).split())
    return Markup(_as_text(text) if "|" in text or "`" in text or not text else f"`{text}`")


def _as_block(text: str) -> Markup:
    return Markup(f"{_ticks(text, 3)}text\n{exact(text)}\n{_ticks(text, 3)}")


@cache
def _templates(*, markdown: bool) -> Environment:
    if not markdown:
        return environment(None)
    made = environment(None).overlay(autoescape=False, finalize=_as_text, keep_trailing_newline=True)
    made.filters = made.filters | {"code": _as_code, "block": _as_block}
    return made


@operation("person")
def report(caller: Caller, task_id: str, *, markdown: bool = False) -> str:
    found = dossier(caller, caller.read(task_id))
    found |= {"version": __version__, "now": datetime.now(UTC)}
    if markdown:
        return re.sub(r"\n{3,}", "\n\n", _templates(markdown=True).get_template("report.md").render(found))
    try:
        found["patch"] = patch_of(caller, found["judged"].id, found["verdict"])
    except ForgeError as error:
        found |= {"patch": None, "faults": [*found["faults"], f"The diff cannot be made: {error}"]}
    styles = (Path(__file__).with_name("static") / name for name in ("base.css", "task.css"))
    found |= {"style": Markup("".join(path.read_text(encoding="utf-8") for path in styles)), "policy": POLICY}
    return _templates(markdown=False).get_template("report.html").render(found)


def write(caller: Caller, task_id: str, path: Path | None = None, *, markdown: bool = False) -> Path:
    """By default it goes where no agent can read it, as it may hold governed data or a replay's answer."""
    text = report(caller, task_id := caller.store.resolve(task_id), markdown=markdown)
    path = (path or caller.workspace.scratch / "reports" / f"{task_id}.html").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="replace"))
    return path
