"""The `slurm` Launcher: a lease is one batch job, and its Doors are steps of that job."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.launch import holder, slurm_step
from inferforge.launch.holder import Refused
from inferforge.launch.node import Door, Lease, Node, Unreached
from inferforge.launch.ssh import host_door
from inferforge.progress import Progress
from inferforge.records.blobs import digest

CPUS, GIGABYTES = 8, 64  # for each GPU, unless the Node's options say otherwise
_STEP = Path(slurm_step.__file__).read_text(encoding="utf-8")
_STEP_FILE = f"step-{digest(_STEP.encode())[:12]}.py"
# A cut leaves no part of it under its name.
_PUT = 'test -f "$1" || { mkdir -p "${1%/*}" && cat >"$1.$$" && test $(wc -c <"$1.$$") = $2 && mv "$1.$$" "$1"; }'
_HOPELESS = r"Partition(Time|Node)Limit|BadConstraints|Invalid(Account|QOS)|DependencyNeverSatisfied|\w+PerJob\w*"
# A user's standing filters would hide our job from us.
_UNFILTERED = "unset $(env | sed -nE 's/^(S(QUEUE|CANCEL|INFO)_[A-Z_]*)=.*/\\1/p') _none; cd; "
_HINT = "The Node's `options` are passed to sbatch: --partition, --account, --time, --cpus-per-task, --mem and so on."


class _Job(NamedTuple):
    id: str
    state: str
    machines: str
    time_left: str
    start: str
    reason: str


def take(node: Node, lease: Lease, progress: Progress) -> list[Door]:
    host, (words, script), name = host_door(node), _submission(node, lease), holder.name_of(lease)
    put = "sh", "-c", _PUT, "sh", str(_kept(node, _STEP_FILE)), str(len(_STEP.encode()))
    _ask(host, *put, stdin=_STEP, hint="Give the Node a `folder` that you may write to, and that its machines share.")
    if not _live_jobs(host, lease):
        if holder.image_of(node, lease) and "--container-image" not in _ask(host, "srun", "--help"):
            hint = "Use a Point with no image, and give the Node a `setup` that loads the engine."
            raise ForgeError(f"{node.name} cannot run an image: its Slurm has no pyxis plugin.", hint, rule="P3")
        _ask(host, *words, stdin=script, hint=_HINT)

    def look() -> list[Door] | str:
        if not (jobs := _live_jobs(host, lease)):
            raise ForgeError(f"the Slurm job {name} on {node.name} has ended.", _last_words(host, lease))
        job, *twins = jobs
        if twins:  # of drivers that raced; as singletons, they have not started
            with suppress(Refused):  # their own drivers cancel them too
                _ask(host, "scancel", "--state=PENDING", *(twin.id for twin in twins))
        if job.state == "PENDING" and re.fullmatch(_HOPELESS, job.reason):
            give_back(node, lease)
            raise ForgeError(f"Slurm on {node.name} would never start {name}: {job.reason}.", _HINT)
        if job.state != "RUNNING":
            reason = "" if job.reason == "None" else f" ({job.reason})"
            start = f", and may start at {job.start}" if job.start[:1].isdigit() else ""
            return f"Slurm job {job.id} on {node.name} is {job.state.lower()}{reason}{start}"
        doors = _doors(host, lease, job)
        for door in doors:
            if (done := door.run("printenv", "IFORGE_TERMS")).returncode == slurm_step.NOT_READY:
                return f"Slurm job {job.id} is starting on {door.address}"
            if done.returncode:
                if job.id not in (each.id for each in _live_jobs(host, lease)):
                    return look()
                raise Unreached(f"Slurm job {job.id} cannot be entered: {done.stderr.decode(errors='replace')[-500:]}")
            holder.check_terms(node, lease, done.stdout.decode(errors="replace").splitlines()[-1], f"scancel {job.id}")
        progress.step(f"Slurm job {job.id} has {job.machines}; its time left is {job.time_left.lower()}")
        return doors

    return holder.wait_for(look, progress)


def give_back(node: Node, lease: Lease) -> None:
    host = host_door(node)
    if jobs := _live_jobs(host, lease):
        try:
            _ask(host, "scancel", *(job.id for job in jobs))
        except Refused:
            if _live_jobs(host, lease):  # else they ended first
                raise


def preview(node: Node, lease: Lease) -> list[str]:
    words, script = _submission(node, lease)
    return [f"{holder.shown(node, shlex.join(words))} <<'END'\n{script}END"]


def _submission(node: Node, lease: Lease) -> tuple[list[str], str]:
    """The command, and the script for its standard input."""
    name, gpus = holder.name_of(lease), len(lease.gpus)
    options = [option.replace("{gpus}", str(gpus)) for option in node.options if gpus or "{gpus}" not in option]

    def given(pattern: str) -> str | None:
        return next((option for option in options if re.match(pattern, option)), None)

    if bad := given(r"(--(clusters?|array|wrap|wait|test-only)(=|$)|-[MaW])"):
        raise BadInput(f"{node.name} has the option {bad}, with which its job could not be followed.", "Remove it.")
    if bad := next((each for each in node.options if re.match(r"(--gres(=|$)|--gpus|-G)(?!.*\{gpus\})", each)), None):
        hint = "Write {gpus} for their number, as in --gres=gpu:h100:{gpus}."
        raise BadInput(f"{node.name} has the option {bad}, which would replace the GPUs that are asked for.", hint)
    words = ["sbatch", "--parsable", "--no-requeue", "--export=NONE", f"--output={_log(node, lease)}"]
    if gpus and not given("--gres=|--gpus|-G"):
        words.append(f"--gres=gpu:{gpus}")
    if not given("--(cpus-per|mincpus|exclusive)|-c"):
        words.append(f"--cpus-per-task={CPUS * max(gpus, 1)}")
    if not given("--mem(=|$|-per)"):
        words.append(f"--mem={GIGABYTES * max(gpus, 1)}G")
    # Of two jobs with one name, only the first can run. So no lock is needed.
    words += [*options, f"--nodes={lease.machines}", "--ntasks-per-node=1", f"--job-name={name}"]
    step = "srun --export=ALL --overlap --whole --cpu-bind=none --mpi=none --kill-on-bad-exit=1 --input=none"
    script = f"""\
#!/bin/bash
export IFORGE_TERMS={shlex.quote(holder.terms_of(node, lease))}
{_mkdirs(node, lease)}exec < <({step}{_pyxis(node, lease)} {shlex.join(_step(node, "hold", name, str(holder.beat())))})
read -r && while read -r -t {holder.IDLE_SECONDS}; do :; done  # until no machine has had anything to do for so long
"""
    return [*words, "--dependency=singleton"], script


def _step(node: Node, *args: str) -> list[str]:
    """Any Python will do, so the Node's own is set up only where there is no other."""
    line = f'exec "$python" -IS {_path(str(_kept(node, _STEP_FILE)))} "$@"'
    setup = f"eval {shlex.quote(node.setup)} >&2 </dev/null; " if node.setup else ""
    own = f"python={shlex.quote(node.python or 'python3')}"
    return ["/bin/bash", "-c", f"python=$(command -v python3) || {{ {setup}{own}; }}; {line}", "bash", *args]


def _path(path: str) -> str:
    """As a word of shell. A relative path is in the user's home."""
    return shlex.quote(path) if path.startswith("/") else '"$HOME"/' + shlex.quote(holder.from_home(path))


def _kept(node: Node, name: str) -> Path:
    return Path(holder.from_home(node.folder), "slurm", name)


def _log(node: Node, lease: Lease) -> Path:
    return _kept(node, f"{lease.name}.log")


def _mkdirs(node: Node, lease: Lease) -> str:
    hub = f'export HF_HUB_CACHE="{holder.HUB}"'
    return f'{hub}\nmkdir -p "$HF_HUB_CACHE" {_path(node.folder)}\n' if holder.image_of(node, lease) else ""


def _pyxis(node: Node, lease: Lease) -> str:
    if not (image := holder.image_of(node, lease)):
        return ""
    mounts = ["/tmp:/tmp", '"$HF_HUB_CACHE:$HF_HUB_CACHE"']
    for volume in (holder.Volume(holder.from_home(node.folder), node.folder), *holder.volumes_of(node)):
        if "," in volume.source + volume.path or (volume.is_named and volume.path != node.folder):
            raise BadInput(f'pyxis on {node.name} cannot mount "{volume.source}".', "Give a path with no comma.")
        mounts.append(f"{_path(volume.source)}:{_path(volume.path)}{':ro' * volume.read_only}")
    flags = '--no-container-mount-home --no-container-remap-root --container-writable env HOME="$HOME"'
    return f" --container-image={shlex.quote(enroot_name(image))} --container-mounts={','.join(mounts)} {flags}"


def enroot_name(image: str) -> str:
    """REGISTRY#NAME:TAG, with a digest in the place of the tag: enroot 3 does not know `@`."""
    name, _, digest = image.partition("@")
    first, _, rest = name.partition("/")
    registry, name = (first, rest) if rest and re.search("[.:]|^localhost$", first) else ("docker.io", name)
    name = f"{name.partition(':')[0]}:{digest}" if digest else name
    return name if registry == "docker.io" else f"{registry}#{name}"


def _doors(host: Door, lease: Lease, job: _Job) -> list[Door]:
    names, addresses = _ask(host, "scontrol", "show", "hostnames", job.machines).split(), {}
    with suppress(Refused):  # a site may hide them
        listed = _ask(host, "sinfo", "--all", "--noheader", "--Node", f"--nodes={job.machines}", "--format=%N %o")
        addresses = dict(re.findall(r"(\S+) (\S+)", listed))
    srun = f"srun --jobid={job.id} --overlap --nodes=1 --ntasks=1 --mpi=none --export=HOME --chdir=/"
    # Without --unbuffered, output comes by whole lines only.
    enter = ("--quiet", "--unbuffered", *_step(host.node, "enter", holder.name_of(lease)))
    door = replace(host, confined=True, contained=bool(holder.image_of(host.node, lease)))
    return [
        replace(door, inner=(*srun.split(), f"--nodelist={name}", *enter), address=addresses.get(name, name))
        for name in names
    ]


def _live_jobs(host: Door, lease: Lease) -> list[_Job]:
    """Those of the lease's name that have not ended, oldest first."""
    asked = ("--me", "--all", "--noheader", f"--name={holder.name_of(lease)}", "--format=%A|%T|%N|%L|%S|%r")
    try:
        lines = _ask(host, "squeue", *asked).splitlines()
    except Refused as error:
        raise Unreached(error.message, "What runs there is left as it is.") from None
    jobs = [_Job(*line.split("|", 5)) for line in lines if re.match(r"\d+\|", line)]
    return sorted((job for job in jobs if job.state != "COMPLETING"), key=lambda job: int(job.id))


def _last_words(host: Door, lease: Lease) -> str:
    log = _log(host.node, lease)
    with suppress(Refused):
        said = " ".join(_ask(host, "tail", "-n", "5", "--", str(log)).split())
        return f"It said: {said[-800:]}" if said else "It said nothing."
    return f"It has no log, {log}. If it was not cancelled, check that its machines can write to the Node's `folder`."


def _ask(host: Door, *words: str, stdin: str = "", hint: str = "") -> str:
    return holder.ask(host, *words, stdin=stdin, before=_UNFILTERED, hint=hint)
