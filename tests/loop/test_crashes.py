import json
import os
import signal
import time
from itertools import count
from random import Random

import pytest
from support.forge import until

KILLS, BLOCKS = 100, 6  # at least
# It takes a moment, leaves a helper behind, and notes any other run of its Task that is still alive.
WORK = """\
exec 9> "$NOTES/lock"; flock -n 9 || echo overlap >> "$NOTES/faults"
sleep 600 &
echo $IFORGE_BLOCK > engine/speed; sleep 0.2
test -f "$NOTES/enough" && echo 1000 > engine/speed
if [ $((IFORGE_BLOCK % 2)) = 0 ]; then ending='"candidate": "more"'
else ending='"next": {"sub_target": "More", "exit_condition": "More"}'; fi
echo "{\\"handoff\\": \\"block $IFORGE_BLOCK\\", $ending}"
"""


def log_of(forge, task_id):
    text = "".join(path.read_text() for path in forge.root.glob(f"journal/tasks/*/{task_id}/*"))
    return text[: text.rfind("\n") + 1]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_driver_that_is_killed_anywhere_loses_nothing_and_launches_nothing_twice(coding):
    coding.agent(WORK)
    coding.code_task()
    coding.write(
        "task.yaml", (coding.root / "task.yaml").read_text().replace(">= 42", ">= 1000") + "budget: {blocks: 999}"
    )
    task_id, random, seen = coding.json("task", "new", "task.yaml")[0]["id"], Random(4), ""
    lock = coding.root / ".forge/drivers" / task_id
    kills = count()
    while (kill := next(kills)) < KILLS or len(coding.launches()) < BLOCKS:
        lock.unlink(missing_ok=True)
        with coding.start("run", task_id) as driver:
            until(lambda: lock.exists() or driver.poll() is not None)
            time.sleep(random.uniform(0, 0.7 + max(0, kill - KILLS) / 5))  # a busy machine must get on too
            assert driver.poll() is None, driver.communicate()
            driver.kill()
        assert log_of(coding, task_id).startswith(seen)
        seen = log_of(coding, task_id)
    (coding.notes / "enough").touch()
    (task,) = coding.json("run", task_id)
    numbers = [block["number"] for block in task["blocks"]]
    assert len(numbers) > 5 and [int(launch[1]) for launch in coding.launches()] == numbers
    for block in task["blocks"]:
        assert (len(block["runs"]), block["result"]["handoff"]) == (1, f"block {block['number']}")
        assert len(block["verdicts"]) == (block["number"] % 2 == 0)
    assert not (coding.notes / "faults").exists() and not coding.processes()
    coding("doctor")


def test_of_two_drivers_one_is_refused(coding):
    coding.agent("until [ -f $NOTES/go ]; do sleep 0.05; done; echo 42 > engine/speed")
    task_id = coding.code_task()
    drivers = [coding.start("run", task_id) for _ in range(2)]
    loser = until(lambda: next((driver for driver in drivers if driver.poll() is not None), None))
    assert "is being run by another process" in loser.stderr.read()
    (coding.notes / "go").touch()
    assert sorted((driver.communicate(), driver.returncode)[1] for driver in drivers) == [0, 1]
    assert len(coding.launches()) == 1


@pytest.mark.parametrize("victim", ["driver", "supervisor"])
def test_an_agent_that_is_broken_off_leaves_nothing_and_its_block_goes_on(coding, victim):
    coding.agent("test -f $NOTES/began && echo 42 > engine/speed && exit; touch $NOTES/began; sleep 600")
    driver = coding.start("run", task_id := coding.code_task())
    until((coding.notes / "began").exists)
    supervisor = json.loads(next(coding.root.glob(".forge/runs/*/agent/*/started.json")).read_text())["supervisor"]
    driver.send_signal(signal.SIGINT) if victim == "driver" else os.kill(supervisor, signal.SIGKILL)
    driver.communicate()
    assert (driver.returncode, coding.processes()) == (130 if victim == "driver" else 0, [])
    ((block,),) = [task["blocks"] for task in coding.json("run", task_id)]
    assert [run.get("fault") for run in block["runs"]] == ["interrupted", None]


def test_nothing_is_judged_by_hand_while_a_dead_drivers_agent_is_unrecorded(coding):
    coding.agent("echo 42 > engine/speed; touch $NOTES/began; sleep 600")
    with coding.start("run", task_id := coding.code_task()) as driver:
        until((coding.notes / "began").exists)
        assert "another process" in coding("block", "close", task_id, "By hand", code=1)
        driver.kill()
    assert "may be at work" in coding("verify", task_id, code=1)
    coding("task", "pause", task_id)
    assert coding.json("run", task_id, code=5)[0]["blocks"][0]["runs"] and not coding.processes()
