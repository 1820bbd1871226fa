import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real images, which may not be redistributed."""
    folder = os.environ.get("RETINAD_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set RETINAD_DATA to the folder of real images; see docs/performance.md")
    return Path(folder)


@pytest.fixture
def make_daemon(tmp_path):
    """Make daemons, unstarted, that are stopped when the test ends."""
    from support import Daemon

    made = []

    def make(folder=tmp_path, **parts):
        made.append(Daemon(folder, **parts))
        return made[-1]

    yield make
    for daemon in made:
        if hasattr(daemon, "process"):
            daemon.stop()
            assert "Traceback" not in daemon.said()
