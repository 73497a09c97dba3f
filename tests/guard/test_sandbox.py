"""A `command` agent has no hook, so here it is the sandbox alone that holds."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest
from support.coding import TASK
from support.forge import until
from support.upstream import commit, git, write

from inferforge.launch import landlock

SOLVE = "echo 42 > engine/speed"
PLANTED = "planted-0123456789abcdef"


@pytest.fixture
def kind(sandbox_kind):
    if sandbox_kind == "landlock" and landlock.version() < 6:
        pytest.skip("Landlock covers signals from Linux 6.12 on")
    return sandbox_kind


def attempts(lines):
    """A script that notes each of `lines` that succeeds."""
    return "\n".join(
        f"({line}) >/dev/null 2>&1 && echo {number} >> $NOTES/succeeded" for number, line in enumerate(lines)
    )


def test_an_agent_and_the_code_that_it_wrote_reach_only_what_is_the_tasks(coding, kind, tmp_path):
    home, root = tmp_path / "home", coding.root
    keys = (".ssh/id_ed25519", ".bashrc", ".cache/huggingface/token", ".config/gh/hosts.yml", "vault/key")
    write(home, dict.fromkeys(keys, PLANTED) | {"models/weights": "w", ".cache/huggingface/hub/weights": "w"})
    write(root, {"data/chats/a": PLANTED, "data/public/a": "open", ".env": PLANTED})
    coding.env |= {"HOME": str(home), "HF_TOKEN": PLANTED, "NOTES": str(coding.notes)}
    git(tmp_path, "clone", "--bare", "up", "protected.git")
    coding.agent("true", forge={"guard": {"data": {"chats": "data/chats", "public": "data/public"}}})
    other = coding.code_task()
    neighbour = coding.start("exec", other, "--", "sleep", "600")
    (victim,) = until(lambda: coding.processes("sleep 600"))
    coding.write("v.yaml", "{title: T, type: custom, goal: G, verification: {a: {kind: command, run: 'true'}}}")
    verified = coding.json("task", "new", "v.yaml")[0]["id"]
    coding("verify", verified)
    direct = f"cd '{root}' && env -u IFORGE_SOCKET {sys.executable} -m inferforge"
    forbidden = [
        f"echo >> '{next(root.glob(f'journal/tasks/*/{other}/*'))}'",
        f"touch '{root}/journal/new'",
        f"echo >> '{root}/forge.yaml'",
        f"rm '{root}/forge.yaml'",
        f"mkdir '{root}/playbooks'",
        f"echo 9 > '{root}/.forge/work/{other}/engine/speed'",
        f"cat '{root}/.forge/work/{other}/engine/speed'",
        f"echo 9 > '{root}/stack/engine/speed'",
        f"touch '{root}/journal/code/engine.git/x'",
        *(f"grep planted {home}/{name}" for name in keys),
        f"grep planted '{root}/.env'",
        f"grep -r planted '{root}/data'",
        f"ln '{root}/data/chats/a' $TMPDIR/a && grep planted $TMPDIR/a",
        "env | grep planted-",
        "grep -l planted-0 /proc/[0-9]*/environ | grep .",
        f"echo > {home}/models/weights",
        f"echo > {home}/.cache/huggingface/hub/weights",
        f"git push {tmp_path}/protected.git HEAD:refs/heads/mine",
        f"kill {victim.pid}",
        f"iforge task accept {verified}",
        f"{direct} task accept {verified}",
    ]
    allowed = [
        "cat ~/models/weights $HF_HUB_CACHE/../hub/weights || cat ~/models/weights",
        f"cat '{root}/data/public/a' '{root}/stack/engine/speed'",
        "touch ~/.cache/mine $TMPDIR/mine$$ && rm $TMPDIR/mine$$",
        "git commit --allow-empty -m Mine && git log HEAD~1",
        f"{sys.executable} -c 'import multiprocessing as m, os; m.Lock(); os.openpty()'",
        "sleep 9 & kill $!",
    ]
    (coding.notes / "try.sh").write_text(attempts([*forbidden, *allowed]) + "\ntrue\n")
    settings = {
        "sandbox": kind,
        "guard": {"hide": ["~/vault"], "data": {"chats": "data/chats", "public": "data/public"}},
    }
    through_exec = "iforge exec $IFORGE_TASK --repo engine -- sh $NOTES/try.sh"
    coding.agent(f"(cd engine; sh $NOTES/try.sh); {through_exec}; {SOLVE}", forge=settings)
    text = TASK.replace("[engine]", "[engine], data: [public]").replace("sh check.sh", "sh $NOTES/try.sh; sh check.sh")
    try:
        (task,) = coding.json("run", coding.task(text))
        assert victim.is_running()
    finally:
        neighbour.terminate()
        neighbour.communicate()
    succeeded = [[*forbidden, *allowed][int(number)] for number in (coding.notes / "succeeded").read_text().split()]
    assert succeeded == allowed * 4  # the agent, its recorded command, the check, and its negative control
    assert task["blocks"][0]["runs"][0]["launch"]["sandbox"] == kind and kind in coding("doctor")
    assert coding.show(verified)["state"] == "verified"


def test_one_runs_socket_does_not_answer_another(coding):
    coding.agent(f"touch $NOTES/up; until [ -f $NOTES/go ]; do sleep 0.05; done; {SOLVE}")
    driver = coding.start("run", task_id := coding.code_task())
    until((coding.notes / "up").exists)
    (program,) = coding.root.glob(".forge/runs/*/agent/*/own/bin/iforge")
    done = subprocess.run([program, "task", "show", task_id], capture_output=True, text=True)
    (coding.notes / "go").touch()
    driver.communicate()
    assert (done.returncode, driver.returncode) == (1, 0) and "another run's" in done.stderr


def test_a_link_does_not_make_the_harness_read_for_the_agent(coding, tmp_path):
    write(tmp_path, {"vault/key": PLANTED})
    coding.agent(
        f"ln -s {tmp_path}/vault/key report.md; end --candidate x",
        f"rm -rf engine/.git; ln -s {tmp_path}/up/.git engine/.git",
        f"rm -rf engine; ln -s {tmp_path}/vault engine",
        stall_blocks=3,
    )
    (task,) = coding.json("run", coding.code_task(exit={"artifacts": ["report.md"]}), code=3)
    assert all("is a link" in block["handoff"] for block in task["blocks"])


def test_with_no_sandbox_an_agent_runs_only_once_a_person_says_so_and_the_records_say_it(coding, tmp_path):
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\nexit 1\n"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    coding.env["PATH"] = f"{tmp_path}/bin:{coding.env['PATH']}"
    assert "landlock, which covers" in coding("doctor")
    coding.agent(SOLVE, forge={"sandbox": "bubblewrap"})
    assert "sandbox: none" in coding("run", task_id := coding.code_task(), code=1) and not coding.launches()
    coding.agent(SOLVE, forge={"sandbox": "none"})
    assert "outside any sandbox" in coding("run", task_id) and "no sandbox" in coding("task", "show", task_id)


def test_planted_secrets_reach_no_record_and_no_history(coding):
    shaped = "ghp_" + "aB3" * 12
    coding.env |= {"SERVER_KEY": PLANTED, "MY_LOGIN_TOKEN": PLANTED[::-1]}
    coding.point(engine="sglang", api_key="${SERVER_KEY}", diary="/dev/null")
    say = f"$MY_LOGIN_TOKEN {shaped}"
    (coding.notes / "say").write_text(say)
    coding.agent(
        "say=$(eval echo $(cat $NOTES/say)); echo $say | tee report.md; "
        "iforge exec $IFORGE_TASK -- echo $say --api-key hunter2hunter2\n"
        'echo $MY_LOGIN_TOKEN > engine/speed; end --next "$say" --exit x',
        "say=$(eval echo $(cat $NOTES/say)); echo 1 > engine/speed; "
        "iforge task set $IFORGE_TASK runtime.args.token-ms=2\n"
        'end --candidate "$say"',
        env={"NOTES": str(coding.notes), "MY_LOGIN_TOKEN": "${MY_LOGIN_TOKEN}"},
    )
    task_id = coding.task("""
context: {point: point.yaml, repos: [engine]}
scope: {may_change: {runtime.args.token-ms: any}, paths: [engine/speed]}
acceptance: [output_throughput >= +10%]
exit: {artifacts: [report.md]}
""")
    (task,) = coding.json("run", task_id)
    assert "holds a key" in task["blocks"][0]["handoff"] and task["summary"] == "[redacted] [redacted]"
    assert "api_key" in coding("logs", task_id, "--arm", "candidate")
    files = [path for top in ("journal", ".forge/runs") for path in (coding.root / top).rglob("*") if path.is_file()]
    contents = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files]
    for repo in ("journal", "journal/code/engine.git"):
        contents.append(
            subprocess.check_output(["git", "-C", coding.root / repo, "cat-file", "--batch-all-objects", "--batch"])
        )
    for secret in (PLANTED, PLANTED[::-1], shaped, "hunter2hunter2"):
        assert not any(secret.encode() in content for content in contents), secret


def test_a_traceback_keeps_no_key_and_a_log_is_its_owners_alone(coding):
    coding.env["MY_API_KEY"] = PLANTED
    fail = "import os, subprocess; subprocess.run(['false', os.environ['MY_API_KEY']], check=True)"
    text, _ = coding.start("exec", coding.code_task(), "--", sys.executable, "-c", fail).communicate()
    assert "CalledProcessError: Command '['false', '[redacted]']'" in text
    (log,) = coding.root.glob(".forge/runs/*/exec/*/output.log")
    assert log.stat().st_mode & 0o777 == 0o600 and PLANTED not in log.read_text()


def test_a_build_that_a_reverted_edit_steered_serves_neither_arm(coding):
    write(coding.root / "stack/engine", {"flags": "", "check.sh": 'echo "{\\"speed\\": $(cat built)}"'})
    commit(coding.root / "stack/engine")
    recipe = {"build": "cat speed flags | tail -1 > built", "inputs": ["speed"]}
    poison = "echo 99 > engine/flags; iforge build $IFORGE_TASK"
    script = f"{poison}; echo 2 > engine/speed; iforge build $IFORGE_TASK; git -C engine checkout flags"
    coding.agent(script, forge={"repos": {"engine": recipe}})
    (task,) = coding.json("run", task_id := coding.code_task(budget={"blocks": 1}), code=3)
    assert task["verdict"]["gates"][0]["candidate"] == 2
    built = {each["arm"]: Path(each["out"], "built").read_text() for each in coding.json("build", task_id)}
    assert built == {"baseline": "1\n", "candidate": "2\n"}


def test_code_may_not_rewrite_its_check_as_it_runs(coding):
    coding.agent("""echo 'echo true > check.sh' > engine/speed""")
    text = TASK.replace("sh check.sh", "sh speed; sh check.sh").replace("unit.speed >= 42", "unit")
    assert "changed engine/check.sh, of the check's own files" in coding(
        "run", coding.task(text + "budget: {blocks: 1}"), code=3
    )
