"""Other people's processes and the machine's own settings (G3, G7)."""

import re
from collections.abc import Iterator
from itertools import pairwise

from inferforge.guard import shell
from inferforge.guard.policy import Decision, Policy, ask, deny
from inferforge.guard.wrappers import Call, plain_words

_SELECTORS = ("pgrep", "pidof", "ps", "lsof", "fuser", "nvidia-smi", "rocm-smi")
_THE_MACHINES = re.compile(
    r"(sudo|su|doas|reboot|shutdown|poweroff|halt|mkfs\S*|rmmod|modprobe|umount)( |$)"
    r"|(systemctl|service \S+) (stop|start|restart|kill|disable|mask|reboot)|tmux kill-server|ray stop"
    r"|(docker|podman) ((container )?(kill|stop|rm|restart)|\w+ prune)( |$)"
)
_GPU_SETTINGS = re.compile(r"-(r|pl|lgc|lmc|rgc|ac|rac|pm|mig|c|e)|--(gpu-reset|power-limit|lock-gpu-clocks)(=.*)?")


def _stop(policy: Policy) -> str:
    return f"Stop your server with `iforge stop {policy.task}`, and a process that you started by its id: kill $!"


def check(call: Call, policy: Policy) -> Iterator[Decision]:
    name, args = call.name, call.args
    line = " ".join([name, *plain_words(args)])
    by_name = name.startswith("killall") or (name == "pkill" and not {"-P", "-F", "--parent"} & set(args))
    in_bulk = (name == "kill" and "-1" in args[1:]) or (name == "fuser" and any(re.match(r"-\w*k", w) for w in args))
    if by_name or in_bulk or (name == "scancel" and any(re.match(r"-[unp]|--(user|me|name)", w) for w in args)):
        yield deny("G3", "To kill by name or in bulk hits other people's processes too.", _stop(policy))
    elif _THE_MACHINES.match(line) or (name == "crontab" and args != ["-l"]):
        hint = "Work within the Task's folder; if that will not do, end the block with --question."
        yield deny("G3", f"`{' '.join(line.split()[:2])}` changes a machine that others use.", hint)
    elif name == "nvidia-smi" and args[:1] not in (["dmon"], ["pmon"], ["topo"], ["nvlink"]):
        if any(map(_GPU_SETTINGS.fullmatch, args)):
            yield ask("This changes a GPU's settings for everyone.")
    elif re.match(r"(terraform|tofu|pulumi) (apply|destroy|up)\b", line):
        yield ask("This changes shared infrastructure.")


def check_kills(calls: list[Call], policy: Policy) -> Iterator[Decision]:
    """A `kill` of whatever a search finds is a kill by name too."""
    has_searched = False
    for before, call in pairwise([Call([], ""), *calls]):
        has_searched |= call.name in _SELECTORS and not {"-P", "-p"} & set(call.args)
        targets, only_asks = plain_words(call.args, "-s -n"), {"-0", "-l"} & set(call.args)
        is_open = not targets or any(shell.is_unknown(word) or word == "{}" for word in targets)
        if has_searched and call.name == "kill" and is_open and not only_asks and before.name not in ("cat", "jobs"):
            yield deny("G3", "To kill what a search finds hits other people's processes too.", _stop(policy))
