"""Sets of Skills and Tools, kept by their content in the Journal's git. A version is the hash of its list of files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from inferforge.errors import BadInput, ForgeError
from inferforge.records.blobs import digest
from inferforge.records.files import write_whole
from inferforge.records.log import REPAIR
from inferforge.skills.read import File, Item, Items
from inferforge.workspace.root import Workspace


class _Listed(msgspec.Struct, frozen=True):
    """It is stored. It holds what the front matter said, so that no later release's reader can refuse it."""

    item: Item
    files: dict[str, tuple[str, bool]]


def _folder(workspace: Workspace) -> Path:
    return workspace.store.journal.folder / "skills"


def keep(workspace: Workspace, items: Mapping[str, Item]) -> str:
    """Store them, and return their version. That adopts nothing."""

    def put(kind: str, data: bytes) -> str:
        if not (path := _folder(workspace) / kind / digest(data)).exists() or path.read_bytes() != data:
            write_whole(path, data)
        return path.name

    listed = [
        _Listed(
            msgspec.structs.replace(item, files={}),
            {name: (put("files", file.data), file.is_program) for name, file in sorted(item.files.items())},
        )
        for _, item in sorted(items.items())
    ]
    return put("versions", b"".join(msgspec.json.encode(each) + b"\n" for each in listed))


def resolve(workspace: Workspace, prefix: str) -> str:
    found = list(_folder(workspace).glob(f"versions/{prefix}*")) if re.fullmatch(r"[0-9a-f]{1,64}", prefix) else []
    if len(found) != 1:
        message = f'{"more than one" if found else "no"} version of the Skills starts with "{prefix}".'
        raise BadInput(message, "See those that were adopted: iforge skill history")
    return found[0].name


def load(workspace: Workspace, version: str) -> Items:
    """Exactly what was kept. The version "" is that of a Task from before there were Skills, and holds none."""
    return {
        each.item.key: msgspec.structs.replace(
            each.item, files={name: File(_get(workspace, "files", h), x) for name, (h, x) in each.files.items()}
        )
        for each in _listing(workspace, version)
    }


def paths(workspace: Workspace, version: str) -> Iterator[Path]:
    """The Journal's files that `load` reads."""
    yield from [_folder(workspace) / "versions" / version] if version else []
    for each in _listing(workspace, version):
        yield from (_folder(workspace) / "files" / name for name, _ in each.files.values())


def _listing(workspace: Workspace, version: str) -> list[_Listed]:
    return msgspec.json.Decoder(_Listed).decode_lines(_get(workspace, "versions", version)) if version else []


def _get(workspace: Workspace, kind: str, name: str) -> bytes:
    path = _folder(workspace) / kind / name
    if not path.is_file() or digest(data := path.read_bytes()) != name:
        raise ForgeError(f"{path} is missing, or is not what was recorded.", REPAIR, rule="S3")
    return data
