"""From its third time on, a call is replayed by C, which must do all that Python did."""

import gc
import sys
import threading

import pytest

import anygfx
from anygfx.compute.runtime.device import allocator_of, backend_of
from anygfx.compute.runtime.native.program import program_library

torch = pytest.importorskip("torch")

from anygfx.compute.frameworks.torch.aten import replay  # noqa: E402

TIMES = range(4)


@pytest.fixture(autouse=True)
def pooling(device, gpu, monkeypatch):
    """Only a card's allocator keeps blocks."""
    if not program_library():
        pytest.skip("the C for repeated calls is not in use")
    monkeypatch.setattr(allocator_of(gpu), "_pooling", True)
    yield
    gc.collect()
    gpu.release_pooled_memory()


def warmed(call):
    for _ in TIMES:
        call()
        torch.anygfx.synchronize()  # a card's first launches wait for the compiler


def python_frames(call):
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("anygfx"):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def test_a_repeated_call_is_neither_described_nor_allocated_in_python(device):
    x = torch.ones(5, 3).to(device)
    for call in (lambda: x + x, lambda: x.half(), lambda: torch.empty(7, device=device), x.relu_):
        warmed(call)
        assert not {"describe", "supply", "allocate", "make", "_keep"} & set(python_frames(call))


def test_calls_that_differ_in_one_thing_are_told_apart(device):
    host = torch.arange(-8.0, 9.0)
    pair = torch.complex(host, host + 1)
    calls = [
        lambda x, z: x[:16] * 2,
        lambda x, z: x[1:] * 2,  # the alignment
        lambda x, z: x[::2][:8] * 2,
        lambda x, z: x[:8] * 2,
        lambda x, z: x[:8].view(torch.int32) >> 2,
        lambda x, z: x[:8].int() * 2,
        lambda x, z: x[:8].int() * 2.0,
        lambda x, z: x[:8].int() * True,
        lambda x, z: x[:8].long() * -3,
        lambda x, z: x[:8] * torch.tensor(3.0),
        lambda x, z: 1 / (x[:8] * -0.0),
        lambda x, z: x[:16].view(4, 4).sum(0),
        lambda x, z: x[:16].view(4, 4).sum(1),
        lambda x, z: x[:16].view(4, 4).sum(1, keepdim=True),
        lambda x, z: x.div(3, rounding_mode="floor"),
        lambda x, z: x.div(3, rounding_mode="trunc"),
        lambda x, z: z.clone(),
        lambda x, z: z.conj().clone(),
        lambda x, z: z.imag.clone(),
        lambda x, z: z.conj().imag.clone(),
        lambda x, z: x.to("cpu", torch.float64),
        lambda x, z: x.to(x.device, torch.float64),
    ]
    moved = host.to(device), pair.to(device)
    for _ in TIMES:
        for call in calls:
            torch.testing.assert_close(call(*moved).cpu(), call(host, pair), equal_nan=True)


def test_the_default_type_is_part_of_a_call(device):
    x = torch.arange(3).to(device)
    warmed(lambda: (x / 2, torch.empty(2, device=device)))
    torch.set_default_dtype(torch.float64)
    try:
        assert (x / 2).dtype is torch.empty(2, device=device).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_each_call_has_its_own_numbers(device):
    x = torch.arange(4).to(device)
    for number in (1, 2, 3, -(2**40), 2**62):
        assert (x + number).tolist() == [number + step for step in range(4)]
    members = [torch.ones(3).to(device) for _ in range(200)]
    for factor in (1.0, 2.0, 3.0, 4.0):
        torch._foreach_mul_(members, [factor + place for place in range(200)])
    assert members[7].tolist() == [8 * 9 * 10 * 11] * 3


def test_a_call_whose_arguments_now_overlap_takes_the_detour(device):
    x, y = torch.arange(4096.0).to(device), torch.zeros(4096).to(device)
    warmed(lambda: y[4:].copy_(x[:-4]))
    x[4:].copy_(x[:-4])
    assert x[4:].tolist() == list(range(4092))


def test_random_numbers_follow_the_seed(device):
    def draws():
        torch.manual_seed(3)
        return [torch.rand(4, device=device).tolist() for _ in TIMES]

    replay._replays.clear()
    first = draws()
    assert first == draws()
    assert len(set(map(tuple, first))) == len(TIMES)


def test_a_bad_index_is_still_an_error(device):
    x, index = torch.ones(4).to(device), torch.zeros(2, dtype=torch.int64).to(device)
    warmed(lambda: x.index_select(0, index))
    index.fill_(9)
    used = torch.anygfx.memory_allocated()
    with pytest.raises(IndexError, match="index 9"):
        x.index_select(0, index).cpu()
    gc.collect()
    assert torch.anygfx.memory_allocated() == used


def test_memory_and_references_are_given_back(device):
    x = torch.ones(3, 40_000).to(device)
    warmed(lambda: torch.var_mean(x, 1))
    gc.collect()
    used, references = torch.anygfx.memory_allocated(), sys.getrefcount(x)
    torch.anygfx.reset_peak_memory_stats()
    results = [torch.var_mean(x, 1) for _ in TIMES]
    assert len({tensor.data_ptr() for pair in results for tensor in pair}) == 2 * len(TIMES)
    assert torch.anygfx.max_memory_allocated() >= torch.anygfx.memory_allocated() == used + 8 * 512
    assert results[-1][1].tolist() == [1, 1, 1]
    del results
    assert (torch.anygfx.memory_allocated(), sys.getrefcount(x)) == (used, references)


def test_a_view_keeps_its_block(device):
    x = torch.ones(8).to(device)
    warmed(lambda: x + 1)
    view = (x + 1).detach()[2:4]
    warmed(lambda: x + 5)
    assert view.tolist() == [2, 2]


def test_running_out_of_memory_raises_pytorchs_error(device, gpu, monkeypatch):
    def refuse(nbytes):
        raise anygfx.OutOfMemory("full")

    x = torch.ones(1000).to(device)
    warmed(x.neg)
    gpu.release_pooled_memory()
    with monkeypatch.context() as patch:
        patch.setattr(backend_of(gpu), "allocate", refuse)
        with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
            x.neg()
    assert x.neg()[0].item() == -1


def test_a_known_call_is_captured_and_not_run(device):
    x = torch.zeros(4).to(device)
    warmed(lambda: x.add_(1))
    graph = torch.anygfx.CUDAGraph()
    with torch.anygfx.graph(graph):
        x.add_(1)
    assert x[0].item() == len(TIMES)
    graph.replay()
    assert x[0].item() == len(TIMES) + 1


def test_threads_share_calls_while_the_cache_is_emptied(device):
    x, totals = torch.ones(16).to(device), {}

    def count(step):
        total = x
        for _ in range(60):
            total = total + step
            if step == 1 and total[0].item() % 16 == 0:
                replay._replays.clear()
        totals[step] = total[-1].item()

    threads = [threading.Thread(target=count, args=(step,)) for step in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {1: 61, 2: 121, 3: 181}
