import pytest
from support.examples import CHAT

TASK = """\
title: Speed up the MoE runner
type: code
goal: Raise decode throughput.
context: {point: chat.yaml}
scope:
  may_change: {runtime.args.moe-runner-backend: [triton, deep_gemm]}
verification:
  serve: {kind: serving}
acceptance:
  - geomean(serve.output_throughput) >= +3%
  - serve.ttft.p99 <= 900ms
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "place", "hint"),
    [
        ("task.yaml", "acceptance:", "acceptence:", "task.yaml:9: unknown key", '"acceptance"'),
        ("task.yaml", "goal:", "title:", "task.yaml:3: duplicate key", "line 1"),
        ("task.yaml", "ttft.p99", "ttft.p95x", "task.yaml:11: unknown metric", '"serve.ttft.p95"'),
        ("task.yaml", "900ms", "900 msec", "task.yaml:11: unknown unit", '"ms"'),
        ("task.yaml", "type: code", "type: coding", "task.yaml:2: unknown type", '"code"'),
        ("task.yaml", "kind: serving", "kind: servng", "task.yaml:8: unknown kind", '"serving"'),
        ("task.yaml", "runtime.args", "runtime.arg", "task.yaml:6: unknown dimension", "runtime.args.moe-runner"),
        ("task.yaml", "chat.yaml", "chta.yaml", "task.yaml:4: ", "chat.yaml"),
        ("task.yaml", "yaml}", "yaml, imports: [nope]}", "task.yaml:4: there is no Task", "iforge task list"),
        ("task.yaml", "yaml}", "yaml, imports: [me]}\nkey: me", "task.yaml:4: the imports go in a circle", "Remove"),
        ("task.yaml", "serving}", "accuracy, dataset: no.csv}", "task.yaml:8: ", "Check the path"),
        ("chat.yaml", "tp: 2", "tp: 4", "chat.yaml:10: the topology needs 4 devices", "Raise count to 4"),
        ("chat.yaml", "concurrency", "concurency", "chat.yaml:4: unknown key", '"concurrency"'),
        ("chat.yaml", "800ms", "800 mss", "chat.yaml:5: unknown unit", '"ms"'),
        ("chat.yaml", "engine: sglang", "engine: sglnag", "chat.yaml:8: unknown engine", '"sglang"'),
        ("chat.yaml", "triton}", "triton, api-key: sk-1}", "chat.yaml:9: api-key holds a secret", "${SERVER_API_KEY}"),
    ],
)
def test_a_fault_gives_file_line_and_suggestion_and_creates_nothing(workspace, file, old, new, place, hint):
    workspace.write("good.yaml", "{title: Fine, type: research, goal: Nothing is wrong here.}")
    for name, text in {"task.yaml": TASK, "chat.yaml": CHAT}.items():
        workspace.write(name, text.replace(old, new) if name == file else text)
    before = set(workspace.root.rglob("*"))
    error = workspace.json("task", "new", "good.yaml", "task.yaml", code=2)["error"]
    assert error["message"].startswith(place) and hint in error["hint"]
    assert set(workspace.root.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["statsu"], '"status"'),
        (["status"], "iforge init"),
        (["task", "show"], "Missing argument"),
        (["ab"], "two URLs"),
        (["ab", "point.yaml"], "--set"),
        (["ab", "point.yaml", "--set", "page-size=1"], '"runtime.args.page-size"'),
        (["ab", "point.yaml", "--set", "runtime.args.a=1", "--gate", "thruput >= +1%"], "throughput"),
        (["ab", "point.yaml", "--set", "runtime.args.a=${UNSET_HERE}"], "export UNSET_HERE"),
        (["bench", "127.0.0.1:9", "--concurrency", "0"], "--concurrency"),
        (["graph", "plan", "Go faster", "--usd", "nan"], "--usd"),
        (["graph", "run", "--usd", "nan"], "--usd"),
        (["graph", "compare", "--margin", "nan"], "--margin"),
    ],
)
def test_a_mistake_on_the_command_line_is_a_json_error(forge, arguments, says):
    forge.point()
    error = forge.json(*arguments, code=2)["error"]
    assert set(error) == {"rule", "message", "hint"} and says in error["message"] + error["hint"]


def test_doctor_names_lost_evidence(workspace):
    verdict = workspace.json("verify", workspace.task("verification: {unit: {kind: command, run: 'true'}}"))
    assert "1 Tasks, with all their evidence" in workspace("doctor")
    (blob,) = (workspace.root / "journal/blobs").rglob(f"{verdict['evidence']}.gz")
    blob.unlink()
    assert f"{blob.name} is missing" in workspace("doctor", code=1)


def test_init_keeps_what_is_there(forge):
    forge.write("notes/journal/diary.txt", "mine")
    assert "is not ours" in forge("init", "notes", code=2)
    forge("init")
    task_id = forge.task("")
    forge("init")
    assert [task["id"] for task in forge.json("task", "list")] == [task_id]
