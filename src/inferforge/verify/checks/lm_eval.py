"""The `lm_eval` check: the user's own lm-evaluation-harness, run against an arm's server."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from inferforge.config.lm_tasks import unpack
from inferforge.engines.base import flags
from inferforge.engines.machine import interpreter
from inferforge.errors import ForgeError
from inferforge.guard.secrets import resolve
from inferforge.launch.base import Spec, wait
from inferforge.load.endpoint import Endpoint
from inferforge.points.dimensions import show_value
from inferforge.points.schema import Point
from inferforge.points.units import seconds
from inferforge.progress import Progress
from inferforge.records.blobs import digest
from inferforge.records.files import locked
from inferforge.tasks.contract import CheckSpec, LmEval
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check, Setting
from inferforge.verify.checks.lm_samples import read_samples
from inferforge.verify.sample import ArmName, Pair, Sample, Stop
from inferforge.workspace.builds import in_use
from inferforge.workspace.fence import SCORER, scorer_folders

_INSTALLED = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ['lm_eval', 'aiohttp', 'tenacity'])))"
# Its log may quote a right answer, and an agent reads a failure. So only these of its words are passed on.
_KNOWN = {
    r"Tasks not found: [\w ,.*-]{1,200}": "Check the names, and include_path.",
    r"Loglikelihood is not supported for chat completions": "Give the check api: completions.",
    r"No module named '[\w.]+'": "Install it beside lm-eval.",
    r"unrecognized arguments: --[\w-]+": "Check args.",
    r"marked as unsafe": "A task that runs the server's replies as code cannot be a check.",
    r"(?<=Status code: )\d{3}|\d{3}(?= (?:Client|Server) Error)": "The server answered with that status.",
}


class LmEvalCheck(Check):
    spec: LmEval

    def __init__(self, spec: CheckSpec, points: Sequence[Point], setting: Setting) -> None:
        super().__init__(spec, points, setting)
        python = self.spec.python
        self._python = interpreter(python, setting.root)
        self._documents: str | None = None
        with suppress(OSError):
            if subprocess.run([self._python, "-c", _INSTALLED], cwd="/", capture_output=True).returncode == 0:
                return
        install = f"{shlex.quote(self._python)} -m pip install 'lm_eval[api]'"
        raise _needs_repair(f"{python} has no lm-eval, or cannot be run. Install it: {install}")

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        assert arm.endpoint
        model = self._model(arm.endpoint)
        return self._evaluate(model | self.spec.args, arm.endpoint.api_key, progress)

    def recall(self, arm: ArmName, sample: Sample) -> None:
        self._documents = sample.detail.get("documents", self._documents)

    def controls(self, passed: Pair, progress: Progress) -> Iterator[tuple[str, Sample]]:
        args = {name: value for name, value in self.spec.args.items() if not re.search("chat_templ|multiturn", name)}
        sample = self._evaluate({"model": "dummy"} | args, None, progress)
        if sample.failure:
            raise _needs_repair(f"The negative control could not be run: {sample.failure}")
        yield "lm-eval's dummy model, which guesses", sample

    def _model(self, endpoint: Endpoint) -> dict[str, Any]:
        spec, chat = self.spec, (self.spec.api or endpoint.api) == "chat"
        address = endpoint.address
        url = f"{str(address).removesuffix(address.root)}{address.api_root}{'/chat' * chat}/completions"
        settings = {"num_concurrent": spec.concurrency, "timeout": int(endpoint.timeout)}
        own = {} if chat else {"tokenizer_backend": "huggingface", "tokenizer": self._tokenizer()}
        model_args = settings | own | spec.model_args | {"base_url": url, "model": endpoint.model}
        name = "local-chat-completions" if chat else "local-completions"
        return {"model": name, "model_args": json.dumps(model_args), "apply_chat_template": chat}

    def _tokenizer(self) -> str:
        """The baseline's, from this machine if it is here."""
        from huggingface_hub import try_to_load_from_cache

        model = self.points[0].model
        name = model.tokenizer or model.path or model.id
        if (path := self.setting.root / Path(name).expanduser()).exists():
            return str((path if path.is_dir() else path.parent).absolute())
        with suppress(ValueError):
            if isinstance(
                cached := try_to_load_from_cache(name, "tokenizer_config.json", revision=model.revision), str
            ):
                return str(Path(cached).parent)
        return name

    def _evaluate(self, args: dict[str, Any], api_key: str | None, progress: Progress) -> Sample:
        with in_use(scorer_folders()[0]):
            return self._score(args, api_key, progress)

    def _score(self, args: dict[str, Any], api_key: str | None, progress: Progress) -> Sample:
        spec, (private, datasets) = self.spec, scorer_folders()
        out = Path(tempfile.mkdtemp(prefix="run-", dir=private))
        fixed = {"tasks": ",".join(spec.tasks), "limit": spec.limit, "include_path": spec.include_path}
        argv = [self._python, "-m", "lm_eval", *flags(args | fixed | {"log_samples": True, "output_path": str(out)})]
        env = {name: resolve(show_value(value)) for name, value in spec.env.items()} | {
            "HF_DATASETS_CACHE": str(datasets),
            "HF_HUB_CACHE": str(private / "hub"),
            "OPENAI_API_KEY": api_key or "none",  # or the server would be sent the user's own
            "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', '')}",
        }
        quiet = ["sh", "-c", 'exec "$@" > "$0" 2>&1', str(log := out / "log"), *argv]
        started = Spec(argv=quiet, cwd=str(self._tasks(private)), env=env, patience=self.setting.patience, home=SCORER)
        run = self.setting.launcher.start(f"lm-eval-{os.urandom(4).hex()}", started)
        ending = wait(run, progress, limit := seconds(spec.timeout))
        if not ending or ending.code != 0:
            what = ending or f"did not end within its timeout ({limit:g} s)"
            return Sample(failure=f"lm-eval {what}. {_cause(log)}Its log is {log}")
        try:
            sample = read_samples(out, spec)
        except ForgeError as error:
            raise _needs_repair(str(error)) from None
        shutil.rmtree(out)
        if (documents := sample.detail["documents"]) != (self._documents or documents):
            raise _needs_repair("lm-eval's documents changed between two runs, so their items cannot be paired.")
        self._documents, sample.detail["command"] = documents, shlex.join(argv)
        return sample

    def _tasks(self, private: Path) -> Path:
        """A folder with only the frozen task files in it. Its name is steady, as datasets are cached by path."""
        archive = self.setting.dataset(self.spec.archive) if self.spec.include_path else b""
        folder = private / f"tasks-{digest(archive)[:16]}"
        with locked(folder / "lock"):
            if archive and not (folder / "complete").exists():
                unpack(archive, folder)
                (folder / "complete").touch()
        return folder


def _cause(log: Path) -> str:
    text = log.read_text(errors="replace") if log.exists() else ""
    for pattern, hint in _KNOWN.items():
        if found := re.findall(pattern, text):
            return f'It said "{found[-1]}". {hint} '
    return "".join(f"It raised {name}. " for name in re.findall(r"^([\w.]+Error)\b", text, re.MULTILINE)[-1:])


def _needs_repair(reason: str) -> Stop:
    return Stop("invalid", reason, by="baseline")
