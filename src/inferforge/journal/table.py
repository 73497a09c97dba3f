"""A CSV table of published figures: a row for each cell, and a column for each axis, metric or dimension."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from unicodedata import normalize

from inferforge.config.datasets import check_size, read_rows
from inferforge.config.yamlfile import parse_value
from inferforge.errors import BadInput, suggest
from inferforge.journal.formats import KNOWN, MAX_RUNS, Run
from inferforge.points.metrics import LATENCIES, SERVING
from inferforge.points.traffic import AXES
from inferforge.points.units import NUMBER, scale

_LAYERS = ("model.", "scenario.", "topology.", "runtime.", "accelerator.")
_IGNORED = ("note", "notes", "remark", "remarks", "comment", "comments", "source")
_NOT_MEASURED = ("", "-", "–", "—", "n/a", "na", "#n/a", "nan", "null", "none", "oom")
_SPELLINGS = {name.replace(".", "_"): name for name in (*AXES, *SERVING, "name")} | {
    spelling: f"{name}.{statistic}"
    for name in LATENCIES
    for spelling, statistic in ((name, "mean"), (f"{name}_median", "p50"))
}
_TOTALS = ("total", "totals", "grand total", "sum", "合计", "总计")
_DECIMAL_COMMA, _POINTED = re.compile(r"[\d.\s]++,(\d{1,2}|\d{4,})"), re.compile(r"[1-9]\d{0,2}\.\d{3}")
_UNITS = {"tok/s": ("tokens/s", "tokens/sec"), "req/s": ("requests/s", "requests/sec")}


def read_table(data: bytes, name: str) -> Iterator[Run]:
    check_size(data, name)
    axes = tuple(axis.replace("_", gap) for axis in AXES for gap in "_ -")
    header = tuple(filter(None, next(read_rows(data, name, [axes]))[1]))
    if not {*axes} & {*header}:
        raise BadInput(f"{name}: these are no results that import knows.", KNOWN)
    place, seen = name, set()
    rows = list(islice(read_rows(data, name, [header]), MAX_RUNS + 1))  # this refuses a column that is there twice
    try:
        columns = {title: _column(title) for title in header if title not in _IGNORED}
        if len({column for column, _ in columns.values()}) < len(columns):
            raise BadInput("two columns mean the same.", "Give each result rows of its own, with a column `name`.")
        figures = [title for title, (column, _) in columns.items() if column in SERVING]
        has_commas = any(_DECIMAL_COMMA.fullmatch(row[title] or "") for _, row in rows for title in figures)
        for place, row in rows:  # noqa: B007
            texts = {column: (row[title] or "").strip() for title, (column, _) in columns.items()}
            if texts.get("name", "").lower() in _TOTALS:
                raise BadInput("the row is a total, and no result.", "Remove it.")
            for column, text in texts.items():  # 4.000 is four thousand where a comma marks the decimals
                if _POINTED.fullmatch(text) and (column.endswith("_len") or (has_commas and column in SERVING)):
                    raise BadInput(f'{column} is "{text}", which can be read in two ways.', "Write thousands plainly.")
            sizes = dict(columns.values())
            metrics = {each: _figure(each, text, sizes[each]) for each, text in texts.items() if each in SERVING}
            cell = {each: axis_value(each, text) for each, text in texts.items() if each in AXES and text}
            dimensions = {each: parse_value(text) for each, text in texts.items() if each.startswith(_LAYERS) and text}
            if not cell or (not texts.get("name") and "name" in texts):
                raise BadInput(f"the row has no {'name' if cell else 'traffic'}.", "Fill it in, or remove the row.")
            if (key := repr([texts.get("name"), cell, dimensions])) in seen:
                raise BadInput("an earlier row has the same cell.", "Tell them apart in a column `name`.")
            seen.add(key)
            yield Run("table", cell, metrics, dimensions, name=texts.get("name"), whole=())
    except BadInput as error:
        raise BadInput(f"{place}: {error.message}", error.hint) from None


def _column(title: str) -> tuple[str, float]:
    """What a column holds, and how much of our unit its own is."""
    if title.startswith(_LAYERS):
        group, env, key = title.partition(".env.")
        return group.replace(" ", "-") + env + key.upper(), 1.0
    found = re.fullmatch(r"(.*?)(?:\s*[(\[](.*)[)\]]|[ _](us|ms|s|%))?", normalize("NFKC", title[:200]), re.DOTALL)
    assert found
    spelt, unit = re.sub(r"[\s.-]+", "_", found[1]), (found[2] or found[3] or "").strip()
    if spelt not in _SPELLINGS:
        raise BadInput(f'unknown column "{title}".', suggest(spelt, _SPELLINGS.values()))
    if (name := _SPELLINGS[spelt]) not in SERVING:
        return name, 1.0
    metric = SERVING[name]
    if metric.unit == "ms" and not unit:
        raise BadInput(f'the column "{title}" has no unit.', f'Name it "{title} (ms)" or "{title} (s)".')
    return name, scale(unit, metric.units | dict.fromkeys(_UNITS.get(metric.unit, ()), 1.0))


def _number(column: str, text: str) -> float:
    plain = re.sub(r"(?<=\d)[\s'](?=\d{3})", "", normalize("NFKC", text[:100]))
    if re.fullmatch(r"[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})", plain):
        plain = plain.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        raise BadInput(f'{column} is "{text}", which can be read in two ways.', "Write 1234 or 1.234.")
    elif re.fullmatch(r"(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+", plain):
        plain = plain.replace(".", "").replace(",", ".")
    if not re.fullmatch(NUMBER, plain := plain.removeprefix("+")) or len(plain) > 40:
        raise BadInput(f'{column} is "{text[:40]}", which is no figure.', "Write it like 1234.5, or leave it empty.")
    return float(plain)


def _figure(metric: str, text: str, size: float) -> float | None:
    if text.lower() in _NOT_MEASURED:
        return None
    is_share = SERVING[metric].unit == "share"
    value = _number(metric, text[:-1].strip()) / 100 if is_share and text[-1] == "%" else size * _number(metric, text)
    if is_share and value > 1:
        raise BadInput(f"{metric} is {text}, which is more than all.", f'Name its column "{metric} (%)".')
    return value


def axis_value(axis: str, text: str) -> Any:
    """A length may be written 4K or 1M, as multiples of 1,024."""
    if axis == "resolution":
        return text
    if axis in ("rate", "cache_reuse"):
        return None if axis == "rate" and text.lower() == "inf" else _number(axis, text)
    size = {"k": 1 << 10, "m": 1 << 20}.get(text[-1:].lower(), 1)
    digits = text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+", text) else text
    value = size * _number(axis, digits[:-1].strip() if size > 1 else digits)
    if value < 1 or value != int(value):
        raise BadInput(f'{axis} is "{text}", which is no count.', "Write it like 4096 or 4K.")
    return int(value)
