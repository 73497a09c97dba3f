"""What to ask amd-smi and rocm-smi, and how to read their answers. Pure."""

import json
import re
from contextlib import suppress
from typing import Any

from inferforge.nodes.printed import dig
from inferforge.nodes.readings import Answer, Gpu, Unread, amount, brief, judged, model_name

METRIC = ("amd-smi", "metric", "--usage", "--mem-usage", "--json")
STATIC = ("amd-smi", "static", "--asic", "--json")
LIST = ("amd-smi", "list", "--json")
PROCESS = ("amd-smi", "process", "--json")
ROCM = ("rocm-smi", "--showuse", "--showmeminfo", "vram", "--showproductname", "--showuniqueid", "--json")

IDLE_MIB = 400  # the driver's own share counts as used: 283 MiB of an MI300X
_BARE_MIB = 0  # an APU works in the host's memory
_MIB = {"B": 2**-20, "KB": 2**-10, "MB": 1, "GB": 2**10}


def read_amd_smi(metric: Answer, static: Answer | None, listed: Answer | None, process: Answer | None) -> list[Gpu]:
    """Raises Unread if `metric` shows no GPU."""
    metrics, statics, ids, processes = map(_by_gpu, (metric, static, listed, process))
    if not metrics:
        raise Unread(f"amd-smi failed: {brief(metric.text) or 'it printed nothing'}")
    found = []
    for index, entry in metrics.items():
        used, total = (_mib(dig(entry, "mem_usage", key)) for key in ("used_vram", "total_vram"))
        work = dig(entry, "usage", "gfx_activity")
        percent = amount(work.get("value") if isinstance(work, dict) else work)
        model = model_name(_text(dig(statics, index, "asic", "market_name")), total)
        uuid, pids = _text(dig(ids, index, "uuid")), _pids(dig(processes, index, "process_list"))
        found.append(judged(Gpu(index, uuid, model, "unknown", "", used, percent, pids), IDLE_MIB, _BARE_MIB))
    return found


def read_rocm_smi(answer: Answer) -> list[Gpu]:
    """It names no card's processes, so memory stands for them. Raises Unread if it shows no GPU."""
    document, found = _document(answer), []
    for card, entry in document.items() if isinstance(document, dict) else ():
        if re.fullmatch("card[0-9]{1,4}", card):
            sizes = (amount(dig(entry, f"VRAM Total {key} (B)")) for key in ("Used Memory", "Memory"))
            used, total = (None if size is None else size / 2**20 for size in sizes)
            model = model_name(_text(dig(entry, "Card Series") or dig(entry, "Card series")), total)
            uuid, percent = _text(dig(entry, "Unique ID")), amount(dig(entry, "GPU use (%)"))
            found.append(judged(Gpu(card[4:], uuid, model, "unknown", "", used, percent, ()), IDLE_MIB, _BARE_MIB))
    if not found:
        raise Unread(f"rocm-smi failed: {brief(answer.text) or 'it printed nothing'}")
    return found


def _document(answer: Answer | None) -> Any:
    """The first JSON value that starts a line: notices may come before it, and a copy after it."""
    if answer and answer.code == 0:
        for start in re.finditer(r"^[\[{]", answer.text, re.MULTILINE):
            with suppress(ValueError, RecursionError):
                return json.JSONDecoder().raw_decode(answer.text, start.start())[0]
    return None


def _by_gpu(answer: Answer | None) -> dict[str, Any]:
    document = _document(answer)
    entries = document.get("gpu_data", [document]) if isinstance(document, dict) else document
    entries = entries if isinstance(entries, list) else []
    return {str(entry["gpu"]): entry for entry in entries if type(dig(entry, "gpu")) is int}


def _text(value: Any) -> str:
    return brief(value) if isinstance(value, str) and value != "N/A" else ""


def _mib(value: Any) -> float | None:
    size, unit = (value.get("value"), value.get("unit")) if isinstance(value, dict) else (value, "MB")
    size, scale = amount(size), _MIB.get(_text(unit))
    return None if size is None or scale is None else size * scale


def _pids(listed: Any) -> tuple[int, ...] | None:
    """A process that holds no memory on this card is left out: whoever opens one card is listed on them all."""
    if not isinstance(listed, list):
        return None
    pids = []
    for info in (dig(entry, "process_info") for entry in listed):
        if type(pid := dig(info, "pid")) is int:
            pids += [pid] if _mib(dig(info, "memory_usage", "vram_mem")) != 0 else []
        elif not _text(info).startswith("No running processes"):
            return None
    return tuple(pids)
