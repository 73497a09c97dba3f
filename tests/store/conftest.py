import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def unpack(forge):
    """Puts a release's kept workspace in the folder."""

    def unpacked(release="0.6.0"):
        with tarfile.open(Path(__file__).with_name(f"workspace-{release}.tar.xz")) as archive:
            archive.extraction_filter = lambda entry, _: entry
            archive.extractall(forge.root)
        return forge

    return unpacked
