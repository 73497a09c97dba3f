title: Shorten the replies
type: code
goal: Every reply has five words at most.
context:
  point:
    model: {id: polly}
    scenario: {traffic: {input_len: 16, concurrency: 1}}
    runtime: {engine: parrot, args: {words: 8}}
    accelerator: {model: cpu}
scope:
  may_change: {runtime.args.words: [6, 4]}
verification:
  brief: {kind: plugin, name: brevity, settings: {limit: 5}}
acceptance:
  - brief.words <= 5
  - brief.short >= 0.9
