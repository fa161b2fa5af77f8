"""The target table, held against the bundled compiler."""

import re
from collections import Counter

import pytest

import anygfx
from anygfx.binary.code_object import CodeObject
from anygfx.compiler import Clang
from anygfx.compiler.unlisted import resolve_target
from anygfx.compiler.zig import run_zig
from anygfx.targets import TARGETS, Feature, lookup
from anygfx.targets.features import UNNAMED_IN_LLVM

PROBES = {
    Feature.DPP_ROW_BCAST: ["v_add_f32 v0, v1, v2 row_bcast:15"],
    Feature.PERMLANE16: ["v_permlanex16_b32 v0, v1, s0, s1"],
    Feature.PERMLANE64: ["v_permlane64_b32 v0, v1"],
    Feature.WMMA: [
        "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]",
        "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[16:19], v[0:7]",
    ],
}


def assembles(instruction, name):
    arguments = ("-cc1as", "-triple", "amdgcn-amd-amdhsa", "-filetype", "null", "-target-cpu", name, "-")
    try:
        run_zig(*arguments, source=instruction + "\n")
    except anygfx.CompileError:
        return False
    return True


@pytest.mark.parametrize("name", TARGETS)
def test_a_row_agrees_with_the_compiler(name):
    target = TARGETS[name]
    builtin = run_zig("build-obj", "--show-builtin", "-target", "amdgcn-amdhsa", "-mcpu", name)
    known = set(re.findall(r"^\s+\.(\w+),$", builtin.split("featureSet")[1].split("})")[0], re.MULTILINE))
    named = {each for each in set(Feature) - UNNAMED_IN_LLVM if each.replace("-", "_") in known}
    probed = {each for each in UNNAMED_IN_LLVM if any(assembles(probe, name) for probe in PROBES[each])}
    assert target.features == named | probed
    assert f"addressablelocalmemorysize{target.lds_bytes}" in known
    assert (target.wave_sizes == (64,)) == ("wavefrontsize64" in known)
    assert CodeObject(Clang(target, 64).build("__global__ void k() {}", "k.hip")).target is target


def test_no_two_rows_share_an_id_or_a_product():
    keys = Counter(key for row in TARGETS.values() for key in (*row.pci_ids, *row.products))
    assert [key for key, count in keys.items() if count > 1] == []
    assert all(lookup(product) is row for row in TARGETS.values() for product in row.products)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("GFX1031", "gfx1031"),
        ("gfx90c:xnack-", "gfx90c"),
        ("gfx90a:sramecc+:xnack-", "gfx90a"),
        ("10.3.1", "gfx1031"),
        ("9.0.12", "gfx90c"),
        ("AMD Radeon(TM) RX 6700XT", "gfx1031"),
        ("radeon 780m graphics", "gfx1103"),
        ("W7900", "gfx1100"),
    ],
)
def test_names(text, name):
    assert lookup(text).name == name


@pytest.mark.parametrize(("text", "hint"), [("gfx1039", "gfx103"), ("RX 6770 XT", "RX 6700 XT")])
def test_an_unknown_name_suggests_the_nearest(text, hint):
    with pytest.raises(ValueError, match=f"Nearest: .*{hint}"):
        anygfx.device(f"virtual:{text}")


def test_a_setting_that_the_chip_lacks_is_refused():
    with pytest.raises(ValueError, match="no xnack setting"):
        lookup("gfx1031:xnack+")


def test_a_chip_with_no_row_gets_its_generations_features():
    with pytest.warns(anygfx.AnygfxWarning, match="not in anygfx's target table"):
        target = resolve_target("gfx802")
    assert target.features == TARGETS["gfx803"].features
    assert CodeObject(Clang(target, 64).build("__global__ void k() {}", "k.hip")).target.name == "gfx802"
