"""Tables of prompts, or of questions and answers, in JSONL or CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from inferforge.config.text import MEGABYTE, decode, read_bytes
from inferforge.errors import BadInput, suggest

MAX_BYTES, MAX_LINES, MAX_LINE, MAX_COLUMNS = 256 * MEGABYTE, 1_000_000, 16 * MEGABYTE, 1000
QUESTIONS = ("question", "prompt", "input", "problem", "text", "query", "question_stem")
ANSWERS = ("answer", "target", "expected", "output", "label", "solution", "answerkey", "answer_index")
_MMLU = ["question", "a", "b", "c", "d", "answer"]  # its files have no header

Row = dict[str, Any]


def read_file(path: Path) -> bytes:
    check_size(data := read_bytes(path, MAX_BYTES), str(path))
    return data


def check_size(data: bytes, name: str) -> None:
    """For a table that is being brought in. One that a Contract has frozen is read whatever today's limits are."""
    for number, line in enumerate(_split(data), 1):
        if number > MAX_LINES:
            raise BadInput(f"{name}: the file has more than {MAX_LINES:,} lines.", "Keep a sample of its rows.")
        if len(line) > MAX_LINE:
            raise BadInput(f"{name}:{number}: the line is longer than {MAX_LINE // MEGABYTE} MB.", "Give each row one.")


def read_prompts(data: bytes, name: str) -> tuple[str, ...]:
    return tuple(cell(row, QUESTIONS, place) for place, row in read_rows(data, name, [QUESTIONS]))


def read_rows(data: bytes, name: str, wanted: list[tuple[str, ...]]) -> Iterator[tuple[str, Row]]:
    """Each row with its FILE:LINE. `wanted` has the names that each needed column may go by."""
    first = next(filter(None, map(str.strip, _lines(data, name))), "")
    is_json = first.startswith(("{", "[")) or name.lower().endswith(".jsonl")
    rows = _jsonl(_lines(data, name), name) if is_json else _csv(_lines(data, name), name, wanted, first)
    line = 0
    for line, row in rows:
        yield f"{name}:{line}", row
    if not line:
        raise BadInput(f"{name}:1: the dataset has no rows.", "Add at least one.")


def _split(data: bytes) -> Iterable[bytes]:
    return io.BytesIO(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))


def _lines(data: bytes, name: str) -> Iterator[str]:
    """One at a time: as one text, a file with a single emoji would take four times its size."""
    return (decode(line, name, number) for number, line in enumerate(_split(data), 1))


def names_of(given: str | None, usual: tuple[str, ...]) -> tuple[str, ...]:
    return (_plain(given),) if given else usual


def _plain(column: str) -> str:
    return column.strip().lower()


def cell(row: Row, names: tuple[str, ...], place: str) -> str:
    column = next((name for name in names if name in row), None)
    if column is None:
        found = ", ".join(row) or "none"
        hint = suggest(names[0], row) if len(names) == 1 else f"Name one of them {' or '.join(names[:3])}."
        raise BadInput(f'{place}: no "{names[0]}" column; the columns are: {found[:200]}.', hint)
    value = row[column]
    if value is None or isinstance(value, dict | list) or not str(value).strip():
        state = "is empty" if value is None or isinstance(value, str) else "is not text or a number"
        raise BadInput(f'{place}: "{column}" {state}.', "Fill it in, or remove the row.")
    return str(value).strip()


def _jsonl(lines: Iterable[str], name: str) -> Iterator[tuple[int, Row]]:
    for line, content in enumerate(lines, 1):
        if content.strip():
            try:
                row = msgspec.json.decode(content, type=Row)
            except (msgspec.DecodeError, RecursionError) as error:
                raise BadInput(f"{name}:{line}: {error}.", "JSONL has one whole {…} object on each line.") from None
            yield line, {_plain(key): value for key, value in row.items()}


def _csv(lines: Iterator[str], name: str, wanted: list[tuple[str, ...]], first: str) -> Iterator[tuple[int, Row]]:
    csv.field_size_limit(MAX_LINE)
    found = _find_header(top := list(islice(lines, 20)), wanted)
    skipped, separator = found or (0, max(",;\t|", key=first.count))
    reader = csv.reader(chain(top[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    try:
        for cells in reader:
            line, plain = skipped + reader.line_num, [_plain(each) for each in cells[: MAX_COLUMNS + 1]]
            if len(cells) > MAX_COLUMNS and any(islice(cells, MAX_COLUMNS, None)):
                raise BadInput(f"{name}:{line}: more than {MAX_COLUMNS:,} columns.", "Keep those that are read.")
            if not any(plain) or plain == header:
                continue
            if not header and not found and _is_mmlu(cells):
                header = _MMLU
            if not header:
                header = plain
                if twice := next((n for names in wanted for n in names if header.count(n) > 1), None):
                    raise BadInput(f'{name}:{line}: two columns are named "{twice}".', "Rename one.")
            elif any(plain[len(header) :]):
                hint = f"Put quotes around text that has {separator!r} in it."
                raise BadInput(f"{name}:{line}: {len(cells)} cells, but the header has {len(header)}.", hint)
            else:
                yield line, dict.fromkeys(header) | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise BadInput(f"{name}:{skipped + reader.line_num}: not valid CSV: {error}.", "Check its quotes.") from None


def _is_mmlu(first: list[str]) -> bool:
    """Whether the first row is a question, four options and a letter, and no header that ends in the column D."""
    return len(first) == len(_MMLU) and first[-1] in tuple("ABCD") and first[2:] != list("ABCD")


def _find_header(top: list[str], wanted: list[tuple[str, ...]]) -> tuple[int, str] | None:
    """How many lines stand above the header, such as a title, and the separator that the header uses."""
    for number, line in enumerate(top):
        for separator in ",;\t|":
            columns = {_plain(each).strip('"') for each in line.split(separator, MAX_COLUMNS)}
            if all(columns.intersection(names) for names in wanted):
                return number, separator
    return None
