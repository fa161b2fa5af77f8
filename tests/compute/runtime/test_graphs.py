"""Capturing work, and replaying it."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anygfx
from anygfx.compute.ops.call import PROGRAMS

VALUES = np.arange(64, dtype=np.float32).reshape(8, 8)


@pytest.fixture
def x(gpu):
    return anygfx.asarray(VALUES, gpu)


def test_only_a_replay_runs_the_work(gpu, x):
    with gpu.capture() as graph:
        x += x
        y = -x
    assert_array_equal(x.numpy(), VALUES)
    graph.replay()
    graph.replay()
    assert_array_equal(y.numpy(), -4 * VALUES)
    x[...] = VALUES.T
    graph.replay()
    assert_array_equal(y.numpy(), -2 * VALUES.T)


def test_an_array_from_the_host_starts_afresh_at_each_replay(gpu, x):
    with gpu.capture() as graph:
        total = anygfx.asarray(VALUES, gpu)
        total += x
        total += VALUES
    for _ in range(2):
        graph.replay()
        assert_array_equal(total.numpy(), 3 * VALUES)


def test_a_graphs_temporaries_are_reused_only_inside_it(gpu, x):
    used = gpu._allocator.usage.used
    with gpu.capture() as graph:
        y = x
        for _ in range(10):
            y = -y
    assert gpu._allocator.usage.used - used <= 2 * 512
    later = [x + x for _ in range(4)]
    graph.replay()
    assert_array_equal([array.numpy() for array in later], [2 * VALUES] * 4)
    del y
    later = [x + x for _ in range(4)]
    graph.replay()
    assert_array_equal([array.numpy() for array in later], [2 * VALUES] * 4)


def test_a_result_outlives_its_graph_and_keeps_only_its_own_memory(gpu, x):
    used = gpu._allocator.usage.used
    with gpu.capture() as graph:
        y = -(x + x)
    graph.replay()
    del graph
    assert gpu._allocator.usage.used - used <= 512
    later = [x + x for _ in range(4)]
    assert_array_equal(y.numpy(), -later[0].numpy())


@pytest.mark.parametrize("freed", ["input", "out"])
def test_replaying_after_an_array_was_freed_is_an_error(gpu, freed):
    arrays = {name: anygfx.asarray(VALUES, gpu) for name in ("input", "out")}
    with gpu.capture() as graph:
        anygfx.negative(arrays["input"], out=arrays["out"])
    view = arrays.pop(freed)[1:]
    graph.replay()
    del view
    successor = anygfx.asarray(VALUES, gpu)
    with pytest.raises(anygfx.GraphError, match="memory of 1 of its arrays was freed"):
        graph.replay()
    assert_array_equal(successor.numpy(), VALUES)


def test_a_users_kernel_is_captured_and_its_arrays_are_watched(gpu):
    source = 'extern "C" __global__ void count(int* counter, int step) { *counter += step; }'
    counter = anygfx.asarray(np.zeros(1, np.int32), gpu)
    with gpu.capture() as graph:
        gpu.compile(source).kernel("count")(1, 1, counter, np.int32(5))
    graph.replay()
    graph.replay()
    assert counter.item() == 10
    del counter
    with pytest.raises(anygfx.GraphError, match="was freed"):
        graph.replay()


def test_a_graph_keeps_the_tables_of_its_plans(gpu):
    signal = np.arange(64).astype(np.complex64)
    x = anygfx.asarray(signal, gpu)
    PROGRAMS[gpu].clear()
    with gpu.capture() as graph:
        spectrum = anygfx.fft.fft(x)
    assert_allclose(anygfx.fft.fft(x).numpy(), np.fft.fft(signal), atol=1e-3)
    PROGRAMS[gpu].clear()
    graph.replay()
    assert_allclose(spectrum.numpy(), np.fft.fft(signal), atol=1e-3)


def test_a_function_first_fused_in_a_capture_works_outside_it(gpu, x):
    shifted = anygfx.fuse(lambda array: array + VALUES)
    with gpu.capture():
        shifted(x)
    assert_array_equal(shifted(x).numpy(), 2 * VALUES)


def test_streams_are_captured_in_order_and_a_replay_may_use_any(gpu, x):
    side = gpu.stream()
    with gpu.capture() as graph:
        y = anygfx.negative(x + x, stream=side) + x
    anygfx.add(x, x, out=x, stream=side)
    graph.replay(stream=gpu.stream())
    assert_array_equal(y.numpy(), -2 * VALUES)


def test_a_bad_index_is_reported_by_the_next_result_that_is_read(gpu, x):
    index = anygfx.asarray([9], gpu)
    with gpu.capture() as graph:
        row = anygfx.fuse(lambda array, at: array[at])(x, index)
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        (graph.replay(), row.numpy())


def test_events_from_a_capture_give_no_time(gpu):
    with gpu.capture() as graph:
        start, end = gpu.default_stream.record(), gpu.default_stream.record()
    graph.replay()
    with pytest.raises(anygfx.GraphError, match="recorded in a capture"):
        end.seconds_since(start)


def test_another_thread_is_not_captured(gpu, x):
    results = []
    with gpu.capture() as graph:
        thread = threading.Thread(target=lambda: results.append((-x).numpy()))
        thread.start()
        thread.join()
    assert_array_equal(results, [-VALUES])
    assert "of 0 launches" in repr(graph)
    graph.replay()


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (lambda x: x.numpy(), "reading values"),
        (lambda x: bool(x[0, 0]), "reading values"),
        (lambda x: x.device.synchronize(), "synchronising"),
        (lambda x: x.device.default_stream.record().synchronize(), "waiting for an event"),
        (lambda x: x.__dlpack__(), "sharing an array"),
        (lambda x: x.__setitem__(..., VALUES), "copy from the host"),
        (lambda x: x[anygfx.asarray([1], x.device)], "indices or counts outside `fuse`"),
        (lambda x: x.device.capture().__enter__(), "another capture"),
    ],
)
def test_what_needs_results_is_refused_in_a_capture(gpu, x, step, named):
    with pytest.raises(anygfx.GraphError, match=named), gpu.capture() as graph:
        step(x)
    with pytest.raises(anygfx.GraphError, match="capture failed"):
        graph.replay()
    assert_array_equal((-x).numpy(), -VALUES)
