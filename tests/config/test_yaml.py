from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.examples import CHAT, data, point

from inferforge.config.points import to_point
from inferforge.config.yamlfile import dump, parse, parse_value
from inferforge.errors import BadInput
from inferforge.ops.freezing import read_point

SCALARS = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e9, 1e9) | st.text("aB1.-: #'{\n中e")
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab1-", min_size=1), inner), max_leaves=8
)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CHAT,
        CHAT.replace("\n", "\r\n"),
        CHAT.replace("\n", "  \n\n"),
        f"---\n{CHAT}\n---\n",
        CHAT.replace("colocated", "Colocated"),
        CHAT.replace("concurrency: 64", 'concurrency: "64"'),
        CHAT.replace("[ttft.p99 <= 800ms]", "ttft.p99 <= 800ms"),
        CHAT.replace("  engine: sglang\n", "  <<: {engine: sglang}\n  env:\n"),
    ],
)
def test_a_point_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "p.yaml").write_bytes(saved.encode())
    assert read_point(tmp_path / "p.yaml") == point()


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        (CHAT.encode("utf-16"), "p.yaml:1: this is not UTF-8"),
        (CHAT.replace("  engine", "\tengine").encode(), "p.yaml:8: not valid YAML"),
        (CHAT.replace("count: 2", "count: 2.5").encode(), "p.yaml:10: count must be a whole number"),
        (CHAT.replace("tp: 2", "tp: 0").encode(), "p.yaml:6: tp must be a whole number >= 1"),
        (CHAT.replace("engine: sglang", "version: 0.50").encode(), "p.yaml:8: version must be text.*quotes"),
        (CHAT.replace("triton}", "triton, moe_runner_backend: x}").encode(), "p.yaml:9: duplicate key"),
        (CHAT.replace("triton}", "triton, tp: 2}").encode(), "p.yaml:9: .*topology.roles.server.tp"),
        (b"- a list", "p.yaml:1: the document must be a mapping"),
        (b'a: "C:\\0"', "p.yaml:1: the text has a NUL"),
        (b'a: "\\UFFFFFFFF"', "p.yaml: not valid YAML"),
        (b"%YAML 1.3\n---\na: 1", "p.yaml: not valid YAML"),
        (b"", "p.yaml:1: the file has 0"),
        (b"a: &a [*a]", "more than 32 levels"),
        (b"[" * 5000, "p.yaml:1"),
        ("\n".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 1}]" for n in range(12)).encode(), "100,000 values"),
        (b"#" * (2 << 20), "larger than 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, saved, says):
    (tmp_path / "p.yaml").write_bytes(saved)
    with pytest.raises(BadInput, match=says):
        read_point(tmp_path / "p.yaml")


def test_a_revision_keeps_its_zero_and_an_emoji_may_be_escaped_as_json_does():
    assert data(r'[0123456, "\ud83d\ude00"]') == ["0123456", "😀"]


def test_text_that_looks_like_something_else_stays_text():
    assert data("[no, off, 2026-08-01, 1234567890123456789012345, 12e999]") == [
        "no",
        "off",
        "2026-08-01",
        "1234567890123456789012345",
        "12e999",
    ]


@pytest.mark.parametrize(
    ("typed", "value"),
    [("8", 8), ("0.85", 0.85), ("true", True), ("null", None), ("[1, 2]", [1, 2]), ("-1", -1), ("", "")]
    + [(text, text) for text in ("triton", '{"a": 1}', "a: b", "0,1", "*", "x # y", "007", "1 # y")],
)
def test_a_value_on_the_command_line_is_read_as_it_was_meant(typed, value):
    assert parse_value(typed) == value


@given(VALUES)
def test_what_is_written_reads_back(value):
    assert data(dump({"key": value})) == {"key": value}


@given(st.text("ab: -[]{},&*!|>'\"#%\n\t<?1", max_size=30))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        parse(text, "f")
    except BadInput as error:
        assert error.message.split(":")[1].isdigit()


@given(st.sampled_from(["model", "scenario", "topology", "runtime", "accelerator"]), st.data())
def test_any_value_anywhere_in_a_point_is_taken_or_refused(layer, draw):
    written = data(CHAT)
    written[layer][draw.draw(st.sampled_from(sorted(written[layer])))] = draw.draw(VALUES)
    with suppress(BadInput):
        assert to_point(written).model.id
