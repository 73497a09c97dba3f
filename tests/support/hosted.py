"""Alice's workspace in a team with workers. Its tests share one Temporal server, each under a queue of its own."""

import json
import os

import pytest
from support.coding import PRELUDE, TASK, add_engine, configure
from support.forge import until
from support.team import Temporal, Worker

SOLVE = "echo 42 > engine/speed; end --candidate 42"
HOLD = 'until [ -e "$NOTES/go-$IFORGE_TASK" ]; do sleep 0.05; done'


class Hosted:
    def __init__(self, team, server):
        self.team, self.server, self.workers = team, server, []
        self.queue, self.notes = f"q{os.urandom(4).hex()}", team.folder / "notes"
        self.notes.mkdir()
        self.alice = team.clone("alice", sync=False)
        self.alice.env |= {"TEMPORAL_CONFIG_FILE": str(team.folder / "temporal.toml")}  # not this machine's profiles
        add_engine(self.alice)
        self.alice.write("agent.sh", PRELUDE + 'pwd >> "$NOTES/places-$IFORGE_TASK"\n. "$NOTES/script-$IFORGE_TASK"\n')
        (self.alice.root / "agent.sh").chmod(0o755)
        self.configure()
        self.alice("sync")

    def configure(self, forge=None, more=(), **temporal):
        """With the default `lost_after`, no timer of a workflow fires within a test."""
        team = self.team.settings | {"temporal": {"address": self.server.address, "queue": self.queue} | temporal}
        agents = {"mine": {"runtime": "command", "command": "./agent.sh", "env": {"NOTES": str(self.notes)}}}
        settings = {"guard": {"write": [str(self.notes)], "ask": ["echo soak"]}, "team": team} | dict(more)
        configure(forge or self.alice, agents | settings.pop("agents", {}), **settings)

    def clone(self, name, *, sync=True):
        forge = self.team.clone(name, like=self.alice, sync=False)
        forge.env |= {key: value for key, value in self.alice.env.items() if key.startswith("TEMPORAL_")}
        forge("sync") if sync else None
        return forge

    def worker(self, forge, *options):
        """In that clone, or in a new one of that name."""
        self.workers.append(Worker(self.clone(forge, sync=False) if isinstance(forge, str) else forge, *options))
        return self.workers[-1]

    def task(self, script=SOLVE, forge=None, imports=(), **more):
        """A Code Task, whose agent runs `script` in each block."""
        text = TASK.replace("repos: [engine]", f"repos: [engine], imports: {json.dumps(imports)}")
        task_id = (forge or self.alice).task(text + "".join(f"{k}: {json.dumps(v)}\n" for k, v in more.items()))
        (self.notes / f"script-{task_id}").write_text(script)
        return task_id

    def release(self, task_id):
        """Let its agent past HOLD."""
        (self.notes / f"go-{task_id}").touch()

    def hosts(self, task_id):
        """The clone of each launch of its agent."""
        path = self.notes / f"places-{task_id}"
        lines = path.read_text().splitlines() if path.exists() else []
        return [os.path.relpath(line, self.team.folder).partition("/")[0] for line in lines]

    def agents(self, worker):
        return worker.forge.processes(r".*/agent\.sh$")

    def reaches(self, task_id, state):
        def there():
            self.alice("sync")
            return (task := self.alice.json("task", "show", task_id))["state"] == state and task

        return until(there)

    def status(self, task_id):
        found = self.server.ask("workflow", "describe", f"--workflow-id={self.queue}-task-{task_id}")
        return found["workflowExecutionInfo"]["status"].removeprefix("WORKFLOW_EXECUTION_STATUS_").lower()

    def events(self, task_id):
        history = self.server.ask("workflow", "show", f"--workflow-id={self.queue}-task-{task_id}")
        return [event["eventType"].removeprefix("EVENT_TYPE_").lower() for event in history["events"]]


@pytest.fixture(scope="session")
def shared_temporal(tmp_path_factory):
    (server := Temporal(tmp_path_factory.mktemp("temporal"))).start()
    yield server
    server.kill()


@pytest.fixture
def hosted(team, shared_temporal):
    yield (made := Hosted(team, shared_temporal))
    for worker in made.workers:
        worker.lose()
    for worker in made.workers:
        assert "Traceback" not in worker.log.read_text(), worker.log.read_text()
