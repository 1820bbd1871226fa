"""However a file lands, each of its frames is stored once, in order."""

import io
import json
import os
import shutil
import sys
import threading
import time
from pathlib import Path

import formats
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import Daemon, frames, not_on_windows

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
    np.save(incoming / "latin \udce9.npy" if os.name == "posix" else incoming / "latin.npy", frames(5, 1))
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
    latin = "latin \\xe9.npy" if os.name == "posix" else "latin.npy"  # only Linux has names that are not Unicode
    expected = {"before.npy": frames(5), latin: frames(5, 1), "singles": frames(4), "long.npy": long}
    assert stored == {name: stack.tobytes() for name, stack in (expected | {"after.npy": frames(5, 2)}).items()}
    assert before == {path: path.stat().st_mtime_ns for path in before}


@not_on_windows("making a link there needs a privilege")
def test_what_is_passed_over_is_logged_once(daemon, incoming, tmp_path):
    (incoming / "linked").symlink_to(tmp_path)
    for name in ("movie.mp4", "described.json"):
        (incoming / name).write_text("{}")
    np.save(incoming / "described.npy", frames(5))
    daemon.wait_for(lambda: "movie.mp4" in daemon.said() and "link to a folder" in daemon.said())
    (incoming / "movie.mp4").write_text("longer")
    time.sleep(PAUSE_S)
    assert [daemon.said().count(name) for name in ("movie.mp4", "linked", "described.json")] == [1, 1, 0]


class HastyDaemon(Daemon):
    """One that is done doubting after a second, and that Linux refuses a lease as it does for another's files."""

    def __init__(self, folder, doubt_s=1):
        super().__init__(folder, source='[[source]]\npath = "incoming"\nidle_s = 0.4\n', oct='processor = "none"')
        changes = f"watcher.DOUBT_S, watcher.is_open_for_writing = {doubt_s}, lambda path: None"
        script = f"from retinad.daemon.sources import watcher; {changes}; from retinad.cli import main; main()"
        self.command = [sys.executable, "-c", script]


def test_a_preallocated_file_is_filled_in_and_archived_scans_are_not_recorded_again(tmp_path):
    stack, incoming = frames(8, shape=(40, 60)), tmp_path / "incoming"
    incoming.mkdir()
    writers = [
        np.lib.format.open_memmap(incoming / "paused.npy", "w+", stack.dtype, stack.shape),
        tifffile.memmap(incoming / "paused.tif", shape=stack.shape, dtype=stack.dtype),
    ]
    for writer in writers:
        writer[:3], writer[3, :17] = stack[:3], stack[3, :17]
    formats.avi(incoming / "dark.avi", np.concatenate([stack[:3], 0 * stack[:2]]))
    save_pngs(incoming / "singles", stack, range(3))
    with HastyDaemon(tmp_path) as daemon:
        held = [3, 4, 5, 6, 7]
        assert {scan.id: scan.missing for scan in daemon.finished(count=4)} == {
            "paused.npy": held,
            "paused.tif": held,
            "dark.avi": [],
            "singles": [],
        }
        for writer in writers:
            writer[3:] = stack[3:]
            writer.flush()
        for name in ("paused.npy", "paused.tif"):
            np.testing.assert_array_equal(daemon.finished(name, frames=8)[0].raw[:], stack)
    for scan in daemon.scans():
        shutil.rmtree(scan.path)
    (incoming / "dark.json").write_text('{"subject": "late"}')
    save_pngs(incoming / "singles", stack, [3])
    with daemon:
        (scan,) = daemon.finished("singles")
        time.sleep(PAUSE_S)
    np.testing.assert_array_equal(scan.raw[:], stack[3:4])
    assert len(daemon.scans()) == 1 and "Traceback" not in daemon.said()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of open files")
def test_an_open_file_of_another_owner_waits_and_files_that_vanish_stop_nothing(tmp_path):
    incoming = tmp_path / "incoming"
    with HastyDaemon(tmp_path, doubt_s=60) as daemon:
        np.save(incoming / "first.npy", frames(5))
        daemon.finished("first.npy")
        with (incoming / "open.npy").open("wb", buffering=0) as file:
            np.save(file, frames(5))
            shutil.copy2(incoming / "first.npy", incoming / "copied.npy")
            for number in range(12):  # at each stage of being listed, examined and stored
                save_pngs(incoming / f"gone {number}", frames(60), range(60))
                threading.Timer(0.45 + 0.04 * number, shutil.rmtree, [incoming / f"gone {number}"]).start()
            daemon.finished("copied.npy")
            time.sleep(PAUSE_S)
            assert not daemon.scans("open.npy")
        daemon.finished("open.npy")
    assert "Traceback" not in daemon.said()


def test_files_that_the_first_release_took_are_not_taken_again(make_daemon, tmp_path):
    (folder,) = shutil.copytree(Path(__file__).parent / "store-v1", tmp_path / "scans").iterdir()
    (incoming := tmp_path / "incoming").mkdir()
    np.save(incoming / "old.npy", frames(5))
    status, group = (incoming / "old.npy").stat(), folder / "raw.ome.zarr/zarr.json"
    listed = [{"path": "old.npy", "size": status.st_size, "mtime_ns": status.st_mtime_ns}, {"path": "held.png"}]
    (folder / "files.json").write_text(json.dumps(listed))
    attributes = json.loads(group.read_text())
    attributes["attributes"]["retinad"] |= {"scan": "old.npy", "watched_folder": str(incoming)}
    group.write_text(json.dumps(attributes))
    np.save(incoming / "z new.npy", frames(5, 1))
    daemon = make_daemon(source=WATCH).start()
    daemon.finished("z new.npy")
    assert [scan.path for scan in daemon.scans("old.npy")] == [folder]
