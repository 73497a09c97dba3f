"""A Node, and the seam by which each Launcher reaches one."""

import base64
import os
import re
import shlex
import subprocess
from typing import Protocol

import msgspec

from inferforge.errors import ForgeError
from inferforge.plugins import find
from inferforge.points.schema import Schema, Text
from inferforge.progress import Progress

HOSTS = ("local", "ssh")
LAUNCHERS = (*HOSTS, "slurm", "kubernetes")


class Node(Schema, frozen=True):
    """A host, a container on one, or a scheduler's pool of like machines. It is stored in the Registry."""

    name: Text
    launcher: Text
    model: Text = "cpu"  # of its accelerators
    gpus: tuple[str, ...] = ()  # the indices that may be claimed; in a pool, those of each machine
    host: Text | None = None  # as ssh takes it; for a scheduler, where its commands are run
    container: Text | None = None  # one that exists
    address: Text | None = None  # by which other Nodes reach it
    python: Text | None = None
    setup: Text | None = None  # shell that is run before anything else, such as to activate an environment
    folder: Text = "~/.cache/inferforge"
    options: tuple[str, ...] = ()  # more words for `docker run`, `sbatch` or `kubectl`
    volumes: tuple[str, ...] = ()  # SOURCE:PATH, for the containers and pods that we start
    image: Text | None = None  # for a Point that names none
    dcgm: Text | None = None  # its exporter's URL, as seen from the Node

    @property
    def is_pool(self) -> bool:
        """Whether its Launcher allocates machines, as a plug-in's does too. That allocation is the claim."""
        return self.launcher not in HOSTS


class Lease(msgspec.Struct, frozen=True):
    """What is taken of one Node, for one piece of work."""

    name: str  # lower-case letters, digits and -; at most 50
    gpus: tuple[str, ...] = ()  # on each machine; a scheduler is only told how many
    machines: int = 1
    image: str | None = None


class Unreached(ForgeError):
    """A Node does not answer. That says nothing about what runs on it."""


class Door(msgspec.Struct, frozen=True):
    """How to run a command on one machine, with our standard streams. What it detaches lives on."""

    node: Node
    ssh: tuple[str, ...] = ()  # these words hand the rest to a shell
    inner: tuple[str, ...] = ()  # and these run it in a container, a job or a pod
    address: str | None = None  # if its Launcher knows it
    confined: bool = False  # it shows only the leased GPUs, numbered its own way
    contained: bool = False  # it is a container, which counts as a sandbox

    def argv(self, *words: str) -> list[str]:
        if not self.ssh:
            return [*self.inner, *words]
        if re.search(r"[\n!\\]", line := shlex.join([*self.inner, *words])):  # tcsh and fish quote these otherwise
            coded = base64.b64encode(os.fsencode(f"exec {line}")).decode()
            line = f"""exec sh -c 'eval "$(echo {coded} | base64 -d)"'"""
        return [*self.ssh, line]

    def shell(self, script: str, *arguments: str) -> list[str]:
        """The argv for a script, after the Node's `setup`. People write that for bash."""
        setup = self.node.setup and f"{{ eval {shlex.quote(self.node.setup)}; }} </dev/null >&2 || exit\nset +eu\n"
        return self.argv("bash" if setup else "sh", "-c", (setup or "") + script, "iforge", *arguments)

    def run(self, *words: str, stdin: bytes = b"", timeout: float = 60) -> "subprocess.CompletedProcess[bytes]":
        """Raises Unreached if ssh fails or time runs out. Any other exit code is the caller's to read."""
        try:
            done = subprocess.run(
                self.argv(*words), input=stdin, capture_output=True, timeout=timeout, start_new_session=True
            )
        except subprocess.TimeoutExpired:
            raise Unreached(f"{self.node.name} did not answer within {timeout:g} s.") from None
        if self.ssh and done.returncode == 255:
            said = " ".join(done.stderr.decode(errors="replace").split())[-500:]
            raise Unreached(f"{self.node.name} cannot be reached: {said}", f"Try: ssh {self.node.host}")
        return done


class Gateway(Protocol):
    """A module of this package, named for its Launcher; or one in the entry point group `inferforge.launchers`."""

    def take(self, node: Node, lease: Lease, progress: Progress) -> list[Door]:
        """A Door to each machine, once a scheduler has granted them. A lease of the same name is attached to."""

    def give_back(self, node: Node, lease: Lease) -> None:
        """End whatever `take` started, if it is still there."""

    def preview(self, node: Node, lease: Lease) -> list[str]:
        """Each command or manifest by which `take` would start anything. Nothing is contacted."""


def gateway_of(node: Node) -> Gateway:
    gateway: Gateway = find("launch", "launcher", "ssh" if node.launcher == "local" else node.launcher, LAUNCHERS)
    return gateway
