import imagecodecs
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from retinad.arrays import same_pixels
from retinad.frames.indices import Indices
from retinad.transport import wire


def receive(parts):
    _, fields, pixels = wire.split(parts)
    return wire.decode(fields, pixels)


@given(st.lists(st.binary(max_size=20), max_size=4))
def test_any_bytes_are_refused(parts):
    try:
        receive(parts)
    except wire.Refusal as refusal:
        assert not refusal.retry
    else:
        raise AssertionError("noise was taken for a frame")


@given(
    arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=3, max_dims=3)),
    st.permutations("zyx"),
    st.sampled_from([[], [b"topic"], [b"{topic"]]),
)
def test_a_stack_survives_the_wire_in_any_order_of_axes(stack, axes, topic):
    sent = stack.transpose(["zyx".index(axis) for axis in axes])
    assert same_pixels(receive(topic + wire.encode(sent, {"axes": "".join(axes)})).frames, stack)


def test_a_png_damaged_at_any_byte_gives_a_frame_or_a_refusal():
    png = bytes(imagecodecs.png_encode(np.arange(12, dtype=np.uint8).reshape(3, 4)))
    for place in range(len(png)):
        try:
            assert receive([b"{}", png[:place] + b"\0" + png[place + 1 :]]).frames.shape == (1, 3, 4)
        except wire.Refusal as refusal:
            assert not refusal.retry


def test_unlabelled_axes():
    shapes = {(5, 6): (1, 5, 6), (5, 6, 3): (1, 3, 5, 6), (5, 6, 4): (1, 4, 5, 6), (3, 5, 6): (3, 5, 6)}
    assert {shape: receive(wire.encode(np.ones(shape), {})).frames.shape for shape in shapes} == shapes


@given(st.lists(st.integers(0, 30)), st.integers(0, 40))
def test_indices_behave_as_a_set(values, count):
    indices = Indices().union(values)
    assert (list(indices), len(indices)) == (sorted(set(values)), len(set(values)))
    assert [value in indices for value in range(-1, 33)] == [value in values for value in range(-1, 33)]
    assert list(Indices.from_ranges(indices.gaps(count))) == sorted(set(range(max(count, indices.stop))) - set(values))
    assert indices.ranges() == Indices(values).ranges()
