import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferforge.config import datasets, questions
from inferforge.config.datasets import read_prompts
from inferforge.errors import BadInput
from inferforge.tasks.contract import Accuracy

ITEMS = [("One, plus one?", "2"), ("法国的首都?", "Paris")]


def read_questions(data, name, question=None, answer=None):
    found = questions.read_questions(data, Accuracy(dataset=name, question=question, answer=answer))
    return [(each.text, each.answer) for each in found]


@pytest.mark.parametrize(
    "saved",
    [
        '{"question": "One, plus one?", "answer": 2}\n{"question": "法国的首都?", "answer": "Paris"}',
        '\ufeff{"Prompt": "One, plus one?", "Target": "2"}\r\n\r\n{"prompt": "法国的首都?", "target": "Paris"}\r\n',
        'question,answer\n"One, plus one?",2\n法国的首都?,Paris\n',
        "\ufeffID;Question ; ANSWER\r\n1;One, plus one?;2\r\n;;\r\n\r\n2;法国的首都?;Paris",
        "My quiz\n\nanswer\tquestion\t\n2\tOne, plus one?\t\nParis\t法国的首都?\t\n",
        'sep=,\n"question", "answer"\n"One, plus one?", 2\nquestion,answer\n法国的首都?, Paris\n',
    ],
)
def test_a_dataset_reads_the_same_however_it_was_saved(saved):
    assert read_questions(saved.encode(), "d") == ITEMS
    assert read_prompts(saved.encode(), "d") == tuple(question for question, _ in ITEMS)


def test_other_column_names_can_be_given():
    assert read_questions(b"Frage;Antwort\na;b", "d", "Frage", "antwort") == [("a", "b")]


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        (b"", "d:1: the dataset has no rows"),
        (b"question,answer\n", "d:1: the dataset has no rows"),
        (b"q;a\n1;2", 'd:2: no "question" column; the columns are: q, a'),
        (b"question,answer\na,b\nc,", 'd:3: "answer" is empty'),
        (b"question,answer\nOne, plus one?,2", "d:2: 3 cells"),
        (b'question,answer\n"a,b\nc,d', "not valid CSV"),
        (b"question,answer,Answer\na,b,c", "two columns"),
        (b'{"question": "a", "answer": "b"}\n{"question": ', "d:2: "),
        (b'{"question": "a", "answer": ["b"]}', "not text or a number"),
        ("question,answer\ncafé,b".encode("cp1252"), "d:2: this is not UTF-8"),
    ],
)
def test_a_bad_dataset_is_refused_with_its_line(saved, says):
    with pytest.raises(BadInput, match=says):
        read_questions(saved, "d")


def test_a_frozen_dataset_is_read_though_a_new_one_would_have_too_many_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "MAX_LINES", 2)
    (path := tmp_path / "d.csv").write_bytes(b"question\ra\rb")
    with pytest.raises(BadInput, match="more than 2 lines"):
        datasets.read_file(path)
    assert read_prompts(path.read_bytes(), "d.csv") == ("a", "b")


CELL = st.text('ab,;"\n\t中 ', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_writes_reads_back(items, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("question", "answer"), *items])
    assert read_questions(out.getvalue().encode(), "d") == items
