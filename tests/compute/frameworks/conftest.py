import pytest


@pytest.fixture
def device(gpu):
    """PyTorch's device "anygfx", on the GPU under test."""
    torch = pytest.importorskip("torch")
    import anygfx.torch

    anygfx.torch.use(gpu)
    return torch.device("anygfx", 0)
