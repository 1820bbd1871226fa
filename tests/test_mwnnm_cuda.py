"""The `device` setting: on a GPU where there is one, and on an imitation of numba-cuda everywhere."""

import importlib
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from gpu_imitation import Cuda

import retinad
from retinad.errors import UsageError
from retinad.kernels.driver import has_cuda_driver
from retinad.processors.mwnnm import device
from retinad.processors.registry import load_processor
from retinad.simulate.oct import oct_volume


def moved_with_a_lesion_and_blanks(rows, columns):
    frames = np.stack(list(oct_volume(3, rows, columns))).astype(np.float32)
    frames[:, :, 30:34] -= 60  # shadows to register by
    frames[:, :, 70:73] -= 60
    frames[0] = np.roll(frames[0], (6, 9), (0, 1))
    frames[1, 30:37, 60:67] += 70
    frames[1, :, :20] = 0
    return frames


SCANS = {
    "moved, with a lesion and blanks": (moved_with_a_lesion_and_blanks(70, 110), {}),
    "linear and enlarged": (np.stack(list(oct_volume(2, 50, 60))), {"intensity": "linear", "upsample": 2}),
    "little noise": (np.sin(np.prod(np.indices((60, 90)), axis=0) / 70), {"noise_level": 0.01}),
    "constant": (np.full((2, 20, 30), 7), {}),
    "one pixel": (np.arange(3).reshape(3, 1, 1), {}),
}
each_scan = pytest.mark.parametrize(("frames", "settings"), SCANS.values(), ids=SCANS)


def assert_cuda_agrees_with_the_cpu_and_with_itself(frames, settings):
    """Only the order in which overlapping patches are added differs from the CPU's."""
    restored = retinad.restore(frames, device="cuda", threads=1, **settings)
    expected = retinad.restore(frames, device="cpu", **settings)
    np.testing.assert_allclose(restored, expected, rtol=0, atol=1e-5 * np.abs(frames).max())
    np.testing.assert_array_equal(retinad.restore(frames, device="cuda", threads=3, **settings), restored)


@pytest.fixture
def cuda():
    pytest.importorskip("numba_cuda", reason="needs numba-cuda, from the extra gpu")
    return importlib.import_module("numba.cuda")


@pytest.fixture
def gpu(cuda):
    if not (has_cuda_driver() and cuda.is_available()):
        pytest.skip("needs an NVIDIA GPU")


@each_scan
def test_a_gpu_agrees(gpu, frames, settings):
    assert_cuda_agrees_with_the_cpu_and_with_itself(frames, settings)


@pytest.mark.parametrize("shape", [(450, 900), (2048, 1000), (257, 255)])
def test_a_gpu_agrees_on_whole_b_scans(gpu, shape):
    assert_cuda_agrees_with_the_cpu_and_with_itself(moved_with_a_lesion_and_blanks(*shape), {})


def import_backend_with(cuda, monkeypatch):
    monkeypatch.setitem(vars(numba), "cuda", cuda)
    monkeypatch.setitem(sys.modules, "retinad.kernels.cuda", None)  # brings back the real one, if any, afterwards
    del sys.modules["retinad.kernels.cuda"]
    return importlib.import_module("retinad.kernels.cuda")


@pytest.fixture
def imitation(monkeypatch):
    cuda = Cuda()
    import_backend_with(cuda, monkeypatch)
    monkeypatch.setattr(device, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(device, "find_spec", lambda _: True)
    device._checked_gpu.cache_clear()
    yield cuda
    device._checked_gpu.cache_clear()


@each_scan
def test_the_order_of_a_gpus_threads_changes_no_pixel(imitation, frames, settings):
    assert_cuda_agrees_with_the_cpu_and_with_itself(frames, settings)


def test_what_a_thread_keeps_from_other_scans_changes_no_pixel(imitation):
    """It keeps its workspaces and the memory of its tables."""
    gpu, cpu = (load_processor("mwnnm", {"device": name}) for name in ("cuda", "cpu"))
    rng = np.random.default_rng(0)
    for rows, columns, count in rng.integers(1, [40, 60, 6], (14, 3)).tolist() * 2:
        frames = np.sin(np.arange(rows))[:, None] + rng.random((count, rows, columns))
        window = [*frames, None, None, None, None][:5]
        window[0], window[2] = window[2], window[0]
        restored, expected = (
            each.restore([None if frame is None else each.prepare(frame) for frame in window]) for each in (gpu, cpu)
        )
        np.testing.assert_allclose(restored, expected, atol=1e-5)


def test_every_kernel_compiles_for_a_gpu_and_needs_no_library(cuda, imitation, monkeypatch):
    load_processor("mwnnm", {"device": "cuda"})
    checked = set(imitation.programs)
    retinad.restore(SCANS["moved, with a lesion and blanks"][0], device="cuda", threads=1)
    assert imitation.programs == checked, "the trial at the start misses a kernel"
    oldest = SimpleNamespace(compute_capability=(7, 5))
    monkeypatch.setattr(importlib.import_module("numba.cuda.dispatcher"), "get_current_device", lambda: oldest)
    backend = import_backend_with(cuda, monkeypatch)
    for kernel, arguments in checked:
        signature = numba.typeof((0,) * 6), arguments
        text, _ = cuda.compile_ptx(backend._launcher(kernel).py_func, signature, cc=oldest.compute_capability)
        assert ".entry" in text
        assert "st.global" in text
        assert ".extern" not in text


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, "cuda"), ({"device": "cpu"}, "cpu"), ({"preset": "thesis"}, "cpu")]
)
def test_auto_chooses_a_gpu_that_works(imitation, settings, expected):
    assert load_processor("mwnnm", settings).device == expected


def no_device(*_):
    raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected.\nMore advice.")


@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [("device_array", no_device, "device is detected"), ("run", lambda *_: None, "differs from the CPU's")],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_gpu_that_is_missing_or_wrong_is_not_used(imitation, caplog, name, fault, reason):
    setattr(imitation, name, fault)
    assert load_processor("mwnnm", {}).device == "cpu"
    assert reason in caplog.text
    with pytest.raises(UsageError, match=rf"^device 'cuda' is not available: .*{reason}\)$"):
        load_processor("mwnnm", {"device": "cuda"})


@pytest.mark.parametrize("lacking", ["has_cuda_driver", "find_spec"])
def test_auto_is_quiet_without_a_driver_and_names_a_missing_extra(imitation, monkeypatch, caplog, lacking):
    monkeypatch.setattr(device, lacking, lambda *_: None)
    assert load_processor("mwnnm", {}).device == "cpu"
    assert (
        caplog.messages == ["mwnnm runs on the CPU, because the extra gpu is not installed"][: lacking == "find_spec"]
    )
    with pytest.raises(UsageError, match=r"^device 'cuda' is not available: .*'\.\[gpu\]'.*$"):
        load_processor("mwnnm", {"device": "cuda"})


def test_the_cpu_path_does_not_import_cuda():
    program = "import sys, retinad; retinad.restore([[1, 2]], device='cpu'); assert 'numba.cuda' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_thesis_preset_refuses_cuda():
    with pytest.raises(UsageError, match="only on the CPU"):
        load_processor("mwnnm", {"device": "cuda", "preset": "thesis"})
