"""However a file lands, each of its frames is stored once, in order."""

import io
import os
import time

import formats
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import Daemon, frames

import retinad

WATCH = '[[source]]\npath = "incoming"\nidle_s = 1.5\n'
PAUSE_S = 1.3  # long enough for the watcher to open a file


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("watch"), source=WATCH) as daemon:
        yield daemon
    assert "Traceback" not in daemon.said()


@pytest.fixture
def incoming(daemon):
    return daemon.folder / "incoming"


def tiff_bytes(stack):
    tifffile.imwrite(file := io.BytesIO(), stack, photometric="minisblack")
    return file.getvalue()


def save_pngs(folder, stack, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        Image.fromarray(stack[number]).save(folder / f"{number}.png")


def check(daemon, name, *stacks):
    scans = daemon.finished(name, len(stacks), frames=sum(map(len, stacks)))
    for scan, stack in zip(scans, stacks, strict=True):
        np.testing.assert_array_equal(scan.raw[:], stack)
        np.testing.assert_array_equal(scan.restored[:], retinad.restore(stack, "toy"))


def test_files_that_take_their_time(daemon, incoming):
    stack = frames(9, shape=(40, 60))
    whole = tiff_bytes(stack)
    np.lib.format.open_memmap(incoming / "preallocated.npy", "w+", stack.dtype, stack.shape).flush()
    (incoming / "copied over zeros.tif").write_bytes(bytes(len(whole)))
    with (incoming / "held open.tif").open("wb", buffering=0) as held:
        for step in range(3):
            part, piece = slice(3 * step, 3 * step + 3), slice(step * 9000, (step + 1) * 9000)
            held.write(whole[piece])
            with (incoming / "in pieces.tif").open("ab") as file:
                file.write(whole[piece])
            with (incoming / "copied over zeros.tif").open("r+b") as file:
                file.seek(piece.start)
                file.write(whole[piece])
            np.load(incoming / "preallocated.npy", "r+")[part] = stack[part]
            formats.page_by_page(incoming / "page by page.tif", stack[part])
            (incoming / "renamed.tif.tmp").write_bytes(whole[: piece.stop])
            time.sleep(PAUSE_S)
    (incoming / "renamed.tif.tmp").rename(incoming / "renamed.tif")
    for name in ("held open", "in pieces", "copied over zeros", "page by page", "renamed"):
        check(daemon, f"{name}.tif", stack)
    check(daemon, "preallocated.npy", stack)


def test_a_bad_file_is_reported_once_holds_nothing_up_and_is_taken_when_completed(daemon, incoming):
    whole = tiff_bytes(frames(6))
    (incoming / "killed.tif").write_bytes(whole[:900])
    (incoming / "export.e2e").write_bytes(b"vendor")
    for name in ("Thumbs.db", "._good.npy", "notes.json", "good.npy.tmp"):
        (incoming / name).write_bytes(b"not an image")
    np.save(incoming / "good.npy", frames(5))
    check(daemon, "good.npy", frames(5))
    daemon.wait_for(lambda: daemon.metric("files_held") == 2)
    time.sleep(PAUSE_S)
    assert daemon.said().count("killed.tif") == daemon.said().count("export.e2e") == 1
    assert daemon.metric("frames_rejected_total", reason="file") == 2
    assert not daemon.scans("killed.tif")
    (incoming / "killed.tif").write_bytes(whole)
    (incoming / "export.e2e").unlink()
    check(daemon, "killed.tif", frames(6))
    daemon.wait_for(lambda: daemon.metric("files_held") == 0)


def test_a_replaced_file_is_a_new_scan_and_a_touched_one_is_not(daemon, incoming):
    first, second = frames(5), frames(5)
    second[3:] += 1
    np.save(incoming / "reused.npy", first)
    check(daemon, "reused.npy", first)
    (incoming / "reused.npy").touch()
    time.sleep(PAUSE_S)
    np.save(incoming / "reused.npy", second)
    check(daemon, "reused.npy", first, second)


def test_a_subfolder_is_one_scan_in_natural_order(daemon, incoming):
    stack, folder = frames(13), incoming / "OD 網膜"
    save_pngs(folder, stack, [10, 2, 7, 1, 11, 3, 9, 4, 8, 6, 5])
    Image.fromarray(frames(1, shape=(30, 30))[0]).save(folder / "preview.png")

    def volumes():
        return [scan for scan in daemon.scans(folder.name) if scan.raw.shape[1:] == (12, 20)]

    daemon.finished(folder.name, count=2, frames=12)
    np.testing.assert_array_equal(volumes()[0].raw[:], stack[1:12])
    save_pngs(folder, stack, [12])
    daemon.finished(folder.name, count=2, frames=13)
    np.testing.assert_array_equal(volumes()[0].restored[:], retinad.restore(stack[1:], "toy"))
    save_pngs(folder, stack, [0])
    daemon.finished(folder.name, count=3, frames=26)
    assert [scan.raw[:].tobytes() for scan in volumes()] == [stack[1:].tobytes(), stack.tobytes()]


def test_a_broken_frame_in_a_subfolder_keeps_its_place(daemon, incoming):
    stack, folder = frames(5), incoming / "one broken"
    save_pngs(folder, stack, range(5))
    (folder / "2.png").write_bytes((folder / "2.png").read_bytes()[:100])
    assert daemon.finished(folder.name)[0].missing == [2]
    save_pngs(folder, stack, [2])
    check(daemon, folder.name, stack)


def test_restarts_and_a_folder_that_vanishes(make_daemon, tmp_path):
    incoming, long = tmp_path / "incoming", frames(1500)
    incoming.mkdir()
    np.save(incoming / "before.npy", frames(5))
    np.save(incoming / os.fsdecode(b"latin \xe9.npy"), frames(5, 1))
    save_pngs(incoming / "singles", frames(4), range(3))
    daemon = make_daemon(source=WATCH, oct='processor = "none"').start()
    daemon.finished(count=3)
    np.save(incoming / "long.npy", long)
    daemon.wait_for(lambda: daemon.metric("frames_received_total") > 20)
    daemon.kill()
    save_pngs(incoming / "singles", frames(4), [3])
    daemon.start().finished(count=4, frames=1514)
    before = {path: path.stat().st_mtime_ns for path in incoming.rglob("*")}

    incoming.rename(tmp_path / "away")
    daemon.wait_for(lambda: not daemon.metric("source_up", source="incoming"))
    (tmp_path / "away").rename(incoming)
    np.save(incoming / "after.npy", frames(5, 2))
    stored = {scan.id: scan.raw[:].tobytes() for scan in daemon.finished(count=5, frames=1519)}
    expected = {"before.npy": frames(5), "latin \\xe9.npy": frames(5, 1), "singles": frames(4), "long.npy": long}
    assert stored == {name: stack.tobytes() for name, stack in (expected | {"after.npy": frames(5, 2)}).items()}
    assert before == {path: path.stat().st_mtime_ns for path in before}
