import copy
import io
import pickle

import numpy as np
import pytest

import anygfx

torch = pytest.importorskip("torch")

# Each gives a view of shape (3, 4) into a tensor of shape (6, 8).
LAYOUTS = {
    "dense": lambda x: x.view(-1)[5:17].view(3, 4),
    "transposed": lambda x: x.view(-1)[:12].view(4, 3).t(),
    "gaps": lambda x: x[::2, 1::2],
}
SOURCES = LAYOUTS | {
    "expanded": lambda x: x[0, :4].expand(3, 4),
    "row": lambda x: x[1, :4],
    "one": lambda x: x[1, 1],
}


@pytest.fixture(params=["cpu", "cuda"])
def other(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that can use a GPU of its own")
    return request.param


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("destination", LAYOUTS.values(), ids=LAYOUTS)
def test_a_copy_writes_its_elements_and_no_others(device, other, source, destination):
    for dtype in (torch.float32, torch.int16):
        values, expected = torch.arange(48).view(6, 8).to(dtype), torch.full((6, 8), -1.0)
        destination(expected).copy_(source(values))
        for start, end in ((other, device), (device, other)):
            written = torch.full((6, 8), -1.0).to(end)
            destination(written).copy_(source(values.to(start)))
            assert torch.equal(written.cpu(), expected)


def test_far_apart_elements_are_gathered_on_the_gpu(device):
    host = torch.arange(1 << 18, dtype=torch.float32)
    assert torch.equal(host.to(device)[:: 1 << 14].cpu(), host[:: 1 << 14])


@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view, lambda x: x.conj().imag])
def test_conjugate_and_negative_bits_are_honoured(device, lazy):
    host = torch.tensor([1 + 2j, 3 - 4j])
    assert lazy(host.to(device)).cpu().tolist() == lazy(host).to(device).tolist() == lazy(host).tolist()
    assert lazy(host.to(device))[1].item() == lazy(host)[1].item()
    ours, theirs = host.to(device), host.clone()
    for written in (ours, theirs):
        lazy(written).copy_(lazy(host * 2))
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, torch.bool),
        (-(2**63), torch.int64),
        (2**64 - 1, torch.uint64),
        (1.5, torch.bfloat16),
        (0.1, torch.float64),
        (0.5, torch.float8_e5m2),
        (1 - 2j, torch.complex64),
    ],
)
def test_item_gives_pythons_value(device, value, dtype):
    item = torch.tensor([0, value], dtype=dtype, device=device)[1].item()
    assert (item, type(item)) == (value, type(value))


def test_shapes_that_do_not_broadcast_are_refused(device):
    for destination, source in (
        (torch.empty(3, device=device), torch.ones(4)),
        (torch.ones(3), torch.empty(2, 3, device=device)),
    ):
        with pytest.raises(RuntimeError, match=r"size|shape"):
            destination.copy_(source)


def test_the_ways_to_name_the_device(device):
    with torch.device("anygfx"):
        inside = torch.tensor([1.0])
    torch.set_default_device("anygfx")
    try:
        by_default = torch.as_tensor(np.ones(1))
        assert (by_default.tolist(), by_default.item()) == ([1], 1)
    finally:
        torch.set_default_device(None)
    for tensor in (inside, by_default, torch.ones(1).anygfx(), torch.ones(1).to("anygfx", non_blocking=True)):
        assert tensor.is_anygfx
        assert tensor.to("cpu", non_blocking=True).tolist() == [1]


def test_a_tensor_prints_as_on_the_cpu(device):
    host = torch.tensor([[0.5, 1e-3], [float("nan"), 2]])
    assert repr(host.to(device)) == repr(host)[:-1] + ", device='anygfx:0')"


def test_a_loader_pins_its_batches(device):
    (batch,) = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=4, pin_memory=True)
    assert batch.is_pinned()
    assert not torch.ones(1).is_pinned()
    assert batch.to(device, non_blocking=True).tolist() == [0, 1, 2, 3]


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_tied_weights_stay_tied(device, other):
    model = tied_model()
    weight, values = model[0].weight, model[0].weight.tolist()
    for home in (device, other, device):
        model.to(home)
        assert model[0].weight is model[1].weight is weight
        assert (weight.device.type, weight.tolist()) == (torch.device(home).type, values)


def saved_and_loaded(thing, save_options=None, **load_options):
    file = io.BytesIO()
    torch.save(thing, file, **save_options or {})
    file.seek(0)
    return torch.load(file, **load_options)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        saved_and_loaded,
        lambda state: saved_and_loaded(state, {"_use_new_zipfile_serialization": False}),
        lambda state: saved_and_loaded(saved_and_loaded(state, map_location="cpu"), map_location="anygfx"),
    ],
)
def test_a_duplicate_keeps_values_device_and_sharing(device, duplicate):
    base = torch.arange(6.0).to(device)
    new = duplicate({"base": base, "view": base[1::2]})
    assert (new["view"].device, new["view"].tolist()) == (device, [1, 3, 5])
    assert new["view"].untyped_storage() is new["base"].untyped_storage() is not base.untyped_storage()


def test_pickle(device):
    new = pickle.loads(pickle.dumps(torch.arange(6.0).to(device)[1::2]))
    assert (new.device, new.tolist()) == (device, [1, 3, 5])


def test_a_state_dict_loads_in_both_directions(device):
    first, on_device, last = tied_model(), tied_model().to(device), tied_model()
    on_device.load_state_dict(first.state_dict())
    last.load_state_dict(on_device.state_dict())
    torch.testing.assert_close(last.state_dict(), first.state_dict(), rtol=0, atol=0)


def test_safetensors(device, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"x": torch.arange(3.0).bfloat16().to(device)}, tmp_path / "file")
    for name in ("anygfx", device, "cpu"):
        loaded = safetensors.load_file(tmp_path / "file", device=name)["x"]
        assert (loaded.device.type, loaded.tolist()) == (torch.device(name).type, [0, 1, 2])


def test_dlpack_shares_the_memory(device, gpu):
    tensor = torch.arange(6.0).to(device)[1::2]
    array = anygfx.from_dlpack(tensor, gpu)
    same = [torch.from_dlpack(tensor), torch.from_dlpack(torch.to_dlpack(tensor))]
    tensor[0].copy_(torch.tensor(9.0))
    assert array.numpy().tolist() == [9, 3, 5]
    assert [(view.device, view.tolist()) for view in same] == [(device, [9, 3, 5])] * 2


@pytest.mark.slow
def test_a_pretrained_model_loads_changes_mode_and_saves(device, tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    config = transformers.LlamaConfig(
        num_hidden_layers=1, hidden_size=8, intermediate_size=8, num_attention_heads=2, vocab_size=10
    )
    config.tie_word_embeddings = True
    original, load = transformers.LlamaForCausalLM(config), transformers.LlamaForCausalLM.from_pretrained
    original.save_pretrained(tmp_path / "cpu")
    for model in (load(tmp_path / "cpu", device_map="anygfx"), load(tmp_path / "cpu").to("anygfx")):
        assert model.train().eval().device == device
        assert model.lm_head.weight is model.model.embed_tokens.weight
        model.save_pretrained(tmp_path / "device")
        torch.testing.assert_close(load(tmp_path / "device").state_dict(), original.state_dict())
