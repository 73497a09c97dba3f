"""A workspace for the manual's commands, in which its placeholders, files, agent and engine stand for real things."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import get_args

from support.coding import CHECK, CHECKER
from support.forge import until
from support.project import put_iforge_on_path
from support.upstream import new_repo

from inferforge.tasks.contract import TaskType
from inferforge.workspace.root import Workspace

# The mock engine as SGLang and its router. The flags that the manual tries make it faster.
SGLANG = f"""\
import runpy, sys
fast = {{"--chunked-prefill-size", "--max-running-requests", "deep_gemm"}} & set(sys.argv)
sys.argv += ["--burst", "--token-ms=0", f"--prefill-ms={{50 if fast else 400}}"]
runpy.run_path({str(Path(__file__).with_name("mock_engine.py"))!r})
"""
# It is configured under the name `claude`, and knows a Task's type by its brief.
AGENT = """\
echo '{"model": "coder"}'
case $(cat) in
*decisions.yaml*)
  mkdir skills/warm-up
  printf -- '---\\nname: warm-up\\ndescription: Use it first.\\n---\\nWarm up.\\n' > skills/warm-up/SKILL.md
  echo '[{decision: add, names: [warm-up], evidence: It recurs.}]' > decisions.yaml ;;
*diagnosis.md*) iforge exec $IFORGE_TASK -- true; echo 'They queue [run 1].' > diagnosis.md ;;
*tasks.yaml*) echo 'One study.' > plan.md; echo 'STUDY' > tasks.yaml ;;
*"Ask first"*) echo '{"handoff": "Asked.", "question": "Which?"}'; exit ;;
*"Admit fewer"*) iforge task set $IFORGE_TASK runtime.args.max-running-requests=8 ;;
*) echo 42 > sglang/speed ;;
esac
echo '{"handoff": "Done.", "candidate": "It is done."}'
"""
STUDY = {"title": "Study", "type": "custom", "goal": "Know.", "workstream": "decode"}
STUDY |= {"verification": {"look": {"kind": "command", "run": "true"}}}
CODE = STUDY | {
    "type": "code",
    "context": {"repos": ["sglang"]},
    "scope": {"paths": ["sglang/speed"]},
    "verification": {"unit": {"kind": "command", "repo": "sglang", "run": "sh check.sh", "files": ["check.sh"]}},
    "acceptance": ["unit.speed >= 42"],
}
ADDRESS = re.compile(r"://|@[\w.]+:|:\d{4}")


class Stage:
    """A scene fills in `names`, `files`, `before` and `codes`. The last two go by how a command begins."""

    def __init__(self, forge, fixture):
        self.forge, self.root, self.fixture, self.home = forge, forge.root, fixture, forge.root.parent / "home"
        self.names = {"ID": self.latest} | {kind.upper(): self._latest_of(kind) for kind in get_args(TaskType)}
        self.files = {}  # each is written just before a command that reads it
        self.before = {}  # what a reader does meanwhile
        self.codes = {}  # of each such command in turn, where they are not 0
        self._hosts, self._settings = [], {}
        self._fence()
        forge.prepare("init")
        for module in ("sglang/launch_server.py", "sglang_router/launch_router.py"):
            forge.write(module, SGLANG)
        forge.write("agent.sh", AGENT.replace("STUDY", json.dumps(STUDY)))
        agents = {"claude": "sh agent.sh", "checker": CHECKER}
        agents = {name: {"runtime": "command", "command": command} for name, command in agents.items()}
        self.configure(agents=agents, guard={"reviewers": ["checker"]})
        self.files["serve.sh"] = "python3 -m sglang.launch_server --model-path mock --device cpu --port 30000\n"
        self.files["points/chat.yaml"] = self.point()

    def _fence(self):
        """Whatever a page comes to say, it finds no client, login or remote of this machine's."""
        (programs := self.home / "bin").mkdir(parents=True)
        for name in ("claude", "codex", "ssh", "docker", "kubectl", "sbatch"):
            (programs / name).symlink_to("/bin/false")
        put_iforge_on_path(self.forge)
        self.forge.env = {name: value for name, value in self.forge.env.items() if not name.startswith("TEMPORAL_")}
        self.forge.env["PATH"] = f"{programs}:{self.forge.env['PATH']}"
        self.forge.env |= {"HOME": str(self.home), "GIT_ALLOW_PROTOCOL": "file", "HF_HUB_OFFLINE": "1"}

    def configure(self, **settings):
        self._settings |= settings
        self.forge.write("forge.yaml", json.dumps(self._settings))

    def point(self, script=None, model=(), **args):
        command = shlex.join([sys.executable, str(script or self.root / "sglang/launch_server.py")])
        return {
            "model": {"id": "mock", **dict(model)},
            "scenario": {"traffic": {"input_len": 16, "output_len": 16, "concurrency": 4, "requests": 4}},
            "runtime": {"command": command, "args": args},
            "accelerator": {"model": "cpu"},
        }

    def write(self, name, content):
        return self.forge.write(name, content if isinstance(content, str) else json.dumps(content))

    def latest(self, kind=None):
        store = Workspace(self.root).store
        tasks = [task for task in map(store.load, store.journal.ids()) if kind in (None, task.contract.type)]
        return max(tasks, key=lambda task: task.created).id

    def _latest_of(self, kind):
        return lambda: self.latest(kind)

    def task(self, draft=STUDY, **more):
        self.forge.prepare("task", "new", self.write("prepared.yaml", draft | more))
        return self.latest()

    def verified(self):
        self.forge.prepare("verify", task_id := self.task())
        return task_id

    def upstream(self):
        return new_repo(self.home / "src/sglang", {"speed": "1\n", "check.sh": CHECK})

    def add_repo(self):
        self.forge.prepare("repo", "add", "sglang", self.upstream())

    def solve(self):
        self.forge.prepare("exec", self.latest(), "--", "sh", "-c", "echo 42 > sglang/speed")

    def server(self, name, **args):
        self.forge.prepare("deploy", self.write(f"{name}.yaml", self.point(model={"id": "my-model"}, **args)))
        return next(each["url"] for each in self.forge.json("status")["deployments"] if each["name"] == name)

    def service(self):
        self.fixture("serve")(self.root, point=json.dumps(self.point(**{"ttft-ms": 80})))
        self.configure(**json.loads((self.root / "forge.yaml").read_text()))

    def team(self):
        """With a Temporal server of its own."""
        self.fixture("temporal")
        self.configure(team=(team := self.fixture("team")).settings)
        return team

    def host(self, name):
        hosts = self.fixture("hosts")
        self.forge.env |= hosts.env | {"PATH": f"{hosts.folder}/bin:{self.forge.env['PATH']}"}
        self._hosts.append(name)
        return hosts(name)

    def node(self, host):
        self.forge.prepare("node", "add", host.name, "--host", host.name, "--folder", host.folder)

    def _bound(self, word):
        def thing(found):
            return str(value() if callable(value := self.names[found[0]]) else value)

        names = re.compile(rf"(?<![\w/-])(?:{'|'.join(map(re.escape, self.names))})(?![\w-])")
        assert not ADDRESS.search(names.sub("", word)), f"{word} stands for no server of the test's"
        return names.sub(thing, word)

    def type(self, command, words):
        for start in [start for start in self.before if command.startswith(start)]:
            self.before.pop(start)()
        for word in () if "--type" in words else words[: words.index("-o") if "-o" in words else None]:
            if (name := word.removeprefix("./")) in self.files:
                self.write(name, self.files[name])
        assert "--host" not in words or words[words.index("--host") + 1] in self._hosts, "that is no host of the test's"
        code = next((codes.pop(0) for start, codes in self.codes.items() if codes and command.startswith(start)), 0)
        words = [self._bound(word) for word in words]
        words += ["--concurrency=4", "--requests=4"] * (words[0] in ("ab", "bench"))  # the manual's loads are for GPUs
        if words[0] in ("ui", "worker") or (words[0] == "logs" and {"-f", "--follow"} & set(words)):
            self._interrupt(words)
        else:
            self.forge(*words, code=code)

    def _interrupt(self, words):
        """Ctrl-C, once it has printed something."""
        with self.forge.start(*words) as process:
            assert (process.stderr if words[0] == "worker" else process.stdout).readline(), process.stderr.read()
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate()
        assert process.returncode in (0, 130, -signal.SIGINT), errors

    def wait_for(self, state):
        store, task_id = Workspace(self.root).store, self.latest()
        until(lambda: store.load(task_id).state == state, 120)
