"""What stands in front of a Temporal server that has keys: TLS, and a check of each call's bearer key."""

import asyncio
import ssl
import threading
from contextlib import suppress

import hpack

PREFACE, HEADERS, WHOLE_ANSWER = 24, 1, 0x5  # the flags END_STREAM and END_HEADERS
REFUSAL = {":status": 200, "content-type": "application/grpc", "grpc-status": 16}  # UNAUTHENTICATED


async def _frame(reader):
    """Its bytes, kind and stream."""
    head = await reader.readexactly(9)
    return head + await reader.readexactly(int.from_bytes(head[:3])), head[3], int.from_bytes(head[5:])


def _refusal(stream, given):
    """It quotes the key, as a careless proxy might. It leaves the server's table of headers as it is."""
    headers = [(name, str(value), True) for name, value in (REFUSAL | {"grpc-message": f"bad key {given}"}).items()]
    block = b"".join(hpack.Encoder().encode([each]) for each in headers)
    return len(block).to_bytes(3) + bytes([HEADERS, WHOLE_ANSWER]) + stream.to_bytes(4) + block


class Proxy:
    """It passes on whole frames of HTTP/2. With `clients`, a CA, it wants a certificate from that one."""

    def __init__(self, port, certificate, key=None, clients=None):
        self._port, self.key, self._loop = port, key, asyncio.new_event_loop()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["h2"])
        certificate.configure_cert(context)
        if clients:
            context.verify_mode = ssl.CERT_REQUIRED
            clients.configure_trust(context)
        self._server = self._loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=context))
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    async def _relay(self, asked, answers):
        answered, asks = await asyncio.open_connection("127.0.0.1", self._port)

        async def up():
            asks.write(await asked.readexactly(PREFACE))
            decoder, is_refused = hpack.Decoder(), False
            while True:
                frame, kind, stream = await _frame(asked)
                if kind == HEADERS:
                    given = dict(decoder.decode(frame[9:])).get("authorization", "")
                    is_refused |= bool(self.key) and given != f"Bearer {self.key}"
                    answers.write(_refusal(stream, given.removeprefix("Bearer ")) * is_refused)
                asks.write(frame * (not (is_refused and stream)))

        async def down():
            while True:
                answers.write((await _frame(answered))[0])

        with suppress(asyncio.CancelledError):
            await asyncio.gather(*(self._until_closed(each(), asks, answers) for each in (up, down)))

    async def _until_closed(self, work, *writers):
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                await work
        finally:
            for writer in writers:
                writer.transport.abort()

    def close(self):
        async def end():
            self._server.close()
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
