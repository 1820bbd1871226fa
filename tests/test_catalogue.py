"""The scan state machine, on a real store but with no sockets."""

import shutil
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import frames

import retinad
from retinad.daemon.config import ZmqSource
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording import catalogue
from retinad.daemon.recording.inbox import Delivery, Inbox
from retinad.daemon.recording.output import OutputFolder
from retinad.daemon.recording.recorder import Recorder
from retinad.frames import limits
from retinad.store import durable, layout
from retinad.store.verify import find_faults
from retinad.transport import wire


class Rig:
    def __init__(self, folder, socket="router"):
        self.output, self.answers, self.batch = OutputFolder(folder), [], []
        self.source = ZmqSource(name="rig", socket=socket, bind="tcp://127.0.0.1:1")
        self.restart()

    def restart(self):
        self.health = Health()
        self.health.listening = True
        self.catalogue = catalogue.Catalogue(self.output, {}, {"rig": 5.0})
        for folder in layout.scan_folders(self.output.path):
            self.catalogue.resume(folder)
        self.activity = Activity(self.output.path)
        self.recorder = Recorder(
            Inbox(),
            self.catalogue,
            self.output,
            lambda _: None,
            Metrics([], []),
            self.health,
            self.activity,
        )

    def queue(self, frame=None, connection="a", **fields):
        parts = [wire.encode_header(fields)] if frame is None else wire.encode(frame, fields)
        message = wire.decode(*wire.split(parts)[1:])
        self.batch.append(Delivery(self.source, message, 100, self.answers.append, connection))

    def flush(self):
        batch, self.batch = self.batch, []
        self.recorder.record(batch)

    def send(self, frame=None, **fields):
        self.queue(frame, **fields)
        self.flush()

    def send_all(self, stack, indices=None, **fields):
        for index in range(len(stack)) if indices is None else indices:
            self.send(stack[index], index=index, **fields)

    def idle(self):
        for _ in range(2):  # the first ends scans, the second unloads them
            for recording in self.catalogue.loaded.values():
                recording.last_heard -= 100
            self.recorder.tick()

    def scans(self):
        return [retinad.open_scan(folder) for folder in layout.scan_folders(self.output.path)]

    def stored(self):
        return [{index: scan.raw[index].tobytes() for index in scan.raw.present} for scan in self.scans()]


def numbered(stack, indices=None):
    return {index: stack[index].tobytes() for index in (range(len(stack)) if indices is None else indices)}


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "scans")


STACKS = {(run, scan): frames(6, seed) for seed, (run, scan) in enumerate([("r", "a"), ("r", "b"), ("s", "a")])}
KEYS = st.sampled_from(list(STACKS))
STEPS = st.tuples(KEYS, st.integers(0, 5)) | st.tuples(KEYS, st.none()) | st.sampled_from(["flush", "idle", "restart"])


@given(st.lists(STEPS, max_size=25), st.booleans())
def test_any_order_of_frames_repeats_ends_and_restarts_stores_each_frame_once(steps, with_count):
    with tempfile.TemporaryDirectory() as folder:
        rig, sent = Rig(Path(folder)), {}
        for step in steps:
            if isinstance(step, str):
                rig.flush()
                getattr(rig, step)()
                continue
            (run, scan), index = step
            if index is None:
                rig.queue(run=run, scan=scan, end=True, count=6)
            else:
                rig.queue(STACKS[run, scan][index], run=run, scan=scan, index=index, count=6 if with_count else None)
                sent.setdefault((run, scan), set()).add(index)
        rig.flush()
        rig.idle()
        assert rig.answers == [None] * sum(not isinstance(step, str) for step in steps)
        assert rig.stored() == [numbered(STACKS[key], indices) for key, indices in sent.items()]
        for scan, indices in zip(rig.scans(), sent.values(), strict=True):
            assert scan.missing == sorted(set(range(scan.info.count or max(indices))) - indices)
            assert list(find_faults(scan.path)) == []
        rig.output.close()


@pytest.mark.parametrize("run", [None, "same"])
@pytest.mark.parametrize("other", [frames(3, 9), frames(3, shape=(5, 6)), frames(3, dtype=np.uint16)])
def test_other_pixels_under_a_known_key_start_a_new_scan(rig, run, other):
    rig.send_all(frames(2), scan="eye", run=run)
    rig.send_all(other, scan="eye", run=run)
    assert rig.stored() == [numbered(frames(2)), numbered(other)]
    assert [scan.complete for scan in rig.scans()] == [True, False]


def test_a_restarted_rig_does_not_fill_the_gap_at_the_start_of_an_old_scan(rig):
    rig.send_all(frames(4), [2, 3], scan="1")
    rig.idle()
    rig.send_all(frames(4, 1), scan="1", connection="b")
    assert rig.stored() == [numbered(frames(4), [2, 3]), numbered(frames(4, 1))]


def test_a_late_frame_without_a_run_fills_its_gap_only_for_a_while(rig, monkeypatch):
    rig.send_all(frames(6), [0, 2, 4, 5], scan="1")
    rig.send(scan="1", end=True)
    rig.restart()
    rig.send_all(frames(6), [1], scan="1", connection="b")
    monkeypatch.setattr(catalogue, "LATE_S", 0)
    rig.send_all(frames(6), [3], scan="1", connection="b")
    assert rig.stored() == [numbered(frames(6), [0, 1, 2, 4, 5]), numbered(frames(6), [3])]


def test_a_frame_of_an_earlier_namesake_sent_again_does_not_enter_the_later_one(rig):
    rig.send_all(frames(4), scan="eye", run="r")
    rig.send_all(frames(2, 1), scan="eye", run="r")
    rig.restart()
    rig.send_all(frames(4), [3], scan="eye", run="r", connection="b")
    rig.send_all(frames(2, 1), scan="eye", run="r", connection="b")
    assert rig.stored() == [numbered(frames(4)), numbered(frames(2, 1))]


def test_two_rigs_that_use_one_id_at_once_stay_apart(rig):
    for index in range(4):
        rig.send(frames(4, 1)[index], scan="1", index=index, connection="a")
        rig.send(frames(4, 2)[index], scan="1", index=index, connection="b")
    assert rig.stored() == [numbered(frames(4, 1)), numbered(frames(4, 2))]


def test_two_modalities_may_share_an_id_and_one_end(rig):
    for index in range(3):
        rig.send(frames(3, 1)[index], scan="1", index=index, modality="oct")
        rig.send(frames(3, 2)[index], scan="1", index=index, modality="AO")
    rig.send(scan="1", end=True)
    assert rig.stored() == [numbered(frames(3, 1)), numbered(frames(3, 2))]
    assert [(scan.complete, scan.raw.image.geometry.axes) for scan in rig.scans()] == [(True, "zyx"), (True, "tyx")]


def test_frames_without_ids_split_at_a_new_shape_an_idle_time_and_a_restart(rig):
    same, wide = frames(1)[0], frames(1, shape=(12, 30))[0]
    for step in (same, same, wide, rig.idle, wide, rig.restart, wide, rig.idle):
        step() if callable(step) else rig.send(step)
    assert [(len(scan.raw), scan.info.ended_by) for scan in rig.scans()] == [
        (2, "new scan"),
        (1, "idle"),
        (1, "restart"),
        (1, "idle"),
    ]


def test_a_finished_scan_is_not_extended(rig):
    rig.send_all(frames(3), [0, 1], scan="1", run="r", count=2)
    rig.send_all(frames(3), [2], scan="1", run="r")
    assert rig.stored() == [numbered(frames(3), [0, 1]), numbered(frames(3), [2])]


def test_indices_that_start_at_one_lose_no_frame(rig):
    rig.send_all(frames(4), [1, 2, 3], scan="1", count=3)
    assert rig.stored() == [numbered(frames(4), [1, 2, 3])]


def test_a_black_frame_is_stored_and_told_from_a_gap(rig):
    rig.send_all(np.zeros((3, 4, 5), np.uint8), [0, 2], scan="1")
    assert rig.scans()[0].missing == [1]


def test_open_scans_are_limited(rig, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_SCANS", 2)
    for name in "abc":
        rig.send(frames(1)[0], scan=name)
    assert (rig.answers[-1].reason, rig.answers[-1].retry, len(rig.scans())) == ("limit", True, 2)


def test_a_scan_that_is_deleted_midway_carries_on_in_a_new_one(rig, tmp_path):
    rig.send_all(frames(4), [0, 1], scan="1", run="r")
    rig.scans()[0].path.rename(tmp_path / "moved")
    rig.send_all(frames(4), [2, 3], scan="1", run="r")
    assert rig.stored() == [numbered(frames(4), [2, 3])]


def fail_renames(monkeypatch, times, after=0):
    real, calls = Path.replace, iter(range(10**6))

    def replace(path, target):
        if after <= next(calls) < after + times:
            raise PermissionError(13, "Access is denied")
        return real(path, target)

    monkeypatch.setattr(Path, "replace", replace)


def test_a_rename_that_fails_for_a_moment_is_waited_out(rig, monkeypatch):
    fail_renames(monkeypatch, times=5, after=4)
    rig.send_all(frames(3), scan="1")
    assert (rig.answers, rig.stored()) == ([None] * 3, [numbered(frames(3))])


@pytest.mark.parametrize("socket", ["router", "pull"])
@pytest.mark.parametrize("after", range(10))
def test_a_write_that_fails_at_any_step_loses_and_doubles_nothing(tmp_path, monkeypatch, socket, after):
    monkeypatch.setattr(durable, "RENAME_PATIENCE_S", -1)
    fail_renames(monkeypatch, times=1, after=after)
    rig = Rig(tmp_path, socket)
    for frame in frames(3):
        rig.send(frame, count=3)
        if socket == "router" and rig.answers[-1]:
            assert rig.answers[-1].retry and not rig.health.ok
            rig.send(frame, count=3)
    rig.flush()
    rig.idle()
    assert rig.answers.count(None) == 3
    assert rig.stored() == [numbered(frames(3))]
    assert list(find_faults(rig.scans()[0].path)) == []


@pytest.mark.parametrize("held", ["zarr.json", "0/zarr.json"])
def test_a_viewer_that_holds_the_metadata_open_fails_no_frame(rig, monkeypatch, held):
    rig.send_all(frames(5), [0], scan="1", run="r")
    path, real = rig.scans()[0].raw.path / held, Path.replace

    def replace(source, target):
        if target == path and not viewer.closed:
            raise PermissionError(13, "Access is denied")
        return real(source, target)

    if sys.platform != "win32":  # there the open file does this itself
        monkeypatch.setattr(Path, "replace", replace)
    with path.open("rb") as viewer:
        rig.send_all(frames(5), [1, 3, 2, 4], scan="1", run="r", count=5)
        rig.recorder.tick()
        assert (rig.answers, rig.stored(), rig.health.ok) == ([None] * 5, [numbered(frames(5))], True)
    rig.recorder.tick()
    (scan,) = rig.scans()
    assert scan.complete and scan.raw.image.length == 5 and list(find_faults(scan.path)) == []


def test_a_scan_whose_raw_image_is_deleted_carries_on_in_a_new_one(rig):
    rig.send_all(frames(4), [0, 1], scan="1", run="r")
    shutil.rmtree(rig.scans()[0].raw.path)
    rig.send_all(frames(4), [2, 3], scan="1", run="r")
    assert (rig.answers, rig.stored()) == ([None] * 4, [numbered(frames(4), [2, 3])])


def test_start_times_follow_a_clock_that_is_set_back(rig, monkeypatch):
    class Tomorrow(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(zone) + timedelta(days=1)

    with monkeypatch.context() as patch:
        patch.setattr(catalogue, "datetime", Tomorrow)
        rig.send(frames(1)[0], scan="early")
    for name in ("late", "later"):
        rig.send(frames(1)[0], scan=name)
    assert [(scan.id, scan.info.started < datetime.now(UTC) + timedelta(minutes=1)) for scan in rig.scans()] == [
        ("late", True),
        ("later", True),
        ("early", False),
    ]
    assert rig.activity.index.newest["oct"].endswith("later")
