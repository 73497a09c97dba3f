import os
import shutil
import subprocess

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from support.forge import Forge

from inferforge.errors import ForgeError
from inferforge.launch import sandbox

pytest_plugins = [
    "support.coding",
    "support.kernels",
    "support.results",
    "support.rules",
    "support.service",
    "support.sshd",
    "support.stack",
    "support.team",
    "support.hosted",
]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# It would mix in constants from the modules that happen to be loaded, and so depend on the order of tests.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture
def forge(tmp_path):
    """The `iforge` command in an empty folder. No process that it started may outlive the test."""
    made = Forge(tmp_path)
    yield made
    made.check_nothing_is_left()


@pytest.fixture
def workspace(forge):
    forge.prepare("init")
    return forge


@pytest.fixture(params=["bubblewrap", "landlock"])
def sandbox_kind(request):
    try:
        sandbox.choose(request.param)
    except ForgeError:
        pytest.skip(f"{request.param} cannot start here: apt-get install bubblewrap, on Linux 6.12 or later")
    return request.param


@pytest.fixture(scope="session")
def loopback_only():
    """The words that put a command in a network namespace of our own; none where one cannot be made."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        yield []
        return
    argv = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield ["nsenter", f"--target={holder.pid}", "--net"]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each worker is given an equal stretch of the list, so each stretch begins with its share of the long tests."""
    workers, count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(items)
    long = [item for item in items if item.get_closest_marker("long")]
    items[:] = [item for item in items if item not in long]
    for worker in range(workers):
        start = worker * count // workers
        items[start:start] = long[worker::workers]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("IFORGE_TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
    return report
