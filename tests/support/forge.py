"""Running `iforge` as a user does, and writing the files that they write."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
from support import forked

from inferforge.cli import iforge

MOCK = f"{sys.executable} {Path(__file__).with_name('mock_engine.py')}"
POINT = """\
model: {{id: mock}}
scenario:
  traffic: {traffic}
runtime:
  engine: {engine}
  command: {command}
  args: {args}
accelerator: {{model: {accelerator}}}
"""


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def holding(secret, *folders):
    """The files that have it. Others may come and go meanwhile."""
    found = []
    for path in (Path(top, name) for folder in folders for top, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            found += [path] * (path.is_file() and secret.encode() in path.read_bytes())
    return found


def grounds(verdict, pattern):
    """Whether a reason for the verdict, or a gate that did not pass, matches."""
    gates = [gate for gate in verdict["gates"] if gate["verdict"] not in ("pass", "skipped")]
    texts = [*verdict["reasons"], *(text for gate in gates for text in gate["notes"] or [gate["expr"]])]
    return any(re.search(pattern, text) for text in texts)


class Forge:
    def __init__(self, tmp_path):
        self.root = tmp_path / "my work 工作"
        self.root.mkdir()
        self.program = forked.PROGRAM
        self.env = dict(os.environ, XDG_CACHE_HOME=str(tmp_path / "cache"), TMPDIR=str(tmp_path))
        self.env |= {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}

    def start(self, *args, **options):
        pipe = subprocess.PIPE
        argv = [*self.program, *map(str, args)]
        return subprocess.Popen(argv, cwd=self.root, env=self.env, stdout=pipe, stderr=pipe, text=True, **options)

    def __call__(self, *args, code=0):
        """Everything that it printed."""
        return "".join(self._run(args, code))

    def json(self, *args, code=0):
        return json.loads(self._run((*args, "--json"), code)[0])

    def verdict(self, *args):
        """Whatever it is."""
        return json.loads(self._run((*args, "--json"), None)[0])

    def prepare(self, *args):
        """A fixture's command that must succeed. It runs in this process, as starting one is most of its cost."""
        with chdir(self.root), patch.dict(os.environ, self.env, clear=True):
            assert not iforge(list(map(str, args)), standalone_mode=False)

    def _run(self, args, code):
        ended, out, err = forked.run(self.program, [*map(str, args)], self.root, self.env) or self._run_anew(args)
        assert "Traceback" not in out + err, out + err
        assert ended == code or (code is None and '"verdict"' in out), out[:3000] + err
        return out, err

    def _run_anew(self, args):
        process = self.start(*args)
        out, err = process.communicate()
        return process.returncode, out, err

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return name

    def point(self, name="point.yaml", *, engine="command", accelerator="cpu", traffic=None, **args):
        """A Point of the mock engine, at 20 ms a token: slow enough that a busy machine does not matter."""
        args = {"token-ms": 20, "diary": "diary.jsonl"} | {key.replace("_", "-"): value for key, value in args.items()}
        traffic = traffic or {"input_len": 16, "output_len": 16, "concurrency": 4, "requests": 4}
        command = MOCK + (" --port {port}" if engine == "command" else "")
        values = {"engine": engine, "command": command, "accelerator": accelerator}
        return self.write(name, POINT.format(args=json.dumps(args), traffic=json.dumps(traffic), **values))

    def task(self, text, name="task.yaml"):
        self.write(name, "title: A Task\ntype: code\ngoal: Make it faster.\n" + text)
        return self.json("task", "new", name)[0]["id"]

    def diary(self, what):
        """What the mock engines have noted."""
        path = self.root / "diary.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["what"] == what]

    def processes(self, pattern=""):
        """Those that work in our folder, and whose command line starts with a match."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.root) and is_alive(process.pid):
                    found += [process] * bool(re.match(pattern, " ".join(process.cmdline())))
        return found

    def check_nothing_is_left(self):
        try:
            until(lambda: not self.processes(), 15)
        finally:
            for process in self.processes():
                process.kill()
