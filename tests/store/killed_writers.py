"""Keeps 16 writers at work on a workspace, and kills one with SIGKILL every few milliseconds."""

import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

from support.examples import contract

from inferforge.store.store import new_id
from inferforge.tasks.events import Clarified
from inferforge.tasks.life import Actor
from inferforge.workspace.root import Workspace

WRITERS, KILLS, AT_LEAST = 16, 200, 300
store, ME, CONTRACT = Workspace(Path(sys.argv[1])).store, Actor("person"), contract()
shared = store.journal.ids()
acknowledged = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def write(dice):
    while True:
        roll = dice.random()
        if roll < 0.2:
            os.write(acknowledged, f"{store.create(new_id(), CONTRACT, ME).id}\n".encode())
        elif roll < 0.9:
            task_id, text = dice.choice(shared), new_id()
            store.append(task_id, ME, Clarified(text))
            os.write(acknowledged, f"{task_id} {text}\n".encode())
        elif roll < 0.98:
            store.query(lambda index: index.counts())
        else:
            store.journal.checkpoint("A checkpoint")


def spawn(seed):
    if pid := os.fork():
        return pid
    try:
        write(random.Random(seed))
    finally:
        traceback.print_exc()
        os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


dice, writers, healthy, kills = random.Random(0), [spawn(seed) for seed in range(WRITERS)], True, 0
while healthy and kills < 20 * KILLS and (kills < KILLS or Path(sys.argv[2]).read_text().count("\n") < AT_LEAST):
    time.sleep(dice.uniform(0, 0.03))
    healthy, kills = kill(writers.pop(dice.randrange(WRITERS))), kills + 1
    writers.append(spawn(WRITERS + kills))
sys.exit(not all([healthy, *map(kill, writers)]))
