import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferforge.engines.capture import from_script
from inferforge.errors import BadInput
from inferforge.guard import shell

SCRIPT = r"""#!/usr/bin/env bash
set -euo pipefail
pkill -f sglang.launch_server || true
touch ran
MODEL=${MODEL_UNDER_TEST:-"Qwen/Qwen3-30B-A3B"}
TP=8
export NCCL_DEBUG=WARN HF_TOKEN=hf_0123456789
EXTRA=(--enable-metrics
  # a comment
  --json-model-override-args '{"a": 1}')
EXTRA+=(--cuda-graph-bs 1 2 4)
echo "starting on --port 30000"
SGLANG_X=1 nohup /opt/env/bin/python3 -m sglang.launch_server \
  --model-path "$MODEL" --tp ${TP} --dp=8 --enable-dp-attention \
  --mem-fraction-static 0.85 --chunked_prefill_size -1 --served-model-name "my $TP model" \
  --api-key sk-0123456789 --host 0.0.0.0 --port "${PORT_UNDER_TEST:-30000}" "${EXTRA[@]}" "$@" \
  > "log-$(date +%s)" 2>&1 &
"""


@pytest.fixture
def capture(tmp_path):
    def run(text):
        (tmp_path / "serve.sh").write_bytes(text.encode())
        return from_script(tmp_path / "serve.sh")

    return run


@pytest.mark.parametrize("saved", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n")])
def test_a_launch_script_is_read_without_being_run(capture, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captured = capture(saved)
    assert captured.data["model"] == {"id": "Qwen/Qwen3-30B-A3B"}
    assert captured.data["topology"] == {"roles": {"server": {"tp": 8, "attn_dp": 8}}}
    assert captured.data["runtime"] == {
        "engine": "sglang",
        "python": "/opt/env/bin/python3",
        "args": {
            "mem-fraction-static": 0.85,
            "chunked-prefill-size": -1,
            "served-model-name": "my 8 model",
            "api-key": "${SERVER_API_KEY}",
            "enable-metrics": True,
            "json-model-override-args": '{"a": 1}',
            "cuda-graph-bs": [1, 2, 4],
        },
        "env": {"NCCL_DEBUG": "WARN", "HF_TOKEN": "${HF_TOKEN}", "SGLANG_X": "1"},
    }
    assert captured.secrets == {"SERVER_API_KEY": "sk-0123456789", "HF_TOKEN": "hf_0123456789"}
    assert not (tmp_path / "ran").exists()


def test_the_folder_environment_and_wrapper_are_kept(capture, tmp_path):
    text = (
        'cd "$(dirname "$0")"\nsource env/bin/activate\nexec numactl -N 0 sglang serve m --api-key "$MY_KEY" | tee log'
    )
    runtime = capture(text).data["runtime"]
    assert runtime["command"] == f"cd {tmp_path} && numactl -N 0 sglang serve"
    assert runtime["env"] == {"PATH": f"{tmp_path}/env/bin:${{PATH}}"}
    assert runtime["args"] == {"api-key": "${MY_KEY}"}


def test_a_function_runs_where_it_is_called(capture):
    text = 'big() { A=2; }\nstart() { sglang serve "$1" --page-size $A; }\nA=1\nbig\nstart org/m'
    data = capture(text).data
    assert (data["model"], data["runtime"]["args"]) == ({"id": "org/m"}, {"page-size": 2})


@pytest.mark.parametrize(
    "text",
    [
        "set -a\nX=1\nset +a\nY=2\npushd /opt\nsglang serve m --page-size 2",
        "cd /opt && X=1 sglang serve m > log 2>&1 --page-size 2",
        "export X=1\ncd /opt\n(export Y=1; cd /tmp)\nsglang serve m --page-size 2",
        "f() { local N=8; }\nN=2\nf\ncd /opt\nX=1 sglang serve m --page-size $N",
        'set -- --page-size 2\ncd /opt\nX=1 sglang serve m "$@"',
    ],
)
def test_other_ways_to_write_one_launch_give_one_point(capture, text):
    runtime = {"engine": "sglang", "command": "cd /opt && sglang serve", "args": {"page-size": 2}, "env": {"X": "1"}}
    assert capture(text).data["runtime"] == runtime


def test_a_model_may_stand_after_the_port(capture):
    assert capture("vllm serve --port 8000 m").data["runtime"]["command"] == "vllm serve m --port {port}"


def test_another_server_becomes_a_command(capture):
    data = capture("vllm serve org/m --port $UNSET_PORT --max_num_seqs 8 --host 0.0.0.0").data
    assert (data["model"], data["runtime"]["command"]) == ({"id": "org/m"}, "vllm serve org/m --port {port}")
    assert data["runtime"]["args"] == {"max_num_seqs": 8, "host": "127.0.0.1"}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("TP=$(nvidia-smi -L | wc -l)\nsglang serve m --tp $TP", "serve.sh:1: the launch depends"),
        ("A=1\nif [ -d x ]; then A=2; fi\nsglang serve m --page-size $A", "serve.sh:2: the launch depends"),
        ("A=1\n[ -d x ] && A=2\nsglang serve m --page-size $A", "serve.sh:2: the launch depends"),
        ("\nsglang serve --model-path $1", "serve.sh:2: the launch depends"),
        ("A=1\nfor A in 2 3; do sglang serve m --page-size $A; done", "serve.sh:2: the launch depends"),
        ("if [ -d /x ]; then cd /x; fi\nsglang serve m", "serve.sh:1: the launch depends"),
        ("[ -f /no/bin/activate ] && . /no/bin/activate\nsglang serve m", "serve.sh:1: the launch depends"),
        ("N=2\n((N*=2))\nsglang serve m --tp $N", "serve.sh:2: the launch depends"),
        ("N=2\nread -r N\nsglang serve m --tp $N", "serve.sh:2: the launch depends"),
        ("env -u FOO sglang serve m", "cannot follow the option -u"),
        ("f() { f; f; }\nf", "too long"),
        ("sglang serve a &\nsglang serve b", "serve.sh:2: servers start on lines 1 and 2"),
        ("echo hello", "no line starts SGLang"),
        ("docker run img python3 -m sglang.launch_server --model m", "through docker"),
        ("sglang serve --config x.yaml", "--config"),
        ("sglang serve --tp 2", "names no model"),
        ('\nsglang serve "m', "serve.sh:2: cannot read"),
    ],
)
def test_what_cannot_be_known_is_refused_and_not_guessed(capture, text, says):
    with pytest.raises(BadInput, match=says):
        capture(text)


@given(st.lists(st.text("ab -=$'\"\\{}中#;", min_size=1, max_size=6), max_size=5))
def test_quoted_words_read_back(words):
    assert shell.commands(shlex.join(["run", *words]), "s")[0].words == ["run", *words]
