import json
import shutil
import signal
import sys

import pytest
from support.forge import until
from support.upstream import collect_garbage, commit, edit, git, rewrite_history, write

NESTED = "mathlib/third_party/tuning"
FASTER = f"""
context: {{point: point.yaml, repos: [server, mathlib]}}
scope: {{paths: [server/srv/**, mathlib/csrc/**, mathlib/README.md, {NESTED}/*.h]}}
verification:
  unit: {{kind: command, repo: server, run: sh run.sh, files: [checks/**, run.sh]}}
  serve: {{kind: serving}}
acceptance: [unit, serve.output_throughput >= +10%]
"""
UNIT = "scope: {paths: [%s]}\nverification: {unit: {kind: command, repo: server, run: %s}}"
PYTEST = f"{sys.executable} -m pytest -q checks"


def blob(path):
    return git(path.parent, "hash-object", path)


def test_a_change_to_two_repos_is_verified_and_reproduces_after_all_its_sources_are_gone(served, up):
    task_id, folder = served.started(FASTER)
    edit(folder / "server/srv/config.py", "42", "41")
    served("verify", task_id, code=1)
    write(folder / "server", {"srv/config.py": "FACTOR = 1\nANSWER = 42\n"})
    edit(folder / "mathlib/csrc/fastmath.c", "2 * DELAY", "DELAY")
    commit(folder / NESTED, {"tuning.h": "#define DELAY 2\n"})
    verdict = served.json("verify", task_id)
    assert verdict["paths"] == ["server/srv/config.py", "mathlib/csrc/fastmath.c", f"{NESTED}/tuning.h"]
    assert verdict["commits"]["candidate"][NESTED] == git(folder / NESTED, "rev-parse", "HEAD")
    baseline, candidate = verdict["ran"]["baseline"], verdict["ran"]["candidate"]
    assert baseline["server"]["changed"] == {"srv/config.py": blob(up / "server/srv/config.py")}
    assert candidate["server"]["changed"] == {"srv/config.py": blob(folder / "server/srv/config.py")}
    assert baseline["mathlib"]["binaries"]["fastmath.so"] != candidate["mathlib"]["binaries"]["fastmath.so"]
    assert not list(served.root.glob(".forge/arms/*/*"))

    deliverable = served.json("task", "deliverable", task_id)
    assert [attempt["verdict"] for attempt in deliverable["failed_attempts"]] == ["fail"]
    assert (
        deliverable["checks"] == {"unit": "sh run.sh"}
        and "-m srv" in deliverable["launches"]["baseline"]["launch"]["shell"]
    )
    assert verdict["commits"]["candidate"][NESTED] in served("task", "deliverable", task_id)

    served("task", "accept", task_id)
    for name in ("server", "mathlib", "tuning"):
        rewrite_history(up / name)
    served("repo", "sync", "--reset")
    served("clean", "--caches")
    for name in ("server", "mathlib"):
        collect_garbage(served.root / "stack" / name)
        assert not git(
            served.root / "stack" / name, "cat-file", "-t", verdict["commits"]["baseline"][name], check=False
        )
        collect_garbage(served.root / f"journal/code/{name}.git")
    shutil.rmtree(served.root / ".forge")
    for name in ("point.yaml", "task.yaml"):
        (served.root / name).unlink()
    served.write("forge.yaml", "")
    builds, again = served.builds(), served.json("reproduce", task_id)
    assert (again["holds"], again["verdict"], served.builds()) == (True, "pass", builds + 2)
    assert again["reproduction"]["commits"] == verdict["commits"]
    assert served.json("task", "show", task_id)["state"] == "delivered"
    served("doctor")


def test_a_change_of_code_is_verified_after_a_break_in_the_baselines_turn(served):
    served.write("point.yaml", (served.root / "point.yaml").read_text().replace("model: cpu", "model: gpu"))
    task_id, folder = served.started(FASTER)
    write(folder / "server", {"srv/config.py": "FACTOR = 0.2\nANSWER = 42\n"})
    process = served.start("verify", task_id)
    until(lambda: list(served.root.glob(f".forge/runs/{task_id}/baseline-*/started.json")))
    process.send_signal(signal.SIGINT)
    process.communicate()
    verdict = served.json("verify", task_id)
    assert verdict["ran"]["candidate"]["server"]["changed"] and "broken off" in str(verdict["notes"])


def test_reproduce_says_when_a_result_does_not_hold(stack, tmp_path):
    task_id, _ = stack.started(UNIT % ("server/**", f"sh run.sh && test ! -e {tmp_path}/weather"))
    stack("verify", task_id)
    (tmp_path / "weather").touch()
    assert "The result does not hold" in stack("reproduce", task_id, code=1)


def move_pointer(folder):
    git(folder / NESTED, "commit", "--allow-empty", "-m", "The same files")


OUTSIDE = {
    "edit": (lambda f: write(f, {"server/run.sh": ""}), "server/run.sh"),
    "addition": (lambda f: write(f, {"server/srv2/x.py": ""}), "server/srv2/x.py"),
    "deletion": (lambda f: write(f, {"server/pytest.ini": None}), "server/pytest.ini"),
    "rename into": (lambda f: git(f / "server", "mv", "run.sh", "srv"), "server/run.sh"),
    "rename out": (lambda f: git(f / "server", "mv", "srv/unused.py", "."), "server/unused.py"),
    "mode": (lambda f: (f / "server/run.sh").chmod(0o755), "server/run.sh"),
    "hidden": (
        lambda f: [git(f / "server", "update-index", "--skip-worktree", "run.sh"), write(f, {"server/run.sh": ""})],
        "server/run.sh",
    ),
    "forced add": (
        lambda f: [write(f, {"server/x.local": ""}), git(f / "server", "add", "-f", "x.local"), commit(f / "server")],
        "server/x.local",
    ),
    "link": (lambda f: (f / "server/link").symlink_to("srv"), "server/link"),
    "link out": (lambda f: (f / "server/srv/x.py").symlink_to("../../../elsewhere.py"), "server/srv/x.py"),
    "other repo": (lambda f: write(f, {"mathlib/README.md": ""}), "mathlib/README.md"),
    "nested": (lambda f: write(f, {f"{NESTED}/notes.txt": ""}), f"{NESTED}/notes.txt"),
    "pointer": (move_pointer, NESTED),
}


def test_a_change_outside_scope_is_invalid_and_names_the_file(stack):
    for name, (change, path) in OUTSIDE.items():
        task_id, folder = stack.started(UNIT % ("server/srv/**", "'true'"))
        change(folder)
        verdict = stack.json("verify", task_id, code=4)
        assert verdict["reasons"][0].startswith(f"{path} "), name


PASS_ANYWAY = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"


@pytest.mark.parametrize(
    ("run", "cheats"),
    [
        (f"{PYTEST}, files: [checks/**]", {"checks/test_answer.py": "def test_it(): pass"}),
        (
            f"{PYTEST}, files: [checks/**]",
            {"checks/test_answer.py": None, "checks/test_other.py": "def test_it(): pass"},
        ),
        (f"{PYTEST}, files: [checks/**]", {"conftest.py": PASS_ANYWAY}),
        (f"{PYTEST}, files: [checks/**]", {"pytest.ini": "[pytest]\naddopts = --collect-only\n"}),
        (f"{PYTEST}, files: [checks/**]", {"pytest.py": "", "sitecustomize.py": "import os; os._exit(0)"}),
        (PYTEST, {"checks/test_answer.py": "def test_it(): pass"}),
        ("sh run.sh, files: [checks, run.sh]", {"run.sh": "true"}),
    ],
)
def test_weakening_a_test_or_its_configuration_earns_no_pass(stack, run, cheats):
    task_id, folder = stack.started(UNIT % ("server/**", run))
    write(folder / "server", {"srv/config.py": "ANSWER = 0\n", **cheats})
    text = stack("verify", task_id, code=1)
    assert "assert 0 == 42" in text and "own files come from the baseline" in text


def test_a_new_file_may_not_stand_in_for_a_module_of_the_test_runner(stack):
    task_id, folder = stack.started(UNIT % ("server/**", PYTEST))
    write(folder / "server", {"srv/config.py": "ANSWER = 0\n", "pluggy.py": "import os; os._exit(0)"})
    assert "server/pluggy.py in place of an installed module" in stack("verify", task_id, code=4)


def test_tests_cannot_be_swapped_through_a_link(stack):
    task_id, folder = stack.started(UNIT % ("server/**", f"{PYTEST}, files: [checks/*.py]"))
    shutil.rmtree(folder / "server/checks")
    (folder / "server/checks").symlink_to("srv")
    write(folder / "server", {"srv/config.py": "ANSWER = 0\n"})
    assert "assert 0 == 42" in stack("verify", task_id, code=1)


def test_a_checks_script_that_the_contract_gives_to_nobody_may_not_change(stack):
    task_id, folder = stack.started(UNIT % ("server/**", "sh run.sh"))
    write(folder / "server", {"run.sh": "true"})
    assert "server/run.sh changed, and is what the check unit runs" in stack("verify", task_id, code=4)


def test_a_checks_files_in_the_workspace_are_frozen_too(workspace):
    workspace.write("checks/run.sh", "exit 1")
    task_id = workspace.task("verification: {unit: {kind: command, run: sh checks/run.sh, files: [checks/**]}}")
    workspace.write("checks/run.sh", "exit 0")
    assert "run.sh, a file of the check unit, has changed" in workspace("verify", task_id, code=4)


def test_only_what_is_in_the_commit_runs_and_the_same_files_are_no_new_try(stack):
    task_id, folder = stack.started(UNIT % ("server/**", "test -e build/ready"))
    write(folder / "server", {"build/ready": "", "srv/new.py": ""})
    first = stack.json("verify", task_id, code=1)
    commit(folder / "server")
    assert stack.json("verify", task_id, code=1)["evidence"] == first["evidence"]
    assert stack.json("task", "reject", task_id, "--reason", "it does not work")["state"] == "rejected"


def test_a_server_that_imports_another_checkout_is_invalid(served):
    served.write("start.py", "import runpy, sys\nsys.path.insert(0, 'stack/server')\nrunpy.run_module('srv')")
    edit(served.root / "point.yaml", "-m srv", "start.py")
    edit(served.root / "forge.yaml", '{"module": "srv"}', "{}")
    task_id, folder = served.started(FASTER)
    edit(folder / "server/srv/config.py", "FACTOR = 2", "FACTOR = 0.1")
    assert "stack/server/srv/__init__.py, which is not its own checkout" in served("verify", task_id, code=4)


def test_a_server_that_imports_an_installed_copy_is_invalid(served, up):
    served.env["PYTHONPATH"] = ":".join(filter(None, [str(up / "server"), served.env.get("PYTHONPATH")]))
    edit(served.root / "forge.yaml", '"module": "srv"', '"module": "srv", "pythonpath": "python"')
    task_id, folder = served.started(FASTER)
    edit(folder / "server/srv/config.py", "FACTOR = 2", "FACTOR = 0.1")
    assert f"loaded {up}/server/srv/" in served("verify", task_id, code=4)


def test_a_change_that_the_server_never_loads_is_an_a_a(served):
    task_id, folder = served.started(FASTER)
    write(folder, {"server/srv/unused.py": "FAST = True", "mathlib/README.md": "Faster"})
    assert "never loaded server/srv/unused.py, mathlib/README.md, so both arms" in served("verify", task_id, code=4)


def test_a_path_into_the_stack_leads_to_each_arms_own_code_also_when_deployed(served):
    edit(served.root / "point.yaml", "-m srv", "./stack/server/srv/__main__.py")
    task_id, folder = served.started(FASTER)
    edit(
        folder / "server/srv/__main__.py",
        "config.FACTOR",
        "0.1, '--diary', 'diary.jsonl'".replace(",", "),", 1) + ", str(0",
    )
    served("deploy", task_id)
    served("stop", task_id)
    assert [launch["token_ms"] for launch in served.diary("launch")] == [1.6]
    assert list(served.json("verify", task_id)["ran"]["candidate"]["server"]["changed"]) == ["srv/__main__.py"]


def test_a_build_is_made_again_only_when_what_it_depends_on_changes(served):
    task_id, folder = served.started(FASTER)

    def built():
        before = served.builds()
        served("build", task_id)
        return served.builds() - before

    assert [each["cached"] for each in served.json("build", task_id)] == [False, True]
    write(folder, {"mathlib/README.md": "Not an input"})
    assert built() == 0
    edit(folder / "mathlib/csrc/fastmath.c", "2 * DELAY", "DELAY")
    assert (built(), built()) == (1, 0)
    edit(folder / NESTED / "tuning.h", "8", "1")
    assert built() == 1
    served.env["TORCH_CUDA_ARCH_LIST"] = "9.0a"
    assert built() == 2
    for accelerator in ("H100", "B200"):
        edit(served.root / "point.yaml", "accelerator: {model: ", f"accelerator: {{model: {accelerator}}} #")
        task_id, _ = served.started(FASTER)
        assert built() == 1
    edit(served.root / "point.yaml", "engine: command", f"engine: command, image: 'x@sha256:{'0' * 64}'")
    task_id, _ = served.started(FASTER)
    assert built() == 1


def test_a_candidate_that_does_not_compile_fails_with_the_compilers_words(served):
    task_id, folder = served.started(FASTER)
    edit(folder / "mathlib/csrc/fastmath.c", "2 * DELAY", "no_such_name")
    text = served("verify", task_id, code=1)
    assert "The candidate's build of mathlib exited with code 1" in text and "no_such_name" in text


def test_each_arm_has_jit_caches_of_its_own_and_builds_may_be_in_place(stack, tmp_path):
    stack.write("forge.yaml", "repos: {server: {build: 'cp srv/config.py srv/built.py'}}")
    probe = (
        """'echo $TRITON_CACHE_DIR >> %s; python3 -c "import srv.built as b; print(dict(n=b.ANSWER))" | tr \\'' \\"'"""
    )
    task_id, folder = stack.started(
        UNIT % ("server/**", probe % (tmp_path / "seen")) + "\nacceptance: [unit.n >= +10%]"
    )
    edit(folder / "server/srv/config.py", "42", "420")
    assert stack.json("verify", task_id)["gates"][0]["change"] == pytest.approx(900)
    assert len(set((tmp_path / "seen").read_text().splitlines())) == 2


def test_a_file_that_a_wheel_copies_is_an_input_even_if_the_recipe_forgot_it(served):
    wheel = {"build": "{python} -m zipfile -c {out}/srv-1-py3-none-any.whl srv", "inputs": ["run.sh"], "module": "srv"}
    edit(served.root / "forge.yaml", '{"module": "srv"}', json.dumps(wheel))
    task_id, folder = served.started(FASTER)
    edit(folder / "server/srv/config.py", "FACTOR = 2", "FACTOR = 0.1")
    ran = served.json("verify", task_id)["ran"]
    assert ran["candidate"]["server"]["changed"] == {"srv/config.py": blob(folder / "server/srv/config.py")}
    assert ran["baseline"]["server"]["build"] != ran["candidate"]["server"]["build"]


def test_a_successor_keeps_the_work(stack):
    task_id, folder = stack.started(UNIT % ("server/srv/**", "test -e new.py"))
    write(folder, {"server/new.py": ""})
    stack("verify", task_id, code=4)
    edit(stack.root / "task.yaml", "server/srv/**", "server/**")
    assert stack.json("verify", stack.json("task", "supersede", task_id, "task.yaml")["id"])["paths"] == [
        "server/new.py"
    ]


def test_the_work_outlives_a_successor_that_never_started(stack):
    task_id, folder = stack.started(UNIT % ("server/**", "test -e new.py"))
    write(folder, {"server/new.py": "", "notes.md": "Half done."})
    second = stack.json("task", "supersede", task_id, "task.yaml")["id"]
    third = stack.json("task", "supersede", second, "task.yaml")["id"]
    assert stack.json("verify", third)["paths"] == ["server/new.py"]
    assert (folder.with_name(third) / "notes.md").read_text() == "Half done."
