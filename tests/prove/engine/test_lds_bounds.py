"""LDS accesses out of range: what they do, and which of them are findings."""

import functools

import numpy as np
import pytest
from prove.engine.harness import fault_of
from prove.engine.workbench import Workbench

from anygfx.prove.engine import Status

LANE = np.arange(64)
DECLARED = 1000  # a card allocates 1024, or 1280 on gfx950
# Each lane's address is in v4. The results are v6 and v7, which start as 5.
BODIES = {
    "load": "ds_read_b64 v[6:7], v4",
    "load at offset": "ds_read_b64 v[6:7], v4 offset:2048",
    "store": "ds_write_b64 v4, v[6:7]; ds_read_b64 v[6:7], v4",
    "atomic": "ds_add_rtn_u32 v7, v4, v6; ds_add_rtn_u32 v6, v4, v6",
}


@functools.cache
def workbench(chip):
    return Workbench(chip, BODIES, wave=64, group_segment_fixed_size=DECLARED)


def run(chip, body, addresses, strict):
    rows = np.broadcast_arrays(np.asarray(addresses) % 2**32, LANE, 5, 5)
    return workbench(chip).run(body, rows, strict=strict)[2:4]


@pytest.mark.parametrize("chip", ["gfx906", "gfx1103"])
@pytest.mark.parametrize(
    ("body", "addresses"),
    [
        ("load", 1024 + 8 * LANE),
        ("load", 1020),  # its first dword is in range
        ("load", -8),
        ("load", 0xF00000 + 8 * LANE),
        ("load at offset", 8 * LANE),
        ("store", 0x40000),
        ("atomic", 0x40000),
    ],
)
def test_it_gives_zeros_and_stores_nothing_and_strict_mode_reports_it(chip, body, addresses):
    assert not run(chip, body, addresses, strict=False).any()
    fault = fault_of(run, chip, body, addresses, strict=True)
    assert (fault.status, fault.lane) == (Status.MEMORY_FAULT, 0)
    assert f"out-of-bounds LDS {body.split()[0]}" in str(fault)


@pytest.mark.parametrize(("chip", "allocated"), [("gfx906", 1024), ("gfx950", 1280), ("gfx1103", 1024)])
def test_the_range_is_the_allocation_but_findings_are_exact_to_the_byte(chip, allocated):
    addresses = 960 + 8 * LANE
    is_zero = run(chip, "load", addresses, strict=False)[0] == 0  # fresh LDS holds garbage
    np.testing.assert_array_equal(is_zero, addresses >= allocated)
    assert fault_of(run, chip, "load", addresses, strict=True).lane == (DECLARED - 960) // 8


@pytest.mark.parametrize("address", [0x20000, 0x123450, 0xF00000, 0x7FFFFFF0])
def test_clearing_registers_from_one_far_address_is_no_finding(address):
    assert not run("gfx906", "load", address, strict=True).any()


@pytest.mark.parametrize("body", ["store", "atomic"])
@pytest.mark.parametrize("address", [-8, DECLARED, 0x10000])
def test_a_store_that_overruns_is_a_finding_in_every_mode(body, address):
    assert fault_of(run, "gfx906", body, address, strict=False).status is Status.MEMORY_FAULT
