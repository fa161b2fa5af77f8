"""The HIP backend and ROCm's compilers, on stock ROCm above the virtual GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from stacks import STACK_NAMES, run_on, stack

import anygfx
from anygfx.compiler import rocm_libraries
from anygfx.compiler.choice import WithFallback
from anygfx.compiler.zig import run_zig
from anygfx.targets import TARGETS

TESTS = Path(__file__).parents[2]


def python_on(gpu, name, program, **environment):
    header = "import anygfx, numpy as np\n"
    return run_on(gpu, stack(name).python("-c", header + program), environment=environment)


@pytest.mark.parametrize(
    ("name", "gpu"), [("trixie", "gfx1103"), ("forky", "gfx1031"), ("experimental", "gfx1031")]
)
def test_verify_through_hip(name, gpu):
    words = "-m", "anygfx", "verify", "--json", "gemm", "batch_norm", "reduce"
    done = run_on(gpu, stack(name).python(*words))
    assert done.status == 0, done.err
    assert (done.json["device"]["spec"], done.json["device"]["target"]) == ("hip:0", gpu)


@pytest.mark.parametrize("name", ["forky", "experimental"])
def test_the_runtimes_tests_pass_through_hip(name):
    words = "-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "compute/runtime/test_kernels.py", "-k"
    chosen = "not (stream_to_stream or dropped or one_object or bad_devices)"
    done = run_on("gfx1031", stack(name).python(*words, chosen), environment={"ANYGFX_TEST_DEVICE": "hip:0"})
    assert done.status == 0, done.out + done.err


@pytest.mark.parametrize(
    ("name", "gpu"), [("trixie", "gfx1103"), ("forky", "gfx1031"), ("experimental", "gfx1031")]
)
def test_graphs_through_hip(name, gpu):
    words = "-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "compute/runtime/test_graphs.py"
    done = run_on(gpu, stack(name).python(*words), environment={"ANYGFX_TEST_DEVICE": "hip:0"})
    assert done.status == 0, done.out + done.err


@pytest.mark.parametrize("name", STACK_NAMES)
def test_an_apu_shares_memory_with_the_host(name):
    program = """
gpu = anygfx.device("hip:0")
x = anygfx.zeros((4, 100), device=gpu)
x.numpy(copy=False)[1:] = 2
total = anygfx.sum(x, 1, stream=gpu.stream())
print([total.numpy(copy=False).tolist(), gpu.memory_info().total_bytes, gpu.compute_units])
"""
    done = python_on("gfx1103", name, program)
    assert done.status == 0, done.err
    totals, total_bytes, compute_units = json.loads(done.out)
    assert (totals, compute_units) == ([0, 200, 200, 200], 12)
    assert total_bytes >= 0.99 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_a_discrete_gpu_has_no_view():
    done = python_on("gfx1031", "forky", "anygfx.zeros(4).numpy(copy=False)")
    assert "the host can't reach this array's memory on hip:0" in done.err


def test_an_override_is_followed_with_a_warning():
    program = "print(anygfx.device().target, anygfx.sum(np.ones(99)).item())"
    done = python_on("gfx1031", "forky", program, HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert done.out.split() == ["gfx1030", "99.0"]
    assert "makes this machine's gfx1031 pass for a gfx1030" in done.err


def test_a_hidden_gpu_is_explained():
    done = python_on("gfx1031", "forky", "anygfx.device('hip:0')", HIP_VISIBLE_DEVICES="1")
    assert "HIP sees 0 GPUs, with HIP_VISIBLE_DEVICES=1" in done.err


@pytest.mark.parametrize("wave", ["32", "64"])
@pytest.mark.parametrize("compiler", ["hiprtc", "comgr"])
@pytest.mark.parametrize("name", STACK_NAMES)
def test_rocms_compilers(name, compiler, wave):
    words = "-m", "anygfx", "verify", "--json", "--strict", "--gpu", "gfx1103", "--wave", wave, "primitives"
    environment = os.environ | {"ANYGFX_COMPILER": compiler}
    report = json.loads(
        subprocess.run(stack(name).python(*words), env=environment, capture_output=True).stdout
    )
    assert (report["passed"], report["device"]["compiler"]) == (True, compiler), report["cases"]


@pytest.fixture
def aborting_hiprtc(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("builds a Linux library")
    library, source = tmp_path / "lib" / "libhiprtc.so.6", tmp_path / "rtc.c"
    library.parent.mkdir()
    source.write_text(
        "void abort(void); int hiprtcCreateProgram() { return 0; } void hiprtcCompileProgram() { abort(); }"
    )
    run_zig("cc", "-shared", "-O2", str(source), "-o", str(library))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    return library


@pytest.mark.usefixtures("virtual_gpu")
def test_a_hiprtc_that_aborts_is_survived(aborting_hiprtc):
    assert rocm_libraries.candidates("hiprtc")[0] == str(aborting_hiprtc)
    compiler = WithFallback("hiprtc", TARGETS["gfx1031"], 32, 5)
    with pytest.warns(anygfx.AnygfxWarning, match=r"falls back to (comgr|clang)(.|\n)*hiprtc crashed"):
        code = compiler.build("__global__ void survivor() {}", "k.hip")
    assert b"survivor" in code
    assert compiler.name != "hiprtc"


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("virtual_gpu")
def test_a_bad_source_is_an_error_and_no_fallback(aborting_hiprtc):
    compiler = WithFallback("hiprtc", TARGETS["gfx1031"], 32, 5)
    with pytest.raises(anygfx.CompileError, match=r"k\.hip:1"):
        compiler.build("nonsense", "k.hip")
    assert compiler.name == "hiprtc"


def test_repeated_calls_reach_their_own_gpu():
    program = """
from anygfx.compute.runtime.hip_api import hip
arrays = [anygfx.ones(3, device=anygfx.device(f"hip:{ordinal}")) for ordinal in (0, 1)]
for current in (0, 1):
    hip().call("hipSetDevice", current)
    for _ in range(2):
        arrays = [x + x for x in arrays]
print([x.numpy().tolist() for x in arrays])
"""
    command = stack("forky").python("-c", "import anygfx\n" + program)
    done = run_on("gfx1031", command, "--gpu", "gfx1100", "--together")
    assert done.out.strip() == str([[16.0] * 3] * 2), done.err
