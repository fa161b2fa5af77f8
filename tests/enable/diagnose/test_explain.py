import io
import json
import re
import sys

import pytest
from command_line import anygfx
from enable.samples import shared_data

from anygfx.enable import knowledge
from anygfx.enable.diagnose.explain import Log, explain
from anygfx.targets import TARGETS, lookup
from anygfx.targets.compatibility import relation
from anygfx.targets.ids import TargetId

# Each message is put together as the program's own format string does it.
MESSAGES = {
    "missing_tensile_library": [
        "rocBLAS error: Cannot read /x/TensileLibrary.dat: No such file or directory for GPU arch : gfx1032",
        'level=WARN msg="dropping ROCm device — no rocblas support for gfx target" gfx_target=gfx1031',
        "rocBLAS error: No Tensile solution found for { a_type: f16_r }",
    ],
    "wrong_tensile_path": ["rocBLAS error: Could not load /x/TensileLibrary_lazy_gfx1030.dat"],
    "no_binary_for_gpu": [
        "RuntimeError: HIP error: invalid device function",
        "ROCm error: no kernel image is available for execution on the device",
        ":1:hip_fatbin.cpp :256 : Cannot find CO in the bundle /x/a.so for ISA: amdgcn-amd-amdhsa--gfx1034",
        "mmq.cuh:2000: ERROR: HIP kernel mul_mat_q has no device code compatible with HIP arch 1300.",
    ],
    "igpu_collision": [
        "Device 0: AMD Radeon RX 7800 XT, gfx1101 (0x1101)\nDevice 1: AMD Radeon Graphics, gfx1036 (0x1036)\n"
        "ROCm error: invalid device function"
    ],
    "xnack_mismatch": ["The program ISA gfx906:xnack+ is not compatible with the device ISA gfx906:xnack-"],
    "wrong_override": [
        "Queue 0x1 aborting with error : HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: The agent attempted",
        "$ HSA_OVERRIDE_GFX_VERSION=11.0.0 ./main\nMemory access fault by GPU node-1 (Agent handle: 0x1)",
    ],
    "invalid_isa": ["HSA_STATUS_ERROR_OUT_OF_REGISTERS: Kernel has requested more VGPRs than are available"],
    "miopen_winograd": ["ShaderName : miopenSp3AsmConvFury\nHSA_STATUS_ERROR_INVALID_ISA"],
    "malformed_override": ["HSA_OVERRIDE_GFX_VERSION gfx1030 is invalid"],
    "memory_fault_firmware": ["amdgpu: GCVM_L2_PROTECTION_FAULT_STATUS:0x00800932"],
    "kernel_bug": ["HIP error: an illegal memory access was encountered"],
    "gpu_hang": ["amdgpu 0000:03:00.0: amdgpu: GPU reset begin!"],
    "ecc_failure": ["Memory access fault by GPU node-1 on address 0x1. Reason: SRAM ECC failure."],
    "kfd_permission": ["Unable to open /dev/kfd read-write: Permission denied"],
    "kfd_open_failure": ["Unable to open /dev/kfd read-write: Bad address"],
    "driver_missing": ["ROCk module is NOT loaded, possibly no GPU devices", "AMD driver is too old. Update"],
    "pcie_atomics": ["kfd kfd: amdgpu: skipped device 1002:67df, PCI rejects atomics 730<0"],
    "hidden_devices": ["HIP error: invalid device ordinal"],
    "runtime_dropped_gpu": ["Radeon RX 580\nRuntimeError: No HIP GPUs are available"],
    "runtime_too_old": ["Unsupported HSA device gfx1151 (PCI ID 1586) for ISA amdgcn-amd-amdhsa--gfx1151"],
    "missing_library": ["ImportError: libamdhip64.so.6: cannot open shared object file: No such file"],
    "not_a_rocm_build": [
        "AssertionError: Torch not compiled with CUDA enabled",
        "Found no NVIDIA driver on your system",
    ],
    "stale_code_cache": ["hip_global.cpp :114 : Cannot find Symbol with name: _Z5scalePf"],
    "ollama_igpu_dropped": ['msg="dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1"'],
    "apu_memory_limit": ["Device 0: AMD Radeon 780M\nROCm error: out of memory"],
    "out_of_memory": [
        "HIP out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.98 GiB"
    ],
    "row_bcast_compile_error": ["error: not a valid operand.\nv_add_f32 v1 v1 v1 row_bcast:31 row_mask:0xc"],
    "hiprtc_missing_header": ["/tmp/comgr-1/input/a.cpp:1:10: fatal error: 'type_traits' file not found"],
    "missing_device_library": ["clang: error: cannot find ROCm device library; provide its path"],
    "miopen_failure": ["RuntimeError: miopenStatusInternalError"],
    "miopen_database_missing": [
        "MIOpen(HIP): Warning [SQLiteBase] Missing system database file: gfx1030_20.kdb"
    ],
    "warp_size_mismatch": ["Assertion `warpSize == 64' failed."],
    "unsupported_instruction": ["error: '__builtin_amdgcn_mfma_f32_4x4x1f32' needs target feature mai-insts"],
    "hipblaslt_unsupported": [
        "rocblaslt error: Cannot read /x/hipblaslt/library/TensileLibrary_lazy_gfx1031.dat"
    ],
    "attention_unsupported": [
        "UserWarning: Flash attention was not compiled for current AMD GPU architecture."
    ],
    "tensile_tuning_crash": ["UserWarning: ClientWriter Benchmark Process exited with code 134"],
}
# The corpus names some kinds by their symptom.
SAME_KIND = {"invalid_image": "no_binary_for_gpu"}


@pytest.fixture
def run(monkeypatch):
    def explained(log, *options):
        data = log.encode() if isinstance(log, str) else log
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return anygfx("explain", *options)

    return explained


def assert_safe(fix, gpu):
    for version in re.findall(r"HSA_OVERRIDE_GFX_VERSION\w*=([\d.]*\d)", fix):
        between = relation(TargetId.of_gpu(version), TargetId(gpu.name))
        assert between.always_safe, (gpu, fix)


@pytest.mark.parametrize(("kind", "log"), [(kind, log) for kind, logs in MESSAGES.items() for log in logs])
def test_each_message_leads_to_its_kind(run, kind, log):
    done = run(f"starting\n{log}\nAborted\n", "--json")
    first = done.json["causes"][0]
    assert (done.status, first["kind"]) == (0, kind)
    assert first["evidence"].splitlines()[0] in " ".join(log.split())


def test_every_rule_is_tried_and_has_a_safe_whole_answer_for_every_gpu():
    assert {rule["kind"] for rule in knowledge.load("causes")["cause"]} == set(MESSAGES)
    logs = [Log(f"{logs[0]}\n{program}") for logs in MESSAGES.values() for program in ("", "torch")]
    for gpu in (None, *TARGETS.values()):
        for cause in (cause for log in logs for cause in explain(log, gpu)):
            assert all((cause.evidence, cause.confirm, cause.fix, cause.avoid)), (gpu, cause)
            assert not re.search(r"\{\w+\}", " ".join(cause.confirm + cause.fix + cause.avoid))
            assert_safe(" ".join(cause.fix), gpu)


def test_advice_uses_only_traits_and_facts_that_exist():
    text = json.dumps([knowledge.load("causes"), knowledge.load("programs")])
    used = {name for group in re.findall(r'"when": \[(.*?)\]', text) for name in re.findall(r"\w+", group)}
    assert used <= {"override", "windows", "both_kinds"}.union(*map(knowledge.traits, TARGETS.values()))
    assert set(re.findall(r"\{([a-z_]+)\}", text)) == {
        "gpu",
        "donor",
        "override",
        "bad_override",
        "bad_because",
    }


def test_real_logs(run):
    for row in map(json.loads, shared_data("error-logs.jsonl").read_text().splitlines()):
        gpu = row["gfx"].partition("+gfx")[0]
        for options in (["--gpu", gpu], []):
            causes = run(row["log"], "--json", *options).json["causes"]
            kinds = [each["kind"] for each in causes]
            assert len(kinds) <= 3
            assert SAME_KIND.get(row["symptom_kind"], row["symptom_kind"]) in kinds, row["log"]
            assert_safe(" ".join(each["fix"] for each in causes), lookup(gpu))


@pytest.mark.parametrize(
    ("gpu", "safe", "wrong"),
    [("RX 6700 XT", "10.3.0", "11.0.0"), ("780M", "11.0.2", "11.0.0"), ("RX 5700 XT", None, "10.3.0")],
)
def test_the_fix_is_for_this_gpu_and_the_popular_mistake_is_named(run, gpu, safe, wrong):
    first = run("hipErrorNoBinaryForGpu", "--gpu", gpu, "--json").json["causes"][0]
    assert re.findall(r"VERSION=([\d.]+\d)", first["fix"]) == [safe] * bool(safe)
    assert f"VERSION={wrong}" in first["avoid"]


@pytest.mark.parametrize(
    ("more", "gpu"),
    [
        (", gfx1153", "gfx1153"),
        (", gfx1152", "gfx1152"),
        ("", None),
        (", gfx1152\nHSA_OVERRIDE_GFX_VERSION=11.5.2", None),
    ],
)
def test_a_product_with_two_chips_is_told_apart_by_the_chips_name(run, more, gpu):
    assert (
        run(f"hipErrorNoBinaryForGpu\nDevice 0: AMD Radeon 840M Graphics{more}", "--json").json["gpu"] == gpu
    )


def test_no_override_is_suggested_on_windows_or_for_a_chip_that_may_be_disguised(run):
    log = "rocBLAS error: Cannot read {}TensileLibrary.dat: for GPU arch : gfx1031"
    assert "VERSION=10.3.0" in run(log.format("/x/"), "--json").json["causes"][0]["fix"]
    assert "VERSION=" not in run(log.format("C:\\x\\"), "--json").json["causes"][0]["fix"]
    assert run("HSA_OVERRIDE_GFX_VERSION=10.3.1\n" + log.format("/x/"), "--json").json["gpu"] is None


@pytest.mark.parametrize(
    "log",
    [
        "",
        b"\xff\x00\x01binary",
        "Segmentation fault (core dumped)",
        "ModuleNotFoundError: No module named 'torch'",
        "a.c:1:10: fatal error: 'stdio.h' file not found",
        "terminate called after throwing an instance of 'std::invalid_argument'\n  what():  stoi",
        "NVIDIA GeForce RTX 5090 with sm_120\nCUDA error: no kernel image is available for execution",
        "ggml_cuda_init: found 1 ROCm devices:\n  Device 0: AMD Radeon RX 6700 XT, gfx1031 (0x1031)",
    ],
)
def test_an_unknown_log_gets_no_guess(run, log):
    assert (run(log, "--json").json["causes"], run(log).status) == ([], 1)
    assert "not recognised" in run(log).out


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" device", "\r\n  device").encode(),
        lambda text: text.replace("invalid", "\x1b[1;31minvalid\x1b[0m").replace(" ", "\xa0").encode(),
    ],
)
def test_a_log_as_people_save_it(run, saved):
    assert (
        run(saved("HIP error: invalid device function\n"), "--json").json["causes"][0]["kind"]
        == "no_binary_for_gpu"
    )


def test_brackets_and_escape_codes_stay_text(run):
    out = run("[/bold] [red]hipErrorNoBinaryForGpu \x1b]0;title\x07\x1b[2J").out
    assert "[/bold] [red]hipErrorNoBinaryForGpu \\x1b]0;title\\x07\\x1b[2J" in out
    assert "\x1b" not in out


def test_a_long_line_is_cut_around_the_evidence(run):
    evidence = run("x" * 99_999 + " hipErrorNoBinaryForGpu " + "y" * 99_999, "--json").json["causes"][0][
        "evidence"
    ]
    assert ("hipErrorNoBinaryForGpu" in evidence, len(evidence) < 400) == (True, True)


def test_bad_usage(run, tmp_path):
    assert (
        run("", tmp_path / "absent").status
        == run("", tmp_path).status
        == run("", "--gpu", "gfx1").status
        == 2
    )
