"""A DCGM exporter's page, as a second opinion. Pure."""

from collections.abc import Mapping

from inferforge.nodes.printed import parse
from inferforge.nodes.readings import Answer, Gpu, Unread, amount, brief, graver, judged, model_name

# An XID is left out: its gauge keeps the last code long after the card has recovered.
_WANTED = r"DCGM_FI_(?:DEV_(?:FB_(?:USED|FREE|RESERVED)|GPU_UTIL)|PROF_GR_ENGINE_ACTIVE)(?=\{)"


def read(page: Answer) -> list[Gpu]:
    """One for each card, as grave as its gravest MIG instance. The page lists no processes. Raises Unread."""
    if (samples := parse(page.text.encode(), _WANTED)) is None:
        raise Unread("the DCGM exporter's page cannot be parsed")
    if page.code != 0 or not samples:
        raise Unread(f"the DCGM exporter gave no GPUs: {brief(page.text) or 'its page is empty'}")
    parts: dict[tuple[str, str], tuple[Mapping[str, str], dict[str, float]]] = {}
    for sample in samples:  # a series is repeated for each pod that shares the card
        key = sample.labels.get("UUID", ""), sample.labels.get("GPU_I_ID", "")
        _, values = parts.setdefault(key, (sample.labels, {}))
        if (value := amount(round(sample.value, 4))) is not None:
            name = sample.name.split("_", 3)[3]
            values[name] = max(value, values.get(name, 0))
    cards: dict[str, Gpu] = {}
    for (uuid, instance), (labels, values) in parts.items():
        part = _part(labels, values, bool(instance))
        cards[uuid] = graver(cards.get(uuid, part), part.state, part.reason)
    return list(cards.values())


def _part(labels: Mapping[str, str], values: dict[str, float], instance: bool) -> Gpu:
    works = [values["GR_ENGINE_ACTIVE"] * 100] if "GR_ENGINE_ACTIVE" in values else []
    works += [values["GPU_UTIL"]] if "GPU_UTIL" in values and not instance else []  # under MIG it is always 0
    whole = not instance and {"FB_USED", "FB_FREE"} <= values.keys()
    total = sum(value for name, value in values.items() if name.startswith("FB_")) if whole else None
    index, uuid = (brief(labels.get(label, "")) for label in ("gpu", "UUID"))
    model = model_name(labels.get("modelName", ""), total)
    gpu = Gpu(index, uuid, model, "unknown", "", values.get("FB_USED"), max(works, default=None), ())
    return graver(judged(gpu, bare_mib=0), "unknown", "it is split into MIG instances") if instance else judged(gpu)
