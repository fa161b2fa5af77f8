import re
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.nn import functional  # noqa: E402

from anygfx.compute.frameworks.torch.device import autocast, autocast_policy  # noqa: E402


def test_the_operators_are_those_that_cuda_casts(device):
    ours, theirs = (
        set(torch._C._dispatch_get_registrations_for_dispatch_key(key))
        for key in ("AutocastPrivateUse1", "AutocastCUDA")
    )
    # The rest take named dimensions, or belong to a vendor's library.
    rest = ("dimname", "names", "cudnn", "miopen")
    assert {name for name in ours ^ theirs if not any(part in name.lower() for part in rest)} == set()


@pytest.mark.parametrize(
    ("macro", "names"),
    [
        ("LOWER_PRECISION_FP", autocast_policy.LOWER_PRECISION),
        ("FP32", autocast_policy.FLOAT32),
        ("FP32_SET_OPT_DTYPE", autocast_policy.FLOAT32_RESULT),
        ("PROMOTE", autocast_policy.WIDEST),
    ],
)
def test_each_operator_has_cudas_policy(macro, names):
    header = Path(torch.__file__).parent / "include/ATen/autocast_mode.h"
    if not header.exists():
        pytest.skip("this PyTorch ships no headers")
    body = header.read_text().split(f"#define AT_FORALL_{macro}(_)")[1].split("\n\n")[0]
    listed = {name.replace(", ", ".") for name in re.findall(r"_\((.*?)\)", body)}
    assert listed
    assert {name for name in listed if "dimname" not in name.lower()} <= set(names)


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
def test_results_have_cudas_types(device, low):
    with FakeTensorMode(), torch.autocast("anygfx", low):
        single, half, double = (
            torch.empty(4, 4, dtype=dtype, device=device) for dtype in (torch.float32, low, torch.float64)
        )
        results = {
            low: [
                functional.linear(single, single, single[0]),
                torch.einsum("ij,jk", single, half),
                torch.addcmul(half, half, half),
                half.sum(dtype=low),
                half.softmax(0, low),
                half.relu(),
            ],
            torch.float32: [
                half.exp(),
                half.softmax(0),
                half.sum(),
                half.sum(0),
                torch.linalg.vector_norm(half),
                torch.ops.aten.norm(half),
                torch.ops.aten.norm(half, 2, [0]),
                functional.layer_norm(half, (4,), single[0]),
                torch.dot(half[0], single[0]),
            ],
            torch.float64: [double @ double, double.sum()],
        }
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(single, single)
    for dtype, tensors in results.items():
        assert [tensor.dtype for tensor in tensors] == [dtype] * len(tensors)


def test_a_weight_is_cast_once_in_a_region(device):
    weight = torch.ones(2).to(device).requires_grad_()
    with torch.autocast("anygfx"):
        with torch.no_grad():
            autocast._cast(weight, torch.float16)
        first = autocast._cast(weight, torch.float16)
        assert first.requires_grad
        with torch.autocast("anygfx"):
            pass
        assert autocast._cast(weight, torch.float16) is first
        weight.detach().copy_(torch.zeros(2))
        updated = autocast._cast(weight, torch.float16)
        assert updated.tolist() == [0, 0]
    with torch.autocast("anygfx"):
        assert autocast._cast(weight, torch.float16) is not updated


def test_a_subclass_whose_device_has_no_index_is_cast(device):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    assert autocast._is_eligible(torch.Tensor._make_wrapper_subclass(Wrapper, (2,), device="anygfx"))
