"""What retinad 0.1.0 stored, and its config. Its daemon made these scans, and was killed before the last had ended."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import cli

import retinad
from retinad.daemon.config_file import load_config

RELEASED = Path(__file__).parent / "store-v1-routes"


@pytest.fixture
def scans(tmp_path):
    return {scan.id: scan for scan in map(retinad.open_scan, shutil.copytree(RELEASED, tmp_path / "scans").glob("2*"))}


def is_unchanged(scan):
    files = (path for path in (RELEASED / scan.path.name).rglob("*") if path.is_file())
    return all(path.read_bytes() == (scan.path.parent / path.relative_to(RELEASED)).read_bytes() for path in files)


def test_its_config_means_what_it_did():
    routes = load_config(RELEASED / "config.toml").routes
    assert {name: [step.processor for step in route.steps] for name, route in routes.items()} == {
        "oct": ["mwnnm"],
        "ao": ["ao-cnn"],
    }


@pytest.mark.parametrize(("name", "processor"), [("finished", "mwnnm"), ("fundus", "fundus-sr")])
def test_a_scan_opens_verifies_exports_and_reprocesses_unchanged(scans, name, processor, tmp_path):
    scan = scans[name]
    assert (scan.labels, scan.channels, dict(scan.tables), scan.restored.missing) == ({}, [], {}, [])
    assert scan.metadata["recipe"]["processor"] == processor
    cli("verify", scan.path)
    cli("export", scan.path, "-o", tmp_path / "old.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "old.ome.tif"), np.squeeze(scan.restored[:]))
    cli("reprocess", scan.path)
    assert f"{processor} [retinad_version=0.1.0" in cli("ls", scan.path).stdout
    again, settings = retinad.open_scan(scan.path), scan.metadata["recipe"]["settings"]
    assert again.restored.name == processor and is_unchanged(scan)
    np.testing.assert_array_equal(again.results[f"{processor}-2"][:], retinad.restore(scan.raw, processor, **settings))


def test_the_daemon_finishes_what_it_left_unfinished_and_touches_nothing_else(scans, make_daemon):
    assert not scans["unfinished"].complete
    (scan,) = make_daemon().start().finished("unfinished")
    np.testing.assert_array_equal(scan.raw[:], scans["unfinished"].raw[:])
    np.testing.assert_array_equal(scan.restored[:], retinad.restore(scan.raw, **scan.metadata["recipe"]["settings"]))
    assert (
        scan.results["mwnnm"].metadata["superseded"]
        and is_unchanged(scans["finished"])
        and is_unchanged(scans["fundus"])
    )
    cli("verify", scan.path.parent)
