"""What is stored changes only as docs/format.md allows, and that page names all of it.

After adding to it, keep that too: `python tests/store/test_schema.py`.
"""

import re
from pathlib import Path

import msgspec
from msgspec import inspect

from inferforge.nodes import ledger, runs
from inferforge.ops.batch import Batch
from inferforge.ops.integrity import BOOKS
from inferforge.records.log import FORMAT, Record
from inferforge.skills.versions import _Listed
from inferforge.store.trips import Trip
from inferforge.tasks.events import AnyEvent

TOP, KEPT = Path(__file__).parents[2], Path(__file__).with_name(f"schema-{FORMAT}.txt")
LOGS = {"tasks": AnyEvent} | BOOKS
OTHERS = (Record[int], Batch, _Listed, ledger.Entry, ledger.Claim, ledger.Ticket, runs.Run, Trip)


def choices(kind, structs):
    """Words for each thing that it may be. The structs that it meets are added to `structs`."""
    match kind:
        case inspect.Metadata():
            return choices(kind.type, structs)
        case inspect.UnionType():
            return [word for each in kind.types for word in choices(each, structs)]
        case inspect.LiteralType():
            return list(map(repr, kind.values))
        case inspect.StructType() | inspect.NamedTupleType():
            structs += [kind] * all(kind.cls != each.cls for each in structs)
            tag = getattr(kind, "tag", None)
            return [kind.cls.__name__ + (f"({kind.tag_field}={tag})" if tag else "")]
        case inspect.CollectionType():
            return [f"[{word}]" for word in choices(kind.item_type, structs)]
        case inspect.DictType():
            return [f"{{{word}}}" for word in choices(kind.value_type, structs)]
        case inspect.TupleType():
            return [f"({n}: {word})" for n, each in enumerate(kind.item_types) for word in choices(each, structs)]
    limits = [f" {name}={value}" for name, value in msgspec.structs.asdict(kind).items() if value is not None]
    return [type(kind).__name__.removesuffix("Type").lower() + "".join(limits)]


def schema():
    structs = []
    lines = {f"{name}: {word}" for name, kinds in LOGS.items() for word in choices(inspect.type_info(kinds), structs)}
    for each in OTHERS:
        choices(inspect.type_info(each), structs)
    for struct in structs:
        if getattr(struct, "forbid_unknown_fields", False):
            lines.add(f"{struct.cls.__name__} takes no other field")
        for place, field in enumerate(struct.fields):
            name = f"{struct.cls.__name__}.{place if getattr(struct, 'array_like', True) else field.encode_name}"
            default = field.default_factory() if field.default_factory is not msgspec.NODEFAULT else field.default
            usual = "is needed" if field.required else f"= {msgspec.json.encode(default).decode()}"
            lines |= {f"{name} {usual}", *(f"{name}: {word}" for word in choices(field.type, structs))}
    return lines


def breaks():
    """What this release could not read of an earlier one's, and what an earlier one would take for damage."""
    kept, now = set(KEPT.read_text().splitlines()), schema()
    known = {re.split("[: ]", line)[0] for line in kept}
    structs = {name.partition(".")[0] for name in known}

    def is_news(line):
        struct = (name := re.split("[: ]", line)[0]).partition(".")[0]
        return name in known or f"{struct} takes no other field" in kept or (struct in structs and "is needed" in line)

    return [f"gone: {line}" for line in kept - now] + [f"new: {line}" for line in now - kept if is_news(line)]


def test_what_is_stored_changes_only_with_its_format():
    assert not breaks(), "See 'Changing it' in docs/format.md"


def test_every_book_is_one_that_doctor_reads():
    sources = "".join(path.read_text() for path in (TOP / "src").rglob("*.py"))
    made = re.findall(r"""\bBook\([\w.]+, f?"?([^",]+)""", sources)
    assert {re.sub(r"\{.*\}", "*", name).replace("PLACE", "overruled") for name in made} == set(BOOKS)


def test_the_page_names_every_log_and_its_events():
    page = (TOP / "docs/format.md").read_text()
    for name, kinds in LOGS.items():
        rows = re.findall(rf"^\| `{name.removesuffix('*')}.*", page, re.MULTILINE)
        rows += re.findall(r"## A Task's events(.*?)##", page, re.DOTALL) * (name == "tasks")
        kind = inspect.type_info(kinds)
        assert not [each.tag for each in getattr(kind, "types", [kind]) if f"`{each.tag}`" not in "".join(rows)], name


if __name__ == "__main__":
    assert not (KEPT.exists() and breaks())
    KEPT.write_text("".join(f"{line}\n" for line in sorted(schema())))
