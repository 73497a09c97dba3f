"""A Task's worktrees beside git's own way, and an unchanged build. Prints the table of docs/repos.md."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from random import Random
from statistics import median

from timing import IFORGE, print_table, run, seconds

GIT = ("git", "-c", "protocol.file.allow=always", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid")


def make_repo(folder, files, commits, random, submodule=None):
    """Source files of 1 to 15 KB, twenty to a folder, with some history, packed as a clone would be."""
    words = [random.randbytes(4).hex() for _ in range(2000)]
    run(folder.parent, *GIT, "init", "--initial-branch=main", folder)
    if submodule:
        run(folder, *GIT, "submodule", "add", submodule, "third_party/nested")
    for commit in range(commits):
        for number in random.sample(range(files), files // 20) if commit else range(files):
            path = folder / f"pkg{number // 400}" / f"mod{number // 20}" / f"file{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(" ".join(random.choices(words, k=random.randrange(110, 1700))))
        run(folder, *GIT, "add", "--all")
        run(folder, *GIT, "commit", "--message=A change")
    run(folder, *GIT, "gc")
    return folder


def objects(folder):
    """Bytes in the object files under `folder` that are copies, and not links."""
    stats = [
        path.stat()
        for path in folder.rglob("*")
        if "objects" in path.parts and "info" not in path.parts and path.is_file()
    ]
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repos", type=int, default=8)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--commits", type=int, default=5, help="in each repo's history")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--url", action="store_true", help="reach the upstreams by file:// URL, as a remote is reached")
    options, random = parser.parse_args(), Random(0)
    with tempfile.TemporaryDirectory() as place:
        top, names = Path(place), [f"repo{number}" for number in range(options.repos)]
        root, each = top / "workspace", options.files // (options.repos + 2)
        run(top, IFORGE, "init", root)
        for number, name in enumerate(names):  # two of the repos nest another
            nested = make_repo(top / f"nested{number}", each, options.commits, random) if number < 2 else None
            address = Path.as_uri if options.url else str
            upstream = make_repo(top / name, each, options.commits, random, nested and address(nested))
            run(root, IFORGE, "repo", "add", name, address(upstream))
        (root / "forge.yaml").write_text(json.dumps({"repos": {names[0]: {"build": "cp -r pkg0 {out}"}}}))
        (root / "task.yaml").write_text(
            json.dumps({"title": "T", "type": "code", "goal": "G", "context": {"repos": names}})
        )
        run(root, *GIT, "add", "forge.yaml")
        run(root, *GIT, "commit", "--message=The stack")
        times = {label: [] for label in ("git", "path", "new", "build", "diff")}
        for repeat in range(options.repeats):
            peer = top / f"peer{repeat}"
            os.sync()
            add = (*GIT, "worktree", "add", "--detach", peer)
            times["git"].append(seconds(root, add, (*GIT, "-C", peer, "submodule", "update", "--init", "--recursive")))
            os.sync()
            times["new"].append(seconds(root, (IFORGE, "task", "new", "task.yaml")))
            task_id = json.loads(run(root, IFORGE, "task", "list", "--json"))[0]["id"]
            times["path"].append(seconds(root, (IFORGE, "task", "path", task_id)))
            run(root, IFORGE, "build", task_id)
            times["build"].append(seconds(root, (IFORGE, "build", task_id)))
            times["diff"].append(seconds(root, (IFORGE, "task", "diff", task_id)))
        copied = {"git": objects(root / ".git/worktrees/peer0"), "path": objects(root / ".forge/work" / task_id)}
    labels = {
        "git": "`git worktree add`, then `git submodule update --init --recursive`",
        "path": "`iforge task path`",
        "new": "`iforge task new`",
        "build": "`iforge build`, unchanged",
        "diff": "`iforge task diff`, unchanged",
    }
    rows = [
        [text, f"{median(times[key]):.2f}", f"{copied[key] / 1e6:.0f}" if key in copied else ""]
        for key, text in labels.items()
    ]
    print_table(["Command", "Seconds", "MB of objects copied"], rows)
    print(f"Worktrees take {median(times['path']) / median(times['git']):.0%} of git's time.")


if __name__ == "__main__":
    main()
