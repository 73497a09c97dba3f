import itertools
import subprocess
import sys
import time

import pytest

from inferforge.errors import BadInput, ForgeError
from inferforge.load.endpoint import Endpoint, Unreachable, call, parse_url, served_model

from .wire import HANG_UP, refusing, serve, whole


@pytest.mark.parametrize(
    ("typed", "root", "api_root"),
    [
        ("localhost:8000", "http://localhost:8000", "/v1"),
        (" http://h:1/ ", "http://h:1", "/v1"),
        ("https://h/v1/", "https://h", "/v1"),
        ("h:1/v1/chat/completions", "http://h:1", "/v1"),
        ("[::1]:1/a/b/v1/completions", "http://[::1]:1/a/b", "/a/b/v1"),
        ("h/a b", "http://h/a%20b", "/a%20b/v1"),
        ("h/openai/chat/completions", "http://h/openai", "/openai"),
    ],
)
def test_urls_are_read_as_people_type_them(typed, root, api_root):
    assert (str(parse_url(typed)), parse_url(typed).api_root) == (root, api_root)


@pytest.mark.parametrize(
    "settings",
    [
        *({"url": url} for url in ("", "ftp://h", "h:port", "h:99999", "a b:1", "http://u:secret@h", "h?k=secret")),
        {"api_key": "secret\n"},
        {"timeout": float("nan")},
        {"api": "embeddings"},
    ],
)
def test_bad_settings_are_refused_without_repeating_secrets(settings):
    with pytest.raises(BadInput) as caught:
        Endpoint(**{"url": "h"} | settings)
    assert caught.value.at == tuple(settings) and "secret" not in str(caught.value)


def test_a_call_goes_to_the_root_and_follows_no_proxy_or_redirect(monkeypatch):
    moved = [b"HTTP/1.1 307 X\r\nLocation: /elsewhere\r\nContent-Length: 2\r\n\r\nno"]
    with refusing() as proxy, serve(lambda _: moved) as server:
        monkeypatch.setenv("http_proxy", proxy)
        endpoint = server.endpoint(url=f"{server.url}/a/v1", api_key="k")
        assert call(endpoint, "/flush_cache?timeout=60", method="POST") == (307, b"no")
    [request] = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/a/flush_cache?timeout=60", "Bearer k")


def trickle():
    yield b"HTTP/1.1 200 OK\r\n\r\n"
    while True:
        yield b"x"
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("response", "timeout", "reason"),
    [
        (list, 0.2, "timed out"),
        (trickle, 0.2, "timed out"),
        (lambda: itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b"x" * 65536)), 60, "16 MiB"),
        (lambda: [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nx", HANG_UP], 60, "cut short"),
    ],
)
def test_a_call_without_a_whole_answer_is_unreachable(response, timeout, reason):
    with serve(lambda _: response()) as server, pytest.raises(Unreachable, match=reason):
        call(server.endpoint(), "/x", timeout=timeout)


def test_a_closed_port_is_unreachable():
    with refusing() as url, pytest.raises(Unreachable, match="connection refused"):
        call(Endpoint(url=url), "/x")


def test_the_served_model_is_the_first_listed():
    with serve(lambda _: whole(200, {"data": [{"id": "a"}, {"id": "b"}]})) as server:
        assert (served_model(server.endpoint()), server.requests[0].path) == ("a", "/v1/models")


@pytest.mark.parametrize("response", [whole(404, b""), whole(200, {"data": []}), whole(200, b"<html>")])
def test_no_listed_model_says_to_pass_one(response):
    with serve(lambda _: response) as server, pytest.raises(ForgeError) as caught:
        served_model(server.endpoint())
    assert "--model" in caught.value.hint


def test_describing_traffic_imports_nothing_heavy():
    code = "import sys, inferforge.load.endpoint, inferforge.load.workload; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "uvloop", "tokenizers", "asyncio", "ssl"} & set(modules)
