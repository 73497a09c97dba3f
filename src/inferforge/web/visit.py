"""One request, as a page sees it."""

from collections.abc import Mapping
from typing import NamedTuple

from jinja2 import Environment
from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse

from inferforge.errors import BadInput
from inferforge.ops.caller import Caller
from inferforge.progress import Progress


class Notes(Progress):
    """Keeps what a terminal would have been told along the way."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def step(self, text: str) -> None:
        self.lines.append(text)


class Visit(NamedTuple):
    caller: Caller
    path: Mapping[str, str]
    given: QueryParams  # the query, or the form
    templates: Environment

    def text(self, name: str) -> str:
        return self.given.get(name, "").strip()

    def number(self, name: str, default: int, most: int = 10**15) -> int:
        if not (text := self.text(name)):
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 20) or int(text) > most:
            raise BadInput(f'{name} is "{text[:40]}".', f"Give a whole number, of at most {most:,}.")
        return int(text)

    def page(self, template: str, /, **context: object) -> HTMLResponse:
        context |= {"workspace": self.caller.cwd.name, "given": self.given}
        return HTMLResponse(self.templates.get_template(template).render(context).encode(errors="replace"))
