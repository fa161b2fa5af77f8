import gc
import threading

import numpy as np
import pytest

import anygfx

torch = pytest.importorskip("torch")

import anygfx.torch  # noqa: E402
from anygfx.compute.frameworks.torch.device import tensors  # noqa: E402


def allocated():
    gc.collect()
    return torch.anygfx.memory_allocated()


def test_memory_lives_as_long_as_the_last_view(device):
    before = allocated()
    view = torch.arange(4096.0).to(device)[10:].view(2, -1).t()
    assert allocated() == before + 4 * 4096
    assert view[0].tolist() == [10, 2053]
    del view
    assert allocated() == before


def test_the_peak_counts_memory_that_no_tensor_held(device, gpu):
    before = allocated()
    torch.anygfx.reset_peak_memory_stats()
    anygfx.empty(1 << 16, np.uint8, device=gpu)
    assert torch.anygfx.max_memory_allocated() == before + (1 << 16)
    torch.anygfx.empty_cache()
    assert torch.anygfx.memory_reserved() == before


def test_arrays_and_tensors_share_memory(device, gpu):
    array = anygfx.asarray(np.arange(24, dtype=np.int16).reshape(4, 6), gpu)
    tensor = tensors.tensor_of(array[1:, 2:].T)
    assert (tensor.shape, tensor.stride(), tensor.storage_offset()) == ((4, 3), (1, 6), 8)
    tensor[0, 0].copy_(torch.tensor(-1))
    assert array.numpy()[1, 2] == -1
    np.testing.assert_array_equal(tensors.array_of(tensor).numpy(), array.numpy()[1:, 2:].T)
    with pytest.raises(ValueError, match="can't be negative"):
        tensors.tensor_of(array[::-1])


def test_threads_that_share_a_maker_get_their_own_addresses(device):
    make, wrong = tensors.tensor_maker((4,), (1,), torch.float32), []

    def work():
        memory = tensors.allocate(16)
        wrong.extend(memory for _ in range(5000) if make(memory).data_ptr() != memory.address)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((), {}),
        ((0, 3), {"dtype": torch.bool}),
        ((2, 3, 4, 5), {"memory_format": torch.channels_last, "dtype": torch.bfloat16}),
        ((3, 1), {"dtype": torch.float8_e4m3fn}),
    ],
)
def test_empty_lays_a_tensor_out_as_the_cpu_does(device, shape, options):
    ours, theirs = torch.empty(shape, device=device, **options), torch.empty(shape, **options)
    assert (ours.device, ours.dtype, ours.stride()) == (device, theirs.dtype, theirs.stride())
    assert ours.untyped_storage().nbytes() == theirs.untyped_storage().nbytes()


def test_out_of_memory_is_pytorchs_error_and_the_device_carries_on(device):
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        torch.empty(1 << 50, device=device)
    with pytest.raises(torch.OutOfMemoryError):
        torch.UntypedStorage(1 << 50, device=device)
    assert torch.tensor([1, 2], device=device).tolist() == [1, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.empty(1, device="anygfx:1"),
        lambda: torch.ones(1).to("anygfx:1"),
        lambda: torch.empty(1, device="anygfx").to("anygfx:1"),
        lambda: torch.UntypedStorage(1, device="anygfx:1"),
        lambda: torch.anygfx.set_device(1),
    ],
)
def test_there_is_no_second_device(device, call):
    with pytest.raises(RuntimeError, match="there is no anygfx:1"):
        call()


def test_a_switch_leaves_no_tensor_with_a_wrong_address(device, virtual_gpu):
    other = anygfx.device("virtual:gfx803")
    stale = torch.ones(8).to(device)[2:]
    with pytest.warns(anygfx.AnygfxWarning, match="still on"):
        anygfx.torch.use(other)
    for use in (stale.data_ptr, stale.cpu, stale[0].item, lambda: stale.copy_(torch.ones(6))):
        with pytest.raises(RuntimeError, match="Cannot access data pointer"):
            use()
    assert tensors.array_of(torch.empty(8, device=device)).device is other


VIEWS = {
    "transpose": lambda x: x.transpose(0, 2),
    "slice": lambda x: x[1:, ::2, -1],
    "expand": lambda x: x[:, :1].expand(2, -1, 5, -1),
    "reshape": lambda x: x[1].reshape(2, -1),
    "unfold": lambda x: x.unfold(1, 2, 1),
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "complex": lambda x: torch.view_as_complex(x[..., 2:]).imag,
    "bits": lambda x: x.view(torch.int16),
    "nothing": lambda x: x[2:],
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_match_the_cpus(device, view, inference):
    host = torch.arange(24.0).view(2, 3, 4)
    base = host.to(device)
    with torch.inference_mode(inference):
        ours, theirs = view(base), view(host)
    for trait in ("size", "stride", "storage_offset", "is_inference", "_is_view", "tolist"):
        assert getattr(ours, trait)() == getattr(theirs, trait)(), trait
    assert ours.untyped_storage() is base.untyped_storage()


def test_a_view_of_an_inference_tensor_is_one(device):
    with torch.inference_mode():
        base = torch.empty(2, 3, device=device)
    assert base.t().is_inference()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.as_strided((7,), (1,)),
        lambda x: x[1:].as_strided((6,), (1,)),
        lambda x: x.as_strided((2,), (1,), 5),
        lambda x: x.as_strided((2,), (1,), -1),
        lambda x: x.as_strided((2,), (-1,), 3),
        lambda x: x.as_strided((-2,), (1,)),
        lambda x: x.as_strided((2, 2), (1,)),
        lambda x: x.as_strided((3,), (1 << 62,)),
        lambda x: torch.ops.aten._reshape_alias(x, (7,), (1,)),
        lambda x: x.set_(x.untyped_storage(), -1, (2,), (1,)),
        lambda x: x.set_(x.untyped_storage(), 0, (2,), (-1,)),
        lambda x: x.set_(torch.UntypedStorage(24)),
        lambda x: x.resize_(-1),
    ],
)
def test_no_tensor_reaches_outside_its_storage(device, call):
    x = torch.empty(6, device=device)
    with pytest.raises(RuntimeError):
        call(x)
    assert (x.shape, x.stride(), x.storage_offset()) == ((6,), (1,), 0)


def test_set_shares_or_grows_a_storage(device):
    source, x = torch.arange(6.0).to(device), torch.empty(0, device=device)
    assert x.set_(source[2:]).is_set_to(source[2:])
    assert x.set_(source.untyped_storage()).tolist() == source.tolist()
    x.set_(source.untyped_storage(), 4, (2, 3))
    assert (x.untyped_storage().nbytes(), x[0, :2].tolist()) == (40, [4, 5])
    assert (x.set_().shape, x.device) == ((0,), device)


def test_resize_keeps_the_values(device):
    x = torch.arange(6.0).to(device)
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_(1000)[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert x.resize_(1, 2, 3, 4, memory_format=torch.channels_last).stride() == (24, 1, 8, 2)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="PyTorch can't move a storage's memory before 2.12")
def test_views_follow_a_storage_that_is_resized(device):
    x = torch.arange(6.0).to(device)
    view = x[1:3]
    x.resize_(1000)[1].copy_(torch.tensor(9.0))
    assert view.tolist() == [9, 2]
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        view.cpu()


def test_every_way_to_a_storage_works_or_raises(device):
    storage = torch.UntypedStorage([1, 2, 3, 4], device=device)
    copies = [storage.clone(), storage.cpu().to(device=device), storage.cpu().anygfx(), storage[:]]
    assert [(copy.device, copy.tolist()) for copy in copies] == [(device, [1, 2, 3, 4])] * 4
    assert storage[1:3].cpu().tolist() == [2, 3]
    assert (storage.new().device, torch.UntypedStorage(device="anygfx").nbytes()) == (device, 0)
    assert torch.ones(2).to(device)._lazy_clone().tolist() == [1, 1]
    assert torch.ones(2).to(device).new(3).device == device
    for host_only in (lambda: storage.byteswap(torch.int16), storage._share_fd_cpu_):
        with pytest.raises(RuntimeError, match="CPU"):
            host_only()
