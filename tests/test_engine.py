"""The engine, through the library and over a store: a lab's code, chains, channels and tables."""

import gc
import hashlib
import tempfile
import weakref
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import lab
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import assert_same_tables, frames

import retinad
from retinad.engine import job as job_module
from retinad.engine.recipes import load_chain
from retinad.engine.runner import Runner
from retinad.engine.stored import open_raw, open_route
from retinad.errors import InputError, RetinadError, UsageError
from retinad.formats.csv_tables import read_csv, write_csv
from retinad.frames.geometry import Geometry
from retinad.store import layout
from retinad.store.attributes import RawInfo, Step
from retinad.store.verify import find_faults

STACK = frames(7)
CHAIN = ["lab:Smooth", "toy", "lab:Mean", "lab:Peaks"]


@pytest.mark.parametrize("given", [lab.scale, "lab:scale", partial(lab.scale, gain=9)])
def test_a_function_by_object_or_by_name(given):
    stack = STACK.astype(np.float32)
    result = retinad.process(stack, given, gain=3)
    np.testing.assert_array_equal(result.image, 3.0 * STACK.astype(np.float32), strict=True)
    np.testing.assert_array_equal(stack, STACK)
    assert (result.recipe.processor, result.recipe.settings) == ("lab:scale", {"gain": 3})
    assert result.recipe.code_sha256 == hashlib.sha256(Path(lab.__file__).read_bytes()).hexdigest()


def test_functions_of_other_libraries_and_one_that_reuses_its_buffer():
    blurred = retinad.process(STACK, "scipy.ndimage:gaussian_filter", sigma=1)
    np.testing.assert_array_equal(blurred.image, ndimage.gaussian_filter(np.float32(STACK), (0, 1, 1)))
    assert blurred.recipe.code_version
    np.testing.assert_array_equal(retinad.restore(STACK, np.sqrt), np.sqrt(np.float32(STACK)))
    buffer = np.empty(STACK.shape[1:], np.float32)
    np.testing.assert_array_equal(
        retinad.restore(STACK, lambda frame: np.negative(frame, out=buffer), threads=1), -1.0 * STACK
    )


def test_a_processor_by_class_or_built():
    expected = ndimage.correlate1d(np.float32(STACK), [1, 2, 3], axis=0, mode="constant")
    for processor in (lab.Smooth, lab.Smooth()):
        np.testing.assert_array_equal(retinad.restore(STACK, processor), expected)


@pytest.mark.parametrize(
    ("steps", "keywords", "cause"),
    [
        ("lab:scael", {}, "did you mean 'scale'"),
        ("absent.module:f", {}, "no module 'absent.module'"),
        ("lab.py:scale", {}, "module:function"),
        ("lab.scale", {}, "module:function"),
        ("lab:HOARD", {}, "neither a function nor"),
        (lab.scale, {"gian": 2}, "did you mean 'gain'"),
        (retinad.Processor, {}, "one kind of method"),
        ([lab.scale, {"processor": lab.scale, "input": "scael"}], {}, "did you mean 'scale'"),
        ([lab.Peaks, {"processor": lab.scale, "input": "Peaks"}], {}, "unknown input"),
        ([lab.scale, lab.scale], {"gain": 2}, "each step"),
        ([{"gain": 2}], {}, "needs the key 'processor'"),
        ({"processor": lab.scale, "name": "../up"}, {}, "a name has up to"),
        ({"processor": lab.scale, "channels": ["split"]}, {}, "no channel has a name"),
        ({"processor": lab.scale, "channels": 1}, {}, "no channel 1"),
    ],
)
def test_a_wrong_step_is_named(steps, keywords, cause):
    with pytest.raises(UsageError, match=cause):
        retinad.process(STACK, steps, **keywords)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda frame: frame.T, r"shape \(20, 12\), where \(12, 20\) is expected"),
        (lambda frame: None, "gave NoneType"),
        (lambda frame: np.fft.fft2(frame), "gave complex"),
        (lambda frame: retinad.Output(frame, gauges={"focus": "good"}), "gauge 'focus'"),
        (lambda frame: retinad.Output(frame, {"t": {"a": [1, 2], "b": [1]}}), "differ in length"),
        (lambda frame: retinad.Output(frame, {"t": {"a": frame}}), "column 'a'"),
        (lambda frame: retinad.Output(frame, {"../t": {"a": 1}}), "a name has"),
    ],
)
def test_what_a_processor_gives_is_checked(function, cause):
    with pytest.raises(RetinadError, match=cause):
        retinad.restore(STACK, function)


def test_the_library_raises_a_functions_own_error():
    with pytest.raises(ZeroDivisionError):
        retinad.restore(STACK, lambda frame: 1 // 0)


def test_a_run_lets_go_of_its_frames_at_once():
    stack = frames(5)
    gc.disable()
    try:
        result = retinad.process(stack, ["toy", lab.Mean])
        held = [weakref.ref(stack), weakref.ref(result.steps["toy"].image.base)]
        del stack, result
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


def test_a_chain_is_its_steps_one_after_another():
    result = retinad.process(STACK, [*CHAIN, {"processor": "lab:scale", "input": "raw", "gain": 5}], spacing_um=(2, 3))
    smooth = retinad.restore(retinad.restore(STACK, lab.Smooth), "toy")
    mean = retinad.process(smooth, lab.Mean)
    assert list(result.steps) == ["Smooth", "toy", "Mean", "Peaks", "scale"]
    assert mean.image.shape == mean.maps["counts"].shape == (13, 20)
    np.testing.assert_array_equal(result.steps["Mean"].image, mean.image)
    np.testing.assert_array_equal(result.image, 5.0 * STACK)
    assert result.tables["seen"]["frames"].tolist() == [2, 3, 3, 3, 3, 3, 2]
    assert list(result.tables["seen"]) == ["frame", "frames"] and list(result.tables["peaks"]) == ["x", "y", "value"]
    assert pd.DataFrame(result.tables["summary"]).pitch.tolist() == [3]


def test_a_reducing_step_streams_any_number_of_frames():
    stack = np.broadcast_to(STACK[0], (500, *STACK[0].shape))
    assert retinad.process(stack, lab.Mean).tables["distances"]["frame"].tolist() == list(range(500))
    with pytest.raises(InputError, match="limit of 100"):
        retinad.restore(stack, "fundus-sr")


def test_chosen_channels_are_worked_on_and_the_others_pass_through():
    video = frames(4, shape=(3, 6, 8))
    chain = [{"processor": lab.scale, "channels": ["split", 2]}, {"processor": lab.Peaks, "channels": "split"}]
    result = retinad.process(np.moveaxis(video, 1, -1), chain, axes="tyxc", channels=["confocal", "split", "dark"])
    np.testing.assert_array_equal(np.moveaxis(result.image, -1, 1), video * np.reshape([1.0, 2, 2], (3, 1, 1)))
    assert result.tables["summary"]["channel"].tolist() == ["split"] * 4
    assert retinad.process(video, lab.Mean, axes="tcyx", channels=[1]).image.shape == (1, 7, 8)


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6) | st.sampled_from(
    ["=A1", "'", "-1", " @x", "nan", ""]
)


@given(
    st.lists(
        st.tuples(TEXT, st.floats(width=32), st.floats(), st.integers(-(2**63), 2**63 - 1), st.booleans()), max_size=4
    )
)
def test_a_table_reads_back_exactly_and_no_text_is_a_formula(rows):
    kinds = {"=text": str, "single": np.float32, "double": float, "whole": np.int64, "flag": bool}
    table = {key: np.array([row[place] for row in rows], kind) for place, (key, kind) in enumerate(kinds.items())}
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder) / "table.csv", table)
        assert_same_tables({"t": read_csv(path, {key: each.dtype.str for key, each in table.items()})}, {"t": table})
        seen = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert len(seen) == len(rows)
    assert not any(text.lstrip().startswith(tuple("=+-@")) for text in [*seen.columns, *seen["'=text"]])


EVENTS = st.lists(st.integers(0, 6) | st.sampled_from(["work", "work", "end", "kill"]), max_size=18)


@settings(max_examples=30)
@given(EVENTS, st.sampled_from([0.0, 60.0]))
def test_any_order_of_arrivals_ends_and_kills_gives_the_offline_results(events, wait_s):
    chain = load_chain([Step(processor=name) for name in CHAIN])
    info = RawInfo(scan="eye", source="", modality="oct", started=datetime.now(UTC), steps=(), complete=True)

    def open_again(ended):
        runner, raw = Runner(2), open_raw(folder)
        raw.ended = ended
        with runner.lock:
            runner.jobs = open_route(folder, raw, chain)
            runner.wake()
        return runner, raw

    with tempfile.TemporaryDirectory() as output, pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_module, "GAP_WAIT_S", wait_s)
        image = layout.create_scan(folder := Path(output) / "scan", Geometry(STACK.shape[1:], STACK.dtype), info)
        runner, raw = open_again(ended=False)
        for event in [*events, *range(len(STACK)), "end"]:
            if event == "kill":
                runner.close()
                runner, raw = open_again(raw.ended)
            elif event == "work":
                assert all(not runner.advance(0.003)[1] for _ in range(5))
            elif event == "end" or event not in raw.present:
                if event != "end":
                    image.write({event: STACK[event]})
                with runner.lock:
                    raw.ended = event == "end"
                    if not raw.ended:
                        raw.announce([event], 0.0 if not wait_s else datetime.now(UTC).timestamp())
                    runner.wake()
        with closing(runner):
            while not all(job.finished for job in runner.jobs):
                assert not runner.advance(0.01)[1]
        scan, offline = retinad.open_scan(folder), retinad.process(STACK, CHAIN)
        assert list(scan.results) == list(offline.steps) and list(find_faults(folder)) == []
        for name in ("Smooth", "toy", "Mean"):
            np.testing.assert_array_equal(np.squeeze(scan.results[name][:]), offline.steps[name].image)
        assert_same_tables(scan.tables, offline.tables)
