"""What is built for installing holds all that the product needs, and nothing else."""

import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    built = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "retinad").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert built == {path.relative_to(ROOT).as_posix() for path in files}
    assert {"retinad/models/default.onnx", "retinad/daemon/monitoring/page/index.html"} <= built


def test_the_sender_works_with_numpy_and_pyzmq_alone(make_daemon, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT / "sender", check=True)
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    (sender,) = metadata.distributions(path=[str(site)])
    assert [requirement.partition(">")[0] for requirement in sender.requires] == ["numpy", "pyzmq"]
    for name in ("numpy", "pyzmq"):
        for folder in {file.parts[0] for file in metadata.files(name)} - {".."}:
            (site / folder).symlink_to(metadata.distribution(name).locate_file(folder))
    daemon = make_daemon().start()
    script = f"""
import numpy, retinad
with retinad.Publisher({daemon.address!r}) as publisher:
    publisher.send(numpy.ones((4, 9, 9), "u2"), "eye", repeats=2, labels={{"eye": "OD"}}, spacing_um=(1, 2, 3))
    publisher.end()
try:
    retinad.restore
except ImportError as error:
    print(error)
"""
    said = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=site, text=True)
    assert "retinad-sender holds only Publisher" in said
    daemon.wait_for(lambda: daemon.scans()[0].complete)
    (scan,) = daemon.scans()
    assert (scan.labels, scan.raw.repeats, scan.raw[:].sum()) == ({"eye": "OD"}, 2, 4 * 81)
