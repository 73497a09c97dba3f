import pytest
from support.examples import data
from support.forge import is_alive


def test_a_deployment_is_started_once_benchmarked_captured_and_stopped(forge):
    forge.env["MY_KEY"] = "sk-0123456789"
    point = forge.point(engine="sglang", token_ms=1, api_key="${MY_KEY}", page_size=16)
    first, second = (forge.json("deploy", point) for _ in range(2))
    assert (first["url"], first["attached"], second["attached"]) == (second["url"], False, True)
    assert first["settings"]["page_size"] == "16"
    (launch,) = forge.diary("launch")

    bench = ("bench", first["url"], "--input-len", 8, "--output-len", 4, "--concurrency", 2, "--requests", 6)
    metrics = forge.json(*bench, "--api-key-env", "MY_KEY")["metrics"]
    assert (metrics["output_tokens"], metrics["error_rate"], metrics["cache_hit_rate"]) == (24, 0, None)
    forge.env["OPENAI_API_KEY"] = forge.env["MY_KEY"]  # a key for somebody else is never sent unasked
    refused = forge.json(*bench, "--model", "mock", code=1)["metrics"]
    assert (refused["error_rate"], refused["ttft.p50"]) == (1, None)

    forge("point", "capture", first["url"], "--api-key-env", "MY_KEY", "-o", "captured.yaml", "--rate", "1,2")
    runtime = data((forge.root / "captured.yaml").read_text())["runtime"]
    assert (runtime["version"], runtime["args"]["page-size"]) == ("0.5.23", 16)
    assert runtime["args"]["api-key"] == "${SERVER_API_KEY}"
    assert "2 cells" in forge("point", "check", "captured.yaml")
    assert "runtime.version" in forge("point", "diff", point, "captured.yaml")

    assert "api_key='[redacted]'" in forge("logs", "point")
    assert "another Point" in forge("deploy", forge.point(token_ms=3), code=1)
    forge("stop", "point")
    assert not is_alive(launch["pid"]) and not is_alive(launch["worker"])


@pytest.mark.parametrize(
    ("fault", "timeout", "says"),
    [
        ("die", "1m", ["exited with code 1", "CUDA out of memory"]),
        ("hang", "3s", ["not ready within", "Loading weights"]),
        ("refuse", "4s", ["the worker is gone", "server_args"]),
    ],
)
def test_a_server_that_does_not_come_up_gives_the_end_of_its_log(forge, fault, timeout, says):
    text = (forge.root / forge.point(**{fault: True})).read_text()
    forge.write("point.yaml", text.replace("  args:", f"  startup_timeout: {timeout}\n  args:"))
    message = forge.json("deploy", "point.yaml", code=1)["error"]["message"]
    assert all(part in message for part in says)


def test_a_point_for_another_gpu_is_not_measured_here(forge):
    forge.write("bin/nvidia-smi", "#!/bin/sh\necho NVIDIA H200\n")
    (forge.root / "bin/nvidia-smi").chmod(0o755)
    forge.env["PATH"] = f"{forge.root}/bin:{forge.env['PATH']}"
    assert "this machine has NVIDIA H200" in forge("deploy", forge.point(accelerator="H20-96GB"), code=4)
    forge("deploy", forge.point(accelerator="h200"))
    forge("stop", "--all")
