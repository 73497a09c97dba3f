"""Reading Skills and Tools from folders (S1, S2). Each is a folder, with a SKILL.md or a TOOL.md."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from inferforge.errors import BadInput, suggest
from inferforge.records.blobs import digest, fingerprint

SCOPES = ("sglang", "cross-lib", "task", "ops")
SKILL, TOOL = "SKILL.md", "TOOL.md"
SHIPPED = Path(__file__).with_name("files")
REPOS = "repos"  # in a folder that holds a whole baseline, REPOS/REPO/NAME is a repo's Skill
MAX_FILES, MAX_BYTES = 200, 2_000_000  # of one Skill or Tool
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")


class File(NamedTuple):
    data: bytes
    is_program: bool = False


class Item(msgspec.Struct, frozen=True, kw_only=True):
    """A Skill or a Tool."""

    kind: Literal["skill", "tool"]
    name: str
    description: str
    repo: str = ""  # in which it lives, if not in the root
    scope: str = ""
    protected: bool = False  # it holds a safety bound or a verified invariant (S4)
    command: str = ""  # a Tool's
    files: dict[str, File] = {}

    @property
    def key(self) -> str:
        return f"{self.repo}/{self.name}" if self.repo else self.name

    @property
    def is_own(self) -> bool:
        """Whether it is a Tool that is one of our own commands."""
        return self.command.startswith("iforge ")

    @property
    def hash(self) -> str:
        return fingerprint([(name, digest(file.data), file.is_program) for name, file in sorted(self.files.items())])

    @property
    def text(self) -> str:
        return self.files[SKILL if self.kind == "skill" else TOOL].data.decode("utf-8-sig")


Items = dict[str, Item]  # by key


class Found(NamedTuple):
    items: Items
    places: dict[str, Path]  # by key, those that cannot be read too
    faults: dict[str, BadInput]


def read_folder(folder: Path) -> Items:
    """All that is in a folder such as `write_folder` makes. Raises BadInput, with file and line, at the first fault."""
    if folder.is_symlink() or not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", f"It should hold NAME/{SKILL} and NAME/{TOOL}.")
    repos = [(path, path.name, folder) for path in sorted((folder / REPOS).glob("[!.]*/"))]
    found = scan([(folder, "", folder), *repos])
    for fault in found.faults.values():
        raise fault
    return found.items


def write_folder(items: Mapping[str, Item], folder: Path) -> None:
    """Write them into a folder that holds none of them yet."""
    folder.mkdir(parents=True, exist_ok=True)
    for item in items.values():
        write_item(item, folder / REPOS / item.key if item.repo else folder / item.name)


def write_item(item: Item, folder: Path) -> None:
    for name, file in item.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(file.data)
        (folder / name).chmod(0o755 if file.is_program else 0o644)


def scan(shelves: Iterable[tuple[Path, str, Path]]) -> Found:
    """Each shelf is a folder of them, its repo, and the folder that no link may leave. The first of a name counts."""
    found = Found({}, {}, {})
    for shelf, repo, top in shelves:
        for folder in sorted(shelf.glob("[!.]*")):
            key = f"{repo}/{folder.name}" if repo else folder.name
            if key not in found.places and any(os.path.lexists(folder / name) for name in (SKILL, TOOL)):
                found.places[key] = folder
                try:
                    found.items[key] = _read(folder, repo, top)
                except BadInput as error:
                    found.faults[key] = error
                except OSError as error:
                    found.faults[key] = BadInput(f"{error.filename}:1: {error.strerror}.", "Mend or remove it.")
    return found


def _read(folder: Path, repo: str, top: Path) -> Item:
    from inferforge.guard.secrets import redact

    files: dict[str, File] = {}
    room = MAX_BYTES
    for path in _paths(folder, top):
        room -= path.stat().st_size
        if room < 0 or len(files) == MAX_FILES:
            limits = f"{MAX_FILES} files or {MAX_BYTES // 10**6} MB"
            raise BadInput(f"{path}:1: {folder.name} has more than {limits}.", "Keep data elsewhere, and name it.")
        files[str(path.relative_to(folder))] = File(data := path.read_bytes(), bool(path.stat().st_mode & 0o100))
        if top != SHIPPED and (text := data.decode(errors="replace")) != (safe := redact(text)):
            line = next((n for n, (a, b) in enumerate(zip_longest(text.split("\n"), safe.split("\n")), 1) if a != b), 1)
            raise BadInput(f"{path}:{line}: this looks like a key.", "Read it from a variable instead.", rule="G5")
    return item_of(files, folder, repo)


def _paths(folder: Path, top: Path) -> Iterator[Path]:
    """Its files, without dot files and litter. A link to a file counts as that file."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(top)):
            raise BadInput(f"{path}:1: a link leads out of {top}.", "Put a copy in its place.")
        if path.is_dir() and not path.is_symlink() and path.name.isprintable():
            yield from _paths(path, top)
        elif path.is_file() and path.name.isprintable():
            yield path
        else:
            raise BadInput(f"{path}:1: this is not a plain file with a plain name.", "Replace or remove it.")


def item_of(files: dict[str, File], folder: Path, repo: str = "") -> Item:
    path = folder / (SKILL if SKILL in files else TOOL)
    if (SKILL in files) == (TOOL in files):
        raise BadInput(f"{path}:1: a folder has either a {SKILL} or a {TOOL}.", "Give each a folder of its own.")
    if not _NAME.fullmatch(folder.name) or folder.name == REPOS:
        raise BadInput(f'{path}:1: "{folder.name}" cannot be its name.', "Use up to 64 of a to z, 0 to 9 and single -.")
    try:
        text = re.sub(r"\r\n?", "\n", files[path.name].data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput(f"{path}:1: the file is not UTF-8.", "Save it as that: agents read nothing else.") from None
    scope = "sglang" if repo == "sglang" else "cross-lib" if repo else "task"
    item = Item(kind="skill", name=folder.name, description="", repo=repo, scope=scope, files=files)
    try:
        return _described(item if path.name == SKILL else replace(item, kind="tool", scope=""), text, path)
    except BadInput:
        # A repo's Skills are other people's, and some have only what Claude Code asks: a file with some text.
        said = re.search(r"^description: *(\w.*)", text, re.MULTILINE) or re.search(r"(\w.*)", text)
        if not (repo and said) or path.name == TOOL or re.search(r"^metadata:", text, re.MULTILINE):
            raise
        return replace(item, description=said[1].strip()[:1024])


def _described(item: Item, text: str, path: Path) -> Item:
    """Fields that the specification does not have are passed over: each runtime adds its own."""
    from inferforge.config.yamlfile import front_matter

    document, _ = front_matter(text, str(path))
    if not document or not isinstance(head := document.data, dict):
        raise BadInput(f"{path}:1: there is no front matter.", "Begin with ---, name: …, description: … and ---.")
    with document.blame():
        if (name := _text(head, "name", 64)) != item.name:
            raise BadInput(f'the name "{name}" is not that of its folder.', "Make them the same.", at=("name",))
        if not isinstance(more := head.get("metadata") or {}, dict):
            raise BadInput("metadata must be a mapping.", "Write it like metadata: {scope: ops}", at=("metadata",))
        protected = _choice(more, "protected", ("true", "false"), "false") == "true"
        item = replace(item, description=" ".join(_text(head, "description", 1024).split()), protected=protected)
        if item.kind == "skill":
            return replace(item, scope=_choice(more, "scope", SCOPES, item.scope))
        try:
            shlex.split(command := _text(head, "command", 4096))
        except ValueError:
            raise BadInput("the command's quotes do not match.", "Close each.", at=("command",)) from None
        return replace(item, command=command)


def _text(head: dict[str, Any], key: str, limit: int) -> str:
    value = head.get(key)
    if not isinstance(value, str) or not 0 < len(value.strip()) <= limit:
        raise BadInput(f"{key} must be text of 1 to {limit:,} characters.", f'Write it like {key}: "…"', at=(key,))
    return value.strip()


def _choice(metadata: dict[str, Any], key: str, choices: tuple[str, ...], usual: str) -> str:
    if (value := str(metadata.get(key, usual)).lower()) not in choices:
        raise BadInput(f'{key} cannot be "{value}".', suggest(value, choices), at=("metadata", key))
    return value
