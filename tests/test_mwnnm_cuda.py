"""The `device` setting, on a GPU where there is one, and on a strict imitation of CuPy everywhere."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import retinad
from retinad.errors import UsageError
from retinad.processors import load_processor
from retinad.simulate.oct import oct_volume

VOLUME = np.stack(list(oct_volume(3, 100, 150)))
VOLUME[1, :, :20] = 0
SETTINGS = [{}, {"intensity": "linear", "upsample": 2, "noise_level": 20}]

# All of these are in CuPy 14, with NumPy's meaning.
FUNCTIONS = """abs arange ascontiguousarray clip concatenate empty flatnonzero full maximum minimum multiply sqrt
    subtract where zeros zeros_like"""
METHODS = "argmax argmin astype diagonal max mean reshape sum swapaxes"
OPERATORS = """add radd iadd sub rsub isub mul rmul imul truediv rtruediv itruediv floordiv neg matmul and lt gt ge eq
    getitem setitem"""


class OnDevice:
    """An array that refuses to meet a NumPy array, to become a Python number, and to hold float64."""

    __array_ufunc__ = None

    def __init__(self, array):
        assert array.dtype != np.float64
        self.array = array
        self.shape, self.size, self.strides = array.shape, array.size, array.strides

    @property
    def T(self):
        return OnDevice(self.array.T)

    def refuse(self, *_, **__):
        raise AssertionError("a device array was used on the host")

    __array__ = __bool__ = __float__ = __index__ = __iter__ = refuse


def unwrap(value):
    assert not isinstance(value, np.ndarray | list), "a host array was used on the device"
    return tuple(map(unwrap, value)) if isinstance(value, tuple) else getattr(value, "array", value)


def on_device(function):
    def call(*arguments, **named):
        result = function(*unwrap(arguments), **{key: unwrap(value) for key, value in named.items()})
        return None if result is None else OnDevice(np.asarray(result))

    return call


for name in [*METHODS.split(), *(f"__{operator}__" for operator in OPERATORS.split())]:
    setattr(OnDevice, name, on_device(getattr(np.ndarray, name)))


class StrictCupy:
    def __init__(self):
        vars(self).update({name: on_device(getattr(np, name)) for name in FUNCTIONS.split()})
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=on_device(np.lib.stride_tricks.as_strided)))

    def asarray(self, array):
        return OnDevice(np.array(array))

    def asnumpy(self, array):
        return array.array.copy()


@pytest.fixture
def strict_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", StrictCupy())
    return sys.modules["cupy"]


def assert_cuda_agrees_with_the_cpu(frames, settings):
    """In grey levels. Rounding can tip a group's match or its rank, so single pixels may differ by more than most."""
    restored = retinad.restore(frames, device="cuda", threads=1, **settings)
    difference = restored - retinad.restore(frames, device="cpu", threads=1, **settings)
    assert np.sqrt(np.mean(difference**2)) < 0.02
    assert np.abs(difference).max() < 3
    return restored


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_gpu_agrees_with_the_cpu_and_with_itself(settings):
    if not pytest.importorskip("cupy", reason="needs CuPy, from retinad[gpu]").is_available():
        pytest.skip("needs an NVIDIA GPU")
    frames = np.stack(list(oct_volume(6, 450, 900)))
    restored = assert_cuda_agrees_with_the_cpu(frames, settings)
    assert np.array_equal(retinad.restore(frames, device="cuda", threads=3, **settings), restored)


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_cuda_path_keeps_host_and_device_arrays_apart(strict_cupy, settings):
    processor = load_processor("mwnnm", {"device": "cuda"})
    processor.warm_up()
    assert processor.device == "cuda"
    assert_cuda_agrees_with_the_cpu(VOLUME, settings)


def test_a_b_scan_waits_for_the_device_four_times(strict_cupy):
    processor, waits = load_processor("mwnnm", {"device": "cuda", "neighbours": 1}), []
    for name in ("asnumpy", "flatnonzero"):
        function = getattr(strict_cupy, name)
        setattr(strict_cupy, name, lambda array, function=function: waits.append(function) or function(array))
    processor.restore([processor.prepare(frame) for frame in VOLUME])
    assert len(waits) == 4


@pytest.mark.parametrize("settings", [{}, {"device": "auto"}, {"device": "cpu"}])
def test_only_cuda_chooses_the_gpu(strict_cupy, settings):
    assert load_processor("mwnnm", settings).device == "cpu"


def test_the_cpu_path_does_not_import_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    subprocess.run([sys.executable, "-c", "import retinad; retinad.restore([[1, 2]])"], cwd=tmp_path, check=True)


def test_cuda_without_cupy_is_one_sentence(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(UsageError, match=r"^device 'cuda' is not available: .*retinad\[gpu\].*$"):
        load_processor("mwnnm", {"device": "cuda"})


def test_cuda_without_a_gpu_is_one_sentence(strict_cupy):
    def fail(*_):
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected.\nMore advice.")

    strict_cupy.full = fail
    with pytest.raises(UsageError, match=r"^device 'cuda' is not available: .*device is detected\)$"):
        load_processor("mwnnm", {"device": "cuda"})


def test_the_thesis_preset_refuses_cuda(strict_cupy):
    with pytest.raises(UsageError, match="only on the CPU"):
        load_processor("mwnnm", {"device": "cuda", "preset": "thesis"})
