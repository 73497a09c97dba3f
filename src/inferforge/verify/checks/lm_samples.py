"""From the files that lm-eval writes with --log_samples to scores by item."""

import json
from pathlib import Path
from typing import Any

from inferforge.config.text import MEGABYTE, read_bytes
from inferforge.errors import ForgeError, suggest
from inferforge.records.blobs import fingerprint
from inferforge.tasks.contract import LmEval
from inferforge.verify.sample import Sample

MAX_BYTES = 512 * MEGABYTE  # of one log


def read_samples(folder: Path, spec: LmEval) -> Sample:
    """In the order of task and document. An agent may read the errors, so they quote no document."""
    sample, documents, scores, used = Sample(), [], [], set()
    try:
        results = [json.loads(read_bytes(path, MAX_BYTES)) for path in folder.rglob("results_*.json")]
        for path in sorted(folder.rglob("samples_*.jsonl")):
            task = path.stem.removeprefix("samples_").rpartition("_")[0]
            rows = [json.loads(line) for line in read_bytes(path, MAX_BYTES).splitlines()]
            if not rows:
                continue
            chosen = _pick(task, "filter", spec.filter, list(dict.fromkeys(row["filter"] for row in rows)))
            metric = _pick(task, "metric", spec.metric, rows[0]["metrics"])
            rising = results[0].get("higher_is_better", {}).get(task, {}).get(metric) is not False
            used.add(metric if chosen == "none" else f"{metric} under the filter {chosen}")
            for row in sorted((row for row in rows if row["filter"] == chosen), key=lambda row: row["doc_id"]):
                if not (rising and isinstance(row[metric], int | float) and 0 <= row[metric] <= 1):
                    hint = f"Name another in metric; it has {', '.join(row['metrics'])}."
                    raise ForgeError(f"{task}'s {metric} does not score each item from 0 (worst) to 1 (best).", hint)
                scores.append(float(row[metric]))
                documents.append((task, row["doc_id"], row["doc_hash"]))
                sample.texts.append((_question(task, row), _text(row["resps"])))
                sample.expected.append(str(row["target"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        hint = 'Upgrade it: pip install --upgrade "lm_eval[api]"'
        raise ForgeError(f"lm-eval's sample log is not as expected ({type(error).__name__}).", hint) from None
    if not scores:
        raise ForgeError("lm-eval scored no item.", "Check the tasks' datasets and splits.")
    sample.items, sample.detail = {"accuracy": scores}, {"documents": fingerprint(documents)}
    sample.notes.append(f"lm-eval scored {len(scores):,} items by {', '.join(sorted(used))}.")
    return sample


def _pick(task: str, what: str, wanted: str | None, offered: list[str]) -> str:
    if wanted and wanted not in offered:
        raise ForgeError(f'{task} has no {what} "{wanted}".', suggest(wanted, offered))
    return wanted or offered[0]


def _question(task: str, row: dict[str, Any]) -> str:
    first, *others = row["arguments"].values()
    if not others and isinstance(first.get("arg_1"), str):
        hint = "Choose a task that generates, or one that has options."
        raise ForgeError(f"{task} asks how likely its right answer is, so every request holds that answer.", hint)
    return _text(first["arg_0"])[-1000:]


def _text(value: Any) -> str:
    """A reply is a string within lists of one."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return str(value).encode(errors="replace").decode()
