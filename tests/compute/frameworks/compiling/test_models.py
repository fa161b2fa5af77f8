import copy
import os

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow]

from torch import nn  # noqa: E402


@pytest.fixture(autouse=True)
def _start_afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def small_llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, initializer_range=0.3, **sizes)
    return transformers.LlamaForCausalLM(config)


def assert_trains_as_on_the_cpu(model, loss_of, *inputs):
    moved = copy.deepcopy(model).to("anygfx")
    sides = [(model, inputs), (torch.compile(moved, backend="anygfx"), [x.to("anygfx") for x in inputs])]
    for side, given in sides:
        optimizer = torch.optim.SGD(side.parameters(), lr=0.1, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            loss_of(side, *given).backward()
            optimizer.step()
    torch.testing.assert_close(
        moved.state_dict(), model.state_dict(), check_device=False, atol=1e-4, rtol=1e-3
    )


def test_a_transformer_trains():
    tokens = torch.randint(50, (2, 9))
    assert_trains_as_on_the_cpu(
        small_llama(), lambda model, x: model(x, labels=x, use_cache=False).loss, tokens
    )


def test_batch_norm_keeps_its_statistics():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    assert_trains_as_on_the_cpu(model, lambda model, x: model(x).square().mean(), torch.randn(3, 2, 6, 6))


@pytest.mark.parametrize("cache", ["dynamic", "static"] if os.environ.get("ANYGFX_TEST_ALL") else ["static"])
def test_generation_with_a_compiled_forward(cache):
    model, prompt = small_llama().eval(), torch.randint(50, (1, 4))
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False, "cache_implementation": cache}
    expected = model.generate(prompt, **options)
    model.to("anygfx").forward = torch.compile(model.forward, backend="anygfx")
    assert torch.equal(model.generate(prompt.to("anygfx"), **options).cpu(), expected)
