# The baseline: `transformers serve` on the CPU, serving one request at a time.
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  path: $MODEL
  weights: bf16
scenario:
  # This server rejects ignore_eos, so the prompts ask for more than output_len.
  traffic: {dataset: data/essays.csv, output_len: 24, concurrency: 8, requests: 8}
  ignore_eos: false
runtime:
  engine: command
  python: $PYTHON
  command: exec {python} -m transformers.cli.transformers serve {model} --host 127.0.0.1 --port {port}
  args: {device: cpu, dtype: float32, cb-num-blocks: 64, cb-block-size: 64, cb-max-batch-tokens: 512}
  env: {HF_HUB_OFFLINE: 1}
  startup_timeout: 10m
accelerator: {model: cpu}
