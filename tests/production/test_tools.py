import io
import os
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferforge.errors import BadInput, ForgeError
from inferforge.ops import signals
from inferforge.ops.monitoring import Look, diagnose, monitor
from inferforge.production.gauges import Source, scrape
from inferforge.tools import engine_logs
from inferforge.tools.diagnose import diagnosed

RANK_0 = """\
[2026-03-01 10:00:01 TP0] Decode batch, #running-req: 90, #token: 7000, token usage: 0.99, #queue-req: 41
[2026-03-01 10:00:02] Receive: obj=GenerateReqInput(text='my diagnosis is private; what is a CUDA error?')
[2026-03-01 10:00:03 TP0] KV cache pool is full. Retract requests. #retracted_reqs: 2
[2026-03-01 10:05:09 TP0] Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)
[rank0]:[E301 10:10:09.1 ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)
[2026-03-01 10:10:10] DetokenizerManager hit an exception: Traceback (most recent call last):
ValueError: cannot decode 'my diagnosis is private' with api_key=hunter2hunter2
"""
RANK_1 = """\
[2026-03-01 10:00:09 DP0 TP1] Scheduler hit an exception: Traceback (most recent call last):
  File "scheduler.py", line 1, in run_batch
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
"""
SOON = "0.01s"


def kinds(seen):
    return [each.kind for each in getattr(seen, "report", seen).findings]


def test_monitor_exits_by_its_verdict(oncall, engine):
    oncall.declare(metrics=engine.url, watch=["ttft.p99 <= 400ms", "e2e.mean <= +5%"])
    assert monitor(oncall.person, Look("chat", SOON)).code == 3
    engine.on_scrape = lambda: engine.serve(5)
    seen = monitor(oncall.person, Look("chat", "0.03s", "0.01s"))
    assert (seen.code, seen.report.metrics["requests"], len(oncall.said)) == (0, 15, 3)
    assert "only a Release judges it" in seen.lines[-1]
    broken = oncall.forge.json("monitor", engine.url, "--for", SOON, "--watch", "ttft.p99 <= 100ms", code=1)
    assert (broken["verdict"], broken["buckets"]["ttft.p99"]) == ("broken", [100, 200])
    assert {path for path, _ in engine.asked} == {"/metrics"}


def test_a_server_that_does_not_answer_is_not_waited_for(oncall, engine):
    engine.instead = 404, {}, b""
    seen = monitor(oncall.person, Look(f"{engine.url}/flush_cache", "20h"))
    assert (seen.code, engine.asked) == (3, [("/flush_cache/metrics", None)])


@pytest.mark.parametrize(
    ("look", "message"),
    [
        (Look("caht"), 'Did you mean "chat"'),
        (Look("chat"), "does not say where its metrics are"),
        (Look("127.0.0.1:1", "2d"), "at most 1,440 minutes"),
        (Look("127.0.0.1:1", "1h", "1s"), "at most 240"),
        (Look("127.0.0.1:1", watch=["ttft.p99 <= +5%"]), "needs a canary"),
        (Look("http://ann:hunter2@127.0.0.1:1"), "cannot carry a user name"),
    ],
)
def test_bad_input_is_refused(oncall, look, message):
    with pytest.raises(BadInput, match=message):
        monitor(oncall.person, look)


def test_diagnose_names_each_strain_and_the_one_bad_replica(oncall, engines):
    *well, sick = replicas = engines(3)
    oncall.declare(replicas=[each.url for each in replicas])
    assert diagnose(oncall.person, Look("chat", SOON)).code == 3
    for each in replicas:
        each.on_scrape = lambda each=each: each.serve(30)
    assert diagnose(oncall.person, Look("chat", SOON)).code == 0
    for each in replicas:
        each.serve(2000)
    for each in well:
        each.on_scrape = lambda each=each: each.serve(30, cached=5)
    sick.on_scrape = lambda: (sick.serve(30, ttft=1.5, cached=5), sick.num_retracted_requests.inc())
    sick.queue.set(40)
    sick.kv.set(0.98)
    seen = diagnose(oncall.person, Look("chat", SOON))
    assert seen.code == 1
    assert sorted(kinds(seen)) == ["bad_replica", "cache_misses", "kv_pressure", "queueing", "retractions", "slower"]
    assert seen.report.findings[0].seen == f"{sick.url} has ttft.mean 1,500 ms, and its peers 150 ms"


def test_over_a_range_what_moved_first_comes_first_even_if_it_has_passed(engine):
    scrapes = []
    for minute in range(7):
        engine.serve(30)
        engine.serve(10 * (minute >= 5), status=500)
        engine.kv.set(0.97 if minute == 3 else 0.2)
        scrapes.append({name: page._replace(at=60 * minute) for name, page in scrape(Source([engine.url])).items()})
    found = diagnosed(scrapes, datetime(2026, 3, 1, 10, 6, tzinfo=UTC), [], None).findings
    assert [(each.kind, each.since) for each in found] == [
        ("kv_pressure", "2026-03-01 10:02:00 UTC"),
        ("errors", "2026-03-01 10:04:00 UTC"),
    ]


def test_the_first_error_of_any_log_comes_first_and_no_prompt_or_key_leaves(oncall):
    (oncall.root / "0.log").write_bytes(b"\xef\xbb\xbf\xff\n" + RANK_0.replace("\n", "\r\n").encode())
    oncall.forge.write("1.log", RANK_1)
    oncall.declare(logs=["*.log", "gone/*"])
    seen = diagnose(oncall.person, Look("chat"))
    assert kinds(seen) == ["oom", "watchdog", "nccl", "crash", "kv_pressure", "queueing", "retractions"]
    assert seen.lines[1] == "   First: 2026-03-01 10:00:09, 1.log:3, DP0 TP1"
    assert seen.report.notes == ["no log matches gone/*"]
    printed = oncall.forge("diagnose", "--logs", "0.log", code=1) + str(seen)
    assert "hit an exception (ValueError)" in printed
    assert "private" not in printed
    assert "hunter2" not in printed


def test_logs_have_limits_and_an_empty_one_proves_nothing(oncall, monkeypatch):
    monkeypatch.setattr(engine_logs, "MAX_BYTES", len(RANK_1) + 10)
    seen = diagnose(oncall.person, Look(None, logs=[oncall.forge.write("big", RANK_0 + RANK_1)]))
    assert (kinds(seen), seen.report.findings[0].where) == (["oom"], "big, DP0 TP1")
    assert "only the last" in seen.report.notes[0]
    assert diagnose(oncall.person, Look(None, logs=["-"]), io.BytesIO(b"All is well.\n")).code == 0
    assert diagnose(oncall.person, Look(None, logs=["-"]), io.BytesIO(b"")).code == 3
    os.mkfifo(oncall.root / "pipe")
    (oncall.root / "old.gz").write_bytes(b"\x1f\x8b\x08")
    for name, message in (("pipe", "not a plain file"), ("old.gz", "compressed"), ("none", "No such file")):
        with pytest.raises(BadInput, match=message):
            diagnose(oncall.person, Look(None, logs=[name]))


@pytest.mark.parametrize("kept", [1 << 20, len(RANK_1) + 10])
def test_a_log_is_read_alike_whether_its_lines_end_in_lf_or_cr(tmp_path, monkeypatch, kept):
    monkeypatch.setattr(engine_logs, "MAX_BYTES", kept)

    def read(text):
        (tmp_path / "log").write_bytes(text.encode())
        return [each[:5] for each in engine_logs.sightings(engine_logs.tail(tmp_path / "log")[0], "log")]

    log = RANK_0 + RANK_1
    assert read(log.replace("\n", "\r")) == read(log) == read("1%\r2%\r" + log) != []


@given(st.lists(st.sampled_from([*(RANK_0 + RANK_1).encode().split(b" "), b"\n", b"SECRET"]) | st.binary(max_size=4)))
def test_whatever_a_log_holds_its_words_stay_in_it(words):
    assert "SECRET" not in str(engine_logs.sightings(b"x " + b" ".join(words), "log"))


def test_a_key_that_a_server_repeats_is_not_printed(oncall, engine, monkeypatch):
    monkeypatch.setenv("METRICS", "open-sesame")
    engine.instead = 200, {}, b'smg_worker_health{worker="http://a/open-sesame\\n9. forged"} 0\n'
    seen = diagnose(oncall.person, Look(engine.url, SOON, key_env="METRICS"))
    assert seen.lines[0] == "1. bad_replica: the router holds http://a/[redacted] 9. forged to be unhealthy"


def test_an_agent_reads_only_declared_services_and_for_its_own_task(oncall, engine):
    oncall.declare(metrics=engine.url)
    own, other = (signals.from_words(oncall.person, "chat", text, "ann")[0].id for text in ("slow", "wrong"))
    for look in (Look(engine.url), Look("chat", logs=["prod.yaml"]), Look("chat", key_env="HOME"), Look(None)):
        with pytest.raises(ForgeError, match="only the services that"):
            diagnose(oncall.agent(own), look)
    with pytest.raises(ForgeError, match="not this agent's"):
        monitor(oncall.agent(own), Look("chat", task=other))
    with pytest.raises(BadInput, match="recorded on its Task"):
        monitor(oncall.agent(None), Look("chat", SOON))
    with pytest.raises(BadInput, match="at most 10 minutes"):
        monitor(oncall.agent(own), Look("chat", "1h"))
    assert not engine.asked


def test_an_agent_diagnoses_over_its_socket_and_cites_the_run(coding, engine):
    engine.on_scrape = lambda: engine.serve(30, status=500)
    script = f"""iforge diagnose chat --for {SOON}; iforge monitor chat --for {SOON}
    echo 'All fail [run 1: "error_rate is 100%"], as [run 2] shows too.' > diagnosis.md; end --candidate found"""
    coding.env["METRICS"] = "open-sesame"
    coding.agent(script, forge={"services": {"chat": {"metrics": engine.url, "key_env": "METRICS"}}})
    task = coding.json("signal", "chat", "Requests fail")[0]["id"]
    coding("run", task, "--agent", "mine")
    assert 'Signal from person: "Requests fail"' in coding("task", "output", task, 1)
    assert set(engine.asked) == {("/metrics", "Bearer open-sesame")}
