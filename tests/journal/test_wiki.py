"""The wiki, as a Markdown parser reads it (J1, J2)."""

import shutil
from pathlib import PurePosixPath
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.forge import holding
from support.results import PERSON, point

from inferforge.git import AS_HARNESS, git
from inferforge.journal import pages, upkeep, wiki
from inferforge.ops import journal_notes
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.store.store import Store
from inferforge.tasks.events import Moved

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
NASTY = "# [x](../../../gone.md) <script>a</script> | *b* `c` ![i](j) &amp; _d_ \\"


def inline(text):
    return [child for token in MARKDOWN.parse(text) for child in token.children or ()]


def links(text):
    return [token.attrs["href"] for token in inline(text) if token.type == "link_open"]


def walk(folder):
    """The words of each page, by following every link from the index. No page is left out."""
    found, waiting = {}, [folder / "README.md"]
    while waiting:
        if (path := waiting.pop().resolve()) not in found:
            text = path.read_text()
            found[path] = " ".join(token.content for token in inline(text))
            assert not {"html_inline", "image"} & {token.type for token in inline(text)}
            waiting += [path.parent / link for link in links(text)]
    assert {*found} == {*folder.rglob("*.md")}
    names = {str(path.relative_to(folder)): text for path, text in found.items()}
    assert len({name.lower() for name in names if name.isascii()}) == len(names)
    return names


def afresh(results):
    """An update that remembers nothing of the last."""
    next((results.forge.root / ".forge").glob("wiki-*.json")).unlink()
    return wiki.update(results.store)


def test_every_link_holds_and_each_finished_task_note_and_import_is_found_from_the_index(results):
    results.forge.write("forge.yaml", "guard: {data: {logs: data}}")
    won, unfinished = results.measured(title=NASTY, workstream="解码"), results.new().id
    lost = results.measured(ending="rejected", at=point(model="qwen/qwen3"), workstream="../README")
    secret = {"title": "hush", "workstream": "hush", "at": point(model="hush"), "context": {"data": ["logs"]}}
    governed = results.measured(**secret)
    note = journal_notes.note(results.caller, NASTY, [f"[task {lost}]"], topics=["预填充"]).id
    journal_notes.note(results.caller, "hush", [f"[task {governed}]"], topics=["hush"])
    (table,) = results.imported("input_len,ttft (ms)\n1,5", "accelerator.model=H100")
    folder = results.store.journal.folder / "wiki"
    assert results.forge.json("journal", "wiki")["written"] == []  # the import has brought it up to date
    found = walk(folder)
    assert NASTY in found[pages.path_of(won)] and "800 tok/s" in found[pages.path_of(won)]
    assert "rejected" in found[pages.path_of(lost)] and NASTY in found[pages.path_of(lost)]
    assert lost in found[pages.path_of(note)] and "unverified" in found[pages.path_of(table.id)]
    assert pages.path_of(governed) in found and pages.path_of(unfinished) not in found and not holding("hush", folder)
    sections = [name.partition("/")[0] for name in found]
    assert [sections.count(each) for each in ("models", "gpus", "settings", "topics")] == [2, 1, 1, 3]
    assert not git(folder, "status", "--porcelain")


def test_in_passing_it_writes_what_a_whole_update_would_and_no_more(results, monkeypatch):
    store, first = results.store, results.measured()
    other = results.measured(at=point(model="Other", gpu="H20"))

    def in_passing():
        done = wiki.update(store, in_passing=True)
        assert afresh(results)[1:] == ([], [])
        return done

    in_passing()
    assert in_passing().written == []
    store.append(first, PERSON, Moved("delivered", "Good."))
    assert {name.partition("/")[0] for name in in_passing().written} == {"tasks", "models", "types", "gpus", "settings"}
    follower = results.measured(context={"imports": [first]})
    written = in_passing().written
    assert {pages.path_of(first), pages.path_of(follower)} <= {*written} and pages.path_of(other) not in written
    (page := store.journal.folder / "wiki" / pages.path_of(other)).write_text("Edited.")
    assert wiki.update(store).written == [pages.path_of(other)] and "H20" in page.read_text()
    journal_notes.note(results.caller, "It is fast.", [f"[task {other}]"])
    in_passing()
    mine = store.journal.folder / "wiki/mine.md"
    mine.write_text("By hand.")
    journal_notes.retract(results.caller, "It was warm.", other)
    in_passing()
    assert mine.exists() and not (mine.parent / pages.path_of(other)).exists()
    mine.unlink()
    walk(mine.parent)
    monkeypatch.setattr(wiki, "UNASKED", 1)
    shutil.rmtree(mine.parent)
    assert wiki.update(store, in_passing=True) is None and wiki.update(store).written


def test_a_task_that_ends_and_a_note_get_their_pages_unasked(results):
    task, folder = results.new().id, results.store.journal.folder / "wiki"
    results.forge.prepare("task", "abandon", task, "--reason", "No time.")
    assert "No time." in walk(folder)[pages.path_of(task)]
    note = journal_notes.note(results.caller, "Leave time.", [f"[task {results.measured()}]"]).id
    assert pages.path_of(note) in walk(folder) and not git(folder, "status", "--porcelain")


def test_a_task_neither_waits_for_the_wiki_nor_fails_with_it(results, monkeypatch):
    store, said = results.store, []
    progress = SimpleNamespace(step=said.append)
    monkeypatch.setattr(pages, "index_pages", lambda _: 1 / 0)
    results.measured()
    with locked(store.lock("whole-wiki")):
        upkeep.commit(store, "One", progress)
    assert not said and not git(store.journal.folder, "status", "--porcelain")
    results.measured()
    upkeep.commit(store, "Two", progress)
    assert "not updated" in said[0] and not git(store.journal.folder, "status", "--porcelain")


def test_two_clones_merge_with_no_conflict_and_the_next_update_mends_the_pages(results, tmp_path):
    ours, waiting = results.store, results.new().id
    results.measured()
    upkeep.commit(ours, "First", Progress())
    git(tmp_path, "clone", "--quiet", str(ours.journal.folder), "theirs")
    theirs = Store(tmp_path / "theirs", tmp_path / "scratch")
    theirs.append(waiting, PERSON, Moved("abandoned", "No time."))
    results.measured()
    for store in (ours, theirs):
        upkeep.commit(store, "Second", Progress())
    git(ours.journal.folder, "pull", "--no-rebase", "--no-edit", str(theirs.journal.folder), "main", env=AS_HARNESS)
    upkeep.commit(ours, "Merged", Progress())
    assert afresh(results).written == [] and pages.path_of(waiting) in walk(ours.journal.folder / "wiki")


def test_long_lists_come_in_pages_of_bounded_size_and_a_new_row_leaves_the_older_alone():
    cards = [pages.Card(f"t{n:07}", "", "", "A", "row", (), ()) for n in range(10_000)]
    made = dict(pages.list_pages(key := ("types", "code"), cards))
    assert max(text.count("\n") for text in made.values()) < 2 * pages.ROWS + 20
    assert sum(text.count("../tasks/") for text in made.values()) == len(cards)
    assert len(dict(pages.list_pages(key, cards[:-1])).items() - made.items()) == 1
    index = dict(pages.index_pages({("topics", str(n)): cards[:1] for n in range(350)}))
    for some, path in ((dict(pages.list_pages(key, cards[:350])), None), (index, "topics.md")):
        path, rows = path or list(some)[-1], 0
        while path:
            rows += some[path].count("\n| [")
            more = links(some[path].splitlines()[-1])[-1:] * ("[More]" in some[path])
            path = more and str(PurePosixPath(path).with_name(more[0]))
        assert rows == 350


@given(st.text("ab1 \n\\`*_[]()<>&|~#!-+=.:;/@$é中", min_size=1, max_size=20))
def test_any_words_stay_text(words):
    tokens = inline(pages.text(words))
    assert {token.type for token in tokens} <= {"text"}
    assert "".join(token.content for token in tokens) == " ".join(words.split())
