"""What defines a Task before work starts (T1, T4)."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from inferforge.points.metrics import Metric
from inferforge.points.schema import Count, Duration, Env, Point, Positive, Schema, Text

TaskType = Literal[
    "plan",
    "research",
    "code",
    "integration",
    "evaluation",
    "release",
    "online_diagnosis",
    "capability",
    "custom",
]
Waivable = Literal["throughput", "latency", "correctness", "stability"]
Difficulty = Literal["low", "medium", "high"]
Load = Literal["low", "high"]
HumanGate = Literal["deploy", "push"]
Scoring = Literal["auto", "numeric", "exact", "choice"]
ANY = "any"
DRAFTS = "tasks.yaml"  # the artifact in which a Plan delivers Tasks
DECISIONS = "decisions.yaml"  # the artifact in which a Capability Task accounts for its changes
SKILLS = "skills"  # the repo that is its copy of the baseline
JUDGES = ("integration", "evaluation")  # what these import is their candidate
Ending = Literal["rejected", "handed_off"]
Commits = dict[str, str]  # by repo


class CheckSpec(Schema, frozen=True, kw_only=True, tag_field="kind"):
    point: Point | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def needs_server(self) -> bool:
        return not isinstance(self, Kernel | _OfWords)

    @property
    def is_quick(self) -> bool:
        """Whether `verify --quick` runs it: not if it is long, or if its data are not to be tuned against."""
        return self.kind not in ("accuracy", "lm_eval", "stability", "review", "replay")


class Serving(CheckSpec, frozen=True, tag="serving"):
    pass


class Command(CheckSpec, frozen=True, tag="command"):
    run: Text
    timeout: Duration = "1h"
    repo: str | None = None
    files: tuple[Text, ...] | None = None
    control: Text | None = None  # shell that breaks what `run` guards, in place of the usual negative control

    @property
    def needs_server(self) -> bool:
        return "{url}" in self.run


class Accuracy(CheckSpec, frozen=True, tag="accuracy"):
    dataset: Text
    question: str | None = None
    answer: str | None = None
    limit: Count | None = None
    max_tokens: Count = 512
    concurrency: Count = 32
    scoring: Scoring | None = None  # `choice` is spelt out when a dataset with options freezes; otherwise `auto`
    choices: Text | None = None
    answer_as: Literal["letter", "text", "index_from_0", "index_from_1"] | None = None


class LmEval(CheckSpec, frozen=True, tag="lm_eval"):
    tasks: tuple[Text, ...]
    limit: Count | None = None  # for each task
    python: Text = "python3"
    include_path: Text | None = None
    metric: Text | None = None  # by default each task's first, as with its filter
    filter: Text | None = None
    api: Literal["chat", "completions"] | None = None  # by default, the Point's
    concurrency: Count = 32
    args: dict[str, Any] = {}
    model_args: dict[str, Any] = {}
    env: Env = {}
    timeout: Duration = "4h"

    @property
    def archive(self) -> str:
        """The name of the frozen `include_path` among a Contract's files."""
        return f"lm_eval:{self.include_path}"


class Drift(CheckSpec, frozen=True, tag="drift"):
    dataset: Text | None = None
    items: Count = 96
    # The logprobs of a reply come in one piece, which the load generator limits to 1 MiB.
    max_tokens: Annotated[int, Meta(ge=1, le=256)] = 12
    top: Annotated[int, Meta(ge=1, le=20)] = 5
    concurrency: Count = 8

    @property
    def is_quick(self) -> bool:
        return not self.dataset


class Agreement(CheckSpec, frozen=True, tag="agreement"):
    items: Count = 96
    max_tokens: Count = 12
    concurrency: Count = 8


class Kernel(CheckSpec, frozen=True, tag="kernel"):
    """Functions are named as MODULE:FUNCTION, and arguments by their position from 0."""

    repo: Text
    baseline: Text
    inputs: Text
    candidate: Text | None = None  # by default, the baseline's name in the candidate's code
    reference: Text | None = None  # by default, the baseline
    held_out: Text | None = None
    repeats: Count = 200
    outputs: tuple[int, ...] = ()
    in_place: tuple[int, ...] = ()
    scratch: tuple[int, ...] = ()
    rtol: Positive | None = None
    atol: Positive | None = None
    peak_tflops: Positive | None = None
    python: Text | None = None
    timeout: Duration = "10m"

    @property
    def files(self) -> tuple[str, ...]:
        return (self.inputs,)


class Stability(CheckSpec, frozen=True, tag="stability"):
    duration: Duration = "10m"
    ramp: tuple[Positive, ...] = (2, 4)  # multiples of the Point's load


class Review(CheckSpec, frozen=True, tag="review"):
    pass


class Citations(CheckSpec, frozen=True, tag="citations"):
    pass


class Drafts(CheckSpec, frozen=True, tag="drafts"):
    """A Plan's DRAFTS could be made into Tasks."""


class Decisions(CheckSpec, frozen=True, tag="decisions"):
    """A Capability Task's DECISIONS account for its changes. The harness fills in the last three."""

    every_skill: bool = False  # each needs a decision, as after a change of model
    scan: bool = True  # without, it leaves the Journal's delta and any change of model to a later one
    baseline: str = ""  # the version that it has a copy of
    scanned: str = ""  # the time at which its delta of the Journal ends
    models: dict[str, str] = {}  # the agents and models in use


class Replay(CheckSpec, frozen=True, tag="replay"):
    """Reference Tasks do no worse with a change to the Skills and Tools than without it."""

    tasks: tuple[Text, ...] = ()
    repeats: Annotated[int, Meta(ge=1, le=50)] = 2  # of each, on either side
    blocks: Count = 3  # for one replay
    agent: Text | None = None


class Plugin(CheckSpec, frozen=True, tag="plugin"):
    """A check from another package. The harness fills in the last three, so a Contract is read without it."""

    name: Text  # in the entry point group inferforge.checks
    settings: dict[str, Any] = {}
    tool: str = ""  # its package, as NAME@VERSION
    metrics: dict[str, Metric] = {}
    server: bool = False

    @property
    def needs_server(self) -> bool:
        return self.server

    @property
    def is_quick(self) -> bool:
        return not any(metric.by_item for metric in self.metrics.values())


_OfWords = Review | Citations | Drafts | Decisions | Replay
AnyCheck = Serving | Command | Accuracy | LmEval | Drift | Agreement | Kernel | Stability | Plugin | _OfWords


class Import(Schema, frozen=True):
    """An upstream Task. It must be verified or delivered, unless `also` names another way to end."""

    task: Text
    also: tuple[Ending, ...] = ()


class Context(Schema, frozen=True):
    point: Point | None = None
    imports: tuple[Import, ...] = ()
    notes: tuple[str, ...] = ()
    repos: tuple[Text, ...] = ()
    base: dict[str, Text] = {}  # a branch, tag or commit; in a Contract, every repo's commit
    data: tuple[Text, ...] = ()  # the governed datasets that it is granted
    nodes: tuple[Text, ...] = ()  # the only ones that it may use; by default, any of its Point's kind


class Scope(Schema, frozen=True):
    may_change: dict[str, Any] = {}  # a list of values, or ANY
    paths: tuple[Text, ...] = ()  # each is REPO/GLOB


class Recipe(Schema, frozen=True):
    """How a repo is built and imported."""

    build: Text | None = None
    inputs: tuple[Text, ...] = ()
    pythonpath: tuple[str, ...] | None = None
    module: tuple[Text, ...] = ()

    @property
    def builds_in_place(self) -> bool:
        """Whether the build's products belong among its sources."""
        return "{out}" not in (self.build or "")

    @property
    def import_paths(self) -> tuple[str, ...]:
        return self.pythonpath if self.pythonpath is not None else (".",) if self.builds_in_place else ()


class Budget(Schema, frozen=True):
    blocks: Count | None = None
    hours: Positive | None = None
    gpu_hours: Positive | None = None
    usd: Positive | None = None


class Exit(Schema, frozen=True):
    artifacts: tuple[Text, ...] = ()


class Tightening(Schema, frozen=True):
    """What a Task or Playbook adds to the workspace's policy. There is no key that takes anything away."""

    deny: tuple[Text, ...] = ()  # patterns of commands
    ask: tuple[Text, ...] = ()
    hide: tuple[Text, ...] = ()  # paths

    def plus(self, other: "Tightening") -> "Tightening":
        return Tightening(self.deny + other.deny, self.ask + other.ask, self.hide + other.hide)


class SubTarget(Schema, frozen=True):
    """What a Loop Block is for, and what its routing follows (L2, L3)."""

    sub_target: Text
    exit_condition: Text
    difficulty: Difficulty = "medium"
    context_load: Load = "low"


class Guide(Schema, frozen=True):
    """What a Task keeps of its Playbook."""

    name: str
    first: SubTarget
    text: str  # a blob


class Draft(Schema, frozen=True):
    """A Task as its author wrote it."""

    title: Text
    type: TaskType
    goal: Text
    key: str | None = None
    playbook: Text | None = None  # by default, that of its type
    context: Context = Context()
    scope: Scope = Scope()
    candidates: tuple[Point, ...] = ()
    verification: dict[str, AnyCheck] = {}
    acceptance: tuple[str, ...] = ()
    waive: dict[str, Text] = {}
    budget: Budget = Budget()
    exit: Exit = Exit()
    human_gates: tuple[HumanGate, ...] = ()
    guard: Tightening = Tightening()
    workstream: str | None = None
    constraints: tuple[str, ...] = ()
    service: Text | None = None  # that a Release changes, or an Online Diagnosis reads

    @property
    def is_for_a_change(self) -> bool:
        return bool(self.scope.paths or self.scope.may_change or self.candidates)

    @property
    def delivers_drafts(self) -> bool:
        return Drafts() in self.verification.values()

    @property
    def decides(self) -> Decisions | None:
        """The check of a Capability Task that can change the baseline. Those of earlier releases have none."""
        return next((check for check in self.verification.values() if isinstance(check, Decisions)), None)

    def is_document(self, artifact: str) -> bool:
        """Whether checks may read it, and its citations count."""
        is_prose = artifact.lower().endswith((".md", ".markdown", ".txt", ".rst"))
        return is_prose or (artifact == DECISIONS and bool(self.decides))

    def point_of(self, check: str) -> Point | None:
        return self.verification[check].point or self.context.point


class Contract(Draft, frozen=True):
    """A Draft with everything that will be judged spelt out. It never changes once work has started."""

    added: dict[str, str] = {}  # gates that the author did not write, and why each is there
    files: dict[str, str] = {}  # the datasets and checks' files in the workspace, each with its SHA-256
    inherits: str | None = None  # unused; stored Contracts have it, and their hashes cover it
    recipes: dict[str, Recipe] = {}
    guide: Guide | None = None
    by_an_agent: bool = False  # one drafted it, or a Task whose Point or checks it may have taken
    waivers_taken: tuple[str, ...] | None = None  # from its imports, with their checks; None if it wrote its own
    replays: str | None = None  # the reference Task that it runs again, to try a version of the Skills

    @property
    def takes_checks(self) -> bool:
        return self.waivers_taken is not None
