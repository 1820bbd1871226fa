"""The commands, Python and config in the docs run as they are written, and the links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
import typer
from support import Daemon, cli

import retinad
from retinad.cli import app
from retinad.daemon.config_file import load_config
from retinad.engine.recipes import load_chain
from retinad.simulate.ao import ao_video
from retinad.simulate.oct import oct_volume

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("retinad/models/*.md")),
]
VOLUME, VIDEO = np.stack(list(oct_volume(5, 64, 96))), np.stack(list(ao_video(13, 64, 64)))
# These run for long, hold the default ports, or need a GPU. Other tests run them; here their arguments are checked.
PARSED_ONLY = re.compile(r"^(run|train|doctor)\b|--cluster|rig\.onnx|device=cuda")


def blocks(language):
    found = [
        (page, block) for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    return [pytest.param(block, id=f"{page.stem}-{number}") for number, (page, block) in enumerate(found)]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("docs"), oct='processor = "mwnnm"') as daemon:
        with retinad.Publisher(daemon.address) as publisher:
            publisher.send(VOLUME, "first", count=len(VOLUME))
        daemon.finished()
        yield daemon


@pytest.fixture
def folder(daemon, tmp_path):
    """The files that the docs speak of."""
    shutil.copytree(daemon.scans("first")[0].path, tmp_path / "scans" / "SCAN")
    VOLUME.tofile(tmp_path / "volume.raw")
    named = {"volume": VOLUME, "video": VIDEO, "raw": VIDEO, "restored": VIDEO + 1, "average": VIDEO[0]}
    for name, pixels in (named | {"mosaic": VIDEO[0], "bscan": next(oct_volume(1))}).items():
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels)
    return tmp_path


@pytest.mark.parametrize("block", [block for block in blocks("sh") if re.search("^retinad ", block.values[0], re.M)])
def test_commands(daemon, folder, block):
    for line in re.findall(r"^retinad (.*)", block.replace("\\\n", ""), re.M):
        name, *arguments = shlex.split(line, comments=True)
        if PARSED_ONLY.search(line):
            assert typer.main.get_command(app).commands[name].make_context(name, arguments).args == []
        else:
            if name == "restore":  # the files that other pages read are there already
                (folder / arguments[arguments.index("-o") + 1]).unlink(missing_ok=True)
            assert cli(name, *arguments, *["--to", daemon.address] * (name == "send"), cwd=folder).stdout


@pytest.mark.parametrize("block", blocks("python"))
def test_python(daemon, folder, block, monkeypatch):
    monkeypatch.chdir(folder)
    shutil.copy(ROOT / "retinad/models/default.onnx", "ours.onnx")
    given = {"retinad": retinad, "volume": VOLUME, "frames": VIDEO, "folder": folder / "scans" / "SCAN"}
    given |= {"np": np, "onnx": onnx, "bscan": next(oct_volume(1))}
    given |= {"mosaic": VIDEO[0], "average": VIDEO[1], "restored": VIDEO[0]}
    exec(block.replace("tcp://127.0.0.1:5555", daemon.address), given)


@pytest.mark.parametrize("block", blocks("toml"))
def test_config(tmp_path, block):
    (tmp_path / "config.toml").write_text(block)
    for route in load_config(tmp_path / "config.toml").routes.values():
        assert any("model" in step.settings for step in route.steps) or len(load_chain(route.steps)) == len(route.steps)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("docs/lessons/*.md"))], ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
