"""Imports point down the layout, with no circles. Those inside functions count too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("__init__", "__main__", "cli", "daemon", "engine", "processors", "models", "imaging", "kernels", "store"),
    *(
        "formats",
        "transport",
        "frames",
        "quality",
        "simulate",
        "memory",
        "windows",
        "settings",
        "arrays",
        "errors",
        "version",
    ),
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "retinad").rglob("*.py")
}


def imported_by(module):
    """Also the modules that a text names, for loading later."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in FILES else node.module
        elif isinstance(node, ast.Constant) and (named := re.fullmatch(r"(retinad[\w.]+):\w+", str(node.value))):
            yield named[1]


IMPORTS = {module: set(imported_by(module)) for module in FILES}


def layer_of(module):
    return [*module.split("."), "__init__"][1]


def test_the_packages_are_those_of_the_layout():
    assert set(map(layer_of, FILES)) == set(LAYERS)


def test_imports_point_down():
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others & FILES.keys()
        if LAYERS.index(layer_of(other)) < LAYERS.index(layer_of(module))
    ]
    assert upward == []


def test_no_module_imports_itself_by_any_path():
    order = TopologicalSorter({module: others & FILES.keys() for module, others in IMPORTS.items()}).static_order()
    assert set(order) == set(FILES)


@pytest.mark.parametrize(
    ("library", "home"),
    [("torch", "retinad.models.training"), ("llvmlite", "retinad.kernels"), ("numba", "retinad.kernels")],
)
def test_a_library_stays_in_its_place(library, home):
    users = {module for module, others in IMPORTS.items() if any(other.split(".")[0] == library for other in others)}
    assert users and all(module.startswith(home) for module in users)
