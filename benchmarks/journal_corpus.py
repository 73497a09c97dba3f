"""A generated Journal: the records of `journal_questions.txt`, among others that use the same words."""
# ruff: noqa: E501, RUF001

from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec

from inferforge.points.schema import Accelerator, Grid, Model, Point, Role, Runtime, Scenario, Topology
from inferforge.records import log
from inferforge.tasks import events
from inferforge.tasks.contract import Context, Contract, Serving
from inferforge.tasks.verdict import Finding, Verdict


def _list(text):
    return [each.strip() for each in text.replace("\n", "|").split("|") if each.strip()]


MODELS = _list("""DeepSeek-V3 | DeepSeek-R1 | Qwen3-235B-A22B | Qwen3-30B-A3B | Qwen3-32B | Kimi-K2 | GLM-4.5
    Llama-3.3-70B | Llama-3.1-8B | Qwen2.5-VL-72B | gpt-oss-120b""")
GPUS = _list("H20 | H20 | H100 | H200 | H800 | A100 | B200 | L40S")
# What is worked on: in English, in Chinese, and its setting.
SUBJECTS = [
    each.split(", ")
    for each in _list("""EP, 专家并行, ep-size | expert parallelism, EP 并行, ep-dispatch-algorithm
    tensor parallelism, 张量并行, enable-symm-mem | pipeline parallelism, 流水线并行, pp-max-micro-batch-size
    context parallelism, 上下文并行, enable-prefill-cp | DP attention, 数据并行, enable-dp-lm-head
    chunked prefill, 分块预填充, chunked-prefill-size | a larger chunked-prefill-size, 分块大小, chunked-prefill-size
    deep_gemm, deep_gemm 算子, moe-runner-backend | the Triton MoE kernel, MoE 算子, moe-runner-backend
    DeepEP low-latency mode, DeepEP 通信, deepep-mode | FlashMLA, MLA 算子, attention-backend
    FlashInfer attention, 注意力后端, attention-backend | an FP8 KV cache, KV cache 量化, kv-cache-dtype
    FP8 weights, 权重量化, quantization | NVFP4 GEMMs, FP4 算子, fp4-gemm-backend | AWQ, INT4 量化, quantization
    EAGLE speculative decoding, 投机解码, speculative-num-steps | MTP, 草稿模型, speculative-num-draft-tokens
    CUDA graphs, CUDA graph 捕获, cuda-graph-max-bs | torch.compile, 编译优化, torch-compile-max-bs
    the radix cache, 前缀缓存, radix-eviction-policy | the hierarchical KV cache, 分层缓存, hicache-ratio
    the page size, 分页大小, page-size | mem-fraction-static, 显存比例, mem-fraction-static
    two-batch overlap, 双批次重叠, tbo-token-distribution-threshold | the overlap scheduler, 调度器, schedule-conservativeness
    the schedule policy, 调度策略, schedule-policy | Mooncake KV transfer, KV 传输, disaggregation-transfer-backend
    PD disaggregation, PD 分离, num-reserved-decode-tokens | cache-aware routing, 负载均衡, load-balance-method
    the custom all-reduce, 通信优化, enable-mscclpp | NCCL channels, NCCL 参数, enable-nccl-nvls
    the tokenizer workers, 分词, tokenizer-worker-num | the sampling backend, 采样, sampling-backend
    LoRA batching, LoRA 适配器, max-loras-per-batch | structured output, 结构化输出, grammar-backend
    the reasoning parser, 思考内容解析, reasoning-parser | the tool call parser, 工具调用, tool-call-parser
    the vision encoder, 视觉编码器, mm-attention-backend | weight loading, 权重加载, load-format
    EPLB, 专家负载, eplb-rebalance-num-iterations | the streaming interval, 流式输出, stream-interval
    a fused RMSNorm kernel, 算子融合, enable-flashinfer-allreduce-fusion | the watchdog timeout, 健康检查, watchdog-timeout""")
]
PLACES = _list("""prefill | decode | prefill | decode | long prompts | short prompts | the chat service | agent traffic
    the batch service | high concurrency | low-latency decode | multi-turn chat | image requests | the canary pool""")
AIMS = _list("""Cut p99 TTFT | Raise output throughput | Lower TPOT | Fit more requests in GPU memory | Shorten start-up
    Lower the cost per token | Remove the latency spikes | Meet the SLO with fewer GPUs | Raise the cache hit rate""")
TITLES = {
    "code": "Tune {s} for {p} | Try {s} on {m} | Enable {s} for {p} on {g} | Speed up {p} with {s} | Fix {s} under {p}"
    "| Rework {s} for {m} on {g} | {l} with {s}",
    "research": "Is {s} worth it for {p}? | Profile {s} on {g} | Compare {s} on {g} and H100 | What limits {s} on {m}",
    "evaluation": "Accuracy of {m} with {s} | Soak test of {s} on {g} | Stress {p} with {s}",
    "integration": "Merge {s} with {o} | Combine {s} and {o} for {p}",
    "online_diagnosis": "TTFT regression in {p} | {m} workers restart on {g} | Slow {p} after the upgrade"
    "| Errors in {p} since {s} | A hang in {p} on {g}",
    "release": "Roll out {s} to {p} | Release {m} on {g}",
}
GOOD = _list("""Throughput rose by {n}% with no loss of accuracy. | p99 TTFT fell by {n}%, mostly on long prompts.
    The kernel is {n}% faster, and right element by element. | GSM8K and MMLU are within one point of bf16.
    It frees {n} GB of memory for the KV cache. | The gain holds at high concurrency, and is {n}% on real traffic.
    The cause was a stale config on one machine. | The scheduler was CPU bound, and the GPU now idles {n}% less.
    Communication now overlaps with compute. | The canary was clean for {n} hours, so nothing was rolled back.
    A client sent requests without a timeout; the fix is in the gateway. | It helps only when the batch is large.
    The server starts {n} s sooner. | Replies, reasoning_content included, match the baseline's.
    The benchmark was repeated with random prompts and with production ones. | Decode is bandwidth bound here.""")
BAD = _list("""The gain of {n}% is within the noise. | It runs out of memory at {n}k tokens. | Accuracy drops by {n} points.
    TPOT is {n}% slower, because of launch overhead. | The server crashes with an illegal memory access.
    It hangs in NCCL when a worker restarts. | The network is the limit, so a faster kernel changes nothing.
    We dropped it, as {o} gives the same for less. | It does not work together with {o}. | The warm-up takes {n} minutes.
    Faster on the benchmark, but slower on real traffic. | p99 latency misses the SLO under load.
    The ranks are unevenly loaded, and the slowest sets the pace. | The outputs differ from the baseline's.
    The cache hit rate falls to {n}%. | It needs a newer driver than the cluster has. | The health check times out.""")
STEPS = _list("""Profiled {p}; {o} takes {n}% of a step. | Reproduced it on {g} with {l}. | Ruled out {o}.
    Read the logs of the router and the workers. | Swept the setting; the best value is in the candidate.
    Rebuilt the image and ran the unit tests. | Compared with {l}, which is what production runs.
    Checked the clocks, temperature and power of each GPU. | Next, try {o} as well. | Measured the baseline twice.""")
CHINESE = {
    "title": _list("优化 {m} 的{s} | 在 {g} 上评估{s} | {s}导致延迟升高的排查 | 长文本场景开启{s} | {s}与{o}的对比"),
    "goal": _list("降低首字延迟。| 提高吞吐，精度不能下降。| 减少显存占用。| 找出变慢的原因。| 缩短启动时间。"),
    "good": _list("""吞吐提升 {n}%，精度没有变化。| 首字延迟降低了 {n}%。| 缓存命中率提高到 {n}%。| 灰度正常，已全量上线。
        原因是一台机器的配置不一致。| 各卡负载更均衡，效果明显。| 问题已解决，输出与基线一致。"""),
    "bad": _list("""收益在噪声范围内，放弃。| 高并发时显存不足。| 精度下降了 {n} 个点。| 与{o}冲突，服务卡住。
        通信开销太大，反而变慢。| 长输入时请求超时，已回滚。| 启动太慢，没有收益。"""),
}
STATES = ["delivered"] * 9 + ["rejected"] * 6 + ["handed_off"] * 2 + ["verified", "abandoned", "running"]
CELL = "input_len={},output_len=256,concurrency=64"


class Story(NamedTuple):
    type: str
    state: str
    model: str
    gpu: str
    title: str
    goal: str
    ending: str
    setting: str = ""
    steps: tuple[str, ...] = ()
    question: str = ""  # with its mark


def planted():
    lines = Path(__file__).with_name("journal_questions.txt").read_text(encoding="utf-8").splitlines()
    lines = [line for line in lines if line and not line.startswith("#")]
    return [Story(*_list(record), question=question) for record, question in zip(lines[::2], lines[1::2], strict=True)]


def _other(random):
    pick, is_chinese = random.choice, random.random() < 0.15
    kind, state, subject, place = pick([*TITLES, *["code"] * 5]), pick(STATES), pick(SUBJECTS), pick(PLACES)
    if subject[2].startswith("ep-") and state in ("rejected", "abandoned"):
        place = place.replace("prefill", "decode")  # or it would be a second right answer
    model, gpu, went_well = pick(MODELS), pick(GPUS), state in ("delivered", "verified")

    def say(choices, count=1):
        layout = f"PP{pick([1, 2, 4])}-{pick(['CP2', 'CP4', 'DP8', 'EP8'])}-TP{pick([4, 8])}"
        words = {"s": subject[is_chinese], "o": pick(SUBJECTS)[is_chinese], "p": place, "m": model, "g": gpu}
        return " ".join(
            each.format(n=random.randint(2, 40), l=layout, **words) for each in random.sample(choices, count)
        )

    if is_chinese:
        texts = say(CHINESE["title"]), say(CHINESE["goal"]), say(CHINESE["good" if went_well else "bad"], 2)
    else:
        goal = f"{pick(AIMS)} for {place}, by way of {subject[0]}."
        texts = say(_list(TITLES[kind])), goal, say(GOOD if went_well else BAD, random.randint(1, 3))
    steps = () if is_chinese else tuple(say(STEPS, 2) for _ in range(random.randint(0, 3)))
    return Story(kind, state, model, gpu, *texts, subject[2], steps)


def _events(story, random):
    role = Role(tp=random.choice([2, 4, 8]))
    point = Point(
        model=Model(story.model, random.choice(["bf16", "fp8"])),
        scenario=Scenario(Grid((1024, 4096), 256, 64)),
        topology=Topology(roles={"server": role}),
        runtime=Runtime(version=f"0.5.{random.randrange(9)}"),
        accelerator=Accelerator(story.gpu, role.tp),
    )
    checks = {"serve": Serving()}
    contract = Contract(
        title=story.title, type=story.type, goal=story.goal, context=Context(point), verification=checks
    )
    yield from (events.Created(contract, ""), events.Started(point, ()))
    changes = {f"runtime.args.{story.setting}": 2 ** random.randrange(14)} if story.setting else {}
    passes, routing = story.state in ("delivered", "verified"), events.Routing("claude", "it was asked for")
    # A planted record gets the same kind of incidental words as the rest.
    for step in story.steps if story.setting else random.sample([each for each in STEPS if "{" not in each], 2):
        yield from (events.Opened("Find what limits it.", "It is known.", routing), events.Closed(step))
    effects = tuple(
        Finding(
            expr=f"serve.{metric}", cell=CELL.format(length), baseline=base, candidate=base * random.uniform(0.8, 1.2)
        )
        for length in (1024, 4096)
        for metric, low in (("output_throughput", 900), ("ttft.p99", length / 5), ("tpot.mean", 12))
        for base in [random.uniform(low, 3 * low)]
    )
    outcome, change = ("pass", random.uniform(4, 30)) if passes else ("fail", random.uniform(-9, 1))
    gate = Finding(expr="geomean(serve.output_throughput) >= +3%", verdict=outcome, change=change, change_unit="%")
    args = {name.rpartition(".")[2]: value for name, value in changes.items()}
    candidate = msgspec.structs.replace(point, runtime=msgspec.structs.replace(point.runtime, args=args))
    arms = {"changes": changes, "baseline": point, "candidate": candidate}
    yield events.Opened("Verify the candidate.", "It has a verdict.", routing, changes)
    yield events.Judged(Verdict(verdict=outcome, gates=(gate,), effects=effects, tool="0.1.0+00000000", **arms))
    yield events.Moved(story.state, story.ending)


def histories(count, seed=0):
    """Each Task's id, its Story and its records. They span two years."""
    random, stories = Random(seed), planted()
    stories += [_other(random) for _ in range(count - len(stories))]
    random.shuffle(stories)
    for number, story in enumerate(stories):
        at = datetime.now(UTC) - timedelta(days=730 * (1 - number / count) + 1)
        timed = enumerate(_events(story, random), 1)
        records = [log.Record(log.FORMAT, n, at + timedelta(minutes=n), "person", each) for n, each in timed]
        yield "".join(random.choices("abcdefghjkmnpqrstuvwxyz", k=8)), story, records


def fill(journal, count):
    """Write the logs directly, and commit them. Returns each question with the id of its answer."""
    answers = {}
    for task_id, story, records in histories(count):
        journal.logs(task_id).mkdir(parents=True)
        (journal.logs(task_id) / "a.jsonl").write_bytes(b"".join(msgspec.json.encode(r) + b"\n" for r in records))
        answers |= {story.question: task_id} if story.question else {}
    journal.checkpoint("Fill")
    return answers
