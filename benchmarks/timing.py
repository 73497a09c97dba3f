"""What the benchmarks of whole commands share."""

import subprocess
import sys
import time
from pathlib import Path

IFORGE = str(Path(sys.executable).with_name("iforge"))


def run(folder, *argv):
    return subprocess.run(list(map(str, argv)), cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def seconds(folder, *commands):
    began = time.perf_counter()
    for argv in commands:
        run(folder, *argv)
    return time.perf_counter() - began


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()
