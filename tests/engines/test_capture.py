import os
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferforge.config.points import to_point
from inferforge.engines import llamacpp, vllm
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
    def run(text, *arguments):
        (tmp_path / "serve.sh").write_bytes(text.encode())
        return from_script(tmp_path / "serve.sh", arguments)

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


@pytest.mark.parametrize(
    "text",
    [
        'if [ "${EP:-0}" = 1 ]; then N=1; elif [[ $1 == b* && -z $2 ]]; then N=2; else N=3; fi\nLAUNCH --n $N',
        'case "${1:-small}" in\n small|"tiny") N=1;;\n b*) N=2; export X=1;;\n *) exit 1;;\nesac\nLAUNCH --n $N',
        '[[ -n "$UNSET" ]] && MORE="--m 1"\n[ -z "$1" ] && N=1 || N=2\nLAUNCH --n $N $MORE $EXTRA_ARGS $EMPTY',
        'N=1\nif [ $# -gt 0 ]; then\n  # why\n  LAUNCH --n "$1"\nelse\n  LAUNCH --n $N\nfi',
        'A=(--n 1)\nmore() { [ ! -z "$1" ] || return 0; A+=(--m 2); }\nmore "$@"\nLAUNCH "${A[@]}"',
        "f() {\nN=1\nwhile [[ $# -gt 0 ]]; do N=$1; shift; done\nLAUNCH --n $N\n}\nf",
        "ON=false\nN=1\nif ! $ON; then N=2; fi\nLAUNCH --n $N",
        'D="$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd )"\n. "$D/env.sh"\nLAUNCH --n ${N:-1}',
        'source "$(dirname "$(readlink -f "$0")")/env.sh"\nLAUNCH --n $N --m "$(pwd)"',
        """LINE="LAUNCH --n 1"\nLINE="$LINE --m '{\\"a\\": 1}'"\neval $LINE |& cat""",
        'N=2\nX=1 nohup bash -c "LAUNCH --n $N 2>&1 | cat"',
        "N=1\n[ -n $1 ] && N=2\n[ $1 != small ] && M=3 || M=4\nLAUNCH --n $N --m $M",
        'N=1\nf() { LAUNCH --n $N --m ${M:-1} --k "$1"; }\ng() { :; }\nK=5 g\nX=3 N=2 M=4 f "${K:-6}"',
        "N=2 bash -c 'LAUNCH --n ${N:-1}'",
        "(return 0 2>/dev/null) && SOURCED=1\nLAUNCH --n 1",
        "LAUNCH --n 1 \\\n  # --m 2 \\\n  --k 3",
    ],
)
@pytest.mark.parametrize("arguments", [[], ["big"]])
def test_a_script_is_read_as_bash_runs_it(capture, tmp_path, monkeypatch, text, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "env.sh").write_text("N=8\nexport X=2\n")
    (tmp_path / "sglang").write_text('#!/bin/sh\nshift 2\nprintf "%s\\n" "$X" "$@"\n')
    (tmp_path / "sglang").chmod(0o755)
    runtime = capture(text.replace("LAUNCH", "sglang serve m"), *arguments).data["runtime"]
    ran = subprocess.run(["bash", tmp_path / "serve.sh", *arguments], capture_output=True, text=True).stdout
    flags = [word for flag, value in runtime["args"].items() for word in (f"--{flag}", str(value))]
    assert [runtime["env"].get("X", ""), *flags] == ran.splitlines() and runtime["command"] == "sglang serve"


def test_a_sourced_file_that_cannot_be_known_is_left_to_its_user(capture, tmp_path):
    (tmp_path / "rc").write_text("export A=1\ncase $- in *i*) ;; *) return;; esac\nexport B=2\n")
    captured = capture(f"source {tmp_path}/rc\ntmux new -d -s x 'sglang serve m'")
    assert not captured.data["runtime"]["env"] and "serve.sh:1 is not run" in captured.notes[0]


def test_a_script_in_a_subfolder_gives_paths_that_hold_from_the_root(workspace):
    workspace.write("run/serve.sh", 'cd "$(dirname "$0")"\n. env/bin/activate\nsglang serve "$1"')
    workspace.root /= "run"
    point = workspace.json("point", "capture", "serve.sh 'my model'")
    assert (point["model"]["id"], point["runtime"]["command"]) == ("my model", "cd run && sglang serve")
    assert point["runtime"]["env"] == {"PATH": f"{workspace.root}/env/bin:${{PATH}}"}


def test_ab_takes_two_scripts(forge):
    scripts = [forge.write(f"{size}.sh", f"false --port 1 --size {size}") for size in (1, 2)]
    forge.env["TMPDIR"] = str(forge.root)  # for the logs that it leaves
    assert forge.json("ab", *scripts, code=4)["changes"] == {"runtime.args.size": 2}


def test_a_model_may_stand_after_the_port(capture):
    assert capture("vllm serve --port 8000 m").data["runtime"]["command"] == "vllm serve m --port {port}"


def test_another_server_becomes_a_command(capture):
    data = capture("other serve org/m --port $UNSET_PORT --max_num_seqs 8 --host 0.0.0.0").data
    assert (data["model"], data["runtime"]["command"]) == ({"id": "org/m"}, "other serve org/m --port {port}")
    assert data["runtime"]["args"] == {"max_num_seqs": 8, "host": "127.0.0.1"}


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr("inferforge.engines.machine.gpu_names", lambda: ["H100"] * 4)
    monkeypatch.setattr(llamacpp, "gpu_names", lambda: ["H100"] * 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def as_point(captured):
    return to_point(captured.data | {"scenario": {"traffic": {"input_len": 1, "concurrency": 1}}})


def test_a_vllm_script_becomes_a_vllm_point(capture, four_gpus):
    flags = "--max_num_seqs=8 -O3 -cc.cudagraph_mode=FULL -q fp8 --api-key sk-0123456789 --port $UNSET_PORT"
    captured = capture(f"vllm bench serve --port 1\n/env/bin/vllm serve org/m --revision v2 {flags}")
    made = as_point(captured)
    assert (made.model.id, made.model.revision, made.accelerator.is_cpu) == ("org/m", "v2", False)
    assert (made.runtime.engine, made.runtime.command) == ("vllm", "/env/bin/vllm serve")
    assert made.runtime.args == {
        "max-num-seqs": 8,
        "optimization-level": 3,
        "compilation-config.cudagraph-mode": "FULL",
        "quantization": "fp8",
        "api-key": "${SERVER_API_KEY}",
    }
    assert capture("/env/python -m vllm.entrypoints.cli.main serve m").data["runtime"]["python"] == "/env/python"


@pytest.mark.parametrize(
    ("flags", "role"),
    [
        ("--tensor-parallel-size 2 --data-parallel-size 4", {"tp": 2, "replicas": 4}),
        ("--enable-expert-parallel --data-parallel-size 4", {"tp": 4, "attn_dp": 4, "ep": 4}),
        ("--tensor-parallel-size 2 --prefill-context-parallel-size 2", {"tp": 4, "cp": 2}),
    ],
)
def test_vllms_sizes_are_put_in_a_points_terms_and_launch_as_they_were(capture, four_gpus, flags, role):
    captured = capture(f"vllm serve m {flags}")
    assert captured.data["topology"] == {"roles": {"server": role}}
    assert f"details {flags} --host" in " ".join(vllm.launch(as_point(captured), 1).args)


def test_a_llama_server_script_becomes_a_llamacpp_point(capture):
    text = "killall llama-server\ncmake --build b --target llama-server -j\nb/llama-server -m x.gguf -c 512 -ngl -1"
    made = as_point(capture(f"{text} -fa on -dev none -hft hf_0123456789"))
    assert (made.model.id, made.runtime.engine, made.runtime.command) == ("x.gguf", "llamacpp", "b/llama-server")
    assert made.runtime.args == {
        "ctx-size": 512,
        "n-gpu-layers": -1,
        "flash-attn": "on",
        "hf-token": "${SERVER_HF_TOKEN}",
    }
    assert made.accelerator.is_cpu


@pytest.mark.parametrize(
    ("text", "tp", "pp"),
    [
        ("llama-server -hf o/m", 1, 4),
        ("llama-server -hf o/m -sm none", 1, 1),
        ("llama-server -hf o/m -sm tensor -ts 3,0,1", 2, 1),
        ("llama-server -hf o/m -dev CUDA0,CUDA1 -sm row", 2, 1),
        ("CUDA_VISIBLE_DEVICES=0 llama-server -hf o/m", 1, 1),
    ],
)
def test_llama_server_keeps_the_gpus_that_its_script_would_use(capture, four_gpus, text, tp, pp):
    made = as_point(capture(text))
    llamacpp.check(made)
    assert (made.roles["server"].tp, made.roles["server"].pp, made.accelerator.is_cpu) == (tp, pp, False)


@pytest.mark.parametrize(
    ("text", "why"), [("vllm serve m --config c.yaml", "--config"), ("llama-server --model m.gguf -zz 1", "-zz")]
)
def test_a_launch_that_its_engine_cannot_hold_stays_a_command(capture, text, why):
    captured = capture(f"{text} --port 8000")
    assert captured.data["runtime"]["engine"] == "command"
    assert why in captured.notes[0]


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
        ('. /no/env.sh\nA=1\n[ -n "$B" ] && A=2\nsglang serve m --tp $A', r"serve.sh:3: .*give: \[ -n"),
        ('A=1\n[ "$HOSTNAME" = a ] && A=2\nsglang serve m --tp $A', "serve.sh:2: the launch depends"),
        ('A=1\nB=\nfor i in 1 2; do [ "$B" ] && A=2; B=1; done\nsglang serve m --tp $A', "serve.sh:3: the launch"),
        ('[ "$1" ] && M=$1\nsglang serve --model-path $M', "names no model"),
        ('N=$(nproc)\nbash -c "sglang serve m --tp $N"', "serve.sh:2: the launch depends"),
        ('M="/my model"\nsglang serve --model-path $M', "names no model, or several"),
        ("cd\xa0/x\nsglang serve m", "serve.sh:1: .* no-break space"),
        ("\nsglang serve m \u2013tp 2", "serve.sh:2: .* long dash"),
        (". $0", "too long"),
        ("env -u FOO sglang serve m", "cannot follow the option -u"),
        ("f() { f; f; }\nf", "too long"),
        ("sglang serve a &\nsglang serve b", "serve.sh:2: servers start on lines 1 and 2"),
        ("echo hello", "no line starts SGLang"),
        ("docker run img python3 -m sglang.launch_server --model m", "through docker"),
        ("sglang serve --config x.yaml", "--config"),
        ("llama-server -m m.gguf -ot a=CPU -ot b=CPU", "given twice"),
        ("vllm serve m -tp two", "not a whole number"),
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


@pytest.mark.parametrize("title", ["==", "== Launch ==", "=~", "a == b"])
@pytest.mark.parametrize("between", ["\n", "; ", " && "])
def test_a_printed_title_hides_no_command_after_it(title, between):
    found = shell.commands(f"echo {title}{between}git push -f", "s")
    assert [each.words for each in found] == [["echo", *title.split()], ["git", "push", "-f"]]
