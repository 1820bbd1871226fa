import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

WARM_UP = """
import sys
from retinad.processors.registry import load_processor
for name in sys.argv[1:]:
    load_processor(name, {}).warm_up()
"""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """The workers share the cores, so they get no idle BLAS threads, and kernels that are compiled only once."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    halves = ["mwnnm", "oct-cnn"], ["ao-average", "cones", "sparse-code"] * (os.name == "posix")
    for compiling in [subprocess.Popen([sys.executable, "-c", WARM_UP, *names]) for names in halves]:
        compiling.wait()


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


CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, request):
    errors, options = [], {"viewport": {"width": 1500, "height": 850}} | getattr(request, "param", {})
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        yield page
    assert errors == []
