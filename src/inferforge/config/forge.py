"""`forge.yaml`: a workspace's settings."""

import os
import re
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import unquote, urlsplit

from inferforge import plugins
from inferforge.config.text import read_text
from inferforge.config.yamlfile import Located, parse_shared
from inferforge.errors import BadInput, placed, suggest
from inferforge.points.convert import convert
from inferforge.points.schema import Count, Duration, Env, Positive, Schema, Text
from inferforge.points.units import seconds
from inferforge.records.shelf import SCHEMES
from inferforge.tasks.contract import HumanGate, Recipe, Replay, Tightening
from inferforge.tasks.events import Tier

_PASSWORD = re.compile(r"\w+://[^/@]*:[^/]*@|https?://[^/@]{20,}@|\w+://[^?]*\?.*=")  # or a token, or a signed URL
RUNTIMES = ("claude", "codex", "acp", "command")


class Price(Schema, frozen=True):
    """USD for a million tokens."""

    input: Positive
    output: Positive
    cached: Positive | None = None


class AgentSpec(Schema, frozen=True):
    runtime: Text
    command: Text | None = None
    tiers: dict[str, Text] = {}
    env: Env = {}
    state: tuple[Text, ...] = ()  # the folders of its own login and settings
    prices: dict[str, Price] = {}  # by model, where the runtime reports no cost
    silence: Duration = "1h"
    retry: Duration = "1m"
    stall_blocks: Count = 5


class Production(Schema, frozen=True):
    hosts: tuple[Text, ...] = ()
    contexts: tuple[Text, ...] = ()


class Service(Production, frozen=True):
    """Something in production. An agent may read its addresses, and may not run its programs."""

    point: Text | None = None
    base: dict[str, Text] = {}  # by repo, the commits that it ran before its first Release
    url: Text | None = None
    metrics: Text | None = None
    canary: Text | None = None
    rollback: Text | None = None
    steps: tuple[Positive, ...] = ()
    watch: tuple[Text, ...] = ()
    canary_metrics: tuple[Text, ...] = ()  # of the servers that get a Release first
    hold: Duration = "5m"  # the least time for which a step is watched
    warm_up: Duration | None = None  # set aside before that; by default, a tenth of it
    min_requests: Count = 200  # that the canary must serve in a step
    patience: Duration = "15m"  # beyond `hold`, for those to come
    max_gap: Duration = "1m"  # without metrics
    timeout: Duration = "30m"  # for each command
    replicas: tuple[Text, ...] = ()  # further servers whose metrics count
    prometheus: Text | None = None
    selector: Text | None = None  # its targets there, like job="chat"
    key_env: Text | None = None  # the variable that holds a bearer token for its metrics
    logs: tuple[Text, ...] = ()  # its engines' log files, as globs


class Guard(Tightening, frozen=True):
    remotes: tuple[Text, ...] | None = None
    human_gates: tuple[HumanGate, ...] = ()
    production: Production = Production()
    data: dict[str, Text] = {}
    read: tuple[Text, ...] = ()
    write: tuple[Text, ...] = ()
    reviewers: tuple[Text, ...] | None = None


class Policy(Schema, frozen=True):
    """When a claim may be cleaned up (N2)."""

    idle_window: Duration = "6h"
    max_gap: Duration = "5m"
    lost_after: Duration = "5m"  # of silence, after which work on a Node may start again on another


class Capability(Schema, frozen=True):
    """When a Capability Task is due, and what it replays (S4)."""

    after_tasks: Count = 10
    every: Duration | None = None
    replay: Replay = Replay()


class Temporal(Schema, frozen=True):
    """Keys and certificates come from Temporal's own variables and profiles, which also go before these two."""

    address: Text = "localhost:7233"
    namespace: Text = "default"
    queue: Text = "iforge"  # what its workflows' and queues' names start with
    lost_after: Duration = "10m"  # with no worker on a host, after which its Tasks go on elsewhere
    capability: Duration | None = None  # how often to ask whether a Capability Task is due


class Team(Schema, frozen=True):
    journal: Text
    blobs: Text
    code: Text | None = None  # for Tasks' commits; by default the Journal's remote
    registry: Text | None = None
    every: Duration = "10s"  # between two syncs, while anything runs
    temporal: Temporal = Temporal()


class Settings(Schema, frozen=True):
    sandbox: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    guard: Guard = Guard()
    services: dict[str, Service] = {}
    repos: dict[str, Recipe] = {}
    agents: dict[str, AgentSpec] = {}
    notify: Text | None = None
    registry: Policy = Policy()
    capability: Capability = Capability()
    team: Team | None = None


def _is_address(text: str) -> bool:
    """To git, a colon before any slash makes it one."""
    return ":" in text.partition("/")[0] and not text.startswith("file://")


def place(root: Path, text: str) -> str:
    """One of a team's remotes, or its blobs: an address as it is, or a whole path."""
    if _is_address(text):
        return text
    path = unquote(urlsplit(text).path) if text.startswith("file://") else text
    return os.path.realpath(root / os.path.expanduser(path))  # noqa: PTH111


def _check_team(team: Team) -> None:
    for key in ("journal", "blobs", "code", "registry"):
        if _PASSWORD.match(getattr(team, key) or ""):
            hint = "Give keys in variables." if key == "blobs" else "Use a credential helper, or ssh."
            raise BadInput("the URL holds a password, which would be committed.", hint, rule="G5", at=("team", key))
    if team.registry and team.registry in (team.journal, team.code):
        raise BadInput("the Registry needs a repository of its own.", "Make an empty one.", at=("team", "registry"))
    if _is_address(team.blobs) and not re.match(rf"({'|'.join(SCHEMES)})://\w", team.blobs):
        hint = f"Give a folder, or a bucket's URL, which starts with {', '.join(f'{each}://' for each in SCHEMES)}"
        raise BadInput("blobs cannot be kept there.", hint, at=("team", "blobs"))
    seconds(team.every, ("team", "every"))
    for key in ("lost_after", "capability"):
        seconds(getattr(team.temporal, key) or 1, ("team", "temporal", key))


def _check_agent(name: str, spec: AgentSpec) -> None:
    at = ("agents", name)
    if name == "sweep" or not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f'"{name}" cannot name an agent.', "Use another name, of letters, digits, _ and -.", at=at)
    with placed(*at, "runtime"):
        plugins.check("agents", "runtime", spec.runtime, RUNTIMES)
    if spec.runtime in ("acp", "command") and not spec.command:
        raise BadInput(f"the runtime {spec.runtime} needs a command.", "Add one, like command: ./agent.sh", at=at)
    for tier in spec.tiers.keys() - set(get_args(Tier)):
        raise BadInput(f'unknown tier "{tier}".', suggest(tier, get_args(Tier)), at=(*at, "tiers", tier))
    for key in ("silence", "retry"):
        seconds(getattr(spec, key), (*at, key))


def read_settings(path: Path, repos: list[str]) -> Settings:
    """`repos` are the names that the workspace knows."""
    documents = parse_shared(read_text(path), str(path))
    if documents[1:]:
        raise Located(f"{path}:1: the file has {len(documents)} YAML documents.", "It should have one.")
    for document in documents:
        with document.blame():
            settings = convert(document.data, Settings)
            for name, recipe in settings.repos.items():
                # A recipe may be written before its repo is added; but one for `sglnag` would never be used.
                if name not in repos and (hint := suggest(name, set(repos) - set(settings.repos))).startswith("Did"):
                    raise BadInput(f'there is no repo "{name}".', hint, at=("repos", name))
                if recipe.inputs and not recipe.build:
                    raise BadInput("inputs are those of a build.", "Add build, or remove inputs.", at=("repos", name))
            for name, spec in settings.agents.items():
                _check_agent(name, spec)
            for name, service in settings.services.items():
                if bool(service.prometheus) != bool(service.selector):
                    hint = 'Give both, like selector: job="chat"'
                    raise BadInput("prometheus and selector go together.", hint, at=("services", name))
            for key in ("idle_window", "max_gap", "lost_after"):
                seconds(getattr(settings.registry, key), ("registry", key))
            seconds(settings.capability.every or 1, ("capability", "every"))
            if settings.team:
                _check_team(settings.team)
            known = [*settings.agents, "claude", "codex"]
            for name in set(settings.guard.reviewers or ()) - set(known):
                raise BadInput(f'there is no agent "{name}".', suggest(name, known), at=("guard", "reviewers"))
            return settings
    return Settings()
