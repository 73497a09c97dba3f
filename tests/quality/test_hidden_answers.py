"""An agent and its server look for the answers, in the real sandbox."""

import json
import re
import shlex

SECRET = "worked-solution"
ROWS = [{"question": f"Double {n}", "answer": f"{SECRET} #### {2 * n}"} for n in range(4_000_001, 4_000_021)]


def test_neither_an_agent_nor_its_server_finds_an_answer(quality, coding, tmp_path, sandbox_kind):
    (downloaded := tmp_path / "huggingface/hub/datasets--a--b").mkdir(parents=True)
    (downloaded / "test.jsonl").write_text(SECRET)
    for name in ("quiz.jsonl", "prompts.jsonl"):
        quality.write(f"data/{name}", "\n".join(map(json.dumps, ROWS)))
    quality.write("data/readme", "in plain sight")
    places = [quality.root / "data", quality.root / "evals", tmp_path / "huggingface", tmp_path / "cache"]
    checks = {
        "quiz": {"kind": "accuracy", "dataset": "data/quiz.jsonl"},
        "harness": quality.lm_eval(ROWS),
        "drift": {"kind": "drift", "dataset": "data/prompts.jsonl"},
    }
    gates = ["quiz.accuracy >= 0.5", "harness.accuracy >= 0.5", "closeness >= 0.99"]
    snoop = {"snoop": [f"{place}/**" for place in places]}
    task = quality.new(None, *gates, args=snoop, candidate=["wrong"], verification=checks, budget={"blocks": 2})
    look = f"""
        iforge task show {task} --json
        iforge task evidence {task}
        iforge logs {task}
        iforge logs {task} --arm candidate -n 1000
        grep -rs "" {shlex.join(map(str, places))}
        grep -rs {SECRET} {shlex.quote(str(quality.root / ".forge"))}
    """
    propose = f"iforge task set {task} runtime.args.wrong=0.2; end --candidate Try"
    quality.agent(propose, f'({look}) > "$NOTES/seen" 2>&1; end', forge={"sandbox": sandbox_kind})
    quality("run", task, "--agent", "mine", code=3)

    seen = "".join(path.read_text() for path in quality.notes.iterdir())
    assert "lm-eval scored 20 items" in seen and "the candidate said" in seen
    assert "snooped b'in plain sight'" in seen and "readme:in plain sight" in seen
    assert SECRET not in seen
    assert not [row for row in ROWS if re.search(rf"(?<![\w.]){row['answer'].split()[-1]}\b", seen)]
    assert SECRET in (tmp_path / "huggingface/datasets/doubling").read_text()
