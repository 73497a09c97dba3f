"""Listing and downloading a model of the Hugging Face hub. These functions run where the download is to land."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import msgspec

from inferforge.errors import BadInput, ForgeError
from inferforge.guard.secrets import redact
from inferforge.progress import Progress
from inferforge.tools import weights_shelf as shelves
from inferforge.tools.weights_shelf import File, Listing, Stock, show_size

TRIES = 4  # for each file; the hub's client also goes on by itself after a cut
PAUSE = 1.0
MAX_FILES = 100_000
MAX_LISTING = 64 << 20  # bytes


class Login(msgspec.Struct, frozen=True):
    """A token, and the hub that it is for."""

    endpoint: str
    token: str | None


class NoHub(ForgeError):
    pass


def login() -> Login:
    from huggingface_hub import constants, get_token

    return Login(constants.ENDPOINT, get_token())


def shelf_of(model: str, cache: str | None) -> Path:
    from huggingface_hub import constants

    return Path(cache or constants.HF_HUB_CACHE).expanduser().absolute() / f"models--{model.replace('/', '--')}"


def list_files(model: str, revision: str | None, given: Login) -> Listing:
    """At the commit that `revision` names now."""
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile

    ref = revision or "main"
    with _explained(model, ref, given) as token, _limited():
        api = HfApi(token=token)
        commit = api.model_info(model, revision=ref, timeout=30).sha or ""
        tree = api.list_repo_tree(model, revision=commit, recursive=True)
        listed = list(islice(tree, MAX_FILES + 1))
    if len(listed) > MAX_FILES:
        raise ForgeError(f"the hub lists more than {MAX_FILES:,} files for {model}.", "Check that it is a model.")
    found = [each for each in listed if isinstance(each, RepoFile)]
    files = [File(each.path, each.size, each.lfs.sha256 if each.lfs else each.blob_id) for each in found]
    # All of these become paths.
    hashes, names = [commit, *(file.digest for file in files)], [ref, *(file.path for file in files)]
    if not all(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", each) for each in hashes):
        hint = f"If it is gated, accept its terms on the hub, and export HF_TOKEN. The hub is {login().endpoint}."
        raise ForgeError(f"the hub does not give the checksums of {model}.", hint)
    if odd := next((name for name in names if {"", ".", ".."} & {*name.split("/")} or "\0" in name), None):
        raise ForgeError(f"the hub names a path that leaves the model's folder: {odd}")
    return Listing(commit, files, None if ref == commit else ref)


@contextmanager
def _limited() -> Iterator[None]:
    """The hub's client reads its answers whole, and has no setting for how much."""
    from huggingface_hub import get_session

    size = 0

    def counted(parts: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal size
        for part in parts:
            if (size := size + len(part)) > MAX_LISTING:
                raise ValueError(f"its answers are larger than {MAX_LISTING >> 20} MB.")
            yield part

    def count(response: Any) -> None:
        parts = response.iter_bytes
        response.iter_bytes = lambda: counted(parts())

    hooks = getattr(get_session(), "event_hooks", {"response": []})["response"]  # it has none before 1.0
    hooks.append(count)
    try:
        yield
    finally:
        hooks.remove(count)


def download(model: str, listing: Listing, shelf: Path, given: Login, progress: Progress) -> tuple[Path, Stock]:
    """The snapshot's folder, and what was there before."""
    stock = shelves.take_stock(shelf, listing, progress)
    files, total = [file for file, _ in stock.lacking], sum(file.size for file in listing.files)
    failed: list[Exception] = []

    def fetch(file: File) -> None:
        for tried in range(1, TRIES + 1):
            try:
                if not failed:
                    with shelves.filling(shelf, file) as part:
                        if part and part.tell() < file.size:
                            _get(model, listing.revision, file, part, given)
                return
            except (ForgeError, OSError) as error:
                if tried == TRIES or not isinstance(error, NoHub | shelves.Corrupt):
                    failed.append(error)
                    return
                time.sleep(PAUSE * tried)

    def show(_: int) -> None:
        lacks = sum(file.size - shelves.arrived(shelf, file) for file in files)
        progress.status(f"downloading {model}: {show_size(total - lacks)} of {show_size(total)}")

    shelves.in_parallel(fetch, files, show)
    if failed:
        raise failed[0]
    return shelves.publish(shelf, listing), stock


def _get(model: str, commit: str, file: File, part: BinaryIO, given: Login) -> None:
    """`hf_hub_download` checks no checksum, and starts a file anew in each process. So it gets only what it must."""
    from huggingface_hub import constants, hf_hub_download, hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    with _explained(model, commit, given) as token:
        if file.size <= constants.MAX_HTTP_DOWNLOAD_SIZE:
            headers = build_hf_headers(token=token) | {"Accept-Encoding": "identity"}
            url = hf_hub_url(model, file.path, revision=commit)
            http_get(url, part, resume_size=part.tell(), headers=headers, expected_size=file.size)
            return
        with TemporaryDirectory(prefix=".large-", dir=Path(part.name).parent.parent) as folder:
            path = hf_hub_download(model, file.path, revision=commit, token=token, local_dir=folder)
            with Path(path).open("rb") as whole:
                whole.seek(part.tell())
                shutil.copyfileobj(whole, part)


@contextmanager
def _explained(model: str, revision: str, given: Login) -> Iterator[str | bool]:
    """Gives the token to use. A Node that is set to another hub, such as a mirror, keeps to its own."""
    from huggingface_hub import errors, logging
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    own = login()
    token = (given.token if given.endpoint == own.endpoint else None) or own.token
    logging.set_verbosity(logging.log_levels["error"])  # its warnings quote signed URLs
    disable_progress_bars()
    try:
        yield token or False
    except errors.GatedRepoError:
        raise ForgeError(f"{model} is gated.", "Accept its terms on the hub, and export HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise BadInput(f'{model} has no revision "{revision}".', "Give a branch, a tag or a commit.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        hint = "Check its name. For a private model, export HF_TOKEN; for a folder, begin with ./"
        raise BadInput(f'the hub shows no model "{model}".', hint) from None
    except Exception as error:  # The rest come from whichever HTTP library this version uses.
        if type(error) in (OSError, PermissionError) and error.errno:  # type: ignore[attr-defined]
            raise  # the disk's
        if getattr(getattr(error, "response", None), "status_code", None) == 404:  # a mirror says no more
            raise BadInput(f'{own.endpoint} has no "{model}" at "{revision}".', "Check both names.") from None
        said = redact(" ".join(re.sub(r"\?\S+", "", str(error)).split()), [token] if token else [])[:300]
        hint = "What has arrived is kept: run it again. For a Node with no route to the hub, add --via-here."
        raise NoHub(f"{own.endpoint} does not give {model}: {said or type(error).__name__}", hint) from None
