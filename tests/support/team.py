"""A team on one machine: clones that share only git remotes and a folder of blobs, and a real Temporal server."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest
from support.forge import Forge, until
from support.installed import from_conda_forge


class Team:
    def __init__(self, folder):
        self.folder, self.clones = folder, []
        self.remote, self.blobs = folder / "journal.git", folder / "blobs"
        subprocess.run(["git", "init", "--quiet", "--bare", self.remote], check=True)
        subprocess.run(["git", "-C", self.remote, "config", "core.logAllRefUpdates", "true"], check=True)
        self.settings = {"journal": str(self.remote), "blobs": str(self.blobs), "every": "0.5s"}

    def clone(self, name, config="", like=None, *, sync=True):
        """A person's workspace. It has the files of `like`, as a clone of their root would."""
        (self.folder / name).mkdir()
        self.clones.append(forge := Forge(self.folder / name))
        forge.env |= {"USER": name, "LOGNAME": name}
        forge.env = {key: value for key, value in forge.env.items() if not key.startswith("TEMPORAL_")}
        if like:
            own = shutil.ignore_patterns(".forge", "journal", "registry", "diary.jsonl")
            shutil.copytree(like.root, forge.root, ignore=own, dirs_exist_ok=True, symlinks=True)
        else:
            forge("init")
            forge.write("forge.yaml", f"team: {json.dumps(self.settings)}\n{config}")
        forge("sync") if sync else None
        return forge

    @contextmanager
    def offline(self):
        away = self.remote.rename(self.remote.with_name("unreachable.git"))
        try:
            yield
        finally:
            away.rename(self.remote)


class Temporal:
    """The development server, on loopback, with its state in a file."""

    def __init__(self, folder):
        self.program = from_conda_forge("temporal", "temporalio-cli") / "temporal"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self._folder, self._process = f"127.0.0.1:{self.port}", folder, None
        self._env = {"HOME": str(folder), "PATH": os.environ["PATH"]}

    def start(self):
        argv = [self.program, "server", "start-dev", "--ip=127.0.0.1", f"--port={self.port}", "--headless"]
        with (self._folder / "temporal.log").open("a") as log:
            argv += [f"--db-filename={self._folder / 'temporal.db'}"]
            self._process = subprocess.Popen(argv, env=self._env, stdout=log, stderr=log)
        until(lambda: not self._ask("workflow", "count").returncode)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _ask(self, *words):
        argv = [self.program, *words, f"--address={self.address}", "--output=json"]
        return subprocess.run(argv, env=self._env, capture_output=True, text=True)

    def ask(self, *words):
        done = self._ask(*words)
        assert not done.returncode, done.stderr
        return json.loads(done.stdout or "null")


class Worker:
    """`iforge worker` in a clone. Its host is every process that works in that clone."""

    def __init__(self, forge, *options):
        self.forge, self._options, self.log = forge, options, forge.root.with_name("worker.log")
        self.start()

    def start(self):
        with self.log.open("a") as log:
            argv, seen = [*self.forge.program, "worker", *map(str, self._options)], log.tell()
            self.process = subprocess.Popen(argv, cwd=self.forge.root, env=self.forge.env, stdout=log, stderr=log)
        until(lambda: b"takes up to" in self.log.read_bytes()[seen:] or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        """The worker alone: its loops and agents go on."""
        self.process.kill()
        self.process.wait()

    def _signal_host(self, number, done):
        """git is spared a freeze: here its server is its own child, and no real one freezes with a client."""
        while found := [each for each in self.forge.processes() if each.pid not in done]:
            for each in found:
                with suppress(psutil.Error):
                    done.add(each.pid)
                    each.send_signal(number) if each.name() != "git" else None

    def freeze(self):
        self._signal_host(signal.SIGSTOP, set())

    def thaw(self):
        self._signal_host(signal.SIGCONT, set())

    def lose(self):
        """The whole host, for good."""
        self.freeze()
        self._signal_host(signal.SIGKILL, set())
        self.process.wait()


@pytest.fixture
def team(tmp_path):
    made = Team(tmp_path)
    yield made
    for forge in made.clones:
        forge.check_nothing_is_left()


@pytest.fixture
def temporal(team, tmp_path):
    """The team's server. A host is lost after `team.settings["temporal"]["lost_after"]`."""
    (server := Temporal(tmp_path)).start()
    team.settings["temporal"] = {"address": server.address, "lost_after": "8s"}
    yield server
    server.kill()


@pytest.fixture
def workers(team, temporal):
    """Starts one in a new clone: `workers(name, like, *options)`."""
    started = []

    def start(name, like, *options):
        started.append(Worker(team.clone(name, like=like, sync=False), *options))
        return started[-1]

    yield start
    for worker in started:
        worker.lose()
        assert "Traceback" not in worker.log.read_text(), worker.log.read_text()
