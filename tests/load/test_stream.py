import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferforge.load.stream import MAX_EVENT_BYTES, UNREADABLE, Stream

from .wire import DONE, delta, event, usage

STOP = delta("stop")


def read(*reads: bytes, max_tokens: int = 100) -> Stream:
    stream = Stream(max_tokens, keep_text=True)
    for data in reads:
        stream.feed(data, 1.0)
    stream.close(1.0)
    return stream


def outcome(stream: Stream) -> dict[str, object]:
    return {name: getattr(stream, name) for name in Stream.__slots__ if name[0] != "_"}


def text(stream: Stream) -> str:
    return "".join(stream.answer)


def test_a_split_at_any_byte_changes_nothing():
    body = b": ping\n\n" + delta(content=" 你好 ") + delta(content="data: 🙂").replace(b"\n", b"\r\n")
    body += b'id: 3\revent: message\rdata:{"choices":\r\ndata: [{"text":" x"}]}\r\r' + STOP + usage(5, 9) + DONE
    expected = read(body)
    assert (text(expected), expected.output_tokens, expected.error) == (" 你好 data: 🙂 x", 9, None)
    for cut in range(len(body)):
        assert outcome(read(body[:cut], body[cut:])) == outcome(expected)
    assert outcome(read(*(bytes([byte]) for byte in body))) == outcome(expected)


def test_an_event_of_200_kb_is_read_whole():
    body = delta(content="字" * 70_000) + STOP
    assert text(read(*(body[i : i + 1000] for i in range(0, len(body), 1000)))) == "字" * 70_000


words = st.text(st.characters(codec="utf-8"), max_size=5) | st.none()
events = st.one_of(
    st.builds(delta, content=words),
    st.builds(delta, content=words, reasoning_content=words),
    st.builds(delta, content=words, reasoning=words),
    st.builds(lambda word: event(choices=[{"text": word}]), words),
    st.sampled_from(
        [
            *(STOP, DONE, usage(3, 4, 1), delta("length", content="z"), delta(role="assistant")),
            delta(content="t", tool_calls=[{"function": {"name": "f"}}]),
            event(choices=[{"delta": {"content": "u"}}], usage={"completion_tokens": 2}),
            event(choices=[{"delta": {"content": "e"}}], error="x"),
            *(b": ping\n\n", b"\n", b"event: error\n", b"data: {\n", b"data: }\n\n", b"noise\n"),
        ]
    ),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(events, max_size=8), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_every_split_of_any_stream_gives_the_same_result(parts, newline, data):
    parts = [part.replace(b"\n", newline) for part in parts]
    body = b"".join(parts)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=8))), len(body)]
    pieces = [body[cuts[i] : cuts[i + 1]] for i in range(len(cuts) - 1)]
    assert outcome(read(*pieces)) == outcome(read(body)) == outcome(read(*parts))


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(events, max_size=10))
def test_the_short_cut_for_tokens_gives_the_same_result_as_parsing(parts):
    parsed, hurried = Stream(100), Stream(100)
    for now, part in enumerate(parts):
        parsed.feed(part, now)
        try:
            if (check := hurried.next_token()) and part.startswith(b"data: "):
                check(part[6:])
                hurried.times.append(now)
                continue
        except UNREADABLE:
            pass
        hurried.feed(part, now)
    assert outcome(hurried) == outcome(parsed)


@pytest.mark.parametrize(
    "token",
    [
        delta(content="a"),
        delta(reasoning="a", content=""),
        delta(reasoning_content="a"),
        event(choices=[{"text": "a"}]),
    ],
)
def test_a_run_of_like_tokens_takes_the_short_cut(token):
    stream = Stream(10)
    stream.feed(token, 0)
    assert stream.next_token()(token[6:])


def test_a_reply_that_is_not_streamed_and_is_all_reasoning_has_its_text():
    stream = read(
        b'{"choices": [{"message": {"content": null, "reasoning_content": "x"},\n"finish_reason": "length"}]}'
    )
    assert (stream.reasoning, text(stream), stream.error, stream.whole) == (["x"], "", None, True)


def test_tool_calls_are_output():
    calls = [{"function": {"name": "add", "arguments": ""}}], [{"function": {"arguments": '{"a":1}'}}]
    stream = read(*(delta(tool_calls=call) for call in calls), delta("tool_calls"))
    assert (text(stream), len(stream.times), stream.tools, stream.error) == ('add{"a":1}', 2, True, None)


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (event(error={"message": "x", "code": 500}) + DONE, "error in the stream: x"),
        (event(object="error", message="x"), "error in the stream: x"),
        (b'error: {"message": "x"}\n\n', "error in the stream: x"),
        (b"event: error\ndata: x\n\n", "error in the stream: x"),
        (STOP + event(error="late"), "error in the stream: late"),
        (delta("abort") + DONE, 'the server ended the reply with "abort"'),
        (DONE, "the stream ended without a finish reason"),
        (b'data: {"choi', 'the stream has a malformed event: {"choi'),
        (b"data: [1]\n\n" + STOP, "the stream has a malformed event: [1]"),
        (event(error=None, choices=[{"delta": {}, "finish_reason": "stop"}]), None),
        (STOP, None),  # transformers serve sends no [DONE]
        (STOP.rstrip(), None),
    ],
)
def test_only_a_normal_finish_is_success(ending, error):
    assert read(delta(content="a"), ending).error == error


def test_a_body_that_is_no_stream_says_what_it_is():
    assert read().error == "the reply was empty"
    assert read(b"<html>Sign in</html>").error.startswith("the reply is not an event stream: <html>Sign in")
    assert read(b'{"error": {"message": "busy"}}').error == "error in the stream: busy"
    assert "malformed" in read(b"data: " + b'{"error":' * 50_000).error


def test_half_a_character_in_a_token_is_not_a_failure():
    stream = read(b'data: {"choices":[{"text":"\xe4\xbd"}]}\n\n', b'data: {"choices":[{"text":"\\ud83d"}]}\n\n', STOP)
    assert (len(stream.times), stream.error) == (2, None)


def test_an_oversized_event_is_refused():
    assert "more than 1 MiB" in read(delta(content="x" * MAX_EVENT_BYTES), STOP).error


def test_sglangs_frames_are_understood():
    stream = read(
        b'data: {"choices":[{"index":0,"delta":{"reasoning_content":null,"role":"assistant","content":""},'
        b'"logprobs":null,"finish_reason":null,"matched_stop":null}]}\n\n'
        b'data: {"choices":[{"index":0,"delta":{"reasoning_content":null,"content":"The"}}]}\n\n'
        b'data: {"choices":[{"index":0,"delta":{"reasoning_content":null},"finish_reason":"stop"}]}\n\n'
        b'data: {"choices":[],"usage":{"prompt_tokens":37,"total_tokens":45,"completion_tokens":8,'
        b'"prompt_tokens_details":null,"reasoning_tokens":0}}\n\n' + DONE
    )
    assert (text(stream), len(stream.times), stream.prompt_tokens, stream.output_tokens) == ("The", 1, 37, 8)
