#!/usr/bin/env python3
"""`roll.py SERVICE PERCENT POINT COMMIT` puts a Point and a commit of the engine on a share of a simulated service.

The canary is a quarter of it. Each part gets a file with what its requests now cost, which production.py reads.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

service, percent, point, commit = sys.argv[1:]
settings = dict(re.findall(r"\b([A-Z][A-Z_]+): ['\"]?([\w-]+)", Path(point).read_text()))
with tempfile.TemporaryDirectory() as code:
    archive = subprocess.check_output(["git", "--git-dir=journal/code/engine.git", "archive", commit])
    subprocess.run(["tar", "-x"], cwd=code, input=archive, check=True)
    cost = subprocess.check_output([sys.executable, "cost.py"], cwd=code, env=os.environ | settings)
Path("live").mkdir(exist_ok=True)
for part in ["canary", "rest"] if percent == "100" else ["canary"]:
    (draft := Path("live", f"{service}.new")).write_bytes(cost)
    draft.replace(f"live/{service}.{part}")
print(f"{percent}% of {service} now costs {cost.decode().strip()}")
