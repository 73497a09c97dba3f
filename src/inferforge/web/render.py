"""The templates, and what they may call. Whatever they print is escaped, unless it is Markup."""

import re
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from inferforge.lines import clean, flat, spelt_out
from inferforge.points.dimensions import show_value
from inferforge.points.traffic import short_labels
from inferforge.points.units import show_duration, show_figure
from inferforge.web import plots
from inferforge.wording import drafts, tasks, verdicts

# A state or verdict is always its mark and its word. The tone is only a third sign.
_TONES = {
    "good": {"pass": "✓", "verified": "✓", "delivered": "✓✓", "better": "✓", "holds": "✓", "approved": "✓"},
    "bad": {"fail": "✗", "rejected": "✗", "damaged": "!", "worse": "✗", "flagged": "⚑", "broken": "✗", "denied": "✗"},
    "warn": {"inconclusive": "?", "waiting": "◷", "handed_off": "→", "unknown": "?"},
    "odd": {"invalid": "!"},
    "live": {"running": "●"},
    "plain": {"open": "○", "abandoned": "⊘", "superseded": "↷"},
}
_NODE_TONES = {
    "good": {"free": "○"},
    "bad": {"needs_review": "!"},
    "warn": {"cleanup_eligible": "↺"},
    "odd": {"foreign": "◆"},
    "live": {"held": "●", "within_window": "◔"},
}
SIGNS = {w: (tone, mark) for of in (_TONES, _NODE_TONES) for tone, marks in of.items() for w, mark in marks.items()}


def sign(word: str) -> tuple[str, str]:
    return SIGNS.get(word, ("plain", "–"))


def moment(at: datetime | str) -> datetime:
    at = datetime.fromisoformat(at) if isinstance(at, str) else at
    return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC)


def ago(at: datetime | str) -> str:
    minutes = (datetime.now(UTC) - moment(at)).total_seconds() // 60
    return f"{show_duration(60 * (minutes if minutes < 60 else minutes // 60 * 60))} ago" if minutes > 0 else "just now"


def sentence(text: str) -> str:
    """With a capital, unless it begins with a name."""
    return re.sub(
        r"^(the|an?|its?|no|nothing|there|this|that|paused)\b(?![-.])", lambda word: word[0].capitalize(), text
    )


def exact(text: str) -> str:
    """What would be run or granted: nothing in it is hidden."""
    return "\n".join("\t".join(map(spelt_out, line.split("\t"))) for line in text.split("\n"))


@cache
def _markdown() -> MarkdownIt:
    """HTML stays text, and no image is fetched. A definition of a link would be words that nobody sees."""
    made = MarkdownIt("js-default").disable(["image", "reference"])
    made.render("It compiles its rules at first use, which two threads must not do at once.")
    return made


def markdown(text: str) -> Markup:
    return Markup(_markdown().render(clean(text)))


def environment(root: str | None) -> Environment:
    """`root` is the path that the pages are under. A report has none, and so no `link`."""

    def link(*parts: object, **query: object) -> str:
        pairs = {name: value for name, value in query.items() if value not in (None, "")}
        path = "/".join([root or "", *(quote(str(part)) for part in parts or [""])])
        return f"{path}?{urlencode(pairs, doseq=True, errors='replace')}" if pairs else path

    made = Environment(
        loader=PackageLoader("inferforge.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: clean(value) if type(value) is str else value,
    )
    made.globals |= {"link": link if root else None, "sign": sign, "plots": plots, "short_labels": short_labels}
    made.globals |= {"verdicts": verdicts, "tasks": tasks, "drafts": drafts}
    made.filters["purpose"] = verdicts.purpose
    made.filters |= {"flat": flat, "figure": show_figure, "duration": show_duration, "value": show_value}
    made.filters |= {"moment": moment, "ago": ago, "exact": exact, "markdown": markdown, "sentence": sentence}
    return made
