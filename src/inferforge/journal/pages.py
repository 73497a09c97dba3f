"""The wiki's Markdown. Everybody's words stay text, and no page grows with the Journal. Pure."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import msgspec

from inferforge.journal.books import IMPORT, NOTE
from inferforge.journal.entries import Entry
from inferforge.lines import printable
from inferforge.points.dimensions import show_changes, show_value
from inferforge.points.metrics import KERNEL, SERVING, Metric
from inferforge.points.units import show_figure
from inferforge.records.blobs import fingerprint

MARK = "<!-- Made from the Journal's records by `iforge journal wiki`. Edits are overwritten. -->\n"
SECTIONS = {"models": "Models", "types": "Types", "gpus": "GPUs", "settings": "Settings", "topics": "Topics"}
ROWS = 100  # of a list's older pages; its first has up to twice as many
_ENTRIES = ("Record", "State", "Type", "Model", "GPU", "Created (UTC)", "Finding")
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]")

Key = tuple[str, str]  # a section, and a name in it
Pages = Iterator[tuple[str, str]]  # each path within the wiki, with its text


class Card(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What other pages need of a record."""

    id: str
    stamp: str  # it changes when the record does
    created: str
    title: str  # Markdown, like the rest of its row in a list
    row: str
    keys: tuple[Key, ...]
    links: tuple[str, ...]  # the ids of the records that it names


def text(value: object, limit: int = 300) -> str:
    return _escaped(str(value)[: 2 * limit], limit)


@lru_cache(maxsize=4096)
def _escaped(words: str, limit: int) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", printable(words, limit))
    return re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", escaped)


def path_of(record: str) -> str:
    folder = {NOTE: "notes", IMPORT: "imports"}.get(record[:2], "tasks")
    return f"{folder}/{record.rpartition('-')[2][:2]}/{record}.md"


@lru_cache(maxsize=4096)
def _stem(key: Key) -> str:
    """The hash keeps apart names that a file system would not, and those with no ASCII in them."""
    words = "-".join(re.findall(r"[a-z0-9]+", key[1].lower()))[-48:]
    return f"{key[0]}/{f'{words}-{fingerprint(key[1])[:10]}'.strip('-')}"


def _state(entry: Entry) -> str:
    return ("unverified" if entry.kind == "import" else entry.state) + ", **flagged**" * entry.flagged


def card_of(entry: Entry, stamp: str, links: Iterable[str]) -> Card:
    models = [str(value) for name, value in entry.dimensions.items() if name == "model.id"]
    gpus = sorted({str(value) for name, value in entry.dimensions.items() if name.endswith("accelerator.model")})
    settings = [name for attempt in entry.attempts for name in attempt.changes]
    faulty = entry.tools if entry.kind == "note" else ()
    names = models, [entry.type], gpus, settings, [*entry.topics, *(tool.partition("@")[0] for tool in faulty)]
    keys = dict.fromkeys((section, name) for section, each in zip(SECTIONS, names, strict=True) for name in each)
    why = entry.conclusion.partition("\n")[0] if entry.kind == "task" else ", ".join(entry.tools)
    said = [entry.type, ", ".join(models), ", ".join(gpus), f"{entry.created:%Y-%m-%d}", why]
    row = " | ".join([_state(entry), *(text(each, 160) for each in said)])
    title = text(entry.title, 100) or entry.id
    return Card(entry.id, stamp, entry.created.isoformat(), title, row, tuple(keys), tuple(dict.fromkeys(links)))


def _table(header: Sequence[str], rows: Sequence[str]) -> str:
    lines = [f"| {row} |" for row in (" | ".join(header), " | ".join(["---"] * len(header)), *rows[: 2 * ROWS])]
    more = f"\n\nAnd {len(rows) - 2 * ROWS:,} more." if rows[2 * ROWS :] else ""
    return "\n".join(lines) + more if rows else ""


def _page(path: str, title: str, *parts: str) -> tuple[str, str]:
    home = f"[Journal]({'../' * path.count('/')}README.md)" * (path != "README.md")
    return path, MARK + "\n" + "\n\n".join(filter(None, [home, f"# {title}", *parts])) + "\n"


def _row(card: Card, up: str) -> str:
    return f"[{card.title}]({up}{path_of(card.id)}) | {card.row}"


def _prose(words: str) -> str:
    lines = filter(None, (text(line, 4000) for line in words[:8000].splitlines()))
    return "\n\n".join(lines) + " …" * (len(words) > 8000)


def record_page(entry: Entry, card: Card, related: Iterable[Card], evidence: Mapping[str, str]) -> tuple[str, str]:
    figures = []
    for cell, metrics in entry.cells.items():
        for name, value in metrics.items():
            unit = (SERVING | KERNEL).get(name, Metric()).unit
            values = (show_figure(each, unit) for each in (entry.baseline_cells.get(cell, {}).get(name), value))
            figures.append(" | ".join([text(cell), text(name), *values]))
    attempts = [
        " | ".join(map(text, [a.block, ", ".join([show_changes(a.changes)] * bool(a.changes) + [*a.paths]), a.verdict]))
        + f" | {text(a.why)}"
        for a in entry.attempts
    ]
    sections = {
        "Goal": _prose(entry.goal),
        "Lesson" if entry.kind == "note" else "Conclusion": _prose(entry.conclusion),
        "Evidence": _table(["Citation", "What it names"], [f"{text(a)} | {text(b)}" for a, b in evidence.items()]),
        "Attempts": _table(["Block", "Change", "Verdict", "Why"], attempts),
        "Figures": _table(["Cell", "Metric", "Baseline", "Result"], figures),
        "Point": _table(
            ["Dimension", "Value"], [f"{text(a)} | {text(show_value(b))}" for a, b in entry.dimensions.items()]
        ),
        "Tools": text(", ".join(entry.tools), 1000),
        "Linked records": _table(_ENTRIES, [_row(each, "../../") for each in related]),
    }
    return _page(
        path_of(entry.id),
        card.title,
        f"`{entry.id}` · {_state(entry)} · created {entry.created:%Y-%m-%d %H:%M} UTC",
        "**Flagged:** it rests on something that was retracted." * entry.flagged,
        " · ".join(f"[{text(key[1], 80) or '…'}](../../{_stem(key)}.md)" for key in card.keys[:ROWS]),
        *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
    )


def _paged(stem: str, title: str, header: Sequence[str], rows: Sequence[str]) -> Pages:
    """`rows` come oldest first, and older pages are numbered from there, so a new row leaves them as they are."""
    older, name = max(0, len(rows) // ROWS - 1), stem.rpartition("/")[2]
    for number in range(older + 1):
        is_first = number == older
        shown = rows[number * ROWS : None if is_first else (number + 1) * ROWS][::-1]
        links = [f"[First page]({name}.md)"] * (not is_first) + [f"[More]({name}.{number}.md)"] * bool(number)
        yield _page(
            stem + ("" if is_first else f".{number + 1}") + ".md", title, _table(header, shown), " · ".join(links)
        )


def list_pages(key: Key, cards: Sequence[Card]) -> Pages:
    """`cards` come oldest first."""
    return _paged(_stem(key), f"{SECTIONS[key[0]]}: {text(key[1])}", _ENTRIES, [_row(each, "../") for each in cards])


def index_pages(lists: Mapping[Key, Sequence[Card]]) -> Pages:
    parts = []
    for section, title in SECTIONS.items():
        keys = sorted((key for key in lists if key[0] == section), key=lambda key: (key[1].casefold(), key))
        links = {key: f"[{text(key[1], 80) or '…'}]({_stem(key)}.md)" for key in keys}
        yield from _paged(section, title, ["Name", "Records"], [f"{links[k]} | {len(lists[k]):,}" for k in keys[::-1]])
        most = sorted(keys, key=lambda key: -len(lists[key]))[:12]
        parts += [f"## [{title}]({section}.md)", " · ".join(f"{links[key]} ({len(lists[key]):,})" for key in most)]
    about = "Finished Tasks, rejected ones too, with notes and imported results. This is evidence, not authority."
    yield _page("README.md", "Journal", about, *parts)
