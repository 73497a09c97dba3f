"""A workspace with a long history: the Tasks of `journal_corpus`, linked into a graph, 14 a day until today."""

from collections import deque
from datetime import UTC, datetime, timedelta
from itertools import islice
from random import Random

import journal_corpus
import msgspec
from msgspec.structs import replace

from inferforge.records.blobs import fingerprint
from inferforge.tasks.contract import Import
from inferforge.tasks.events import Created
from inferforge.workspace import root

LATELY = 1000  # of the latest Tasks, one in seven is unfinished; all before them have ended


def tasks(count):
    """Each one's id, Story, imports and records. Each imports up to two of the last 40 that were delivered."""
    random, delivered, now = Random(1), deque(maxlen=40), datetime.now(UTC)
    others = (each for each in journal_corpus.histories(count + 60) if not each[1].question)
    for number, (task_id, story, records) in enumerate(islice(others, count)):
        imports = random.sample(delivered, min(len(delivered), random.randrange(3)))
        contract = records[0].event.contract
        context = replace(contract.context, imports=tuple(map(Import, imports)))
        contract = replace(contract, context=context, workstream=f"stream-{number // 200}-{number % 4}")
        records[0] = replace(records[0], event=Created(contract, fingerprint(contract)))
        if number >= count - LATELY and number % 25 == 24:
            story, records = story._replace(state="open"), records[:1]
        elif number < count - LATELY and story.state in ("running", "verified"):
            story = story._replace(state="delivered" if story.state == "verified" else "abandoned")
            records[-1] = replace(records[-1], event=replace(records[-1].event, to=story.state))
        shift = now - timedelta(days=(count - number) / 14) - records[0].at
        delivered.extend([task_id] * (story.state == "delivered"))
        yield task_id, story, imports, [replace(each, at=each.at + shift) for each in records]


def fill(folder, count):
    """Write the logs directly, and commit them. Returns the latest delivered Task."""
    folder.mkdir(exist_ok=True)
    journal = (workspace := root.create(folder)).store.journal
    for number, (task_id, story, _, records) in enumerate(tasks(count)):
        journal.logs(task_id).mkdir(parents=True)
        (journal.logs(task_id) / "a.jsonl").write_bytes(b"".join(msgspec.json.encode(r) + b"\n" for r in records))
        if number >= count - LATELY:  # as a driver leaves it, until `iforge clean`
            (workspace.own_runs / f"loop-{task_id}-0").mkdir(parents=True)
        if story.state == "delivered":
            latest = task_id
    journal.checkpoint("Fill")
    return latest
