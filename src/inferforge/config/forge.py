"""`forge.yaml`: a workspace's settings."""

from pathlib import Path

from inferforge.config.text import read_text
from inferforge.config.yamlfile import Located, parse
from inferforge.errors import BadInput, suggest
from inferforge.points.convert import convert
from inferforge.points.schema import Schema
from inferforge.tasks.contract import Recipe


class Settings(Schema, frozen=True):
    repos: dict[str, Recipe] = {}


def read_settings(path: Path, repos: list[str]) -> Settings:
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
            return settings
    return Settings()
