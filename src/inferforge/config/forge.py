"""`forge.yaml`: a workspace's settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from inferforge.config.text import read_text
from inferforge.config.yamlfile import Located, parse
from inferforge.errors import BadInput, placed, suggest
from inferforge.points.convert import convert
from inferforge.points.schema import Count, Duration, Env, Positive, Schema, Text
from inferforge.points.units import seconds
from inferforge.tasks.contract import Recipe
from inferforge.tasks.events import Tier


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
    prices: dict[str, Price] = {}  # by model, where the runtime reports no cost
    silence: Duration = "1h"
    retry: Duration = "1m"
    stall_blocks: Count = 5


class Settings(Schema, frozen=True):
    repos: dict[str, Recipe] = {}
    agents: dict[str, AgentSpec] = {}
    notify: Text | None = None


def _check_agent(name: str, spec: AgentSpec) -> None:
    at = ("agents", name)
    if name == "sweep" or not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f'"{name}" cannot name an agent.', "Use another name, of letters, digits, _ and -.", at=at)
    if spec.runtime in ("acp", "command") and not spec.command:
        raise BadInput(f"the runtime {spec.runtime} needs a command.", "Add one, like command: ./agent.sh", at=at)
    for tier in spec.tiers.keys() - set(get_args(Tier)):
        raise BadInput(f'unknown tier "{tier}".', suggest(tier, get_args(Tier)), at=(*at, "tiers", tier))
    for key in ("silence", "retry"):
        seconds(getattr(spec, key), (*at, key))


def read_settings(path: Path, repos: list[str], check_agent: Callable[[AgentSpec], object] = bool) -> Settings:
    """`repos` are the names that the workspace knows."""
    documents = parse(read_text(path), str(path))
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
                with placed("agents", name, "runtime"):
                    check_agent(spec)
            return settings
    return Settings()
