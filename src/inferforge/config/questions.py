"""A dataset of questions and answers, with or without options to choose from."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, takewhile
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from inferforge.config.datasets import ANSWERS, QUESTIONS, Row, cell, names_of, read_rows
from inferforge.errors import BadInput, suggest
from inferforge.tasks.contract import Accuracy

OPTIONS = ("choices", "options")
_COLUMN = re.compile(r"(?:(?:option|choice)[ _]?)?(?P<letter>[a-z])|(?:option|choice)[ _]?(?P<number>[0-9]{1,2})")


class Question(NamedTuple):
    place: str  # FILE:LINE
    text: str
    answer: str  # with options, the right one's letter
    options: tuple[str, ...] = ()


class _Written(NamedTuple):
    """A row's answer as it stands in the file, and what it may refer to."""

    answer: str
    options: list[str]
    labels: list[str]  # if the options have their own


def read_questions(data: bytes, spec: Accuracy) -> list[Question]:
    """Every row. Options are read only for `scoring: choice`."""
    asked, answers = names_of(spec.question, QUESTIONS), names_of(spec.answer, ANSWERS)
    found, written = [], []
    for place, row in _rows(data, spec):
        found.append(Question(place, cell(row, asked, place), cell(row, answers, place)))
        if spec.scoring == "choice":
            written.append(_Written(found[-1].answer, *_options(row, spec, place)))
    if not written:
        return found
    chosen = _choose(written, [each.place for each in found], spec.answer_as)
    return [
        each._replace(answer=LETTERS[index], options=tuple(row.options))
        for each, row, index in zip(found, written, chosen, strict=True)
    ]


def has_options(data: bytes, spec: Accuracy) -> bool:
    """Whether it is meant as multiple choice. Columns `a` and `b` alone may be anything."""
    row = next(_rows(data, spec))[1]
    return bool(spec.choices or spec.answer_as or any(map(row.get, OPTIONS)) or _columns(row)[2:])


def _rows(data: bytes, spec: Accuracy) -> Iterator[tuple[str, Row]]:
    rows = read_rows(data, spec.dataset, [names_of(spec.question, QUESTIONS), names_of(spec.answer, ANSWERS)])
    for place, row in rows:
        if isinstance(inner := row.get("question"), dict) and "stem" in inner:  # as ARC was first published
            row |= {"question": inner["stem"], "choices": inner.get("choices")}
        yield place, row


def _columns(row: Row) -> list[Any]:
    """The values of the columns A, B and so on, or of choice0 or option_1 and those after it."""
    columns = {
        int(found["number"] or LETTERS.index(found["letter"].upper())): value
        for name, value in row.items()
        if (found := _COLUMN.fullmatch(name))
    }
    return [columns[number] for number in takewhile(columns.__contains__, count(0 if 0 in columns else 1))]


def _options(row: Row, spec: Accuracy, place: str) -> tuple[list[str], list[str]]:
    """Their texts and their labels. Without any, they are taken to be in the question."""
    names = names_of(spec.choices, OPTIONS)
    column = next((name for name in names if name in row), None)
    if not column and spec.choices:
        raise BadInput(f'{place}: no "{spec.choices}" column.', suggest(spec.choices, row))
    value = _unquoted(row[column]) if column else _columns(row)
    labels: list[Any] = []
    if not column and len(value) < 2:
        return [], []
    match value:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            value = texts
        case {**by_label}:
            value, labels = list(by_label.values()), list(by_label)
        case [*each] if all(isinstance(one, dict) and {"text", "label"} <= one.keys() for one in each):
            value, labels = [one["text"] for one in each], [one["label"] for one in each]
    if not isinstance(value, list) or any(isinstance(each, dict | list) for each in value):
        raise BadInput(f"{place}: the options are not a list of texts.", 'Write them like ["one", "two"].')
    options = ["" if each is None else str(each).strip() for each in value]
    while options and not options[-1]:  # a row with fewer options than the table has columns
        options.pop()
    if "" in options:
        raise BadInput(f"{place}: option {LETTERS[min(options.index(''), 25)]} is empty.", "Fill it in.")
    if not 2 <= len(options) <= len(LETTERS):
        raise BadInput(f"{place}: a question needs 2 to 26 options, not {len(options)}.", 'List them like ["a", "b"].')
    return options, [str(label).strip() for label in labels[: len(options)]]


def _unquoted(value: Any) -> Any:
    """A list in a CSV cell is JSON, or as Python prints it."""
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(value)
    return value


def _by_label(row: _Written) -> int | None:
    labels = row.labels or list(LETTERS[: len(row.options) or None])
    return _find(row.answer.strip("().: "), labels)


def _find(text: str, among: list[str]) -> int | None:
    folded = [each.casefold() for each in among]
    return among.index(text) if text in among else folded.index(text.casefold()) if text.casefold() in folded else None


def _by_index(row: _Written, first: int) -> int | None:
    found = re.fullmatch(r"([0-9]{1,2})(?:\.0)?", row.answer)
    return index if found and 0 <= (index := int(found[1]) - first) < len(row.options) else None


_READINGS: dict[str, Callable[[_Written], int | None]] = {
    "letter": _by_label,
    "text": lambda row: _find(row.answer, row.options),
    "index_from_0": lambda row: _by_index(row, 0),
    "index_from_1": lambda row: _by_index(row, 1),
}


def _choose(rows: list[_Written], places: list[str], answer_as: str | None) -> list[int]:
    """Each row's right option. One reading must fit the whole file, and no other may fit and say something else."""
    read = {name: list(map(reading, rows)) for name, reading in _READINGS.items() if answer_as in (None, name)}
    fitting = {name: [i for i in found if i is not None] for name, found in read.items() if None not in found}
    if not fitting:
        name = min(read, key=lambda name: read[name].count(None))
        row, place = rows[read[name].index(None)], places[read[name].index(None)]
        hint = "Give every answer in one way: as a letter, as an option's text, or as an index."
        raise BadInput(
            f'{place}: the answer "{row.answer[:40]}" names no option, if it is read as {name}.',
            hint if row.options else "The row lists none: name their column in choices, or choose another scoring.",
        )
    if "letter" in fitting and all(row.labels for row in rows):
        return fitting["letter"]
    first, *others = fitting.values()
    if any(other != first for other in others):
        at = next(i for i, readings in enumerate(zip(first, *others, strict=True)) if len(set(readings)) > 1)
        meanings = " or ".join(f"{LETTERS[found[at]]} ({name})" for name, found in fitting.items())
        raise BadInput(
            f'{places[at]}: the answer "{rows[at].answer[:40]}" may mean {meanings}, and no row settles it.',
            f"Say which in the Task's check, like answer_as: {next(iter(fitting))}; or write the answers as letters.",
        )
    return first
