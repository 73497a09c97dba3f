model: {id: simulated}
scenario:
  traffic: {input_len: 32, output_len: 8, concurrency: 2, requests: 2}
runtime:
  engine: command
  command: python3 stack/engine/serve.py --port {port}
  env: {WORKLOAD: low-latency-decode}
accelerator: {model: cpu}
