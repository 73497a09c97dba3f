"""`iforge weights`, with the real Hugging Face client against a hub on loopback."""

import hashlib
import json
import os
import random
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, snapshot_download
from support.forge import until

from inferforge.errors import BadInput, ForgeError
from inferforge.launch.node import Node
from inferforge.ops.caller import Caller
from inferforge.ops.weights import weights as operation
from inferforge.progress import Progress
from inferforge.tasks.life import Actor
from inferforge.tools import weights, weights_hub, weights_shelf
from inferforge.tools.weights import Choice, Source, pull

MODEL, COMMIT, TOKEN = "acme/tiny", "c0ffee" * 6 + "abcd", "not-a-real-token-12345"
BIG = "model.safetensors"
FILES = {"config.json": b"{}", BIG: random.Random(0).randbytes(50_000), "sub dir/模型.txt": b"x", "empty": b""}


class Hub(BaseHTTPRequestHandler):
    """Its server has `files`, each request in `asked`, and in `faults` what befalls each next request for BIG."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.asked.append((path.rpartition("/")[2], start, self.headers.get("Authorization")))
        if "mirrored" in path:
            self.reply(404)
        elif f"/{MODEL}/" not in path:
            self.reply(403 if "gated" in path else 404, X_Error_Code="GatedRepo" if "gated" in path else "RepoNotFound")
        elif not path.endswith("/revision/main") and COMMIT not in path:
            self.reply(404, X_Error_Code="RevisionNotFound")
        elif "/revision/" in path:
            self.reply(200, json.dumps({"id": MODEL, "sha": COMMIT}).encode())
        elif "/tree/" in path:
            self.reply(200, json.dumps([self.entry(name, data) for name, data in files.items()]).encode())
        else:
            data = files[name := path.partition(f"{COMMIT}/")[2]][start:]
            fault = self.server.faults.pop(0) if name == BIG and self.server.faults else None
            if isinstance(fault, threading.Event):
                fault.wait(200)
            body = {"cut": data[:20_000], "flip": data[::-1], "long": data * 9}.get(fault, data)
            length = max(len(data), len(body))
            self.reply(500) if fault == "down" else self.reply(206 if start else 200, body, length, ETag='"e"')

    do_HEAD = do_GET

    def entry(self, name, data):
        lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134} if name == BIG else None
        oid = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
        return {"type": "file", "path": name, "size": len(data), "oid": oid, "lfs": lfs}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked, server.faults = dict(FILES), [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_TOKEN": TOKEN}
        server.env |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        server.starts = lambda: [start for name, start, _ in server.asked if name == BIG]
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "DOWNLOAD_CHUNK_SIZE": 1000}
        for name, value in (
            settings | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": True}
        ).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(weights_hub, "PAUSE", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(weights, "CHUNK", 20_000)
    for name, data in (FILES | {".git/HEAD": b"hidden"}).items():
        (tmp_path / "my model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "my model" / name).write_bytes(data)
    return tmp_path / "my model"


def here(model=MODEL, revision=None, **choice):
    return pull(Source(str(model), revision), [], Choice(**choice), Progress()).places[0]


def content(path):
    return {str(each.relative_to(path)): each.read_bytes() for each in Path(path).rglob("*") if not each.is_dir()}


def test_a_branch_is_pinned_and_then_loads_offline_and_damage_is_repaired(hub):
    pulled = pull(Source(MODEL), [], Choice(), Progress())
    assert f"revision: {COMMIT}" in [*pulled.lines()][-1]
    for revision in (None, COMMIT):
        assert content(snapshot_download(MODEL, revision=revision, local_files_only=True)) == FILES
    assert here(revision=COMMIT).fetched == 0
    snapshot = Path(pulled.places[0].path)
    (snapshot / BIG).write_bytes(FILES[BIG][::-1])
    (snapshot / "config.json").write_bytes(b"[]")
    (snapshot / "empty").unlink()
    assert (here().repaired, content(snapshot)) == (["config.json", BIG], FILES)


def test_a_download_goes_on_where_it_was_cut_and_is_not_seen_before(hub, tmp_path):
    hub.faults = ["cut"] + ["down"] * weights_hub.TRIES
    with pytest.raises(ForgeError, match="What has arrived is kept"):
        here()
    assert not [*tmp_path.glob("hub/*/snapshots/*")]
    landing = here()
    assert (landing.fetched, hub.starts()[-1], content(landing.path)) == (30_000, 20_000, FILES)


def test_wrong_bytes_are_fetched_again_and_never_kept(hub, tmp_path):
    hub.faults = ["flip"] * (weights_hub.TRIES + 1)
    with pytest.raises(ForgeError, match=f"{BIG} arrived with the wrong checksum"):
        here()
    assert FILES[BIG][::-1] not in content(tmp_path / "hub").values()
    assert content(here().path) == FILES


def test_a_file_that_goes_on_past_its_listed_size_is_cut_off(hub):
    hub.faults = ["long"] * weights_hub.TRIES
    with pytest.raises(ForgeError, match="longer than the 50,000 bytes"):
        here()


def test_a_listing_past_its_limit_is_refused_and_the_files_are_not_held_to_it(hub, monkeypatch):
    monkeypatch.setattr(weights_hub, "MAX_LISTING", 2000)
    assert content(here().path) == FILES
    hub.files["x" * 2000] = b""
    with pytest.raises(ForgeError, match="its answers are larger than"):
        here()


def test_a_file_too_large_for_plain_http_is_left_to_the_hubs_client(hub, monkeypatch):
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", 40_000)
    monkeypatch.setattr("huggingface_hub.file_download.http_get", lambda url, file, **_: file.write(FILES[BIG]))
    assert content(here(include=("*.safetensors",)).path) == {BIG: FILES[BIG]}
    assert hub.starts() == [0]  # its question about the file; the Xet transfer is what is scripted


def test_what_the_hub_refuses_or_should_not_say_is_explained(hub, tmp_path):
    for model, revision, choice, said in [
        ("acme/nope", None, {}, "shows no model"),
        ("not a name", None, {}, "shows no model"),
        ("acme/mirrored", None, {}, "Check both names"),
        ("acme/gated", None, {}, "Accept its terms"),
        (MODEL, "v9", {}, 'no revision "v9"'),
        (MODEL, None, {"include": ("*.gguf",)}, "no files to bring"),
    ]:
        with pytest.raises(ForgeError, match=said):
            here(model, revision, **choice)
    hub.files["../../escape"] = b"x"
    with pytest.raises(ForgeError, match="leaves the model's folder"):
        here()
    assert not (tmp_path / "hub").exists()


def test_a_token_goes_only_to_the_hub_that_it_is_for(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "the-nodes-own")
    for endpoint, token in ((hub.url, TOKEN), (f"{hub.url}/another", "the-nodes-own")):
        weights_hub.list_files(MODEL, None, weights_hub.Login(endpoint, TOKEN))
        assert hub.asked[-1][2] == f"Bearer {token}"


class Cutting(Progress):
    """Does something after the first chunk of BIG."""

    def __init__(self, act):
        self.act, self.chunks = act, 0

    def status(self, text):
        self.chunks += text.startswith("copying")
        if self.chunks == 2:
            self.act()


def test_a_copy_goes_on_where_it_was_cut_even_from_a_damaged_part(folder, tmp_path):
    def cut():
        raise KeyboardInterrupt

    for damage in (False, True):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        with pytest.raises(KeyboardInterrupt):
            pull(Source(str(folder)), [], Choice(include=(BIG,)), Cutting(cut))
        assert not [*tmp_path.glob("cache/**/snapshots/*")]
        [part] = tmp_path.glob("cache/**/*.incomplete")
        part.write_bytes(part.read_bytes()[:: -1 if damage else 1])
        landing = here(folder)
        assert (landing.fetched, content(landing.path)) == (30_003, FILES)


def test_a_changed_folder_is_a_new_version_that_shares_what_is_the_same(folder):
    first = here(folder)
    (folder / "config.json").unlink()
    (folder / "config.json").symlink_to("sub dir/模型.txt")
    second = here(folder, exclude=("sub dir/",))
    assert (second.fetched, content(first.path)) == (0, FILES)
    assert content(second.path) == {"config.json": b"x", BIG: FILES[BIG], "empty": b""}
    assert Path(here(folder / BIG).path).read_bytes() == FILES[BIG]


@pytest.mark.parametrize(("data", "said"), [(b"short", "has shrunk"), (FILES[BIG][::-1], "wrong checksum")], ids="ab")
def test_a_file_that_changes_while_it_is_copied_is_refused(folder, data, said):
    with pytest.raises(ForgeError, match=said):
        pull(Source(str(folder)), [], Choice(include=(BIG,)), Cutting(lambda: (folder / BIG).write_bytes(data)))


def test_nothing_is_copied_without_room_or_from_a_broken_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(weights_shelf, "SPARE", 1 << 60)
    with pytest.raises(ForgeError, match="its disk has"):
        here(folder)
    for target in (".", "missing"):
        (folder / "link").unlink(missing_ok=True)
        (folder / "link").symlink_to(target)
        with pytest.raises(BadInput, match="link is not a file or a folder"):
            here(folder)
    assert not content(tmp_path / "cache")


def test_many_copies_at_once_make_one_right_snapshot(folder):
    paths = weights_shelf.in_parallel(lambda _: here(folder).path, range(8), lambda _: None)
    assert (len({*paths}), content(paths[0])) == (1, FILES)


def test_a_nodes_download_outlives_its_driver_is_attached_to_and_leaves_no_token(hub, hosts, workspace, tmp_path):
    host, gate = hosts("gpu-1"), threading.Event()
    workspace.env |= hub.env | hosts.env
    setup = f"export HF_ENDPOINT={hub.url} HF_HUB_DISABLE_TELEMETRY=1"
    workspace("node", "add", "a", "--launcher=ssh", "--host=gpu-1", f"--folder={host.folder}", f"--setup={setup}")
    hub.faults = [gate]

    class Attached(Progress):
        def status(self, text):
            if "downloading" in text:
                gate.set()

    try:
        with workspace.start("weights", MODEL, "--node", "a") as driver:
            until(hub.starts)
            assert not [each for each in host.processes() if TOKEN in str((each.cmdline(), each.environ()))]
            driver.send_signal(signal.SIGKILL)
        host.cut()
        [landing] = pull(Source(MODEL), [host.node(setup=setup)], Choice(), Attached()).places
    finally:
        gate.set()
    assert landing.path == f"{host.home}/.cache/huggingface/hub/models--acme--tiny/snapshots/{COMMIT}"
    assert (content(landing.path), hub.starts(), len([*host.folder.glob("downloads/*")])) == (FILES, [0], 1)
    assert {token for name, _, token in hub.asked if name == BIG} == {f"Bearer {TOKEN}"}
    assert not [name for top in (host.home, tmp_path) for name, data in content(top).items() if TOKEN.encode() in data]


def test_a_node_with_no_hub_is_served_from_here_and_a_lost_node_holds_up_no_other(hub, hosts):
    host, lost = hosts("gpu-1"), Node("lost", "local", setup="echo no route >&2; false")
    pulled = pull(Source(MODEL), [lost, host.node(setup="export HF_HUB_OFFLINE=1")], Choice(via_here=True), Progress())
    good, bad = pulled.places
    assert (good.path.startswith(f"{host.home}/.cache/huggingface/"), content(good.path)) == (True, FILES)
    assert (bad.place, "no route" in bad.error) == ("lost", True)


def test_weights_are_not_left_in_a_container_that_ends_with_them(folder, tmp_path, monkeypatch):
    place = weights._Place("pod", weights._Here(), tmp_path, Progress(), is_passing=True)
    mounts = [SimpleNamespace(mountpoint="/")]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    with pytest.raises(ForgeError, match="is on no volume"):
        weights._shelf(place, Source(str(folder)))
    mounts.append(SimpleNamespace(mountpoint=str(tmp_path.resolve())))
    assert weights._shelf(place, Source(str(folder))) == tmp_path / "weights/my-model"


def test_a_tasks_pull_is_recorded_and_an_agent_gets_only_its_own_tasks_model(hub, workspace, folder):
    point = workspace.root / workspace.point()
    point.write_text(point.read_text().replace("{id: mock}", f"{{id: {MODEL}, revision: {COMMIT}}}"))
    task = workspace.task(
        "context: {point: point.yaml}\nscope: {may_change: {model.path: any}}\nverification: {serve: {kind: serving}}\n"
        "acceptance: [serve.output_throughput >= +5%]\nwaive: {correctness: a test, stability: a test}\n"
    )
    agent = Caller(Actor("agent", "a"), workspace.root, Progress(), task)
    [pulled] = operation(agent, task, None, [], Choice())
    assert content(pulled.places[0].path) == FILES
    [record] = agent.store.load(task).executions
    assert (record.command, record.code) == (f"iforge weights {task}", 0)
    assert COMMIT in agent.store.journal.blobs.get(record.output).decode()
    workspace("task", "set", task, f"model.path={folder}")
    for target, revision, said in [
        (MODEL, None, "no Task"),
        (os.fspath(folder), None, "no Task"),
        (task, "main", "Leave --revision out"),
        (task, None, "not an agent's to have copied"),
    ]:
        with pytest.raises(ForgeError, match=said):
            operation(agent, target, revision, [], Choice())
