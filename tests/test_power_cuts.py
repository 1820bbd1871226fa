"""Recovery from each state that a power cut can leave, in which what was not synced may be lost."""

import itertools
import os
import sys
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
from support import frames
from test_catalogue import Rig, numbered

from retinad.store import durable
from retinad.store.verify import find_faults

STACK = frames(5)


class Disk:
    """Follows what is durable: a file's bytes as of its last sync, and a folder's names as of that folder's."""

    def __init__(self, root, monkeypatch, acknowledged):
        self.root, self.acknowledged, self.states = root, acknowledged, {}
        self.synced, self.held = {}, {}
        sync, sync_folder, rename = durable._sync, durable.sync_folder, durable.rename
        monkeypatch.setattr(durable, "_sync", lambda file: (sync(file), self.note(Path(f"/proc/self/fd/{file}"))))
        monkeypatch.setattr(durable, "sync_folder", lambda folder: (sync_folder(folder), self.note(folder)))
        monkeypatch.setattr(durable, "rename", lambda *names: (rename(*names), self.note()))
        monkeypatch.setattr(durable, "_writers", Inline())

    def node(self, path):
        """A file is held open, so that its number is not used again."""
        number = path.stat().st_ino
        if number not in self.held:
            self.held[number] = os.open(path, os.O_RDONLY)
        return number

    def now(self, node):
        path = Path(f"/proc/self/fd/{self.held[node]}")
        return {each.name: self.node(each) for each in path.iterdir()} if path.is_dir() else path.read_bytes()

    def note(self, synced=None):
        if synced:
            self.synced[self.node(synced)] = self.now(self.node(synced))
        for lost in itertools.product(["none", "all", "chunks", "others"], ["none", "all", "half"]):
            self.states[tuple(self.after_a_cut(self.node(self.root), "", *lost))] = set(self.acknowledged())

    def after_a_cut(self, node, name, lost_names, lost_bytes):
        now = self.now(node)
        synced = self.synced.get(node, type(now)())
        if isinstance(now, bytes):
            half = now[: (len(synced) + len(now)) // 2].ljust(len(now), b"\0")
            yield name, {"none": now, "all": synced, "half": half}[lost_bytes]
            return
        yield name, None
        for each in sorted(now.keys() | synced.keys()):
            is_lost = lost_names in ("all", "chunks" if "c." in each else "others")
            if child := (synced if is_lost else now).get(each):
                yield from self.after_a_cut(child, f"{name}/{each}", lost_names, lost_bytes)


class Inline:
    def submit(self, job):
        (future := Future()).set_result(job())
        return future


@pytest.mark.skipif(sys.platform != "linux", reason="follows files through /proc")
def test_no_state_loses_an_acknowledged_frame_or_keeps_the_rest_out(tmp_path, monkeypatch):
    rig, order = Rig(tmp_path / "live"), [0, 1, 3, None, 2, 4]
    with monkeypatch.context() as patch:
        disk = Disk(rig.output.path, patch, lambda: (index for index in order[: len(rig.answers)] if index is not None))
        for batch in (order[:2], order[2:4], order[4:]):
            for index in batch:
                rig.queue(
                    *([] if index is None else [STACK[index]]),
                    run="r",
                    scan="eye",
                    index=index,
                    count=5,
                    end=index is None,
                )
            rig.flush()
            disk.note()
    for descriptor in disk.held.values():
        os.close(descriptor)
    assert len(disk.states) > 40 and rig.answers == [None] * 6
    monkeypatch.setattr(durable, "_sync", lambda file: None)
    monkeypatch.setattr(durable, "sync_folder", lambda folder: None)
    for number, (state, acknowledged) in enumerate(disk.states.items()):
        for name, content in state:
            path = Path(f"{tmp_path}/{number}{name}")
            path.mkdir() if content is None else path.write_bytes(content)
        restarted = Rig(tmp_path / str(number))
        found = next(iter(restarted.stored()), {})
        assert acknowledged <= found.keys() and found == numbered(STACK, found), state
        restarted.send_all(STACK, run="r", scan="eye", count=5)
        restarted.send(run="r", scan="eye", end=True)
        (scan,) = restarted.scans()
        assert restarted.stored() == [numbered(STACK)] and list(find_faults(scan.path)) == [], state
        assert list(scan.frame_log()) == list(range(5))
        restarted.output.close()


def test_a_chunk_whose_rename_was_lost_is_recovered_if_it_is_whole(tmp_path):
    rig = Rig(tmp_path)
    rig.send_all(STACK, range(4), run="r", scan="eye")
    image = rig.scans()[0].raw.image
    for index in (2, 3):
        image.chunk_path(index).rename(durable.partial_path(image.chunk_path(index)))
    durable.partial_path(image.chunk_path(3)).write_bytes(bytes(STACK[3].nbytes + 4))
    rig.restart()
    assert rig.stored() == [numbered(STACK, range(3))]
    assert not list(image.path.glob("0/.*"))
    np.testing.assert_array_equal(rig.scans()[0].raw[2], STACK[2])
