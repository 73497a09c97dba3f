model: {id: simulated}
scenario:
  traffic: {input_len: 32, output_len: 8, concurrency: 8, requests: 8}
runtime:
  engine: command
  command: python3 stack/engine/serve.py --port {port}
  env: {WORKLOAD: high-throughput-decode}
accelerator: {model: cpu}
