import json
import math
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forge import until
from support.installed import from_conda_forge

from inferforge.errors import BadInput
from inferforge.nodes.printed import parse
from inferforge.ops import monitoring
from inferforge.production import series
from inferforge.production.gauges import Source, between, scrape
from inferforge.production.scraping import Page
from inferforge.production.watch import judge, verdict
from inferforge.progress import Progress
from inferforge.tools.monitor import observe

CHAT = 'method="POST",path="/v1/chat/completions"'


def over(engines, work):
    source = Source([each.url for each in engines])
    before = scrape(source)
    work()
    return between(before, scrape(source))


def states(figures, *watch, control=None):
    return [each.state for each in judge(watch, figures, control)]


def since_start(**pages):
    """The figures of ten seconds in which servers came to show these pages."""
    after = {name: Page(10, parse(text.encode(), series.NAMES)) for name, text in pages.items()}
    return between(dict.fromkeys(pages, Page(0, [])), after)


def histogram(seconds, edges, name="sglang:time_to_first_token_seconds"):
    lines = [f'{name}_bucket{{le="{edge}"}} {sum(s <= float(edge) for s in seconds)}' for edge in (*edges, "+Inf")]
    return "\n".join([*lines, f"{name}_sum {sum(seconds)}", f"{name}_count {len(seconds)}", ""])


def test_replicas_add_up_and_only_the_span_counts(engines):
    one, two = pair = engines(2)
    one.serve(500, ttft=5)

    def work():
        one.serve(90)
        two.serve(6, ttft=0.5)
        two.serve(3, status=503)
        two.serve(1, status=400)
        two.answers.labels("/health", "GET", 503).inc(50)
        for each, waiting, used in ((one, 3, 0.2), (two, 4, 0.7)):
            each.queue.set(waiting)
            each.kv.set(used)

    figures = over(pair, work)
    wanted = {"requests": 100, "error_rate": 0.03, "output_tokens": 960, "queue": 7, "kv_usage": 0.7, "restarts": 0}
    wanted |= {"server_cache_hit_rate": 0.5, "ttft.mean": 171.875, "output_throughput": 960 / figures.seconds}
    assert {name: figures.values[name] for name in wanted} == pytest.approx(wanted)
    assert (figures.buckets["ttft.p50"], figures.buckets["ttft.p99"]) == ((100, 200), (400, 800))
    assert figures.values["e2e.p99"] is None


def test_an_idle_service_proves_nothing(engine):
    engine.serve(10)
    figures = over([engine], lambda: None)
    assert states(figures, "ttft.p99 <= 1s", "error_rate <= 1%", "queue <= 0") == ["unknown", "unknown", "holds"]
    assert verdict([]) == "unknown"


def test_a_restart_gives_what_came_after_it_and_lets_nothing_hold(engine):
    engine.serve(100)
    figures = over([engine], lambda: (engine.restart(), engine.serve(7, ttft=0.3)))
    assert (figures.values["requests"], figures.buckets["ttft.p99"]) == (7, (200, 400))
    watch = "ttft.p99 <= 2s", "ttft.p99 <= 100ms", "restarts <= 0", "requests >= 50"
    assert states(figures, *watch) == ["unknown", "broken", "broken", "unknown"]


def test_a_restart_is_noticed_even_if_the_new_counts_are_higher():
    def page(at, started, count):
        text = f"sglang:startup_time_seconds {started}\nsglang:num_requests_total {count}"
        return {"a": Page(at, parse(text.encode(), series.NAMES))}

    values = between(page(0, 31.5, 5), page(9, 29.0, 8)).values
    assert (values["restarts"], values["requests"]) == (1, 8)


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ((404, {}, b""), "--enable-metrics"),
        ((200, {}, b"<html>Sign in</html>"), "no metrics of SGLang"),
        ((200, {}, b"sglang:num_requests_total NaN"), "cannot be read"),
        ((200, {}, b'sglang:queue_time_seconds_bucket{le="x"} 1'), "cannot be read"),
        ((200, {}, b'sglang:num_requests_total{a="\xff 1'), "cannot be read"),
        ((200, {"content-length": 99}, b"sglang:num_requests_total 1"), "cut short"),
    ],
)
def test_one_replica_that_cannot_be_read_lets_nothing_hold(engines, answer, why):
    good, bad = pair = engines(2)
    bad.instead = answer
    (ruling,) = judge(["error_rate <= 0"], over(pair, lambda: good.serve(50)))
    assert (ruling.state, ruling.value) == ("unknown", 0)
    assert why in ruling.why


def test_a_key_comes_from_the_environment_and_follows_no_redirect(engines, monkeypatch):
    first, other = engines(2)
    first.instead, source = (307, {"location": f"{other.url}/metrics"}, b""), Source([first.url], key_env="METRICS")
    with pytest.raises(BadInput, match="METRICS is not set"):
        scrape(source)
    monkeypatch.setenv("METRICS", "open-sesame\n")
    assert "HTTP 307" in scrape(source)[first.url].problem
    assert (first.asked, other.asked) == ([("/metrics", "Bearer open-sesame")], [])


@pytest.mark.parametrize(
    ("ttft", "watch", "state"),
    [
        (0.5, "ttft.p99 <= 800ms", "holds"),
        (0.5, "ttft.p99 < 800ms", "unknown"),
        (0.79, "ttft.p50 <= 700ms", "unknown"),  # the estimate is 600
        (0.5, "ttft.p99 <= 400ms", "broken"),
        (1.5, "ttft.p99 <= 1.1s", "broken"),
        (60, "ttft.p99 <= 30s", "unknown"),  # the estimate is 2 s
        (60, "ttft.p99 <= 2s", "broken"),
        (60, "ttft.mean <= 30s", "broken"),
    ],
)
def test_a_percentile_is_judged_by_its_bucket(ttft, watch, state):
    assert states(since_start(a=histogram([ttft] * 10, (0.4, 0.8, 1.1, 2))), watch) == [state]


def test_a_signed_percent_compares_the_canary_with_the_control():
    fast, usual, same, slow = (since_start(a=histogram([s] * 9, (0.1, 0.2, 0.4, 0.8))) for s in (0.05, 0.11, 0.19, 0.5))
    watch = "ttft.p99 <= +10%", "ttft.mean <= +10%"
    assert states(fast, *watch, control=usual) == ["holds", "holds"]
    assert states(same, *watch, control=usual) == ["unknown", "broken"]
    assert states(slow, *watch, control=usual) == ["broken", "broken"]
    assert states(fast, *watch) == ["unknown", "unknown"]


REPLICA = st.tuples(
    st.lists(st.integers(1, 3000), min_size=1, max_size=30), st.lists(st.sampled_from([0.1, 0.4, 1, 2]), unique=True)
)


@given(st.lists(REPLICA, min_size=1, max_size=3), st.sampled_from([50, 90, 99]), st.sampled_from([100, 400, 700, 2000]))
def test_whatever_the_buckets_a_ruling_never_contradicts_the_requests(replicas, percent, limit):
    pages = {f"r{n}": histogram([ms / 1000 for ms in times], edges) for n, (times, edges) in enumerate(replicas)}
    times = sorted(ms for each, _ in replicas for ms in each)
    truth = "holds" if times[math.ceil(percent * len(times) / 100) - 1] <= limit else "broken"
    assert states(since_start(**pages), f"ttft.p{percent} <= {limit}ms")[0] in (truth, "unknown")


def test_a_routers_failures_leave_out_its_health_probes():
    def router(succeeded, refused, streaming="false"):
        return (
            f"smg_http_request_duration_seconds_count{{{CHAT}}} 10\n"
            f'smg_http_responses_total{{status_code="503"}} {refused}\n'
            f'smg_router_requests_total{{streaming="{streaming}"}} 10\n'
        ) + histogram([0.3] * succeeded, [0.5], "smg_router_request_duration_seconds")

    assert since_start(r=router(10, 4)).values["error_rate"] == 0
    assert since_start(r=router(7, 7)).values["error_rate"] == 0.3
    assert since_start(r=router(10, 0)).values["e2e.mean"] == pytest.approx(300)
    assert since_start(r=router(10, 0, "true")).values["e2e.mean"] is None  # it would be the time to the headers


def test_a_request_counts_once_across_prefill_and_decode_and_ranks():
    def worker(kind, tokens):
        ranks = (f'sglang:num_queue_reqs{{dp_rank="{dp}",tp_rank="{tp}"}} 2\n' for dp in (0, 1) for tp in (0, 1))
        counted = f'sglang:num_requests_total{{engine_type="{kind}"}} 5\nsglang:generation_tokens_total {tokens}\n'
        return counted + "".join(ranks)

    values = since_start(p=worker("prefill", 5), d=worker("decode", 80)).values
    assert [values[name] for name in ("requests", "output_tokens", "queue", "error_rate")] == [5, 80, 8, None]


def test_vllm_and_llamacpp_give_what_they_have():
    vllm = since_start(
        a='http_requests_total{handler="/v1/completions",method="POST",status="2xx"} 10\n'
        'vllm:request_success_total{finished_reason="error"} 2\nvllm:num_preemptions_total 3\n'
        'vllm:kv_cache_usage_perc{engine="0"} 0.4\n'
    ).values
    assert [vllm[name] for name in ("error_rate", "retractions", "kv_usage")] == [0.2, 3, 0.4]
    llama = since_start(a="llamacpp:tokens_predicted_total 24\nllamacpp:requests_deferred 1\n").values
    assert [llama[name] for name in ("output_throughput", "queue", "requests", "ttft.p99")] == [2.4, 1, None, None]


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ({"watch": ["ttft.p99 <= 1s", "ttft.p98 <= 1s"]}, r'forge.yaml:7: unknown metric "ttft.p98"'),
        ({"watch": ["output_throughput >= -5%"]}, "follows its share of the traffic"),
        ({"watch": ["geomean(ttft.p99) <= 1s"]}, "a limit on one figure"),
        ({"prometheus": "http://127.0.0.1:1"}, "prometheus and selector go together"),
    ],
)
def test_a_watch_is_checked_when_it_is_used(oncall, chat, message):
    oncall.declare(**chat)
    with pytest.raises(BadInput, match=message):
        monitoring.monitor(oncall.person, monitoring.Look("chat"))


def test_a_real_prometheus_gives_the_figures_that_its_targets_do(engines, tmp_path):
    program = from_conda_forge("prometheus", "prometheus=2.34") / "prometheus"
    one, two, foreign = all_three = engines(3)
    for each in all_three:
        each.serve(30, ttft=3)

    def job(name, *its):  # a Kubernetes ServiceMonitor adds such a label, which hides SGLang's own
        targets = [{"targets": [each.url.removeprefix("http://") for each in its], "labels": {"endpoint": "http"}}]
        return {"job_name": name, "scrape_interval": "250ms", "static_configs": targets}

    def is_whole(pages):
        return [page.problem for page in pages.values()] == ["", ""]

    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job("chat", one, two), job("other", foreign)]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    source = Source(prometheus=address, selector='{job="chat"}')
    argv = [program, "--config.file=config", f"--web.listen-address={address}", "--log.level=error"]
    with subprocess.Popen(argv, cwd=tmp_path) as server:
        try:
            before = until(lambda: is_whole(now := scrape(source)) and now)
            direct = over([one, two], lambda: (one.serve(48), two.serve(2, status=500), foreign.serve(9)))

            def caught_up():
                seen = between(before, scrape(source))
                return not seen.gaps and all(seen.values[name] == pytest.approx(direct.values[name]) for name in same)

            same = "requests", "error_rate", "ttft.p99", "ttft.mean", "output_tokens", "server_cache_hit_rate"
            assert direct.values["error_rate"] == 0.04
            until(caught_up)
            assert len(observe(source, 3600, None, Progress())) == 2  # it goes back no further than its records
            two.instead = 500, {}, b""
            until(lambda: "cannot scrape it" in str(between(before, scrape(source)).gaps))
            for selector, why in (('job="nobody"', "none of its targets"), ("job=chat", "parse error")):
                assert why in scrape(source._replace(selector=selector))[f"http://{address}"].problem
        finally:
            server.kill()
