"""The whole load generator against real sockets. Bounds on real clocks are one-sided."""

import ctypes
import itertools
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time

import msgspec
import pytest
import trustme

from inferforge.load import pool
from inferforge.load.ask import Reply, ask
from inferforge.load.bench import bench
from inferforge.load.endpoint import Endpoint, call
from inferforge.progress import Progress

from .wire import (
    DONE,
    HANG_UP,
    HEAD,
    chunk,
    delta,
    event,
    healthy,
    refusing,
    serve,
    shared_words,
    streamed,
    tokens,
    usage,
    whole,
    workload,
)

TOKEN = delta(content="a")


@pytest.fixture(params=["lane", "transport"])
def either_reader(request, monkeypatch):
    """Plain connections are read by the lane on Linux, and elsewhere by their transports."""
    monkeypatch.setattr(pool, "AVAILABLE", pool.AVAILABLE and request.param == "lane")


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


def slowly(items, gap=0.002):
    for item in items:
        yield item
        time.sleep(gap)


@pytest.mark.parametrize(("api", "path"), [("chat", "/chat/completions"), ("completions", "/completions")])
def test_requests_are_greedy_streams_on_one_kept_connection(api, path, either_reader):
    with serve(lambda request: slowly(healthy(request))) as server:
        endpoint = server.endpoint(url=f"{server.url}/team/v1/", api=api)
        report = bench(endpoint, workload(output_len=12, warmup=1))
    assert (report.metrics["output_tokens"], report.metrics["input_tokens"], report.errors) == (48, 64, {})
    assert [request.body["max_tokens"] for request in server.requests] == [8, 12, 12, 12, 12]
    assert {(request.path, request.connection) for request in server.requests} == {(f"/team/v1{path}", 1)}
    expected = {"model": "m", "temperature": 0, "stream": True, "ignore_eos": True}
    assert server.requests[0].body.items() >= expected.items()


def test_tokens_are_timed_as_they_arrive(either_reader):
    def script(_):
        yield delta(role="assistant", content="")
        time.sleep(0.1)
        yield from slowly([delta(reasoning_content="a")] * 5, 0.02)
        yield from slowly([TOKEN] * 5, 0.02)
        yield delta("length")

    with serve(lambda request: streamed(script(request))) as server:
        metrics = bench(server.endpoint(), workload(requests=1, output_len=10)).metrics
    assert metrics["output_tokens"] == 10
    assert metrics["ttft.p50"] >= 100 and metrics["ttfa.p50"] >= 200 and metrics["e2e.p50"] >= 300


@pytest.mark.parametrize("size", [1, 7, 64])
def test_a_response_in_arbitrary_pieces_reads_the_same(size, either_reader):
    wire = b"".join(streamed([delta(content=" 你"), b": ping\r\n\r\n", delta(content="好 "), delta("stop"), DONE]))
    with serve(lambda _: slowly((wire[i : i + size] for i in range(0, len(wire), size)), 0.0002)) as server:
        assert ask(server.endpoint(), ["q"], max_tokens=8, concurrency=1) == [Reply(" 你好 ", "", None, "stop")]
        assert bench(server.endpoint(), workload(requests=1)).metrics["output_tokens"] == 2


@pytest.mark.parametrize(
    ("response", "error"),
    [
        (list(streamed([TOKEN, TOKEN, event(error={"message": "x"}), DONE])), "error in the stream: x"),
        (list(streamed([])), "the reply was empty"),
        ([HEAD, chunk(TOKEN), chunk(TOKEN), HANG_UP], "the connection was cut in the middle of the reply"),
        ([HANG_UP], "the server closed the connection without answering"),
        (whole(500, {"error": {"message": "out of\n\x1b[31mmemory"}}), "HTTP 500: out of ?[31mmemory"),
        (whole(302, b""), "HTTP 302"),
        ([b"SSH-2.0-x\r\n"], "the reply is not valid HTTP"),
    ],
)
def test_a_failed_request_is_reported_and_the_next_goes_on(response, error, either_reader):
    with serve(lambda r: slowly(response) if r.prompt == server.requests[0].prompt else healthy(r)) as server:
        report = bench(server.endpoint(), workload())
    assert report.requests.ok == [False, True, True, True]
    assert [message.startswith(error) for message in report.errors] == [True]


@pytest.mark.parametrize(
    "script",
    [
        lambda request: [b"HTTP/1.0 200 OK\r\n\r\n", *list(tokens(request))[:-1], HANG_UP],
        lambda request: [HEAD, *map(chunk, tokens(request))],
        lambda request: [b"HTTP/1.1 100 Continue\r\n\r\n", *healthy(request)],
        lambda _: whole(200, {"choices": [{"message": {"content": "a"}, "finish_reason": "length"}]}),
    ],
    ids=["ended by closing", "left open after DONE", "after 100 Continue", "not streamed"],
)
def test_other_ways_to_frame_a_reply_succeed(script):
    with serve(script) as server:
        assert bench(server.endpoint(), workload(requests=2)).requests.ok == [True, True]


def test_the_server_sees_all_256_requests_at_once():
    everyone = threading.Barrier(256, timeout=60)
    with serve(lambda request: (everyone.wait(), healthy(request))[1]) as server:
        report = bench(server.endpoint(), workload(concurrency=256, requests=512))
    assert (report.errors, report.client.peak_concurrency, len(server.sockets)) == ({}, 256, 256)


def test_waiting_behind_the_cap_counts_as_latency():
    with serve(lambda request: (time.sleep(0.05), healthy(request))[1]) as server:
        report = bench(server.endpoint(), traffic := workload(rate=1000, requests=8))
    assert report.requests.scheduled == pytest.approx([1000 * at for at in traffic.arrivals()], abs=0.01)
    assert report.metrics["ttft.max"] >= 8 * 50 - report.requests.scheduled[-1]
    assert report.client.peak_concurrency == 1
    assert any("cap was reached" in note for note in report.notes)


def test_at_a_rate_requests_neither_wait_for_replies_nor_leave_early():
    everyone = threading.Barrier(20, timeout=60)
    with serve(lambda request: (everyone.wait(), healthy(request))[1]) as server:
        report = bench(server.endpoint(), workload(rate=100, concurrency=None, requests=20))
    assert (report.errors, report.client.peak_concurrency) == ({}, 20)
    assert all(sent >= due for sent, due in zip(report.requests.sent, report.requests.scheduled, strict=True))


def test_replaying_a_seed_is_caught_as_a_warm_cache_and_a_new_seed_is_not():
    seen = [""]

    def caching(request):
        cached = max(shared_words(request.prompt, earlier) for earlier in seen)
        seen.append(request.prompt)
        return streamed(tokens(request, cached=cached))

    with serve(caching) as server:
        first, again, fresh = (
            bench(server.endpoint(), workload(input_len=200, cache_reuse=0.5, warmup=1, seed=seed))
            for seed in (1, 1, 2)
        )
    assert [report.metrics["cache_hit_rate"] for report in (first, again, fresh)] == pytest.approx(
        [0.5, 1, 0.5], abs=0.01
    )
    assert ["cache was warm" in "".join(r.problems) for r in (first, again, fresh)] == [False, True, False]


def test_a_server_that_ignores_ignore_eos_voids_the_run():
    with serve(lambda request: streamed(tokens(request, 7))) as server:
        report = bench(server.endpoint(), workload(output_len=128))
    assert report.metrics["output_tokens"] == 28
    assert any("7.0 tokens where 128" in problem for problem in report.problems)


def test_a_server_that_rejects_ignore_eos_gets_a_hint_that_works():
    refusal = whole(422, {"detail": "Unexpected fields in the request: {'ignore_eos'}"})
    with serve(lambda request: refusal if "ignore_eos" in request.body else healthy(request)) as server:
        assert "--no-ignore-eos" in bench(server.endpoint(), workload()).notes[0]
        assert bench(server.endpoint(), workload(ignore_eos=False)).errors == {}


def test_a_client_that_is_starved_of_time_says_so():
    class Hog(Progress):
        def status(self, text):
            ctypes.PyDLL(None).usleep(300_000)  # holds the interpreter's lock throughout
            self.calls += 1

        calls = 0

    def script(request):
        while hog.calls < 5:
            yield delta(reasoning="a")
            time.sleep(0.005)
        yield from tokens(request)

    hog = Hog()
    with serve(lambda request: streamed(script(request))) as server:
        report = bench(server.endpoint(), workload(requests=1, output_len=2000), progress=hog)
    assert report.client.stalled_seconds > 0.2
    assert any("client was saturated" in problem for problem in report.problems)


def test_https_is_verified_kept_alive_and_its_handshake_is_not_timed(tls):
    greeted = []

    def greet():
        time.sleep(0.3)
        greeted.append(time.perf_counter())

    with serve(tls=tls, greet=greet) as server:
        report = bench(server.endpoint(), workload(concurrency=2, requests=6))
        since_handshakes = time.perf_counter() - max(greeted)
    assert (report.errors, len(greeted)) == ({}, 2)
    assert report.seconds <= since_handshakes


def test_an_untrusted_certificate_is_refused(tls, tmp_path):
    with serve(lambda _: whole(200, b"ok"), tls) as server:
        assert call(server.endpoint(), "/health") == (200, b"ok")
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        [error] = bench(server.endpoint(), workload()).errors
    assert "certificate is not trusted" in error and "SSL_CERT_FILE" in error
    assert len(server.requests) == 1


def test_the_api_key_is_sent_and_never_repeated():
    with serve(lambda request: whole(401, {"error": "." * 370 + request.headers["Authorization"]})) as server:
        endpoint = server.endpoint(api_key="sk-secret-" + "7" * 40)
        report = bench(endpoint, workload())
        replies = ask(endpoint, ["q"], max_tokens=1, concurrency=1)
    assert server.requests[0].headers["Authorization"] == f"Bearer {endpoint.api_key}"
    assert "sk-" not in f"{msgspec.json.encode(report)} {replies} {endpoint} {endpoint.__rich_repr__()}"
    assert "API key" in report.notes[0]


@pytest.mark.parametrize("secure", [False, True])
def test_a_connection_closed_between_requests_is_not_a_failure(secure, tls):
    with serve(lambda request: [*healthy(request), HANG_UP], tls if secure else None) as server:
        report = bench(server.endpoint(), workload(requests=10))
    assert (report.errors, len(server.requests)) == ({}, 10)


def test_at_a_rate_idle_connections_that_the_server_closes_are_replaced_ahead_of_need():
    class CloseSpares(Progress):
        def status(self, text):
            if text.startswith("requests: 1/") and not closed:
                closed.extend(server.sockets)
                for sock in closed:
                    sock.shutdown(socket.SHUT_RDWR)
            elif closed and len(server.sockets) > len(closed):
                raise LookupError

    closed = []
    with serve() as server, pytest.raises(LookupError):
        bench(server.endpoint(), workload(rate=0.001, requests=2), progress=CloseSpares())
    assert len(server.requests) == 1


def test_a_dead_server_fails_at_once_whatever_the_schedule():
    with refusing() as url:
        report = bench(Endpoint(url=url), workload(rate=0.01, requests=1000, warmup=1))
    assert report.errors == {f"cannot connect to {url}: connection refused": 1000}


@pytest.mark.parametrize(
    "response",
    [list, lambda: [HEAD, chunk(TOKEN)], lambda: slowly(streamed(itertools.repeat(b": ping\n\n")), 0.02)],
    ids=["mute", "stalled", "only pings"],
)
def test_a_silent_server_costs_two_timeouts_not_one_for_each_request(response):
    with serve(lambda _: response()) as server:
        report = bench(server.endpoint(timeout=0.2), workload(requests=1000))
    assert report.errors == {"timed out: no output for 0.2 s": 1000}
    assert len(server.requests) <= 2


@pytest.mark.parametrize(
    ("start", "forever", "error"),
    [
        (HEAD, chunk(TOKEN), "far beyond max_tokens"),
        (HEAD, chunk(usage(1, 1)), "far beyond max_tokens"),
        (HEAD, chunk(b"x" * 50_000), "more than 1 MiB"),
        (HEAD, chunk(b": %s\n\n" % (b"x" * 50_000)), "the reply is larger than"),
        (b"HTTP/1.1 200 OK\r\nX: ", b"x" * 50_000, "the reply is larger than"),
        (b"HTTP/1.1 500 X\r\n\r\n", b"x" * 50_000, "HTTP 500: xxx"),
    ],
    ids=["tokens", "events", "line", "comments", "header", "error"],
)
def test_an_endless_reply_is_refused(start, forever, error):
    with serve(lambda _: slowly(itertools.chain([start], itertools.repeat(forever)), 0.0002)) as server:
        report = bench(server.endpoint(), workload(requests=1000))
    [(message, count)] = report.errors.items()
    assert (error in message, len(message) <= 400, count) == (True, True, 1000)


def test_an_exception_from_progress_aborts_and_hangs_up():
    class Abort(Progress):
        def status(self, text):
            if server.requests and "0 in flight" not in text:
                raise LookupError(text)

    with serve(lambda _: [HEAD]) as server:
        with pytest.raises(LookupError, match="requests: 0/4, 1 in flight"):
            bench(server.endpoint(), workload(), progress=Abort())
        assert server.closed.acquire(timeout=30)


PROGRAM = """
import resource, signal, sys
from inferforge.errors import ForgeError
from inferforge.load.ask import ask
from inferforge.load.endpoint import Endpoint
signal.signal(signal.SIGINT, signal.default_int_handler)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, int(sys.argv[2])))
try:
    print({r.error for r in ask(Endpoint(url=sys.argv[1]), ["q"] * 100, max_tokens=1, concurrency=100)})
except KeyboardInterrupt:
    print("interrupted", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
except ForgeError as error:
    print(error)
"""


def start_program(url, most_files=256):
    command = [sys.executable, "-W", "error", "-c", PROGRAM, url, str(most_files)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_ctrl_c_raises_keyboard_interrupt_and_prints_nothing():
    asked = threading.Event()
    with serve(lambda _: (asked.set(), [HEAD])[1]) as server, start_program(server.url) as program:
        assert asked.wait(60)
        program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=60)[0] == "interrupted True\n"


@pytest.mark.parametrize(("most_files", "expected"), [(256, "{None}"), (64, "limit of 64 open files")])
def test_the_limit_on_open_files_is_raised_or_explained(most_files, expected):
    with serve() as server, start_program(server.url, most_files) as program:
        assert expected in program.communicate(timeout=60)[0]


def test_answers_come_in_prompt_order_and_an_empty_one_is_no_error():
    def script(request):
        if request.prompt == "fail":
            return whole(500, b"no")
        time.sleep(0.05 * (request.prompt == "slow"))
        return streamed([delta(reasoning="hm"), delta("stop", content=request.prompt.strip()), DONE])

    with serve(script) as server:
        replies = ask(server.endpoint(), ["slow", " ", "fail"], max_tokens=9, concurrency=3)
        assert ask(server.endpoint(), [], max_tokens=9, concurrency=3) == []
    assert replies == [
        Reply("slow", "hm", None, "stop"),
        Reply("", "hm", None, "stop"),
        Reply("", "", "HTTP 500: no", None),
    ]
    assert not any("ignore_eos" in request.body for request in server.requests)
