"""Print the project's dependencies, one on each line. With --lowest, each is pinned to its lower bound."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    print(requirement.replace(">=", "==", 1) if "--lowest" in sys.argv else requirement)
