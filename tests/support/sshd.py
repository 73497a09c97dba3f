"""Real OpenSSH servers on loopback, each playing one host, and an `ssh` that knows them."""

import getpass
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.forge import until

from inferforge.engines.ports import free_port, is_free
from inferforge.launch.node import Door, Node
from inferforge.launch.site import Site
from inferforge.records.files import cache_folder

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Host:
    """Programs in `bin` are first on its PATH. `folder` is for the Node's."""

    def __init__(self, hosts, name):
        self.name, self.home, self.port, self.process = name, hosts.folder / name, free_port(), None
        self.bin, self.folder = self.home / "bin", self.home / "node folder"
        self.bin.mkdir(parents=True)
        self.folder.mkdir()
        (self.folder / "tools").symlink_to(hosts.tools)
        (self.home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {hosts.folder}/key\nStrictModes no\nPidFile none\n"
            f"AuthorizedKeysFile {hosts.folder}/key.pub\nUsePAM {'no' if os.getuid() else 'yes'}\n"
            "PasswordAuthentication no\nKexAlgorithms curve25519-sha256\n"
            f'SetEnv "PATH={self.bin}:{hosts.pythons}:/usr/bin:/bin" "HOME={self.home}"\n'
        )
        with (hosts.folder / "config").open("a") as config:
            config.write(f"Host {name}\n  Port {self.port}\n")
        self.up()

    def node(self, **more):
        return Node(self.name, "ssh", host=self.name, folder=str(self.folder), **more)

    def up(self):
        self.process = subprocess.Popen([SSHD, "-D", "-f", self.home / "sshd_config", "-E", self.home / "sshd.log"])
        until(lambda: not is_free(self.port))

    def cut(self):
        """End every connection, as a network fault does. Returns how many there were."""
        connections = psutil.Process(self.process.pid).children(recursive=True)
        ended = 0
        for process in connections:
            with suppress(psutil.Error):
                if process.name().startswith("sshd"):
                    process.kill()
                    ended += 1
        return ended

    def down(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            self.cut()
            self.process.kill()
            self.process.wait()

    def processes(self):
        """Those that work in its folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * Path(process.cwd()).is_relative_to(self.folder)
        return found


class Hosts:
    """Call it with a name to get a Host. A process needs `env` to reach them."""

    def __init__(self, folder, tools):
        self.folder, self.tools, self.made = folder, tools, []
        self.pythons = Path(os.path.realpath(sys.executable)).parent  # it has none of our libraries
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        (folder / "config").write_text(
            f"Host *\n  HostName 127.0.0.1\n  User {getpass.getuser()}\n  IdentityFile {folder}/key\n"
            "  LogLevel error\n"
            f"  IdentityAgent none\n  UserKnownHostsFile {folder}/known\n  StrictHostKeyChecking accept-new\n"
        )
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(f'#!/bin/sh\ncd /\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "XDG_RUNTIME_DIR": str(folder)}

    def __call__(self, name):
        self.made.append(Host(self, name))
        return self.made[-1]

    def close(self):
        for host in self.made:
            host.down()
        try:
            until(lambda: not any(host.processes() for host in self.made), 20)
        finally:
            for process in (process for host in self.made for process in host.processes()):
                process.kill()
            shutil.rmtree(self.folder, ignore_errors=True)


@pytest.fixture(scope="session")
def node_tools():
    """The `tools` folder of a Node on which this package is installed. Link to it, to save installing again."""
    folder = cache_folder() / "tests" / "node"
    python = os.path.realpath(sys.executable)
    with Site(Door(Node("first", "ssh", folder=str(folder), python=python))):
        return folder / "tools"


def open_hosts(tools):
    if not SSHD:
        pytest.skip("this runs a real sshd: apt-get install openssh-server")
    with suppress(OSError):
        Path("/run/sshd").mkdir(exist_ok=True)
    return Hosts(Path(tempfile.mkdtemp(dir="/var/tmp")), tools)  # the path of a socket must be short


@pytest.fixture
def hosts(node_tools, monkeypatch):
    """No process on a host may outlive the test."""
    made = open_hosts(node_tools)
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    yield made
    made.close()
