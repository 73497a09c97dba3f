import json

import pytest
from support.coding import TASK, add_engine, configure

PRELUDE = """\
#!/bin/sh
cat > "$NOTES/brief-$IFORGE_TASK-$IFORGE_BLOCK"
echo "$IFORGE_TASK $IFORGE_BLOCK $IFORGE_MODEL" >> "$NOTES/launches"
end() { iforge block end "$IFORGE_TASK" --handoff "said in block $IFORGE_BLOCK" "$@"; }
"""


@pytest.fixture
def coding(workspace, tmp_path):
    """A workspace with one repo. `agent` writes a `command` agent that runs one script a block, and then the last."""
    add_engine(workspace)
    (notes := tmp_path / "notes").mkdir()

    def agent(*blocks, notify=None, **settings):
        cases = [f"{number}) {script} ;;" for number, script in enumerate(blocks[:-1], 1)] + [f"*) {blocks[-1]} ;;"]
        workspace.write("agent.sh", PRELUDE + "\n".join(["case $IFORGE_BLOCK in", *cases, "esac\n"]))
        (workspace.root / "agent.sh").chmod(0o755)
        spec = {"runtime": "command", "command": "./agent.sh", "env": {"NOTES": str(notes)}}
        configure(workspace, notify, mine=spec | settings)

    def launches():
        return [line.split() for line in (notes / "launches").read_text().splitlines()] if any(notes.glob("l*")) else []

    workspace.agent, workspace.notes, workspace.launches = agent, notes, launches
    workspace.brief = lambda task_id, block: (notes / f"brief-{task_id}-{block}").read_text()
    workspace.code_task = lambda **more: workspace.task(
        TASK + "".join(f"{k}: {json.dumps(v)}\n" for k, v in more.items())
    )
    workspace.show = lambda task_id: workspace.json("task", "show", task_id)
    return workspace
