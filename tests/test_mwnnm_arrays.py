"""The kernels against their array forms on NumPy."""

import numpy as np
import pytest

from retinad.processors import load_processor
from retinad.processors.mwnnm.arrays import ArrayBackend
from retinad.processors.mwnnm.backend import ARRAY_FORMS, KERNELS, Backend
from retinad.processors.registration import Motion
from retinad.simulate.oct import oct_volume

REFERENCE = ArrayBackend(np)
VOLUME = np.stack(list(oct_volume(5, 150, 250)))


def moved_with_a_lesion_and_blanks():
    frames = VOLUME.astype(np.float32)
    frames[:, :, 100:104] -= 40  # a shadow to register by
    frames[:, :, 170:173] -= 40
    frames[0], frames[4] = np.roll(frames[0], (6, 9), (0, 1)), np.roll(frames[4], (-5, -7), (0, 1))
    frames[2, 30:37, 60:67] += 70
    frames[2, :, :20] = frames[1, :25] = 0
    return frames


SCANS = {
    "speckled": VOLUME,
    "moved, with a lesion and blanks": moved_with_a_lesion_and_blanks(),
    "little noise": np.sin(np.prod(np.indices((60, 90)), axis=0) / 70)
    + np.random.default_rng(0).random((5, 60, 90)) / 50,
    "only noise": np.random.default_rng(0).integers(0, 256, (5, 40, 70)),
    "constant": np.full((5, 20, 30), 7),
    "one pixel": VOLUME[:, :1, :1],
}


def restore_middle(frames, backend, **settings):
    processor = load_processor("mwnnm", settings)
    processor.backend = backend
    return processor.restore([processor.prepare(frame) for frame in frames])


def assert_close(actual, expected, name):
    assert actual.dtype == expected.dtype == np.float32, name
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * min(np.abs(expected).max(), 1), err_msg=name)


class Checked(Backend):
    """Runs the kernels, and holds each call to what the reference makes of the same arguments."""

    def __init__(self):
        self.kernels = set()

    def run(self, kernel, *arguments):
        copies = [argument.copy() for argument in arguments]
        kernel(*arguments)
        REFERENCE.run(kernel, *copies)
        self.kernels.add(kernel)
        for actual, expected in zip(arguments, copies, strict=True):
            if expected.dtype == np.float32:
                assert_close(actual, expected, kernel.__name__)

    def both(name):
        def method(self, *arguments):
            actual = getattr(KERNELS, name)(*arguments)
            assert_close(actual, getattr(REFERENCE, name)(*arguments), name)
            return actual

        return method

    blur, halve, noise_at, subtract_aligned = map(both, ("blur", "halve", "noise_at", "subtract_aligned"))


@pytest.mark.parametrize("frames", SCANS.values(), ids=SCANS)
def test_each_kernel_agrees_with_its_array_form(frames):
    checked = Checked()
    restore_middle(frames, checked)
    assert frames is not VOLUME or checked.kernels == set(ARRAY_FORMS)


@pytest.mark.parametrize("frames", SCANS.values(), ids=SCANS)
@pytest.mark.filterwarnings("error")
def test_the_whole_method_agrees(frames):
    expected = restore_middle(frames, REFERENCE)
    np.testing.assert_allclose(restore_middle(frames, KERNELS), expected, rtol=0, atol=1e-5 * np.abs(frames).max())


@pytest.mark.parametrize("lateral", [-9, 0, 20])
def test_a_neighbour_moves_alike_up_to_the_edges(lateral):
    other, target = np.random.default_rng(0).random((2, 20, 96), np.float32)
    Checked().subtract_aligned(other, Motion(np.arange(96) // 7 - 6, lateral, 0), 2.0, target)
