"""What only Windows does. `.ci/wine` runs this on Linux."""

import ctypes
import sys
import threading
from pathlib import Path

import formats
import numpy as np
import pytest
from support import cli, frames
from test_readers import RAW, SHAPE

import retinad
from retinad.daemon import checks
from retinad.daemon.config_file import load_config
from retinad.frames.geometry import Geometry
from retinad.store import durable
from retinad.store.inputs import open_input
from retinad.store.omezarr import OmeImage

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows, or .ci/wine")


@pytest.mark.parametrize("name", [name for name in formats.LOSSLESS if "." in name and "zarr" not in name])
def test_the_rig_can_rename_and_delete_a_file_that_is_being_read(tmp_path, name):
    formats.LOSSLESS[name](tmp_path / name, frames(6, shape=SHAPE))
    with open_input(tmp_path / name, RAW) as stack:
        assert stack[0].size
        (tmp_path / name).rename(tmp_path / "renamed").unlink()
    assert not any(tmp_path.iterdir())


def test_a_rename_is_flushed(tmp_path, monkeypatch):
    kernel, seen = durable.windows._kernel, []
    flush = kernel.FlushFileBuffers
    monkeypatch.setattr(kernel, "FlushFileBuffers", lambda handle: seen.extend(tmp_path.iterdir()) or flush(handle))
    durable.write_text(tmp_path / "named", "text")
    assert seen == [tmp_path / "named"]


def test_a_secret_key_is_closed_to_other_users(tmp_path):
    cli("keys", "rig", cwd=tmp_path)
    security, descriptor, text = ctypes.WinDLL("advapi32"), ctypes.create_string_buffer(4096), ctypes.c_wchar_p()

    def is_open_to_others(name):
        access_list, needed = 4, ctypes.c_uint()
        assert security.GetFileSecurityW(str(tmp_path / name), access_list, descriptor, 4096, ctypes.byref(needed))
        security.ConvertSecurityDescriptorToStringSecurityDescriptorW(descriptor, 1, 4, ctypes.byref(text), None)
        return any(f";;;{group})" in text.value for group in ("WD", "BU", "AU"))

    assert not is_open_to_others("keys/rig.key_secret")


def test_an_ipc_address_is_explained(tmp_path):
    (tmp_path / "config.toml").write_text('[[source]]\nbind = "ipc://frames"')
    for use in (lambda: load_config(tmp_path / "config.toml"), lambda: retinad.Publisher("ipc://frames")):
        with pytest.raises(retinad.UsageError, match="do not work on Windows; use one like tcp://"):
            use()


def test_doctor_names_a_missing_cpp_runtime(tmp_path, monkeypatch):
    (tmp_path / "config.toml").touch()
    check = dict(checks.all_checks(load_config(tmp_path / "config.toml")))["Visual C++ runtime"]
    assert check() == "it is installed"
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(f"absent-{name}"))
    with pytest.raises(retinad.RetinadError, match=r"Visual C\+\+ Redistributable"):
        check()


def test_the_services_config_loads():
    config = load_config(Path(__file__).parents[1] / "deploy/windows/config.toml")
    assert config.output.path == Path("C:/ProgramData/retinad/scans")


def test_a_scan_opens_while_its_metadata_is_being_renamed_into_place(tmp_path):
    import _winapi

    image = OmeImage.create(tmp_path / "raw.ome.zarr", Geometry((4, 5), np.dtype(np.uint8)), {})
    delete, share_all = 0x10000, 7  # as a rename holds a file
    held = _winapi.CreateFile(str(image.path / "0/zarr.json"), delete, share_all, 0, _winapi.OPEN_EXISTING, 0, 0)
    threading.Timer(0.3, _winapi.CloseHandle, [held]).start()
    assert OmeImage.open(image.path).geometry.shape == (4, 5)
