"""A model's tokenizer, for making prompts of an exact length."""

from pathlib import Path
from typing import Any

from inferforge.errors import BadInput

MAX_BYTES = 128 << 20
_FILE = "tokenizer.json"


class Tokenizer:
    """A tokenizer.json that neither pads, truncates nor adds special tokens."""

    def __init__(self, file: Path) -> None:
        import tokenizers

        if file.stat().st_size > MAX_BYTES:
            raise BadInput(f"{file} is larger than {MAX_BYTES >> 20} MB.", "Check the path.", at=("tokenizer",))
        try:
            loaded: Any = tokenizers.Tokenizer.from_file(str(file))
            if hasattr(loaded, "compile"):  # from tokenizers 1.0 on
                loaded.padding = loaded.truncation = None
                loaded = loaded.compile()
            else:
                loaded.no_padding()
                loaded.no_truncation()
        except Exception as error:  # Before 1.0 the library raises nothing more specific.
            raise BadInput(f"{file} is not a usable tokenizer: {error}.", at=("tokenizer",)) from None
        self._loaded = loaded
        self.size: int = loaded.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._loaded.encode(text, add_special_tokens=False).ids
        return ids

    def decode(self, ids: list[int]) -> str:
        return str(self._loaded.decode(ids))

    def count(self, text: str) -> int:
        return len(self._loaded.encode(text, add_special_tokens=False))


def open_tokenizer(name: str) -> Tokenizer:
    """The tokenizer in a folder, a file or a Hugging Face repository, which is downloaded if need be."""
    if file := _on_disk(name, None):
        return Tokenizer(file)
    hint = f"Name a {_FILE}, a folder that has one, or a model on Hugging Face."
    if name.startswith(("/", ".", "~")) or name.endswith(".json") or Path(name).is_dir():
        raise BadInput(f"There is no {_FILE} at {name}.", hint, at=("tokenizer",))

    from huggingface_hub import hf_hub_download

    try:
        download = hf_hub_download(name, _FILE)
    except Exception as error:  # Its errors come from whichever HTTP library this version uses.
        message = f'Cannot fetch the tokenizer "{name}" ({type(error).__name__}).'
        raise BadInput(message, hint, at=("tokenizer",)) from None
    return Tokenizer(Path(download))


def find_tokenizer(name: str, revision: str | None = None) -> Tokenizer | None:
    """The tokenizer of a model, if this machine has a usable one. Never uses the network."""
    file = _on_disk(name, revision)
    try:
        return Tokenizer(file) if file else None
    except BadInput:
        return None


def _on_disk(name: str, revision: str | None) -> Path | None:
    try:
        path = Path(name).expanduser()
        if path.exists():
            file = path / _FILE if path.is_dir() else path
            return file if file.suffix == ".json" and file.is_file() else None

        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(name, _FILE, revision=revision)
    except (OSError, ValueError, RuntimeError):  # It is neither a path nor a repository's name.
        return None
    return Path(cached) if isinstance(cached, str) else None
