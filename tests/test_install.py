"""What is built for installing holds all that the product needs, and nothing else."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    built = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "retinad").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert built == {path.relative_to(ROOT).as_posix() for path in files}
    assert {"retinad/models/default.onnx", "retinad/daemon/monitoring/page/index.html"} <= built
