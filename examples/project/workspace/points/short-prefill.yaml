model: {id: simulated}
scenario:
  traffic: {input_len: 64, output_len: 2, concurrency: 4, requests: 4}
runtime:
  engine: command
  command: python3 stack/engine/serve.py --port {port}
  env: {WORKLOAD: short-prefill}
accelerator: {model: cpu}
