"""What a Task's agent, and the code that it wrote, may reach (G3, G5, G6). The Guard and the sandbox share it."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from inferforge.config import forge
from inferforge.git import AS_HARNESS
from inferforge.guard.policy import Access, Place, Policy
from inferforge.guard.secrets import is_secret_name, redact
from inferforge.launch import sandbox, ssh
from inferforge.launch.base import Spec
from inferforge.records.files import cache_folder, locked
from inferforge.tasks import freeze
from inferforge.tasks.contract import Contract, Kernel, LmEval
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

# Of the dot files in a home, only these stay in sight: any other may hold a key, as a shell's profile often does.
_TOOLS = (
    ".cache .local .pyenv .nvm .volta .bun .npm-global .cargo .rustup .conda .pixi .venv .venvs .virtualenvs .pip "
    ".config/pip .config/uv .condarc .terminfo"
)
_PARTS = {
    ".cache": "",
    ".local": ".local/bin .local/lib",
    ".cargo": ".cargo/bin .cargo/config.toml",
    ".conda": ".conda/envs",
}
_KEYS = (
    ".ssh .aws .kube .docker .netrc .git-credentials .gnupg .config .azure .npmrc .pypirc .claude .claude.json .codex "
    ".cache/huggingface/token .cache/huggingface/stored_tokens .cargo/credentials .cargo/credentials.toml "
    ".local/share/keyrings .cache/inferforge/runs"
)
_MACHINE_KEYS = "/etc/shadow /run/secrets /run/user /run/docker.sock /run/containerd /run/podman /run/munge"
_KEY_PATHS = (
    *("SSH_AUTH_SOCK", "KUBECONFIG", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH", "AZURE_FEDERATED_TOKEN_FILE"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"),
)
_WAYS_OUT = (*_KEY_PATHS, "DBUS_SESSION_BUS_ADDRESS", "TMUX", "GIT_ASKPASS", "CLAUDECODE", "HF_HOME")
_TEAM_KEYS = ("TEMPORAL_", "AWS_ACCESS_KEY_ID", "AWS_CONTAINER_", "AZURE_STORAGE_")  # how such names start
_RUN_FOLDERS = ("IFORGE_CODE", "IFORGE_OUT", "IFORGE_JIT")
SCORER = "scorer"  # the home of the one run that may see right answers


def _real(path: Path | str) -> str:
    return os.path.realpath(path)


class Fence:
    def __init__(self, workspace: Workspace, task: Task) -> None:
        self._workspace, self._task, self._settings = workspace, task, workspace.settings()
        self._folder = workspace.task_folder(task.id)

    @property
    def kind(self) -> str:
        return sandbox.choose(self._settings.sandbox)

    def policy(self, granted: Mapping[Path, Access] = {}, *, writes: bool = True) -> Policy:
        """For the agent itself. The workspace's rules and the Task's add up, so a Task can only tighten."""
        guard, own, services = self._settings.guard, self._task.contract.guard, self._settings.services.values()
        # To the hook, ~ is the real home; but inside, all of it that is not linked there is the agent's own.
        home, linked = Path.home(), [*_linked(), self._workspace.root]
        places = {_real(path): Place("write") for path in ("/tmp", home, self.home(""))}
        places |= {_real(path): Place("read") for path in linked}
        urls = [
            url for s in services for url in (s.url, s.metrics, s.prometheus, *s.replicas, *s.canary_metrics) if url
        ]
        lines = [line.split() for service in services for line in (service.canary, service.rollback) if line]
        scripts = [
            word
            for words in lines
            for number, word in enumerate(words)
            if word.startswith("./") or (number < 2 and ("/" in word or os.path.isfile(self._workspace.root / word)))  # noqa: PTH113
        ]
        return Policy(
            task=self._task.id,
            folder=str(self._folder),
            places=places | self._places({**granted, **self.own_folder(writes=writes)}, dot_files=False),
            hosts=(
                *(host for each in (guard.production, *services) for host in each.hosts),
                *(urlsplit(url if "//" in url else f"//{url}").netloc.rpartition("@")[2] for url in urls),
            ),
            contexts=tuple(context for each in (guard.production, *services) for context in each.contexts),
            releases=tuple(Path(word).name for word in scripts),
            deny=(*guard.deny, *own.deny),
            ask=(*guard.ask, *own.ask),
        )

    def own_folder(self, *, writes: bool = True) -> dict[Path, Access]:
        """The Task's folder. A repo in which the Scope allows no change is read-only."""
        editable = {path.partition("/")[0] for path in self._task.contract.scope.paths}
        fixed = [name for name in self._task.commits if name not in editable and not any("*" in e for e in editable)]
        repos = [self._folder / name for name in fixed if not (self._folder / name).is_symlink()]
        return {**dict.fromkeys(repos, "read"), self._folder: "write" if writes else "read"}

    def home(self, who: str) -> Path:
        return self._workspace.task_runs(self._task.id) / "homes" / who

    def _places(self, granted: dict[Path, Access], *, dot_files: bool = True) -> dict[str, Place]:
        workspace, guard, contract = self._workspace, self._settings.guard, self._task.contract
        home, root = Path.home(), workspace.root
        programs = [sys.prefix, sys.base_prefix, str(root), *os.environ.get("PATH", "").split(":")]
        tools = {home / name for name in _TOOLS.split()}
        tools |= {path for path in home.glob(".*") if any(f"{each}/".startswith(f"{path}/") for each in programs)}
        keys = [
            *(set(home.glob(".*")) - tools if dot_files else ()),
            *(home / name for name in _KEYS.split()),
            *root.glob(".env*"),
        ]
        keys += [*map(Path, _MACHINE_KEYS.split()), *(_hub_home() / name for name in ("token", "stored_tokens"))]
        keys += [ssh.control_folder()] if ssh.has_runtime_folder() else []  # or else it is in ~/.ssh
        keys += [Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "temporalio"]
        keys += [Path(os.environ[name]) for name in _KEY_PATHS if os.environ.get(name)]
        cached: list[Path] = []
        if any(isinstance(check, LmEval) for check in contract.verification.values()):
            cached = [*scorer_folders(), *Path(_hub_cache()).glob("datasets--*")]
        governed = [path for name, path in guard.data.items() if name not in contract.context.data]

        def paths(names: Iterable[str]) -> Iterator[Path]:
            return (root / Path(name).expanduser() for name in names)

        layers: list[tuple[Iterable[Path], Place]] = [
            (keys, Place("hide", "G5")),
            ([workspace.scratch, workspace.store.journal.folder, *self._team_folders()], Place("hide")),
            ([*(path for path in tools if path.parent != home), *paths(guard.read)], Place("read")),
            ([workspace.builds, *(workspace.repos.vault(name).folder for name in self._task.commits)], Place("read")),
            ([workspace.task_skills(self._task.id)], Place("read")),
            (paths(guard.write), Place("write")),
            (cached, Place("hide", "G6")),
            *(([path], Place(access)) for path, access in granted.items()),
            (paths((*guard.hide, *contract.guard.hide)), Place("hide", "G5")),
            (paths((*answers_of(contract), *governed)), Place("hide", "G6")),
        ]
        return {_real(path): place for found, place in layers for path in found}

    def _team_folders(self) -> list[Path]:
        """A remote or a shelf on this machine's disks has all that the Journal has, and takes approvals too."""
        team, joined = self._settings.team, self._workspace.store.sharing.team
        places = [team.journal, team.code, team.blobs, team.registry] if team else []
        places += [joined.journal, joined.code, joined.blobs] if joined else []
        found = [forge.place(self._workspace.root, each) for each in places if each]
        paths = (Path(each + ending) for each in found for ending in ("", ".git"))  # git tries both
        return [path for path in paths if path.is_absolute() and os.path.exists(path)]  # noqa: PTH110

    def confine(self, spec: Spec, given: Mapping[Path, Access] = {}, files: Mapping[str, bytes] = {}) -> Spec:
        """The Spec inside the sandbox, with a home of its own and none of our keys but those in its own `env`.

        `files` are put into that home, if it is new.
        """
        unset = [name for name, value in os.environ.items() if name not in spec.env and _is_private(name, value)]
        if self._settings.team:
            unset += [name for name in os.environ.keys() - {*spec.env, *unset} if name.startswith(_TEAM_KEYS)]
        if self.kind == sandbox.NONE:
            return replace(spec, unset=unset)
        own, workspace = self._make_home(spec.home, files), self._workspace
        granted: dict[Path, Access] = {**dict.fromkeys(workspace.staging.glob(f"{self._task.id}*"), "read"), **given}
        for path in (Path(text) for text in (spec.cwd, *map(spec.env.get, _RUN_FOLDERS)) if text):
            if any(Path(_real(path)).is_relative_to(top) for top in (workspace.staging, workspace.builds)):
                path.mkdir(parents=True, exist_ok=True)
                granted[path] = "write"
        if spec.cwd.startswith(str(self._folder)) and self._folder not in granted:
            granted |= self.own_folder()
        elif spec.env.get("IFORGE_TASK_DIR") == str(self._folder):
            granted[self._folder] = "read"
        if spec.home == SCORER:
            granted |= dict.fromkeys(scorer_folders(), "write")
        granted |= dict.fromkeys((own / "home", own / "tmp"), "write")
        walls = {path: place.access for path, place in self._places(granted).items()}
        named = [
            str(Path.home()),
            str(workspace.root),
            sys.prefix,
            __file__,
            os.environ.get("PATH", ""),
            *spec.env.values(),
        ]
        argv, tmp = sandbox.wrap(self.kind, spec.argv, walls, own / "tmp", named)
        for path in (path for path in granted if path.parent == Path.home()):  # an agent's own settings and login
            with suppress(FileExistsError):
                (own / "home" / path.name).symlink_to(path)
        env = {"HOME": str(own / "home"), "TMPDIR": tmp, "HF_HUB_CACHE": _hub_cache()} | AS_HARNESS | spec.env
        return replace(spec, argv=argv, env=env, unset=[*unset, *_xdg()], wrapped=self.kind == sandbox.BUBBLEWRAP)

    def _make_home(self, who: str, files: Mapping[str, bytes]) -> Path:
        """It has links to what is in sight in the real one. Once made it is the run's, and we write no more in it."""
        own = self.home(who)
        with locked(own.with_name(f"{who}.lock")):
            if not (own / "home").exists():
                for name in ("tmp", "home/.cache", "home/.config"):
                    (own / name).mkdir(parents=True, exist_ok=True)
                for path in _linked():
                    (link := own / "home" / path.relative_to(Path.home())).parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
                for name, data in files.items():
                    (own / "home" / name).write_bytes(data)
        return own


def answers_of(contract: Contract) -> list[str]:
    """The files that its checks judge by."""
    held_out = [c.held_out for c in contract.verification.values() if isinstance(c, Kernel) and c.held_out]
    return [path for path, check, _ in freeze.datasets(contract) if check] + held_out


def _linked() -> list[Path]:
    """What of the real home is in a run's own. Tools that keep their downloads beside them get only a part."""
    tools = (part for name in _TOOLS.split() for part in _PARTS.get(name, name).split())
    return [path for path in (*Path.home().glob("[!.]*"), *(Path.home() / name for name in tools)) if path.exists()]


def _is_private(name: str, value: str) -> bool:
    is_route = name.upper().endswith(("_PROXY", "INDEX_URL"))  # without them there may be no network
    return name in _WAYS_OUT or is_secret_name(name) or (redact(value) != value and not is_route)


def _xdg() -> list[str]:
    return [name for name in os.environ if name.startswith("XDG_")]


def _hub_home() -> Path:
    return Path(os.environ.get("HF_HOME") or cache_folder().with_name("huggingface"))


def _hub_cache() -> str:
    return os.environ.get("HF_HUB_CACHE") or str(_hub_home() / "hub")


def scorer_folders() -> tuple[Path, Path]:
    """Where lm-eval works, and the user's cache of datasets. Both are made now, as only what exists can be hidden."""
    folders = cache_folder() / "answers", Path(os.environ.get("HF_DATASETS_CACHE") or _hub_home() / "datasets")
    for folder in folders:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folders


def fence_of(workspace: Workspace, task: Task, *, for_agent: bool = False) -> Fence | None:
    """None for a Task that no agent has touched: a person's own code runs with that person's rights."""
    return Fence(workspace, task) if for_agent or task.is_sandboxed else None
