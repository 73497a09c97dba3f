"""The bytes of a streaming, greedy completion request."""

import json

import msgspec

from inferforge.load.endpoint import Endpoint


class Encoder:
    def __init__(self, endpoint: Endpoint) -> None:
        address = endpoint.address
        self._chat = endpoint.api == "chat"
        headers = {
            "Host": address.authority,
            "Content-Type": "application/json",
            "Accept": "text/event-stream, application/json",
            "Accept-Encoding": "identity",
            **endpoint.headers,
        }
        lines = [f"POST {address.api_root}{'/chat' if self._chat else ''}/completions HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._head = "\r\n".join(lines).encode()
        self._fixed: dict[str, object] = {"model": endpoint.model} if endpoint.model else {}
        self._fixed |= {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}

    def encode(self, prompt: str, max_tokens: int, ignore_eos: bool) -> bytes:
        fields = {**self._fixed, "max_tokens": max_tokens}
        if ignore_eos:
            fields["ignore_eos"] = True
        if self._chat:
            fields["messages"] = [{"role": "user", "content": prompt}]
        else:
            fields["prompt"] = prompt
        try:
            body = msgspec.json.encode(fields)
        except UnicodeEncodeError:  # Half a surrogate pair can only be written as an escape.
            body = json.dumps(fields).encode()
        return b"%s\r\nContent-Length: %d\r\n\r\n%s" % (self._head, len(body), body)
