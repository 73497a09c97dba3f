"""From text to the terms that FTS5 indexes, and from a question to a query. FTS5 then stems the English ones.

A change to what `terms` returns needs a new `index._VERSION`.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise

MAX_TERMS = 64  # of a question
_HAN = "\u3040-\u30ff\u3400-\u9fff"  # with kana: scripts that put no space between words
_WORD = re.compile(rf"([{_HAN}]+)|([^\W_{_HAN}]+(?:[_./-]+[^\W_{_HAN}]+)*)")
_EDGE = "(?-i:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # of a word, or of a hump in one
_PARTS = re.compile(r"[_./-]+")
_FILLERS = """a about after all an and any anyone are as at be because been before but by can could did do does doesn
    don ever for from get got had has have how i if in into is isn it its me much my of on or our s should so some
    something t than that the their them then there these they this to up us was we were what when where which who why
    will with would you behind many tried try use"""
_HAN_FILLERS = (
    "为什么|怎么样|怎么|什么|如何|是否|有没有|是不是|哪[个次些里]?|多[少大]|我们|因为|之后|[的了吗呢吧是太很]"
)
# The words of a line find each other.
_GLOSSARY = """ep, expert parallel, 专家并行
    tp, tensor parallel, 张量并行
    pp, pipeline parallel, 流水线并行
    cp, context parallel, 上下文并行
    dp, data parallel, 数据并行
    pd, disaggregation, disaggregated, 分离
    moe, mixture of experts, 混合专家
    ttft, time to first token, 首字延迟, 首字时延, 首包
    tpot, time per output token
    itl, inter token latency
    oom, out of memory, 显存不足, 显存溢出, 内存不足
    gc, garbage collection, 垃圾回收
    speculative, spec decode, eagle, mtp, 投机, 推测解码
    radix cache, prefix cache, 前缀缓存
    kubernetes, k8s, pod, kubelet
    prefill, 预填充
    decode, 解码
    throughput, 吞吐
    latency, 延迟, 时延
    accuracy, 精度, 准确率
    quantize, quant, 量化
    kernel, 算子
    cache, 缓存
    memory, 显存, 内存
    weights, 权重
    scheduler, schedule, 调度
    sampling, sampler, 采样
    tokenizer, 分词
    concurrency, 并发
    bandwidth, 带宽
    load balance, 负载均衡
    timeout, time out, 超时
    hang, hung, stuck, freeze, deadlock, 卡住, 卡死, 死锁
    crash, segfault, 崩溃
    leak, 泄漏, 泄露
    canary, 灰度
    rollback, roll back, 回滚
    bound, limited by, bottleneck, 瓶颈
    bug, fault, incident, outage, diagnosis, 故障
    disk, ssd, nvme, 磁盘, 硬盘
    shared memory, shm, 共享内存
    synthetic, random, 随机
    math, gsm8k, aime, 数学
    startup, start up, cold start, 启动"""
# How a question says which ending it is after. What a pattern consumes is not looked for.
_ENDINGS = {
    r"\b(we drop(ped)?|g[ai]ve up)\b|\b(?=(reject|abandon)(ed)?\b)|(?=放弃|否决)": ("rejected", "abandoned"),
    r"\bwe (fix|fixed|solved?)\b|怎么(优化|解决|修复|处理)": ("verified", "delivered"),
}


@lru_cache(1 << 16)
def _parts(word: str) -> tuple[str, ...]:
    """Those of an identifier, in lower case. Porter's stemmer knows neither -ise nor most of -ly."""
    parts = (re.sub(r"(?<=\w{4})is(?=(e[drs]?|ing|ations?)$)", "iz", each.lower()) for each in _PARTS.split(word))
    return tuple(re.sub(r"(?<=\w{3}[^bp])ly$", "", each) for each in parts)


@lru_cache(1 << 16)
def _root(part: str) -> str:
    return re.sub(r"(?<=\w{3})(ism|ation|ing|ed|es|s|e)$", "", part)


def _words(text: str) -> list[tuple[str, str]]:
    """Each is a run of Chinese or else a word, with the other one empty."""
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def _roots(words: list[tuple[str, str]]) -> tuple[str, ...]:
    return tuple(root for han, word in words for root in han or map(_root, _parts(word)))


# Each line has a term that is no word.
_MEANINGS = {
    _roots(_words(phrase)): f"0{line.split()[0].strip(',')}{number}"
    for number, line in enumerate(_GLOSSARY.splitlines())
    for phrase in line.split(",")
}
_STARTS = {phrase[0] for phrase in _MEANINGS}


def _meanings(words: list[tuple[str, str]]) -> Iterator[str]:
    roots = _roots(words)
    for start, root in enumerate(roots):
        if root in _STARTS:
            yield from {_MEANINGS.get(roots[start : start + length], "") for length in range(1, 6)} - {""}


@lru_cache(1 << 16)
def _spellings(word: str) -> str:
    """`PP2-TP8` is found whole, as `TP8`, and as `TP`."""
    parts = _parts(word)
    letters = [found[1] for part in parts if (found := re.fullmatch(r"([a-z]{2,})\d+", part))]
    # In `runtime.args.page-size` and `srt/deep_gemm.py`, each name is an identifier of its own.
    wholes = {"".join(_parts(each)) for each in (word, *re.split(r"[./]+", word))}
    return " ".join([*parts, *letters, *sorted(wholes - {*parts})])


def _pairs(han: str) -> list[str]:
    return list(map("".join, pairwise(han)))


def terms(text: str) -> str:
    words = _words(text)
    spelt = (" ".join([*han, *_pairs(han)]) if han else _spellings(word) for han, word in words)
    return " ".join([*spelt, *_meanings(words)])


def humps(text: str) -> str:
    """The parts of `FlashMLA` and `TokenizerManager`. They should count for little: DeepEP is not EP."""
    names = re.findall(r"(?<![A-Za-z])[A-Z]*[a-z]{2,}[A-Z][A-Za-z]*", text)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(dict.fromkeys(names)))


def _asked(question: str) -> list[tuple[str, ...]]:
    """The parts of each word that says something; or, if none does, of each word."""
    telling = [word for word in _words(re.sub(_HAN_FILLERS, " ", question)) if word[1].lower() not in _FILLERS.split()]
    found: list[tuple[str, ...]] = []
    for han, word in telling or _words(question):
        found += [(each,) for each in _pairs(han) or han] if han else [_parts(word)]
    return list(dict.fromkeys(found))[:MAX_TERMS]


def ending_of(question: str) -> tuple[str, tuple[str, ...]]:
    """The rest of a question such as "why did we drop X?", and the states that it asks about."""
    for pattern, states in _ENDINGS.items():
        if (rest := re.sub(pattern, " ", question, flags=re.IGNORECASE)) != question and _words(rest):
            return rest, states
    return question, ()


def wanted(question: str) -> list[dict[str, float]]:
    """For each thing that it names, the FTS5 queries that find it, each with what its score is worth.

    Every term is quoted, and holds no quote.
    """
    found = []
    for parts in _asked(question):
        ways = {f'"{"".join(parts)}"': 1.0}
        if parts[1:]:
            ways[" AND ".join(f'"{part}"' for part in parts[:MAX_TERMS])] = 1 / len(parts)
        if meaning := _MEANINGS.get(_roots(_words("-".join(parts)))):
            ways[f'"{meaning}"'] = 1.0
        found.append(ways)
    # A part of a long identifier says nothing of its own.
    plain = [(han, word) for han, word in _words(question)[:MAX_TERMS] if len(_parts(word)) < 3]
    phrases = {f'"{each}"' for each in _meanings(plain)}.difference(*found)
    return found + [{each: 1.0} for each in sorted(phrases)]


def snippet_for(question: str, length: int) -> Callable[[str], str]:
    """Of a text, the line that has most of the question's words, cut so that the first of them is in sight."""
    roots = {_root(part) for parts in _asked(question) for part in parts}

    def snippet(text: str) -> str:
        line = max(text.splitlines() or [""], key=lambda line: sum(map(line.lower().__contains__, roots)))
        first = min((at for root in roots if (at := line.lower().find(root)) >= 0), default=0)
        if first < length // 2 or len(line) <= length:
            return line
        return "…" + line[line.rfind(" ", first - 30, first - 10) + 1 or first - 10 :]

    return snippet


def matcher(question: str) -> re.Pattern[str]:
    """Finds its words in a text, and those that the glossary has for them. It is close to the index, but not exact."""
    question = ending_of(question)[0]
    meanings = {*_meanings(_words(question)[:MAX_TERMS])}
    phrases = {phrase for phrase, meaning in _MEANINGS.items() if meaning in meanings}
    phrases |= {(_root(part),) for parts in _asked(question) for part in (*parts[:MAX_TERMS], "".join(parts))}

    def pattern(root: str) -> str:
        if re.match(f"[{_HAN}]", root):
            return root
        rest = r"(?!\d)" if root[-1].isdigit() else "(?:ism|ation|ing|ed|es|s|e|ly)?" * (len(root) > 2) + _EDGE
        return _EDGE + re.escape(root).replace("iz", "i[sz]") + rest

    longest = sorted(phrases, key=lambda phrase: -len("".join(phrase)))
    return re.compile("|".join("[ _-]?".join(map(pattern, phrase)) for phrase in longest) or "(?!)", re.IGNORECASE)
