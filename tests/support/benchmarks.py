"""Other tools' results. Each sample has the fields that are read, from a real run of the tool."""

import json

SERVER = {
    "model_path": "/models/SmolLM2",
    "served_model_name": "smol",
    "device": "cpu",
    "version": "0.5.23",
    "tp_size": 1,
}
LAUNCH = "--model-path /models/SmolLM2 --served-model-name smol --device cpu --max-total-tokens 8192 --port 30000"
SGLANG = json.loads("""{"backend": "sglang-oai-chat", "dataset_name": "random-ids", "request_rate": Infinity,
"max_concurrency": 4, "random_input_len": 64, "random_output_len": 16, "random_range_ratio": 1.0, "duration": 1.4516,
"completed": 8, "total_input_tokens": 512, "total_output_tokens": 128, "output_throughput": 88.18,
"median_e2e_latency_ms": 717.75, "p99_ttft_ms": 287.7, "mean_tpot_ms": 32.4, "accept_length": null}""")
SGLANG["server_info"] = SERVER | {"launch_command": LAUNCH}
VLLM = json.loads("""{"backend": "openai-chat", "model_id": "smol", "tokenizer_id": "/models/SmolLM2", "num_prompts": 8,
"request_rate": "inf", "max_concurrency": 4, "duration": 2.0468, "completed": 8, "total_input_tokens": 752,
"total_output_tokens": 128, "total_token_throughput": 429.94, "median_ttft_ms": 331.15, "mean_tpot_ms": 47.41}""")
AIPERF = json.loads("""{"aiperf_version": "0.13.0", "request_count": {"avg": 8.0},
"benchmark_duration": {"unit": "sec", "avg": 52.23}, "output_token_throughput": {"unit": "tokens/sec", "avg": 2.45},
"inter_token_latency": {"unit": "ms", "avg": 1273.49}, "inter_chunk_latency": {"unit": "ms", "p50": 98.78},
"input_config": {"models": {"items": [{"name": "smol"}]}, "endpoint": {"type": "chat"},
"datasets": [{"type": "synthetic", "prompts": {"isl": {"mean": 64.0}, "osl": {"mean": 16.0}}}],
"phases": [{"kind": "profiling", "type": "concurrency", "concurrency": 4}]}}""")
AIPERF_CSV = """\
Metric,avg,sum,p50
Inter Chunk Latency (ms),,,98.78
Inter Token Latency (ms),1273.49,,

Metric,Value
Benchmark Duration (sec),52.23
Output Token Throughput (tokens/sec),2.45
Request Count,8.00
"""
GUIDELLM = json.loads("""{"metadata": {"guidellm_version": "0.8.1"},
"config": {"spec": {"data": [{"kind": "synthetic_text", "prompt_tokens": 64, "output_tokens": 16}]}},
"benchmarks": [{"duration": 2.1614, "config": {"strategy": {"type_": "concurrent", "max_concurrency": 4},
"backend": {"model": "smol", "request_format": "/v1/chat/completions"}}, "metrics": {"turns": null,
"request_totals": {"successful": 8, "errored": 0}, "requests_per_second": {"successful": {"mean": 2.776}},
"output_tokens_per_second": {"successful": {"mean": 59.22}}, "tokens_per_second": {"successful": {"mean": 407.14}},
"prompt_token_count": {"successful": {"total_sum": 752}}, "output_token_count": {"successful": {"total_sum": 128}},
"request_latency": {"successful": {"mean": 1.0715, "percentiles": {"p99": 1.0922}}},
"time_per_output_token_ms": {"successful": {"mean": 66.85, "percentiles": {}}},
"inter_token_latency_ms": {"successful": {"mean": 50.49, "percentiles": {}}}}}]}""")
