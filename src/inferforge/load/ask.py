"""Greedy answers to prompts, for readiness probes and accuracy checks."""

from collections.abc import Sequence

import msgspec

from inferforge.errors import BadInput
from inferforge.load.endpoint import Endpoint
from inferforge.load.logprobs import Position, positions
from inferforge.load.stream import Stream
from inferforge.progress import Progress


class Reply(msgspec.Struct):
    """An answer. With an `error`, the text is whatever came before it."""

    text: str
    reasoning: str
    error: str | None
    finish: str | None
    positions: list[Position] = []  # if logprobs were asked for, and given

    @property
    def whole(self) -> str:
        return self.reasoning + self.text


def ask(
    endpoint: Endpoint,
    prompts: Sequence[str],
    *,
    max_tokens: int,
    concurrency: int,
    progress: Progress = Progress(),  # noqa: B008 (it has no state)
    logprobs: int = 0,
) -> list[Reply]:
    """The server's reply to each prompt, in order. A failed request is a Reply with an `error`.

    `logprobs` asks for that many of the likeliest tokens in each place. Such a reply may be up to 1 MiB.
    """
    from inferforge.load.client import Batch, send
    from inferforge.load.connection import Exchange

    if max_tokens < 1 or concurrency < 1:
        raise BadInput(f"max_tokens and concurrency must be at least 1, not {max_tokens} and {concurrency}.")
    exchanges = [Exchange(index, max_tokens, keep_text=True) for index in range(len(prompts))]
    width = min(concurrency, len(prompts))
    batch = Batch(name="answers", exchanges=exchanges, prompt=prompts.__getitem__, width=width, logprobs=logprobs)
    send(endpoint, [batch], progress)
    return list(map(reply_of, exchanges))


def reply_of(stream: Stream) -> Reply:
    """Of a stream whose text was kept."""
    return Reply(
        _join(stream.answer), _join(stream.reasoning), stream.error, stream.finish, positions(stream.logprobs or [])
    )


def _join(parts: list[str] | None) -> str:
    # Halves of a surrogate pair can come in different chunks. This pairs them, and replaces a lone one.
    return "".join(parts or ()).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
