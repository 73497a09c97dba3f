import subprocess

import pytest
from support.project import EXAMPLE, check_shape, put_iforge_on_path


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_the_example_goes_from_a_goal_to_four_releases_in_the_published_shape(forge):
    put_iforge_on_path(forge)
    done = subprocess.run([EXAMPLE / "run.py", forge.root], env=forge.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    assert "It is not the published data." in done.stdout
    check_shape(forge)
