"""A team's blobs in object storage: a real S3 server on loopback."""

import os
import socket
import subprocess
from contextlib import suppress

import pytest
from support.colleagues import colleague, recorded, settle, share
from support.forge import holding, until
from support.installed import from_conda_forge

KEY, SECRET = "madeup", "made-up-0123456789abcdef"


class Bucket:
    def __init__(self, folder):
        self._program, self._home = from_conda_forge("rclone", "rclone") / "rclone", folder
        self.folder = folder / "served/perf"
        self.folder.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start()

    def start(self):
        options = f"--addr=127.0.0.1:{self.port}", f"--auth-key={KEY},{SECRET}", "--dir-cache-time=0s"
        argv = [self._program, "serve", "s3", *options, self.folder.parent]
        self._process = subprocess.Popen(argv, env={"HOME": str(self._home), "PATH": os.defpath})
        until(self._listens)

    def _listens(self):
        assert self._process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def bucket(workspace, team, tmp_path):
    """Keys are always set: with none, obstore would ask the cloud's metadata address."""
    made = Bucket(tmp_path / "s3")
    workspace.env = {k: v for k, v in workspace.env.items() if not (k[:4] == "AWS_" or k.upper().endswith("_PROXY"))}
    workspace.env |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ALLOW_HTTP": "true"}
    workspace.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{made.port}"
    team.settings["blobs"] = "s3://perf/forge"
    yield made
    made.stop()


def test_blobs_travel_by_the_bucket_wait_while_it_is_down_and_are_sent_again(workspace, team, bucket):
    share(workspace, team)
    bob = colleague(workspace, team)
    bucket.stop()
    task_id, blob = recorded(workspace, "first")
    assert "cannot reach the team's blobs at s3://perf/forge" in workspace("sync", code=1)
    bucket.start()
    assert "Tasks received: 0" in bob("sync")  # no record goes before its blob
    workspace("sync")
    bob("sync")
    (bucket.folder / "forge" / blob).unlink()
    assert "missing or damaged, here and in s3://perf/forge" in bob("task", "output", task_id, 1, code=1)
    workspace("sync", "--resend")
    assert bob("task", "output", task_id, 1).strip() == "first"
    assert not holding(SECRET, team.folder)


def test_wrong_keys_a_wrong_bucket_and_a_missing_extra_are_told_apart(workspace, team, bucket, tmp_path):
    share(workspace, team)
    bob = colleague(workspace, team, sync=False)
    bob.env["AWS_SECRET_ACCESS_KEY"] = "wrong-0123456789abcdef"
    assert "AWS_ACCESS_KEY_ID" in (said := bob("sync", code=1)) and "wrong-0" not in said
    settle(workspace, team, blobs="s3://pref/forge")
    assert "blobs are not at s3://pref/forge" in workspace("sync", code=1)
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['obstore'] = None\n")
    bob.env["PYTHONPATH"] = str(tmp_path)
    assert "pip install '.[buckets]'" in bob("sync", code=1)
