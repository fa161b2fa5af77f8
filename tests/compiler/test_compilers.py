import pytest

import anygfx
from anygfx.compiler import Clang
from anygfx.compiler.nvrtc import Nvrtc
from anygfx.compute.kernels import kernel_source, with_headers
from anygfx.targets import TARGETS


@pytest.fixture(params=["clang", "nvrtc"])
def compiler(request):
    if request.param == "clang":
        return Clang(TARGETS["gfx1031"], 32)
    try:
        return Nvrtc("sm_90")
    except anygfx.CompileError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_error_names_the_source_and_line(compiler, newline):
    source = newline.join(['#include "anygfx/block.h"', "", "__global__ void k() { undeclared(); }"])
    with pytest.raises(anygfx.CompileError, match=r"mine\.hip(:3:|\(3\)).*undeclared"):
        compiler.build(with_headers(source, "mine.hip"), "mine.hip")


def test_a_missing_header_is_named():
    with pytest.raises(anygfx.CompileError, match=r"mine\.hip:2: .*anygfx/absent\.h"):
        with_headers('\n#include "anygfx/absent.h"', "mine.hip")


def test_one_source_serves_both_vendors(compiler):
    code = compiler.build(kernel_source("primitives_check.hip"), "check.hip", {"THREADS": 256, "WIDTH": 4})
    assert code.startswith(b"\x7fELF")
    assert b"primitives_check" in code


def test_a_wave_size_that_the_chip_lacks_is_refused():
    with pytest.raises(ValueError, match="wave must be 64 on gfx906"):
        anygfx.device("virtual:gfx906", wave=32)
