"""Run a few commands through a Door in one round trip of plain sh, and never wait for one that is stuck."""

import os
import re
import shlex
import time
from typing import NamedTuple

from inferforge.errors import ForgeError
from inferforge.launch.node import Door
from inferforge.nodes.readings import Answer, Unread, brief

MAX_BYTES = 16 << 20
# A GPU tool can stick in the driver, where no signal ends it. So the tools write to sed and not to the connection,
# only the shell that `sleep` wakes is waited for, and a tool that was left behind is noted, to be the only one.
_SCRIPT = r"""
own_notes() { [ -O "$notes" ] && [ ! -h "$notes" ]; }
say() { printf '\n%s %s\n' "$mark" "$*"; }
ask() {
  key=$1; shift; tool=$1
  command -v "$tool" >/dev/null 2>&1 || return 127
  say ask "$key"
  if own_notes && { read -r pid was <"$notes/$tool" && read -r _ is state _ <"/proc/$pid/stat"; } 2>/dev/null &&
    [ "$is" = "$was" ] && [ "$state" != Z ]; then
    say failed "an earlier $tool, pid $pid, is still stuck"; return 1
  fi
  "$@" </dev/null 2>&1 & asked=$!
  wait "$asked"; code=$?; asked=
  say code "$code"; return "$code"
}
give_up() {
  if [ -n "$asked" ]; then
    mkdir -m 700 "$notes"; own_notes && read -r _ is _ <"/proc/$asked/stat" && echo "$asked $is" >"$notes/$tool"
    kill -9 "$asked"
    say failed "it did not answer within $limit s"
  fi 2>/dev/null
  exit
}
survey() {
  sleep "$limit" >/dev/null 2>&1 & timer=$!
  (
    asked=; trap 'kill "$timer" 2>/dev/null' EXIT; trap give_up TERM; trap exit PIPE
    say clock "$(date +%s)"
    commands
  ) & worker=$!
  { wait "$timer" && kill "$worker"; wait "$worker"; } 2>/dev/null
  say end
}
notes=${TMPDIR:-/tmp}/iforge-probe-$(id -u); export LC_ALL=C; PATH=$PATH:/opt/rocm/bin:/usr/lib/wsl/lib
survey </dev/null 2>&1 | sed "/^$mark end/q" | head -c "$most"
"""


class Survey(NamedTuple):
    answers: dict[str, Answer]  # by the key that `ask` was given; none for a tool that the machine lacks
    ahead: float | None  # its clock, less ours: the least that fits the time that the round trip took


def ask(key: str, words: tuple[str, ...]) -> str:
    """The shell that runs a tool, if it is there, and has its exit code."""
    return f"ask {key} {shlex.join(words)}"


def survey(door: Door, commands: str, timeout: float) -> Survey:
    """Run `commands`, which are shell made with `ask`. Raises Unread if the machine does not get through them."""
    mark, limit = os.urandom(8).hex(), max(1, int(timeout * 2 / 3))
    script = f"mark={mark} limit={limit} most={MAX_BYTES}\ncommands() {{\n{commands}\n}}{_SCRIPT}"
    shell = Door(door.node).shell('eval "$(cat)"')
    began = time.time()
    try:
        done = door.run(*shell, stdin=script.encode(), timeout=timeout)
    except (ForgeError, OSError) as error:
        raise Unread(brief(error.message if isinstance(error, ForgeError) else str(error))) from None
    ended, text = time.time(), done.stdout.decode(errors="replace")
    if len(done.stdout) >= MAX_BYTES:
        raise Unread(f"its tools print more than {MAX_BYTES >> 20} MB")
    if f"\n{mark} end" not in text:
        said = brief(done.stderr.decode(errors="replace")[-200:]) or f"exit code {done.returncode}"
        raise Unread(f"the probe did not run{', or `setup` failed' if door.node.setup else ''}: {said}")
    clock = re.search(rf"^{mark} clock ([0-9]+)$", text, re.MULTILINE)
    ahead = min(max(0.0, int(clock[1]) - ended), int(clock[1]) + 1 - began) if clock else None
    return Survey(_answers(text, mark), ahead)


def _answers(text: str, mark: str) -> dict[str, Answer]:
    found = {}
    for part in text.split(f"\n{mark} ask ")[1:]:
        key, _, rest = part.partition("\n")
        printed, _, after = rest.partition(f"\n{mark} ")
        word, _, said = after.partition("\n")[0].partition(" ")
        found[key] = Answer(printed, int(said)) if word == "code" else Answer(said or "it was cut short", None)
    return found
