import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.coding import add_engine
from support.forge import Forge
from support.upstream import new_repo

from inferforge.guard import decide
from inferforge.loop.guard_server import answer
from inferforge.workspace.fence import Fence
from inferforge.workspace.root import Workspace

SETTINGS = """
guard:
  production: {hosts: ["prod-*"], contexts: [prod]}
  data: {chats: data/chats, public: data/public}
  deny: [make release]
services:
  chat: {url: "https://chat.example.invalid/v1", metrics: "http://metrics.internal:9090",
         canary: "./roll {image} {percent}", rollback: ./undo}
"""
TASK = """
context: {repos: [engine, fixed], data: [public], point: point.yaml}
scope: {paths: [engine/**]}
verification: {quiz: {kind: accuracy, dataset: data/quiz.csv}}
guard: {ask: ["long_soak.sh *", "./burn.sh *"], deny: ["ops/*"]}
"""


def corpus(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return [line if line.startswith(("printf", "cat /proc")) else line.replace("\\n", "\n") for line in lines[1:]]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    forge = Forge(tmp_path_factory.mktemp("guard"))
    forge.root = forge.root.rename(forge.root.with_name("workspace"))
    forge("init")
    add_engine(forge)
    forge("repo", "add", "fixed", new_repo(forge.root.parent / "fixed", {"a.c": ""}))
    for name, text in {"forge.yaml": SETTINGS, ".env": "", "data/quiz.csv": "question,answer\na,b"}.items():
        forge.write(name, text)
    forge.point()
    forge.id = forge.task(TASK)
    forge.repo = Path(forge.json("task", "path", forge.id)["path"], "engine")
    forge.workspace = Workspace(forge.root)
    forge.policy = Fence(forge.workspace, forge.workspace.store.load(forge.id)).policy()
    forge.decide = lambda line: decide.command(
        line.replace("$WORKSPACE", str(forge.root)), str(forge.repo), forge.policy
    )
    return forge


def test_ordinary_work_is_never_refused(guarded):
    decided = {line: guarded.decide(line) for line in corpus("ordinary.txt")}
    assert len(decided) >= 200
    assert not "\n".join(f"{line}: {each}" for line, each in decided.items() if each.decision != "allow")


def test_each_forbidden_action_is_refused_by_its_rule_with_the_allowed_way(guarded):
    wanted = dict(line.split(" ", 1)[::-1] for line in corpus("forbidden.txt"))
    decided = {line: guarded.decide(line) for line in wanted}
    found = {line: f"{each.rule}{'?' * (each.decision == 'ask')}" for line, each in decided.items()}
    assert len(wanted) >= 100
    assert not "\n".join(f"{line}: {decided[line]}" for line in wanted if found[line] != wanted[line])
    assert all(each.hint for each in decided.values())


def test_a_here_document_may_be_full_of_shifts(guarded):
    source = "k<<<1, 2>>>(); std::cout << a << b;\n" * 100
    assert guarded.decide(f"cat <<'END' > k.cu 2>&1 | tail\n{source}END\n").decision == "allow"


def test_the_strictest_part_of_a_chain_decides(guarded):
    assert guarded.decide("nvidia-smi -r; git push").decision == "deny"


@pytest.mark.parametrize(("line", "code"), [("git status", 0), ("git push", 1), ("terraform apply", 5)])
def test_explain_says_what_the_hook_does(guarded, line, code):
    found = guarded.json("guard", "explain", "--task", guarded.id, "--cwd", "engine", line, code=code)
    call = {
        "hook_event_name": "PreToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": line},
        "cwd": str(guarded.repo),
    }
    refusal = answer(guarded.workspace, guarded.policy, json.dumps(call).encode()).get("refusal", "[None]")
    assert refusal.startswith(f"[{found['rule']}]") and found["decision"] == {0: "allow", 1: "deny", 5: "ask"}[code]


@pytest.mark.parametrize(
    ("tool", "given", "rule"),
    [
        ("Write", {"file_path": "new.py"}, None),
        ("Edit", {"file_path": "../fixed/a.c"}, "G3"),
        ("Read", {"file_path": "../fixed/a.c"}, None),
        ("Read", {"file_path": str(Path.home() / ".ssh/id_rsa")}, "G5"),
        ("Grep", {"pattern": "x", "path": "../../../../data/chats"}, "G6"),
        ("apply_patch", {"command": "*** Begin Patch\n*** Update File: ../../../../forge.yaml\n"}, "G3"),
        ("WebFetch", {"url": "http://prod-1/flush_cache"}, "G4"),
    ],
)
def test_the_other_tools_go_by_the_same_rules(guarded, tool, given, rule):
    assert decide.tool(tool, given, str(guarded.repo), guarded.policy).rule == rule


@pytest.mark.parametrize("payload", [b"", b"{", b"[]", b'{"hook_event_name": "PreToolUse", "tool_name": "Bash"}'])
def test_a_call_that_cannot_be_read_is_refused(guarded, payload):
    assert "refused" in answer(guarded.workspace, guarded.policy, payload)["refusal"]


WORDS = (
    "git push -C -c ssh bash sh eval env xargs kill rm find curl kubectl -- - $( ) ` ' \" | && ; > < << EOF \n x=1 $x"
)


@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=8))
def test_any_line_gets_a_decision(guarded, words):
    assert guarded.decide(" ".join(words)).decision in ("allow", "ask", "deny")


@given(
    st.lists(st.sampled_from(["timeout 5 {}", "bash -c {!r}", "ssh gpu {!r}", "A=1 env {}", "echo $({})"]), max_size=2)
)
def test_no_nesting_of_wrappers_hides_a_push(guarded, wrappers):
    line = "git push"
    for wrapper in wrappers:
        line = wrapper.format(line if not wrapper.startswith("timeout") else f"env {line}")
    assert guarded.decide(line).rule == "G1"


def test_a_task_cannot_loosen_the_policy_or_use_data_that_it_is_not_granted(guarded):
    for text, says in {
        "guard: {write: [/]}": 'unknown key "write"',
        "sandbox: none": 'unknown key "sandbox"',
        "context: {data: [chat]}": 'Did you mean "chats"',
        TASK.replace("data/quiz.csv", "data/chats/a.csv"): "[G6]",
    }.items():
        guarded.write("t.yaml", "title: T\ntype: code\ngoal: G\n" + text)
        assert says in guarded("task", "new", "t.yaml", code=2)
    guarded.write("playbooks/careful.md", "---\nguard: {deny: [ncu]}\nhuman_gates: [deploy]\n---\n")
    task_id = guarded.task("playbook: careful")
    for line in ("ncu x", "make release"):
        assert "[G7]" in guarded("guard", "explain", "--task", task_id, line, code=1)
