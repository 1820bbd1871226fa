"""Users' own ONNX files, and the shipped ones as files."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from scipy import ndimage

import retinad
from retinad.errors import RetinadError, UsageError
from retinad.models import session
from retinad.processors.registry import load_processor
from retinad.simulate.ao import ao_video

KERNEL = np.random.default_rng(0).random((1, 1, 5, 5), np.float32) / 12


def save_model(path, nodes, weights=None, shape=(1, 1, "height", "width"), kind=TensorProto.FLOAT, **metadata):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("in", kind, shape)],
        [helper.make_tensor_value_info("out", kind, None)],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return str(path)


def convolution(path, kernel=KERNEL, pad=0, stride=1, **options):
    node = helper.make_node("Conv", ["in", "kernel"], ["out"], pads=[pad] * 4, strides=[stride] * 2)
    return save_model(path, [node], {"kernel": kernel}, **options)


def single_operator(path, operator, **options):
    return save_model(path, [helper.make_node(operator, ["in"], ["out"])], **options)


def picture(*shape):
    return 10 + 90 * np.random.default_rng(1).random(shape, np.float32)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(2, 900), st.integers(2, 900), st.sampled_from([("height", "width"), (48, 70), (37, "width")]))
def test_tiles_leave_no_seams_at_any_size(tmp_path, rows, columns, sizes):
    model = convolution(tmp_path / "valid.onnx", shape=(1, 1, *sizes), normalisation="none", margin=2)
    frame = picture(rows, columns)
    expected = ndimage.correlate(frame, KERNEL[0, 0], mode="reflect")
    np.testing.assert_allclose(retinad.restore(frame[None], "ao-cnn", model=model)[0], expected, rtol=1e-5)


def test_the_margin_hides_the_edges_of_a_network_that_pads(tmp_path):
    model, frame = convolution(tmp_path / "same.onnx", pad=2, normalisation="none", margin=0), picture(1, 800, 400)
    expected = ndimage.correlate(frame[0], KERNEL[0, 0], mode="constant")
    assert not np.allclose(retinad.restore(frame, "ao-cnn", model=model)[0], expected, rtol=1e-5)
    np.testing.assert_allclose(retinad.restore(frame, "ao-cnn", model=model, margin=2)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("normalisation", ["local", "minmax", "zscore", "none", 255])
def test_each_normalisation_is_undone(tmp_path, normalisation):
    model, frame = single_operator(tmp_path / "same.onnx", "Identity"), picture(1, 37, 53)
    np.testing.assert_allclose(retinad.restore(frame, "ao-cnn", model=model, normalisation=normalisation), frame, 1e-5)


def test_the_settings_override_the_metadata(tmp_path):
    model, frame = single_operator(tmp_path / "root.onnx", "Sqrt", normalisation=400), picture(1, 20, 20)
    np.testing.assert_allclose(retinad.restore(frame, "ao-cnn", model=model), 20 * np.sqrt(frame), 1e-5)
    np.testing.assert_allclose(retinad.restore(frame, "ao-cnn", model=model, normalisation="none"), frame**0.5, 1e-5)


def test_the_brightness_is_put_back_on_request(tmp_path):
    model, frame = single_operator(tmp_path / "root.onnx", "Sqrt", normalisation="none"), picture(1, 40, 40)
    restored = retinad.restore(frame, "ao-cnn", model=model, keep_brightness=True)
    assert restored.mean() == pytest.approx(frame.mean(), rel=0.001)


def test_neighbouring_frames_are_channels_in_order(tmp_path):
    weights = np.array([0.5, 0.3, 0.2], np.float32)
    model = convolution(tmp_path / "three.onnx", weights.reshape(1, 3, 1, 1), shape=("batch", 3, "height", "width"))
    frames = picture(4, 20, 24)
    expected = ndimage.correlate1d(frames, weights, axis=0, mode="mirror")
    np.testing.assert_allclose(retinad.restore(frames, "ao-cnn", model=model), expected, 1e-5)
    np.testing.assert_allclose(retinad.restore(frames[:1], "ao-cnn", model=model), frames[:1], 1e-5)


both_processors = pytest.mark.parametrize("processor", ["ao-cnn", "oct-cnn"])


@both_processors
@pytest.mark.parametrize("sizes", [("height", "width"), (48, 64)])
def test_a_network_may_have_its_channels_last(tmp_path, processor, sizes):
    nodes = [
        helper.make_node("Transpose", ["in"], ["first"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["first", "kernel"], ["made"]),
        helper.make_node("Transpose", ["made"], ["out"], perm=[0, 2, 3, 1]),
    ]
    usage, frame = {"normalisation": "none", "margin": 2}, picture(70, 90)
    last = save_model(tmp_path / "last.onnx", nodes, {"kernel": KERNEL}, (1, *sizes, 1), **usage)
    expected = retinad.restore(frame, processor, model=convolution(tmp_path / "first.onnx", **usage))
    np.testing.assert_allclose(retinad.restore(frame, processor, model=last), expected, rtol=1e-5)


@both_processors
@pytest.mark.parametrize("normalisation", ["minmax", "local"])
def test_a_network_may_enlarge_its_input(tmp_path, processor, normalisation):
    nodes = [
        helper.make_node("Conv", ["in", "kernel"], ["valid"]),
        helper.make_node("Resize", ["valid", "", "scales"], ["out"], mode="nearest"),
    ]
    weights = {"kernel": np.pad(np.ones((1, 1), np.float32), 2)[None, None], "scales": np.float32([1, 1, 2, 3])}
    model = save_model(tmp_path / "large.onnx", nodes, weights, margin=2, tile=64, normalisation=normalisation)
    frame = picture(150, 170)
    np.testing.assert_allclose(
        retinad.restore(frame, processor, model=model), frame.repeat(2, 0).repeat(3, 1), rtol=1e-5
    )


@both_processors
def test_a_network_may_take_channels_together_or_give_several(tmp_path, processor):
    video, mixing = picture(3, 2, 20, 24), np.float32([[0.5, 0.5], [1, -1], [0, 2]])
    options = {"shape": (1, 2, "height", "width"), "normalisation": "none"}
    model = convolution(tmp_path / "mix.onnx", mixing[..., None, None], **options)
    expected = np.einsum("oc,tcyx->toyx", mixing, video)
    np.testing.assert_allclose(retinad.restore(video, processor, model=model), expected, atol=1e-4)
    with pytest.raises(RetinadError, match="takes 2 channels together, and is given 1"):
        retinad.restore(video[:, 0], processor, model=model)
    model = convolution(tmp_path / "two.onnx", np.float32([1, 3]).reshape(2, 1, 1, 1), normalisation="none")
    np.testing.assert_allclose(
        retinad.restore(video[0, 0], processor, model=model), [video[0, 0], 3 * video[0, 0]], rtol=1e-5
    )


def test_a_colour_network_keeps_each_channels_own_levels(tmp_path):
    photograph = picture(20, 24, 3) * np.float32([1, 100, 0.01])
    last = single_operator(tmp_path / "last.onnx", "Sqrt", shape=("batch", "height", "width", 3))
    first = single_operator(tmp_path / "first.onnx", "Sqrt", shape=(1, 3, "height", "width"))
    lowest, span = photograph.min(axis=(0, 1)), np.ptp(photograph, axis=(0, 1))
    for settings_ in ({"model": last}, {"model": first, "inputs": "channels"}):
        restored = retinad.restore(photograph, "ao-cnn", **settings_)
        np.testing.assert_allclose(restored, lowest + np.sqrt((photograph - lowest) * span), rtol=1e-4)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda path: single_operator(path, "Identity", shape=(1, "h", "w")), r"shape \[1, 'h', 'w'\].*expected"),
        (
            lambda path: single_operator(path, "Identity", shape=(1, 2, "h", "w"), inputs="frames"),
            "odd number of frames",
        ),
        (lambda path: single_operator(path, "Identity", kind=TensorProto.UINT8), "uint8"),
        (lambda path: single_operator(path, "GlobalAveragePool"), r"gives float32 of shape \(1, 1, 1, 1\)"),
        (lambda path: convolution(path, pad=2, stride=2), "does not fit"),
        (lambda path: convolution(path, shape=(1, 1, 40, 40), margin=20), "set margin"),
        (lambda path: convolution(path, normalisation="log"), "metadata.*normalisation"),
        (lambda path: path.write_text("no network"), "not an ONNX file"),
        (lambda path: None, "is not a file"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_at_once(tmp_path, build, cause, capfd):
    build(tmp_path / "odd.onnx")
    with pytest.raises(UsageError, match=cause):
        load_processor("ao-cnn", {"model": tmp_path / "odd.onnx"})
    assert capfd.readouterr() == ("", "")


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(UsageError, match="did you mean 'fei2017'"):
        load_processor("ao-cnn", {"model": "fei"})


def test_a_network_that_gives_nan_fails_aloud(tmp_path):
    model = single_operator(tmp_path / "root.onnx", "Sqrt", normalisation="zscore")
    with pytest.raises(RetinadError, match="NaN"):
        retinad.restore(picture(1, 20, 20), "ao-cnn", model=model)


def test_a_session_is_kept_until_its_file_changes(tmp_path):
    path = tmp_path / "model.onnx"
    first = session.open_session(single_operator(path, "Identity"), "cpu")
    assert session.open_session(str(path), "cpu") is first
    second = session.open_session(single_operator(path, "Abs"), "cpu")
    assert first.sha256 != second.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


def test_cuda_is_reported_only_where_it_runs(tmp_path, monkeypatch, capfd):
    """With a driver but no usable GPU, ONNX Runtime accepts the request and runs on the CPU."""
    if session.open_session("default", "auto").device == "cuda":
        pytest.skip("this machine has a working GPU")
    monkeypatch.setattr(session, "has_cuda_driver", lambda: True)
    model = single_operator(tmp_path / "same.onnx", "Identity")
    assert load_processor("ao-cnn", {"model": model}).device == "cpu"
    with pytest.raises(UsageError, match="'cuda' is not available"):
        load_processor("ao-cnn", {"model": model, "device": "cuda"})
    assert capfd.readouterr() == ("", "")


def test_a_gpu_agrees_with_the_cpu_and_with_itself():
    if session.open_session("default", "auto").device != "cuda":
        pytest.skip("needs an NVIDIA GPU, and the extra gpu")
    frames = np.array(list(ao_video(4, 300, 530)))
    restored = retinad.restore(frames, "ao-cnn", device="cuda", threads=1)
    np.testing.assert_allclose(restored, retinad.restore(frames, "ao-cnn", device="cpu"), atol=1e-4 * frames.std())
    np.testing.assert_array_equal(retinad.restore(frames, "ao-cnn", device="cuda", threads=3), restored)


def test_restoring_is_silent_and_needs_no_torch():
    script = (
        "import os, sys, numpy, retinad; retinad.restore(numpy.eye(9)[None], 'ao-cnn');"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], {'torch', 'onnx', 'matplotlib'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("1 set()\n", "")


@pytest.mark.parametrize("name", ["default", "fei2017", "oct"])
def test_each_card_describes_its_file(name):
    path = session.SHIPPED[name]
    card = path.with_suffix(".md").read_text(encoding="utf-8")
    plan = json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["training"])
    assert hashlib.sha256(path.read_bytes()).hexdigest() in card
    assert f"--steps {plan['steps']} --seed {plan['seed']} --learning-rate {plan['learning_rate']}" in card


def test_fei2017_has_the_papers_layers():
    weights = onnx.load(session.SHIPPED["fei2017"]).graph.initializer
    kernels = [tuple(tensor.dims) for tensor in weights if len(tensor.dims) == 4]
    assert kernels == [(64, 1, 11, 11), *[(64, 64, 3, 3)] * 3, (1, 64, 5, 5)]
