from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from retinad.kernels.backend import CPU
from retinad.memory import recycled


def one_buffer(allocate, rows, columns):
    return (allocate((rows, columns)),)


def workspace_of_a_new_thread(shape):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(CPU.workspace, one_buffer, *shape).result()


def test_a_workspace_passes_from_a_thread_that_has_ended_to_the_next_unless_it_is_large():
    assert workspace_of_a_new_thread((4, 4)) is workspace_of_a_new_thread((4, 4))
    assert workspace_of_a_new_thread((8192, 4096)) is not workspace_of_a_new_thread((8192, 4096))


def test_running_threads_do_not_share_a_workspace():
    workspace_of_a_new_thread((4, 4))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(CPU.workspace, one_buffer, 4, 4).result() is not workspace_of_a_new_thread((4, 4))


def test_memory_that_nothing_uses_is_handed_out_again():
    first = recycled((7, 11))
    first.fill(3)
    del first
    decoy = np.zeros((7, 11), np.float32)  # would take the memory, had it been freed
    assert (recycled((7, 11)) == decoy + 3).all()


VIEWS = [lambda array: array[1:].T, lambda array: array.reshape(-1).view(np.int32).data, np.asarray, lambda _: None]


@given(st.lists(st.sampled_from(VIEWS), max_size=30))
def test_memory_is_not_handed_out_while_any_view_of_it_lives(views):
    kept = []
    for number, view in enumerate(views):
        array = recycled((5, 3))
        array.fill(number)
        kept.append(view(array))
        del array
    for number, view in enumerate(kept):
        assert view is None or (np.asarray(view).view(np.float32) == number).all()
