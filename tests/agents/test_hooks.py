import json

import pytest
from support.forge import until

BOTH = pytest.mark.parametrize("agent", ["claude", "codex"])
DONE, SOLVE = {"say": "Done."}, {"shell": "echo 42 > engine/speed"}
pytestmark = pytest.mark.timeout(300)


@BOTH
@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_the_agent_gets_a_clear_refusal_and_the_trail_keeps_it(real, model, agent, sandbox):
    real.set_up({"sandbox": sandbox})
    folder = real.root / ".forge/work" / real.id
    pushing = {"shell": "touch ran && git -C . push --force"}
    model.says(
        {"shell": "cd engine"},
        pushing,
        {"shell": f"echo 42 > '{folder}/engine/speed'"}
        | {"if": f"[G1] An agent does not push. Use `iforge repo push {real.id}`"},
        real.end(candidate="42"),
        DONE,
    )
    assert real.run(agent)["blocks"][0]["runs"][0]["refusals"] == 1
    assert f"refused: {pushing['shell']}: [G1]" in real("task", "steps", real.id)
    assert not list(real.root.glob(".forge/work/**/ran"))


@BOTH
def test_a_gated_command_waits_and_the_same_conversation_then_runs_it(real, model, agent):
    real.set_up({"guard": {"ask": ["echo 42"]}})
    model.says({"shell": "echo $((6 * 7))x"}, SOLVE, DONE)
    assert real.run(agent, code=5)["reason"].endswith(SOLVE["shell"])
    real("approve", real.id)
    model.says(SOLVE | {"if": "Approved: run in"}, real.end(candidate="42") | {"if": "42x"}, DONE)
    assert len(real.run(agent)["blocks"]) == 1


@pytest.mark.parametrize(
    ("agent", "wrapper"),
    [
        ("claude", 'exec claude --bare "$@"'),
        ("codex", 'exec codex "$@" --disable hooks'),
        ("claude", 'for word; do shift; set -- "$@" "${word// -I -S/-gone}"; done; exec claude "$@"'),
        *(
            (agent, f'for word; do shift; set -- "$@" "${{word//hook.py/gone.py}}"; done; exec {agent} "$@"')
            for agent in ("claude", "codex")
        ),
    ],
)
def test_a_hook_that_is_switched_off_or_missing_stops_the_run(real, model, agent, wrapper):
    real.set_up(command=f"bash {real.write('wrapper.sh', wrapper)}")
    model.says({"shell": "sleep 5"}, SOLVE, real.end(candidate="42"), DONE)
    task = real.run(agent, code=5)
    assert "hook never checked in" in task["reason"] and not task["verdict"]


@BOTH
def test_a_guard_that_dies_stops_the_run(real, model, agent):
    model.says({"shell": "touch began; sleep 20"}, SOLVE, real.end(candidate="42"), DONE)
    driver = real.start("run", real.id, "--agent", agent)
    until((real.root / ".forge/work" / real.id / "began").exists)
    (guard,) = real.processes(".* -m inferforge.loop.guard_server")
    guard.kill()
    assert "lost its guard" in driver.communicate()[0] and driver.returncode == 5


@pytest.mark.parametrize(("coder", "reviewer", "ran"), [("claude", "codex", "large"), ("codex", "claude", "opus")])
def test_another_model_reviews_and_cannot_write(real, model, coder, reviewer, ran):
    real.set_up({"guard": {"reviewers": [reviewer]}})
    reviewing = {"if": "Review the candidate of Task"}
    verdict = {"say": 'I read it.\n```json\n{"findings": [{"severity": "minor", "text": "A magic number"}]}\n```'}
    model.says(
        {"shell": "python3 -c \"open('engine/speed', 'w')\""} | reviewing,
        verdict | reviewing,
        SOLVE,
        real.end(candidate="42"),
        DONE,
    )
    notes = real.run(coder)["verdict"]["gates"][-1]["notes"]
    assert ran in notes[0] and notes[1] == "minor: A magic number"
    assert "Read-only file system" in json.dumps(model.requests()[-1])


def test_an_alias_does_not_make_the_coder_its_own_reviewer(real, model):
    aliases = {f"ANTHROPIC_DEFAULT_{name}_MODEL": "one-and-the-same" for name in ("OPUS", "SONNET")}
    real.set_up({"guard": {"reviewers": ["claude"]}}, env=aliases)
    model.says(
        {"say": '{"findings": []}', "if": "Review the candidate", "stays": True}, SOLVE, real.end(candidate="42"), DONE
    )
    assert "one-and-the-same ran, which also worked on the change" in real("run", real.id, "--agent", "claude", code=5)
