import shutil
from pathlib import Path

import pytest
from support.coding import configure
from support.examples import data
from support.upstream import commit, edit, git

from inferforge.demo import install

pytestmark = [pytest.mark.real, pytest.mark.timeout(1500)]

KEY = "sk-made-up-0123456789"


def test_sglang_from_a_launch_script_to_a_benchmark_and_back_to_a_point(real, sglang_python, model):
    flags = "--device cpu --attention-backend torch_native --max-total-tokens 4096 --max-running-requests 4"
    flags += " --sleep-on-idle --dtype float32"
    script = (
        f"CUDA_VISIBLE_DEVICES= '{sglang_python}' -m sglang.launch_server --model '{model}' {flags} --api-key {KEY}"
    )
    real("init")
    real("point", "capture", real.write("serve.sh", script), "-o", "points/cpu.yaml")
    real.env |= {"SERVER_API_KEY": KEY, "IFORGE_API_KEY": KEY}
    up = real.json("deploy", "points/cpu.yaml")
    assert (up["version"], up["settings"]["max_running_requests"]) == ("0.5.23", 4)

    def bench(length, *more, code=0):
        traffic = ("--input-len", length, "--output-len", 8, "--concurrency", 4, "--requests", 8)
        return real.json("bench", up["url"], *traffic, "--tokenizer", model, *more, code=code)

    exact = bench(100, "--api", "completions", "--seed", 1)["metrics"]
    assert (exact["input_tokens"], exact["output_tokens"], exact["error_rate"]) == (800, 64, 0)
    assert bench(100, "--api", "completions", "--seed", 1, code=4)["metrics"]["cache_hit_rate"] > 0.9
    assert bench(200, "--api", "completions", "--cache-reuse", 0.5)["metrics"]["cache_hit_rate"] == pytest.approx(
        0.5, abs=0.03
    )
    assert bench(9000, code=1)["unsupported"]

    captured = real.json("point", "capture", up["url"])
    written = data((real.root / "points/cpu.yaml").read_text())
    assert captured["runtime"]["args"].items() >= written["runtime"]["args"].items()
    assert "[redacted]" in real("logs", "cpu", "-n", 1000)
    real("stop", "cpu")
    assert [path.name for path in real.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == [
        "serve.sh"
    ]


def test_a_flag_that_sglang_refuses_gives_its_own_words(real, sglang_python, model):
    script = f"'{sglang_python}' -m sglang.launch_server --model '{model}' --device cpu --max-runing-requests 4"
    real("point", "capture", real.write("serve.sh", script), "-o", "typo.yaml")
    assert "unrecognized arguments: --max-runing-requests" in real("deploy", "typo.yaml", code=1)


def test_an_edit_to_sglangs_source_is_the_candidate_arm(real, sglang_python, model, tmp_path):
    """Upstream has SGLang's own source, with a regression planted in its scheduler. An agent takes that out.

    So both arms run in the sandbox.
    """
    (installed,) = sglang_python.parents[1].glob("lib/*/site-packages/sglang")
    path, hook = "python/sglang/srt/managers/scheduler.py", "        self.forward_ct += 1\n"
    unused = shutil.ignore_patterns("__pycache__", "multimodal_gen", "_bench.*.so", "_grpc.*.so", "_server.*.so")
    shutil.copytree(installed, tmp_path / "sglang/python/sglang", ignore=unused)
    edit(tmp_path / "sglang" / path, hook, f"{hook}        time.sleep(0.5)\n")
    git(tmp_path / "sglang", "init", "--initial-branch=main")
    commit(tmp_path / "sglang")
    real("init", "--stack", "sglang")
    real("repo", "add", "sglang", tmp_path / "sglang")
    point = (install.FILES / "sglang-point.yaml").read_text().replace(", max-running-requests: 1", "")
    point = point.replace("output_len: 24, concurrency: 8, requests: 8", "output_len: 6, concurrency: 2, requests: 2")
    real.write("point.yaml", point.replace("$MODEL", str(model)).replace("$PYTHON", str(sglang_python)))
    task_id = real.task("""
context: {point: point.yaml, repos: [sglang]}
scope: {paths: [sglang/python/sglang/srt/managers/**]}
acceptance: [output_throughput >= +20%]
waive: {correctness: the demo checks answers}
""")
    worktree = Path(real.json("task", "path", task_id)["path"], "sglang")
    mend = f"""echo '{{"model": "sed"}}'; sed -i '/forward_ct += 1/{{n;/time.sleep(0.5)/d}}' sglang/{path}"""
    configure(real, {"sed": {"runtime": "command", "command": mend}}, repos={"sglang": {"pythonpath": "python"}})
    ran = real.json("run", task_id)[0]["verdict"]["ran"]
    for arm, source in (("baseline", tmp_path / "sglang"), ("candidate", worktree)):
        assert ran[arm]["sglang"]["changed"] == {path: git(source, "hash-object", path)}
        assert ran[arm]["sglang"]["from_checkout"] > 300
