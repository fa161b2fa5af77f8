import pytest
from enable.samples import linux_only
from interface.listings import FRAMEWORKS, LISTINGS, pinned

import anygfx


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[linux_only] * (name == "json")) for name in LISTINGS]
)
def test_the_interface_is_as_promised(name):
    if name in FRAMEWORKS:
        pytest.importorskip(name)
    now, promised = set(LISTINGS[name]()), set(pinned(name))
    assert sorted(promised - now) == [], "these were changed or removed, which breaks users' code"
    assert sorted(now - promised) == [], "these are new: run scripts/pin_interface.py"


def test_instances_have_no_attributes_that_the_listing_cannot_see(virtual_gpu):
    module, stream = virtual_gpu.compile("__global__ void k() {}"), virtual_gpu.stream()
    for each in (
        virtual_gpu,
        module,
        module.kernel("k"),
        stream,
        stream.record(),
        anygfx.empty(1, device=virtual_gpu),
    ):
        assert [name for name in set(dir(each)) - set(dir(type(each))) if not name.startswith("_")] == []
