"""Searching the Journal, reading a note or an imported result, and setting results side by side (J2, P3)."""

import re
import shlex
from itertools import groupby

from markupsafe import Markup, escape
from starlette.responses import Response

from inferforge.errors import BadInput
from inferforge.journal import words
from inferforge.journal.books import IMPORT
from inferforge.journal.compare import MEAN
from inferforge.journal.search import Query
from inferforge.lines import clean
from inferforge.ops import journal_results, journal_search
from inferforge.verify.checks.citations import targets
from inferforge.web.visit import Visit
from inferforge.wording import journal as wording

HITS, RESULTS, ROWS = 25, 8, 400  # the most on a page


def _all(visit: Visit, name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, visit.given.getlist(name)))))


def _marked(pattern: re.Pattern[str], text: str) -> Markup:
    parts = re.split(f"({pattern.pattern})", clean(text), flags=pattern.flags)
    return Markup().join(Markup("<mark>{}</mark>").format(p) if n % 2 else escape(p) for n, p in enumerate(parts))


def search(visit: Visit) -> Response:
    asked = {name: _all(visit, name) for name in ("q", "type", "outcome", "since", "until", "where", "metric")}
    skip, error = visit.number("skip", 0), None
    try:
        if len(asked["where"]) + len(asked["metric"]) > 20:
            raise BadInput("that is more than 20 filters.", "Empty some of them.")
        types, states = (journal_search.among(name, asked[name]) for name in ("type", "outcome"))
        times = journal_search.period(visit.text("since") or None, visit.text("until") or None)
        query = Query(visit.text("q"), tuple(asked["where"]), tuple(asked["metric"]), types, states, *times)
        hits, hints = journal_search.search(visit.caller, query._replace(limit=HITS + 1, skip=skip))
    except BadInput as cause:
        hits, hints, error = [], [], cause
    pattern = words.matcher(visit.text("q"))
    response = visit.page(
        "journal.html",
        asked=asked,
        known=journal_search.KNOWN,
        error=error,
        hints=hints,
        ticked=_all(visit, "r"),
        hits=hits[:HITS],
        has_more=len(hits) > HITS,
        skip=skip,
        size=HITS,
        wording=wording,
        marked=lambda text: _marked(pattern, text),
    )
    response.status_code = 400 if error else 200
    return response


def record(visit: Visit) -> Response:
    found, flags = journal_results.record(visit.caller, visit.path["id"])
    return visit.page("journal_record.html", record=found, flags=flags, targets=targets, wording=wording, most=ROWS)


def compare(visit: Visit) -> Response:
    """Each `r` is a result, each `vary` a dimension under study, and `only` a metric."""
    names, vary, only = _all(visit, "r"), _all(visit, "vary"), visit.text("only")
    if len(names) > RESULTS:
        raise BadInput(f"a page compares at most {RESULTS} results.", "For more, use: iforge journal compare")
    if len(names) == 1 and not names[0].startswith(IMPORT):
        task = names[0].partition(":")[0]
        names = [f"{task}:baseline", f"{task}:candidate"]
    if len(names) < 2:
        return visit.page("journal_compare.html", found=None, names=names)
    found = journal_results.compare(visit.caller, names, vary)
    metrics = list(dict.fromkeys(row.metric for row in found.rows))
    rows = [row for row in found.rows if only not in metrics or row.metric == only]
    shown = [row for place, row in enumerate(rows) if place < ROWS or row.cell == MEAN]
    return visit.page(
        "journal_compare.html",
        found=found,
        names=[each.name for each in found.results],
        has_room=len(names) < RESULTS,
        vary=vary,
        metrics=metrics,
        groups=[list(group) for _, group in groupby(shown, lambda row: row.metric)],
        only=only if only in metrics else "",
        command=shlex.join(["iforge", "journal", "compare", *names, *(f"--vary={word}" for word in vary)]),
        left_out=len(rows) - len(shown),
    )
