"""Other tools' results."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.benchmarks import AIPERF, AIPERF_CSV, GUIDELLM, LAUNCH, SERVER, SGLANG, VLLM
from support.forge import holding
from support.results import point

from inferforge.config.points import to_point
from inferforge.errors import BadInput
from inferforge.journal import books, formats, importing

CELL = "input_len=64,output_len=16,concurrency=4"


def read(*documents, **given):
    text = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in documents)
    return importing.records("f", formats.read(text.encode(), "f")[0], importing.Given(**given))[0]


def figures(text):
    return {name: float(value) for name, value in (each.split("=") for each in text.split())}


FROM_AIPERF = "output_throughput=2.45 request_throughput=0.15317 error_rate=0 tpot.mean=1273.49 itl.p50=98.78"


@pytest.mark.parametrize(
    ("sample", "tool", "cell", "metrics"),
    [
        (
            SGLANG,
            "sglang-bench",
            CELL,
            "output_throughput=88.18 ttft.p99=287.7 tpot.mean=32.4 e2e.p50=717.75 input_tokens=512 output_tokens=128",
        ),
        (
            VLLM,
            "vllm-bench",
            CELL.replace("64", "94"),
            "input_throughput=367.4 total_throughput=429.94 ttft.p50=331.15 tpot.mean=47.41 error_rate=0"
            " input_tokens=752 output_tokens=128",
        ),
        (AIPERF, "aiperf@0.13.0", CELL, FROM_AIPERF),
        (AIPERF_CSV, "aiperf", "", FROM_AIPERF),
        (
            GUIDELLM,
            "guidellm@0.8.1",
            CELL,
            "output_throughput=59.22 total_throughput=407.14 request_throughput=3.7013 error_rate=0 input_tokens=752"
            " output_tokens=128 tpot.mean=50.49 e2e.mean=1071.5 e2e.p99=1092.2",
        ),
        (
            "Results\n\nInput Len;TTFT p99 [s];error_rate (%);tpot_ms;Notes\n4K;1,5;2;n/a;warm",
            "table",
            "input_len=4096",
            "ttft.p99=1500 error_rate=0.02",
        ),
    ],
    ids=["sglang", "vllm", "aiperf", "aiperf-csv", "guidellm", "table"],
)
def test_each_format_comes_in_our_names_and_units_with_nothing_that_was_not_measured(sample, tool, cell, metrics):
    (record,) = read(sample)
    assert record.tool == tool and record.cells == {cell: pytest.approx(figures(metrics), rel=1e-4)}


def test_a_zero_that_stands_for_no_measurement_is_absent_and_failures_are_a_share():
    (record,) = read(SGLANG | {"mean_tpot_ms": 0, "p99_ttft_ms": float("nan"), "errors": [""] * 8 + ["refused"] * 2})
    assert record.cells[CELL]["error_rate"] == 0.2 and not {"tpot.mean", "ttft.p99"} & {*record.cells[CELL]}


def test_runs_at_one_point_share_a_record_and_a_repeat_or_another_launch_has_its_own():
    other = SGLANG | {"server_info": SERVER | {"launch_command": f"{LAUNCH} --tp-size 2"}}
    grid, again, wider = read(SGLANG, SGLANG | {"max_concurrency": 8}, SGLANG | {"output_throughput": 90}, other)
    assert (len(grid.cells), again.title, again.cells[CELL]["output_throughput"]) == (2, "f, run 2", 90)
    assert [each.dimensions["topology.roles.server.tp"] for each in (grid, wider)] == [1, 2]


def test_lengths_that_are_only_upper_bounds_do_not_name_the_cell():
    (record,) = read(SGLANG | {"random_range_ratio": 0.0, "random_input_len": 128})
    assert [*record.cells] == [CELL] and record.dimensions[formats.DATASET] == "random, range ratio 0"


def test_a_point_fills_in_what_the_file_lacks_a_setting_corrects_it_and_the_rest_stays_unknown(results):
    (bare,) = results.imported(VLLM)
    assert bare.dimensions == {"model.id": "smol", "scenario.api": "chat"}
    at = to_point(point(args={"page-size": 64}))
    (filled,) = results.imported(VLLM, "input_len=64", "runtime.version=0.10", point=at, version="0.33.0")
    known = {"model.id": "smol", "accelerator.model": "H100", "runtime.args.page-size": 64, "runtime.version": "0.10"}
    assert known.items() <= filled.dimensions.items() and (filled.tool, *filled.cells) == ("vllm-bench@0.33.0", CELL)
    assert results.notes == ["model.id is smol in the file, and not Qwen/Qwen3.", "input_len was 94, and is now 64."]
    assert "runtime.args.page-size" not in read(SGLANG, point=at)[0].dimensions  # its launch did not have that
    talks = point() | {"scenario": {"traffic": {"dataset": "talks.jsonl", "concurrency": 4}}}
    assert read(VLLM, point=to_point(talks))[0].dimensions[formats.DATASET] == "talks.jsonl"
    older = read(SGLANG | {"server_info": SERVER})[0]
    assert older.dimensions["runtime.version"] == "0.5.23" and "runtime.args." not in older.whole


def test_the_same_file_twice_is_one_unverified_record_with_no_key_prompt_or_reply(results):
    server = SERVER | {"api_key": "hunter-one", "launch_command": f"{LAUNCH} --api-key hunter-two --x-key-b hunter-3"}
    run = SGLANG | {"server_info": server, "generated_texts": ["hunter reply"], "headers": {"X-Auth": "hunter-four"}}
    (first,) = results.imported(run, "runtime.args.admin-api-key=hunter-five")
    results.forge.write("copy 副本.txt", "\ufeff" + json.dumps(run) + "\r\n")
    (again,) = results.forge.json("journal", "import", "copy 副本.txt")
    assert (again["id"], again["new"], again["verified"]) == (first.id, False, False)
    assert books.imports(results.store).events() == [first]
    journal = results.store.journal
    kept = b"".join(gzip.decompress(path.read_bytes()) for path in journal.blobs.folder.rglob("*.gz"))
    assert b"88.18" in kept and b"hunter" not in kept and not holding("hunter", journal.folder)


def test_one_bad_file_records_nothing_and_merged_files_are_one_grid(results):
    names = [results.forge.write(f"{n}.json", json.dumps(VLLM | {"max_concurrency": n})) for n in (1, 4)]
    said = results.forge("journal", "import", *names, results.forge.write("cut", json.dumps(VLLM) + '\n{"a'), code=2)
    assert "cut:2: this is not whole JSON" in said and not books.imports(results.store).events()
    assert "unverified" in results.forge("journal", "import", *names, "--merge")
    assert [len(each.cells) for each in books.imports(results.store).events()] == [2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("input_len,ttft\n1,2", "has no unit"),
        ("input_len,concurency,ttft (ms)\n1,2,3", 'Did you mean "concurrency"'),
        ('input_len,ttft (ms)\n1,"1,202"', "f:2: .* two ways"),
        ("input_len,ttft (ms)\n4.000,1", "f:2: .* two ways"),
        ("input_len;ttft (ms)\n1;12.000\n2;9,5", "f:2: .* two ways"),
        ("name,input_len,ttft (ms)\na,1,2\nTotal,1,2", "f:3: the row is a total"),
        ("input_len,ttft (ms)\n1,2\n1,3", "f:3: an earlier row"),
        ("input_len,ttft (ms),ttft (ms)\n1,2,3", "two columns"),
        ("input_len,ttft (ms),ttft.mean (s)\n1,2,3", "two columns"),
        ("input_len,error_rate\n1,2", "more than all"),
        ("input_len,ttft (ms)\n1,-", "no measured figure"),
        ("a,b\n1,2", "no results that import knows"),
        ('{"tokenizer_id": 1}', "f:1: it has no 'num_prompts'"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_place(text, words):
    with pytest.raises(BadInput, match=words):
        read(text)


ODD = st.sampled_from([None, 0, -1, 1e308, 10**400, float("inf"), True, "", "x", [], [1], [{}], {}, {"a": None}])


@given(st.data())
def test_a_file_with_any_field_changed_is_read_or_refused(data):
    holder = document = json.loads(json.dumps(data.draw(st.sampled_from([SGLANG, VLLM, AIPERF, GUIDELLM]))))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 4))):
            break
        holder = holder[key]
    holder[key] = data.draw(ODD)
    with suppress(BadInput):
        values = [value for each in read(document) for cell in each.cells.values() for value in cell.values()]
        assert values and all(0 <= value < float("inf") for value in values)


@pytest.mark.parametrize("gap", [";", "\t"])
def test_an_aiperf_table_that_a_spreadsheet_saved_again_is_named(gap):
    with pytest.raises(BadInput, match=":1: this is AIPerf's table, saved again"):
        read(AIPERF_CSV.replace(",", gap).replace(".", ","))
