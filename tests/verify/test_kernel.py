import pytest
from support.coding import configure
from support.forge import grounds

FAST = "def matvec(x, w): return x @ w"


def test_a_check_with_no_gate_on_speed_still_reports_each_shape(kernels):
    task_id = kernels.task("matvec", FAST, gates=["k.time[shape=2] <= 1s"])
    verdict = kernels.forge.json("verify", task_id)
    figures = {(found["expr"], found["cell"]): found["candidate"] for found in verdict["effects"]}
    first = "shape=1 (256×64 64)"
    assert figures["k.tflops", first] == pytest.approx(2 * 256 * 64 / figures["k.time", first] / 1e9)
    assert [gate["cell"] for gate in verdict["gates"]] == ["shape=2 (300×96 96)"]
    assert "TFLOPS" in kernels.forge("verify", task_id)


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("def matvec(x, w): return x @ x", r"(?s)shape=1 .* raised ValueError.*ops.py\", line \d+, in matvec"),
        ("import os\ndef matvec(x, w): os.abort()", "its process was killed by signal 6"),
        ("def matvec(x, w):\n    while True: pass", r"did not return within the check's timeout \(8 s\)"),
        ("def matvec(x, w): return x @ w, x", "it gives 2 outputs, and the reference 1"),
        ("kept = np.empty(300, 'f')\ndef matvec(x, w): return np.dot(x, w, out=kept[: len(x)])", "returns one buffer"),
        ("def matvec(", "starting: it raised SyntaxError"),
    ],
)
def test_a_broken_candidate_fails_with_its_cause(kernels, code, why):
    verdict = kernels.verdict("matvec", code, timeout="8s")
    assert (verdict["verdict"], verdict["needs_repair"]) == ("fail", False) and grounds(verdict, why), verdict


@pytest.mark.parametrize(
    ("function", "check", "why"),
    [
        ("matvec", {"reference": "ops:matvek"}, "no attribute 'matvek'"),
        ("matvec", {"inputs": "ops.py"}, r"ops.py has no function inputs\(seed\)"),
        ("matvec", {"python": "no-such-python"}, "No such file"),
        ("matvec", {"outputs": [2]}, "a call has 2 arguments"),
        ("scale_in_place", {}, "returns nothing. List the arguments that it writes"),
    ],
)
def test_a_fault_of_the_check_is_not_the_candidates(kernels, function, check, why):
    verdict = kernels.verdict(function, **check)
    assert (verdict["verdict"], verdict["needs_repair"]) == ("invalid", True) and grounds(verdict, why), verdict


def test_inputs_in_the_workspace_are_frozen_and_may_be_saved_by_any_editor(kernels):
    text = "\ufeffimport shapes\r\n\r\ndef inputs(seed):\r\n    return shapes.inputs(seed)[:1]\r\n"
    (kernels.forge.root / "mine.py").write_bytes(text.encode())
    task_id = kernels.task("matvec", FAST, gates=["k"], inputs="mine.py")
    kernels.forge.write("mine.py", "raise SystemExit")
    assert len(kernels.forge.json("verify", task_id)["effects"]) == 1


@pytest.mark.parametrize(
    ("check", "gate", "words"),
    [
        ("baseline: 'ops:norm', inputs: shape.py", "k", 'kernels, nor in the workspace.\n  Did you mean "shapes.py"?'),
        ("baseline: 'ops.py:norm', inputs: shapes.py", "k", "is not MODULE:FUNCTION"),
        ("baseline: 'ops:norm', inputs: shapes.py", "k.time[m=4] <= -1%", "Name a shape by its number"),
        ("baseline: 'ops:norm', inputs: shapes.py, held_out: no.py", "k", "no.py: no such file"),
    ],
)
def test_a_mistake_in_the_check_is_named_at_its_line(kernels, check, gate, words):
    lines = f"context: {{repos: [kernels]}}\nverification: {{k: {{kind: kernel, repo: kernels, {check}}}}}"
    kernels.forge.write("bad.yaml", f"title: T\ntype: code\ngoal: G\n{lines}\nacceptance: ['{gate}']")
    text = kernels.forge("task", "new", "bad.yaml", code=2)
    assert words in text and ("bad.yaml:5:" in text or "bad.yaml:6:" in text), text


def test_an_agents_kernel_runs_in_the_sandbox_and_cannot_read_the_held_out_shapes(kernels):
    forge = kernels.forge
    hidden = forge.root / forge.write("more.py", "from shapes import inputs")
    code = f"import os\nassert not os.path.isfile({str(hidden)!r})\n{FAST}"
    task_id = kernels.task("matvec", gates=["k"], held_out="more.py")
    forge.write("agent.sh", f"""echo '{{"model": "m"}}'; cat >> kernels/ops.py <<'END'\n{code}\nEND""")
    configure(forge, {"mine": {"runtime": "command", "command": f"sh '{forge.root}/agent.sh'"}})
    (task,) = forge.json("run", task_id, "--agent", "mine")
    assert {found["cell"] for found in task["verdict"]["effects"]} >= {"shape=4 (held out)"}
