import hashlib
from pathlib import Path

import pytest
from enable.samples import linux_only
from interface.listings import FRAMEWORKS, LISTINGS, pinned

import anygfx

# Each release's listings, as that release pinned them. No script writes here.
RELEASED = Path(__file__).with_name("released")
CHECKSUMS = {"0.1.0": "b91188afba1ca150f4a9a1afc465adafa1717f66741dcee1eeec6fe7f7b3b8d2"}


def broken_promises(released, now):
    """A flag that has become repeatable still works when it is given once."""
    kept = now | {line.replace(" VALUE, many", " VALUE") for line in now}
    return [line for line in released if line not in kept]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[linux_only] if name == "json" else []) for name in LISTINGS]
)
def test_the_interface_is_as_promised(name):
    if name in FRAMEWORKS:
        pytest.importorskip(name)
    now, promised = set(LISTINGS[name]()), set(pinned(name))
    for release in CHECKSUMS:
        released = (RELEASED / release / f"{name}.txt").read_text("utf-8").splitlines()
        assert broken_promises(released, now) == [], f"release {release} had these, so they must stay"
    assert sorted(promised - now) == [], "these were changed or removed, which breaks users' code"
    assert sorted(now - promised) == [], "these are new: run scripts/pin_interface.py"


def test_a_flag_may_become_repeatable_but_not_the_reverse():
    once, many = "anygfx check --gpu VALUE", "anygfx check --gpu VALUE, many"
    assert broken_promises([once], {many}) == []
    assert broken_promises([many], {once}) == [many]
    assert broken_promises([once], {f"{many}, required"}) == [once]


def test_the_listings_of_releases_are_never_rewritten():
    checksums = {}
    for folder in RELEASED.iterdir():
        text = "".join(listing.read_text("utf-8") for listing in sorted(folder.iterdir()))
        checksums[folder.name] = hashlib.sha256(text.encode()).hexdigest()
    assert checksums == CHECKSUMS


def test_instances_have_no_attributes_that_the_listing_cannot_see(virtual_gpu):
    module, stream = virtual_gpu.compile("__global__ void k() {}"), virtual_gpu.stream()
    for instance in (
        virtual_gpu,
        module,
        module.kernel("k"),
        stream,
        stream.record(),
        anygfx.empty(1, device=virtual_gpu),
    ):
        assert [
            name for name in set(dir(instance)) - set(dir(type(instance))) if not name.startswith("_")
        ] == []
