"""Target ids and hardware bugs, held against the bundled compiler."""

import functools
import re

import pytest
from enable.samples import code

from anygfx.binary.code_object import CodeObject
from anygfx.compiler import Clang
from anygfx.compiler.zig import run_zig
from anygfx.targets import TARGETS, ecosystem
from anygfx.targets.compatibility import most_vgprs, ranked_donors, relation
from anygfx.targets.hazards import graphics_quirks, workarounds
from anygfx.targets.ids import CHIP_IN_TEXT, TargetId, generic_processor, override_version
from anygfx.targets.names import chip_name


@functools.cache
def llvm_features(name):
    builtin = run_zig("build-obj", "--show-builtin", "-target", "amdgcn-amdhsa", "-mcpu", name)
    return set(re.findall(r"^\s+\.(\w+),$", builtin.split("featureSet")[1].split("})")[0], re.MULTILINE))


@pytest.mark.parametrize("name", TARGETS)
def test_every_bug_that_llvm_works_around_is_listed(name):
    listed = {each.replace("-", "_") for each in workarounds(TARGETS[name]) | graphics_quirks(TARGETS[name])}
    bugs = {each for each in llvm_features(name) if re.search("_bug|_hazard", each)}
    # The first is the absence of a hazard, and the second is checked in each kernel's descriptor.
    assert bugs - {"no_data_dep_hazard", "user_sgpr_init16_bug"} <= listed <= llvm_features(name)


@pytest.mark.parametrize("version", [4, 5, 6])
@pytest.mark.parametrize("text", ["gfx803", "gfx90c:xnack-", "gfx906", "gfx90a:sramecc+:xnack-", "gfx1031"])
def test_flags_are_the_compilers(text, version):
    flags = int.from_bytes(code(text, version=version)[48:52], "little")
    assert TargetId.parse(text).elf_flags(version) == flags
    assert str(TargetId.from_elf_flags(flags, version)) == text


@pytest.mark.parametrize("name", ["gfx90c", "gfx942", "gfx1012", "gfx1031", "gfx1151", "gfx1201"])
def test_the_generic_target_is_one_that_the_compiler_has(name):
    generic = generic_processor(TARGETS[name])
    flags = int.from_bytes(code(generic, "__global__ void k() {}")[48:52], "little")
    assert TargetId.from_elf_flags(flags, 6) == TargetId(generic)


def test_names_in_paths_and_overrides():
    names = ["Kernels.so-000-gfx90a-xnack-.hsaco", "blas_lib_gfx1100.kpack", "gfx110X-all", "anygfx1030"]
    found = [match and str(TargetId.parse(match[0])) for match in map(CHIP_IN_TEXT.search, names)]
    assert found == ["gfx90a:xnack-", "gfx1100", None, None]
    assert all(chip_name(override_version(row)) == name for name, row in TARGETS.items())
    assert TargetId.of_gpu("GFX90C:XNACK-") == TargetId("gfx90c", xnack=False)
    assert TargetId.of_gpu("RX 6700 XT") == TargetId("gfx1031")


@pytest.mark.parametrize(
    ("name", "wave"), [("gfx1100", 32), ("gfx1103", 32), ("gfx1103", 64), ("gfx906", 64)]
)
@pytest.mark.parametrize("work_items", [640, 1024])
def test_the_register_limit_is_the_one_that_the_compiler_keeps_to(name, wave, work_items):
    limit = min(256, most_vgprs(TARGETS[name], wave, work_items, whole_processor=True))
    hungry = f"""extern "C" __global__ __launch_bounds__({work_items}) void k() {{
      constexpr int count = {limit + 16};
      float values[count];
      _Pragma("unroll") for (int i = 0; i < count; i++) asm volatile("" : "=v"(values[i]));
      _Pragma("unroll") for (int i = 0; i < count; i++) asm volatile("" : : "v"(values[i]));
    }}"""
    assert CodeObject(Clang(TARGETS[name], wave).build(hungry, "k.hip")).kernels["k"].vgprs == limit


def test_the_best_donor_has_the_same_registers():
    donors = ranked_donors(map(TargetId, TARGETS), TargetId("gfx1103"))
    assert [each.donor.processor for each in donors[:3]] == ["gfx1102", "gfx1100", "gfx1101"]


@pytest.mark.parametrize("name", TARGETS)
def test_a_suggested_override_is_safe_and_a_condemned_one_is_not(name):
    if donor := ecosystem.usual_donor(TARGETS[name]):
        assert workarounds(donor) >= workarounds(TARGETS[name])
        assert donor.vgpr_file_bytes <= TARGETS[name].vgpr_file_bytes
        assert relation(TargetId(donor.name), TargetId(name)).always_safe
    bad = ecosystem.popular_bad_override(TARGETS[name])
    assert bad is None or bad.donor.row is not donor
