import tracemalloc
import zlib
from datetime import UTC, datetime

import msgspec
import pytest

from inferforge.records import blobs as blobs_module
from inferforge.records import log
from inferforge.records.blobs import Blobs

DECODER = msgspec.json.Decoder(log.Record[str])


def line(clock, event, version=log.FORMAT):
    return msgspec.json.encode(log.Record(version, clock, datetime.now(UTC), "me", event))


def events(folder):
    return [record.event for record in log.read(folder, DECODER)]


def test_a_line_torn_at_any_byte_is_ignored_and_then_dropped(tmp_path):
    path, torn = tmp_path / "a.jsonl", line(2, "torn 中文")
    for cut in range(len(torn) + 1):
        path.write_bytes(line(1, "first") + b"\n" + torn[:cut])
        assert events(tmp_path) == ["first"]
        log.append(path, [line(2, "next\nline")])
        assert events(tmp_path) == ["first", "next\nline"]


def test_logs_of_several_clones_merge_by_their_clocks(tmp_path):
    log.append(tmp_path / "b.jsonl", [line(1, "b1"), line(3, "b3")])
    log.append(tmp_path / "a.jsonl", [line(2, "a2"), line(3, "a3")])
    assert events(tmp_path) == ["b1", "a2", "a3", "b3"]


@pytest.mark.parametrize(
    ("bad", "says"), [(b"{oops", "damaged"), (line(2, "x", log.FORMAT + 1), "newer")], ids=["junk", "newer"]
)
def test_a_line_that_cannot_be_read_is_named(tmp_path, bad, says):
    log.append(tmp_path / "a.jsonl", [line(1, "first"), bad])
    with pytest.raises(log.Damaged, match=rf"a\.jsonl:2: .*{says}"):
        events(tmp_path)


def test_a_blob_that_was_swapped_is_not_served(tmp_path):
    blobs = Blobs(tmp_path)
    first, second = blobs.put(b"first"), blobs.put(b"second")
    assert blobs.get(first) == b"first"
    blobs.path(second).replace(blobs.path(first))
    for name in (first, second):
        with pytest.raises(log.Damaged):
            blobs.get(name)


def test_a_large_blob_is_held_in_memory_only_if_it_is_the_right_one(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs_module, "AT_ONCE", 1000)
    blobs = Blobs(tmp_path)
    name = blobs.put(b"x" * 5000)
    assert blobs.get(name) == b"x" * 5000
    bomb = zlib.compress(bytes(16 << 20), wbits=31)
    for packed in (bomb, bomb[:5000]):
        blobs.path(name).write_bytes(packed)
        tracemalloc.start()
        try:
            with pytest.raises(log.Damaged):
                blobs.get(name)
            assert tracemalloc.get_traced_memory()[1] < 8 << 20
        finally:
            tracemalloc.stop()
