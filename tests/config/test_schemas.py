"""The editors' schemas, by a real validator, beside the readers."""

import copy
import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from inferforge.config.forge import Settings
from inferforge.config.schemas import KINDS, schema
from inferforge.config.yamlfile import Unwritten, parse
from inferforge.errors import BadInput
from inferforge.ops.inputs import _draft
from inferforge.playbooks.read import playbook
from inferforge.points.convert import convert
from inferforge.points.schema import Point

ROOT = Path(__file__).parents[2]
SCHEMAS = {kind: json.loads(json.dumps(schema(kind))) for kind in KINDS}
VALIDATORS = {kind: Draft7Validator(each) for kind, each in SCHEMAS.items()}  # the draft that editors know best
READERS = {
    "point": lambda data: convert(data, Point),
    "task": lambda data: _draft(Unwritten(data), ROOT),
    "forge": lambda data: convert(data, Settings),
}
SAMPLES = {
    "point": """
model: {id: m, modalities: [text]}
scenario: {traffic: {input_len: [1], output_len: 2, rate: 0.5, steady: true}, slo: [x], api: chat}
topology: {roles: {server: {tp: 2, env: {A: 1}}}}
runtime: {args: {a: 1}, startup_timeout: 5m}
accelerator: {model: cpu}""",
    "task": """
{title: T, type: online_diagnosis, goal: G, context: {imports: [{task: a, also: [rejected]}], repos: [r]},
 verification: {a: {kind: kernel, repo: r, baseline: b, inputs: i, outputs: [0]}}, human_gates: [push]}""",
    "forge": """
{sandbox: none, repos: {r: {pythonpath: [p]}}, services: {s: {steps: [5]}}, capability: {replay: {repeats: 2}},
 agents: {a: {runtime: claude, prices: {m: {input: 1, output: 2}}}}}""",
}
VALUES = [None, "", "word", "8", "True", "Push", "Online-Diagnosis", "Kernel", 0, 3, 0.5, True, [], ["word"], [1], {}]


def documents(text):
    return [document.data for document in parse(text, "file")]


def variants(data):
    """With one key added or taken away, or one value changed."""
    yield from VALUES
    if isinstance(data, dict):
        yield data | {"unknown": 1}
        for key, value in data.items():
            yield {other: data[other] for other in data if other != key}
            yield from (data | {key: each} for each in variants(value))
    elif isinstance(data, list):
        yield from ([each] for each in variants(data[0]))


def is_read(kind, data):
    try:
        return READERS[kind](copy.deepcopy(data)) is not None
    except BadInput:
        return False


@pytest.mark.parametrize("kind", KINDS)
def test_a_schema_takes_just_what_the_reader_takes(kind):
    Draft202012Validator.check_schema(SCHEMAS[kind])
    [sample] = documents(SAMPLES[kind])
    tried = [(each, is_read(kind, each)) for each in (sample, *variants(sample)) if each is not None]
    assert tried[0][1] and 0.1 < sum(read for _, read in tried) / len(tried) < 0.9
    assert not [(each, read) for each, read in tried if VALIDATORS[kind].is_valid(each) != read]


def test_every_file_that_we_ship_is_valid():
    found = []
    for path in (*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("src/inferforge/demo/files/*.yaml")):
        for data in documents(path.read_text(encoding="utf-8")):
            found.append(("forge" if path.name == "forge.yaml" else "task" if "title" in data else "point", data))
    for path in ROOT.glob("src/inferforge/playbooks/files/*.md"):
        draft = playbook(None, path.stem).draft
        uncommented = re.sub(r"^( *)# (?=[a-z_]+:(?: |$)| )", r"\1", draft, flags=re.MULTILINE)
        found += [("task", data) for text in (draft, uncommented) for data in documents(text)]
    assert len(found) > 30
    for kind, data in found:
        VALIDATORS[kind].validate(data)


def test_keys_are_described_and_those_of_a_fixed_set_are_checked():
    structs, task = SCHEMAS["task"]["$defs"], {"title": "T", "type": "code", "goal": "G"}
    assert "REPO/GLOB" in structs["Scope"]["properties"]["paths"]["description"]
    assert "axis" in structs["Grid"]["description"]
    assert [VALIDATORS["task"].is_valid(task | {"waive": {key: "Why."}}) for key in ("latency", "speed")] == [
        True,
        False,
    ]
    assert not re.search("https?:", json.dumps(SCHEMAS))


def test_a_new_file_names_its_schema_from_where_it_is(workspace, tmp_path):
    workspace.write("serve.sh", "python3 -m sglang.launch_server --model-path m")
    (workspace.root / ".forge/schemas/task.json").write_text("{}")  # an earlier release's
    workspace.prepare("task", "new", "--type", "code", "tasks/new/a.yaml")
    for path in ("points/a.yaml", tmp_path / "outside.yaml"):
        workspace.prepare("point", "capture", "serve.sh", "--accelerator", "cpu", "-o", path)
    for kind, name in {"forge": "forge.yaml", "task": "tasks/new/a.yaml", "point": "points/a.yaml"}.items():
        path = workspace.root / name
        place = re.match(r"# yaml-language-server: \$schema=(\S+)\n", text := path.read_text())[1]
        assert json.loads((path.parent / place).read_text()) == SCHEMAS[kind]
        VALIDATORS[kind].validate(next(iter(documents(text)), None))
    assert "$schema" not in (tmp_path / "outside.yaml").read_text()
    assert workspace.json("schema", "task") == SCHEMAS["task"]
