key: transformers-faster
title: Turn on continuous batching
type: code
goal: Raise throughput by serving requests together, without changing the answers.
context: {point: points/transformers.yaml}
scope:
  may_change: {runtime.args.continuous-batching: [true]}
verification:
  serve: {kind: serving}
acceptance:
  - serve.output_throughput >= +20%   # gates on failures, latency and answers are added for you
---
key: transformers-damaged
title: Cut each prompt to its first 16 characters
type: code
goal: Shorten the time to the first token by reading less, without losing accuracy.
context: {point: points/transformers.yaml}
scope:
  may_change:
    runtime.args.chat-template-kwargs:
      - chat_template: "<|im_start|>user\n{{ messages[-1].content[:16] }}<|im_end|>\n<|im_start|>assistant\n"
verification:
  serve: {kind: serving}
  trivia: {kind: accuracy, dataset: data/trivia.csv, max_tokens: 20}
acceptance:
  - serve.ttft.mean <= -20%
  - trivia.accuracy >= -15pt          # 24 questions cannot settle a finer margin
