"""Each lesson is followed from its first block to its last, in one folder, with the daemon on free ports."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
from support import cli, frames

import retinad
from retinad.daemon.local import free_ports

DOCS = Path(__file__).parents[1] / "docs"
ADDRESS = "tcp://127.0.0.1:5555"
SOURCE = f'[[source]]\nbind = "{ADDRESS}"\n'


@pytest.fixture
def follow(make_daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def follow(lesson):
        """Returns the names that its Python defined, and what its commands printed."""
        daemon, config, names, printed = make_daemon(), "", {}, []
        for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "lessons" / lesson).read_text(), re.S):
            if language == "toml":
                config = block
            elif language == "python":
                exec(block.replace(ADDRESS, daemon.address), names)
                if ADDRESS in block:  # a reader takes longer than the daemon does
                    daemon.finished(count=len(daemon.scans()))
            elif block == "retinad run\n":
                daemon.configure(config.replace(SOURCE, ""))
                daemon.start()
            else:
                printed += [cli(*shlex.split(line.removeprefix("retinad "))).stdout for line in block.splitlines()]
        return names, printed

    return follow


def test_the_first_scan(follow, tmp_path):
    names, (listed, *_) = follow("first-scan.md")
    scan, (exported,) = names["scan"], (tmp_path / "for-fiji").iterdir()
    assert re.search(rf"MISSING.*\n.* none .*{scan.path.name}\n", listed)
    assert {path.name for path in scan.path.glob("*.zarr")} == {"raw.ome.zarr", "mwnnm.ome.zarr"}
    np.testing.assert_array_equal(tifffile.imread(exported), retinad.restore(scan.raw[:]))


def test_the_oct_study(follow, tmp_path):
    names, (of_one, _, of_all, *_) = follow("oct-study.md")
    assert "S01" in of_one and "S02" not in of_one and of_all.count("gentle [noise_level=14") == 2
    results = names["scan"].results
    assert results["mwnnm"][3][:40].std() < results["gentle"][3][:40].std() < names["scan"].raw[12][:40].std() / 2
    _, last = sorted((tmp_path / "study").iterdir())
    np.testing.assert_array_equal(tifffile.imread(last), results["gentle"][:].round().astype(np.uint8), strict=True)
    (dicom,) = map(pydicom.dcmread, (tmp_path / "clinic").iterdir())
    assert (dicom.PatientID, dicom.NumberOfFrames, dicom.ImageLaterality) == ("S01", 6, "R")


def test_the_ao_study(follow, tmp_path):
    names, _ = follow("ao-study.md")
    mosaics, cones, average = names["mosaics"], names["cones"], names["average"]
    assert mosaics.location.tolist() == ["1T", "1T", "3T", "3T"] and (mosaics.frames_kept < 20).all()
    true = 1e6 / (0.6 * np.array([7, 7, 10, 10])) ** 2 / (3**0.5 / 2)
    assert (abs(mosaics.bound_density_per_mm2 / true - 1) < [0.05, 0.15, 0.05, 0.15]).all()
    assert np.median(average[cones.y.round().astype(int), cones.x.round().astype(int)]) > 1.3 * np.nanmedian(average)
    assert pd.read_csv(tmp_path / "today/mosaics.csv")["count"].tolist() == mosaics["count"][2:].tolist()
    assert len(list(tmp_path.glob("study/*voronoi*"))) == 4


def test_the_subscriber(make_daemon):
    (script,) = re.findall(r"```py\n(.*?)```", (DOCS / "config.md").read_text(), re.S)
    feed, frame = f"tcp://127.0.0.1:{free_ports(1)[0]}", frames(1)
    daemon = make_daemon(oct='processor = "numpy:negative"', more=f'[publish]\nbind = "{feed}"\n').start()
    heard = daemon.folder / "heard"
    with heard.open("w") as out, retinad.Publisher(daemon.address) as rig:
        subscriber = subprocess.Popen([sys.executable, "-c", script.replace("tcp://127.0.0.1:5556", feed)], stdout=out)
        try:
            daemon.wait_for(lambda: rig.send(frame, "eye", count=1) or heard.read_text().endswith("\n"))
        finally:
            subscriber.kill()
            subscriber.wait()
    assert heard.read_text().startswith(f"eye 0 negative mean {-frame.mean():.1f}\n")
