"""What workers do by the clock: sample the Nodes, and make a Capability Task when one is due."""

from support.fleet import bare, machine
from support.forge import until


def intervals(hosted):
    """Of each of this team's schedules, by its kind."""
    own = (each for each in hosted.server.ask("schedule", "list") or () if each["scheduleId"].startswith(hosted.queue))
    return {each["scheduleId"].rpartition("-")[2]: each["info"]["spec"]["interval"][0]["interval"] for each in own}


def firings(hosted):
    """Of the schedule for Capability Tasks, those that have ended."""
    query = f"WorkflowId STARTS_WITH '{hosted.queue}-capability' AND ExecutionStatus = 'Completed'"
    return int(hosted.server.ask("workflow", "count", f"--query={query}").get("count", 0))


def test_a_worker_samples_the_nodes_for_the_whole_team(hosted, tmp_path):
    alice, gpus = hosted.alice, machine(tmp_path / "gpus")
    hosted.team.settings["registry"] = str(bare(tmp_path / "registry.git"))
    hosted.configure()
    alice("sync")
    alice("node", "add", "box", "--launcher", "local", "--setup", gpus.setup)
    assert "Go below registry.max_gap" in alice("worker", "--collect", "1d", code=2)
    assert "not a duration" in alice("worker", "--collect", "often", code=2)

    gpus.use(1, pid=4242)
    worker = hosted.worker("w1", "--collect", "1s")
    until(lambda: "GPU 1 in use with no claim" in alice("node", "status", "box"))
    until(lambda: intervals(hosted) == {"collect": "1s"})

    worker.kill()
    worker = hosted.worker(worker.forge, "--collect", "1m")
    until(lambda: intervals(hosted) == {"collect": "60s"})
    worker.kill()
    worker = hosted.worker(worker.forge)
    until(lambda: intervals(hosted) == {})
    worker.kill()
    worker = hosted.worker(worker.forge, "--collect", "1m")
    until(lambda: intervals(hosted))
    worker.process.terminate()
    until(lambda: intervals(hosted) == {})


def test_two_workers_make_one_capability_task_and_follow_the_setting(hosted):
    alice, due = hosted.alice, {"capability": {"after_tasks": 1}}
    hosted.configure(more=due, capability="1s")
    first, _ = hosted.worker("w1"), hosted.worker("w2")

    def made():
        alice("sync")
        return [task for task in alice.json("task", "list") if task["type"] == "capability"]

    until(lambda: firings(hosted))
    assert not made()
    alice("run", hosted.task())
    until(made)
    count = firings(hosted)
    until(lambda: firings(hosted) >= count + 3)
    assert [task["state"] for task in made()] == ["open"]

    hosted.configure(first.forge, due, capability="1h")
    until(lambda: intervals(hosted) == {"capability": "3600s"})
    hosted.configure(first.forge, due)
    until(lambda: intervals(hosted) == {})
