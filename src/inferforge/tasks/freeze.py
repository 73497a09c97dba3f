"""From a Draft to a Contract: everything is checked and every default spelt out before work starts (T4, V1)."""

import re
from pathlib import PurePosixPath
from typing import get_args

from msgspec.structs import asdict, replace

from inferforge.errors import BadInput, KeyPath, suggest
from inferforge.points.units import seconds
from inferforge.tasks.acceptance import default_gates, needs_agreement
from inferforge.tasks.contract import (
    DECISIONS,
    DRAFTS,
    SKILLS,
    Accuracy,
    Agreement,
    AnyCheck,
    Citations,
    Command,
    Contract,
    Decisions,
    Draft,
    Drafts,
    Drift,
    Exit,
    Kernel,
    LmEval,
    Replay,
    Review,
    Scope,
    Serving,
    Stability,
    Waivable,
)
from inferforge.tasks.scope import check_repo, tidy_scope

_DOCUMENTS = ("plan", "research", "online_diagnosis")
# Those of lm-eval's flags that the check sets, or that would reuse replies, publish answers or run replies as code.
_LM_EVAL_FLAGS = (
    "tasks limit include_path model model_args output_path log_samples config predict_only use_cache cache_requests "
    "wandb_args trackio_args hf_hub_log_args confirm_run_unsafe_code"
)


def freeze(draft: Draft, files: dict[str, str]) -> Contract:
    """`files` holds the hash of each of the Draft's `datasets`."""
    if not draft.verification and not (draft.type == "release" and draft.service):  # its watch judges that
        measured = draft.acceptance and draft.context.point
        draft = replace(draft, verification={"serve": Serving()} if measured else {"review": Review()})
    if any(isinstance(check, Decisions | Replay) for check in draft.verification.values()):
        draft = _for_capability(draft)
    is_drafting = draft.type == "plan" and DRAFTS in draft.exit.artifacts
    if is_drafting and not draft.delivers_drafts:
        draft = replace(draft, verification={_free_name("drafts", draft): Drafts()} | draft.verification)
    if draft.delivers_drafts and not is_drafting:
        raise BadInput(f"a drafts check is for a Plan with {DRAFTS} in exit.artifacts.", at=("verification",))
    if draft.type in _DOCUMENTS and draft.exit.artifacts and Citations() not in draft.verification.values():
        draft = replace(draft, verification={"citations": Citations()} | draft.verification)
    _check(draft)
    draft = replace(draft, scope=tidy_scope(draft))
    checks: dict[str, AnyCheck] = dict(draft.verification)
    for name in needs_agreement(draft):
        checks[f"{name}_answers" if "answers" in checks else "answers"] = Agreement(point=checks[name].point)
    draft = replace(draft, verification=checks)
    return Contract(**asdict(draft), added=default_gates(draft), files=files)


def _free_name(name: str, draft: Draft) -> str:
    while name in draft.verification:
        name += "_"
    return name


def _for_capability(draft: Draft) -> Draft:
    """It gets its copy of the baseline and may change nothing else. No Contract can leave out the replay (S4)."""
    checks, context = draft.verification, draft.context
    kinds = [check.kind for check in checks.values()]
    if draft.type != "capability" or kinds.count("decisions") != 1 or kinds.count("replay") > 1:
        message = "only a Capability Task has a decisions check, and a replay check goes with that; one of each."
        raise BadInput(message, rule="S3", at=("verification",))
    if draft.is_for_a_change or context.point or context.nodes or any(check.point for check in checks.values()):
        hint = "Code, an evaluation or a release is for a Task of that type: hand it off, or propose one."
        message = "a Capability Task changes only the Skills and Tools, and has no Scope, Point or Node."
        raise BadInput(message, hint, rule="S4", at=("scope" if draft.is_for_a_change else "context",))
    if SKILLS in context.repos:
        hint = "Remove it: the Skills of every repo are in that copy."
        raise BadInput(f"{SKILLS} is the name of its copy of the baseline.", hint, at=("context", "repos"))
    if "replay" not in kinds:
        checks = checks | {_free_name("replay", draft): Replay()}
    return replace(
        draft,
        verification=dict(sorted(checks.items(), key=lambda pair: pair[1].kind == "replay")),  # the dearest comes last
        context=replace(context, repos=(*context.repos, SKILLS)),
        scope=Scope(paths=(f"{SKILLS}/**",)),
        exit=Exit(tuple(dict.fromkeys((*draft.exit.artifacts, DECISIONS)))),
    )


def datasets(draft: Draft) -> list[tuple[str, AnyCheck | None, KeyPath]]:
    """Each dataset's path, the check that judges by it (None for traffic), and where it is named."""
    found: list[tuple[str, AnyCheck | None, KeyPath]] = []
    points = [(draft.context.point, ("context", "point"))]
    for name, check in draft.verification.items():
        points.append((check.point, ("verification", name)))
        if isinstance(check, Accuracy | Drift) and check.dataset:
            found.append((check.dataset, check, ("verification", name, "dataset")))
        if isinstance(check, LmEval) and check.include_path:
            found.append((check.include_path, check, ("verification", name, "include_path")))
    for point, at in points:
        found += [(grid.dataset, None, at) for grid in (point.scenario.grids if point else ()) if grid.dataset]
    return found


def _check(draft: Draft) -> None:
    for key in ("title", "goal"):
        if getattr(draft, key).startswith("TODO "):
            raise BadInput(f"the {key} is still the draft's.", "Edit it first: a Contract never changes.", at=(key,))
    if draft.is_for_a_change and (draft.type == "release" or (draft.type == "evaluation" and draft.context.imports)):
        at: KeyPath = ("candidates" if draft.candidates else "scope",)
        hint = "Make the change in a Code Task or in the Integration."
        raise BadInput(f"a Task of type {draft.type} changes nothing of what it imports.", hint, rule="R5", at=at)
    for name, check in draft.verification.items():
        at = ("verification", name)
        if not re.fullmatch(r"[\w-]+", name):
            raise BadInput(f'"{name}" cannot be used in a gate.', "Use letters, digits, _ and -.", at=at)
        if check.needs_server and not draft.point_of(name):
            raise BadInput(f"{name} needs a server, but there is no Point.", "Name one in context.point.", at=at)
        if isinstance(check, Stability):
            seconds(check.duration, (*at, "duration"))
        if isinstance(check, Accuracy) and check.scoring not in (None, "choice") and (check.choices or check.answer_as):
            hint = "Write scoring: choice, or remove them."
            raise BadInput("choices and answer_as are for multiple choice.", hint, at=(*at, "scoring"))
        if isinstance(check, LmEval):
            _check_lm_eval(check, at)
        if isinstance(check, Kernel):
            _check_kernel(check, at)
        if isinstance(check, Command | Kernel):
            seconds(check.timeout, (*at, "timeout"))
            if check.repo:
                check_repo(draft, check.repo, (*at, "repo"))
    for name in draft.context.base:
        check_repo(draft, name, ("context", "base", name))
    for name in draft.waive:
        if name not in get_args(Waivable):
            raise BadInput(f'cannot waive "{name}".', suggest(name, get_args(Waivable)), at=("waive", name))
    for number, artifact in enumerate(draft.exit.artifacts):
        if artifact.startswith("/") or ".." in PurePosixPath(artifact).parts:
            hint = "Give a path inside the Task's folder, like report.md."
            raise BadInput(f"{artifact} is outside the Task's folder.", hint, at=("exit", "artifacts", number))


def _check_lm_eval(check: LmEval, at: KeyPath) -> None:
    seconds(check.timeout, (*at, "timeout"))
    if not check.tasks or any("/" in task or task.endswith(".yaml") for task in check.tasks):
        hint = "Give names, like [gsm8k]. Your own task files go in the folder include_path."
        raise BadInput("tasks must name lm-eval's tasks.", hint, at=(*at, "tasks"))
    for name in check.args:
        if not re.fullmatch(r"[a-z][a-z_-]+", name):
            raise BadInput(
                f'"{name}" is not the long name of a flag.', "Write it like num_fewshot: 5.", at=(*at, "args")
            )
        if any(flag.startswith(name) for flag in _LM_EVAL_FLAGS.split()):  # it takes abbreviations
            own = name in check.__struct_fields__
            hint = "Make it a key of the check itself." if own else "Remove it: docs/accuracy.md says why."
            raise BadInput(f"a check cannot pass --{name} to lm-eval.", hint, at=(*at, "args", name))


def _check_kernel(check: Kernel, at: KeyPath) -> None:
    for key in ("baseline", "candidate", "reference"):
        if (name := getattr(check, key)) and (".py:" in name or not re.fullmatch(r"[\w.]+:[\w.]+", name)):
            raise BadInput(f'"{name}" is not MODULE:FUNCTION.', "Write it like ops.norm:rms_norm.", at=(*at, key))
    for key in ("outputs", "in_place", "scratch"):
        if any(position < 0 for position in getattr(check, key)):
            raise BadInput(f"{key} are positions among the arguments.", "Count them from 0.", at=(*at, key))
