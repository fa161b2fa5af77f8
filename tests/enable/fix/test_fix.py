"""`anygfx fix`: its routes, its question, and what it leaves on the disk."""

import errno
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import anygfx
from enable.fix.fixing import app, executable, needing_rocblas, ollama, rocblas
from enable.port.hosts import ASKING, HIP
from enable.samples import (
    GREEDY,
    PLAIN,
    bundle,
    code,
    compressed,
    dll,
    library,
    linux_only,
    package,
    tensile,
    tree,
)

from anygfx.enable.fix import record
from anygfx.enable.port import miopen
from anygfx.targets import TARGETS

pytestmark = linux_only

APP = "app/bin/app"
UNIT = "[Service]\nExecStart={}/usr/local/bin/ollama serve\nUser=ollama\nEnvironment={}\n"
BATCH_NORM = """
#ifndef MIOPEN_USE_AMDGCN
#if defined(__AMDGCN__) && \\
    !((defined(MIO_BN_GFX103X) && MIO_BN_GFX103X) || (defined(MIO_BN_GFX110X) && MIO_BN_GFX110X))
#define MIOPEN_USE_AMDGCN 1
#endif
#endif
enum class architecture { unknown, gfx103x, gfx110x } constexpr chip = architecture::unknown;
#ifdef __AMDGCN__
    static constexpr bool use_amdgnc =
        !(chip == architecture::gfx103x || chip == architecture::gfx110x);
#else
    static constexpr bool use_amdgnc = false;
#endif
extern "C" __global__ void sum() {
#if !MIOPEN_USE_AMDGCN
    if constexpr (use_amdgnc)
#endif
        asm volatile("v_add_f32 v0 v0 v0 row_bcast:15 row_mask:0xa");
}
"""


def own_app(computer, *chips):
    return computer.install("app", {"bin/app": app()} | rocblas(*chips or ["gfx1030"]))


def systems_app(computer):
    return computer.install("usr", {"bin/app": app()} | rocblas("gfx1030"))


def verdict(path, gpu="gfx1031"):
    return anygfx("check", path, "--gpu", gpu, "--json").json["verdict"]


def fixes():
    return list(record.fixes_folder().glob("*"))


def test_fix_again_upgrade_and_undo(computer):
    folder = own_app(computer)
    done = computer.fix(APP, "--yes")
    assert (done.status, verdict(folder)) == (0, "native")
    assert "Start it as you did before." in done.out
    fixed, again = computer.state(), computer.fix(APP)
    assert (again.status, computer.state()) == (0, fixed)
    assert "nothing to change" in again.out
    shutil.rmtree(folder)
    own_app(computer, "gfx1030", "gfx1100")
    upgraded = computer.state()
    assert (computer.fix(APP, "--yes").status, verdict(folder)) == (0, "native")
    assert (computer.fix(folder / "bin/app", "--undo").status, computer.state(), fixes()) == (0, upgraded, [])
    assert computer.fix(APP, "--undo").out == "There is no fix to undo.\n"


def test_an_upgrade_that_replaces_files_one_by_one(computer):
    """A package manager leaves the files that the port added, which are then of the old release."""
    folder = own_app(computer)
    computer.fix(APP, "--yes")
    newer = rocblas("gfx1030", "gfx1100") | {
        "lib/rocblas/library/Kernels.so-000-gfx1030.hsaco": code("gfx1030", GREEDY)
    }
    for name in newer:
        (folder / name).unlink(missing_ok=True)
    upgraded = computer.install("expected", newer | {"bin/app": app()})
    computer.install("app", newer)
    assert (computer.fix(APP, "--yes").status, verdict(folder)) == (0, "native")
    assert b"greedy" in (folder / "lib/rocblas/library/Kernels.so-000-gfx1031.hsaco").read_bytes()
    computer.fix(APP, "--undo")
    assert all((folder / name).read_bytes() == (upgraded / name).read_bytes() for name in newer)
    assert not list(folder.rglob("*gfx1031*"))


@pytest.mark.parametrize(("options", "status"), [((), 1), (("--dry-run",), 0)])
def test_nothing_changes_without_consent(computer, options, status):
    folder = own_app(computer)
    before, done = computer.state(), computer.fix(APP, *options)
    assert (done.status, computer.state(), fixes()) == (status, before, [])
    assert f"{folder}/lib/librocblas.so.4.4" in done.out
    assert "Nothing was changed" in done.out


@pytest.mark.parametrize(
    ("typed", "agreed"), [(b"what\nY\n", True), (b"\n", False), (b"no\n", False), (b"\4", False)]
)
def test_the_question_on_a_terminal(computer, monkeypatch, typed, agreed):
    folder, (keyboard, terminal) = own_app(computer), os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        keys.write(typed)
        done = computer.fix(APP, "--json")
    assert done.err.index("Plan:") < done.err.index("Go ahead? [y/N]")
    expected = (0, True, "native") if agreed else (1, False, "portable")
    assert (done.status, done.json["changed"], verdict(folder)) == expected


def test_a_folder_that_the_loader_cannot_search_is_refused_with_its_remedy(computer, tmp_path, monkeypatch):
    systems_app(computer)
    monkeypatch.setenv("ANYGFX_FIX_DIR", str(tmp_path / "a:b"))
    done = computer.fix("usr/bin/app", "--yes")
    assert (done.status, fixes()) == (2, [])
    assert done.err.endswith("with ':' in it: set ANYGFX_FIX_DIR to another folder\n")


def test_the_systems_files_are_copied_and_a_launcher_loads_the_copies(computer):
    folder = systems_app(computer)
    before, done = computer.state(), computer.fix("usr/bin/app", "--yes", "--json").json
    assert (computer.state(), shlex.split(done["start"])) == (
        before,
        [done["launcher"], str(folder / "bin/app")],
    )
    probe = (
        "import ctypes, os; ctypes.CDLL('librocblas.so.4'); print(os.environ['ROCBLAS_TENSILE_LIBPATH'])\n"
    )
    probe += "print(next(line for line in open('/proc/self/maps') if 'rocblas' in line).split(None, 5)[5])"
    command = [done["launcher"], sys.executable, "-c", probe]
    kernels, blas = subprocess.check_output(command, text=True).strip().splitlines()
    assert verdict(kernels) == verdict(blas) == "native"
    computer.environment = {"LD_LIBRARY_PATH": str(Path(blas).parent), "ROCBLAS_TENSILE_LIBPATH": kernels}
    again = computer.fix("usr/bin/app", "--json")  # even from a shell that the launcher started
    assert (again.status, again.json["changed"], again.json["start"]) == (0, False, done["start"])

    (folder / "lib/librocblas.so.4.4").write_bytes(rocblas("gfx1030", "gfx1100")["lib/librocblas.so.4.4"])
    stale = subprocess.run(command, capture_output=True, text=True)
    assert (stale.returncode, "anygfx fix" in stale.stderr) == (1, True)
    assert computer.fix("usr/bin/app", "--yes", "--json").json["changed"]
    subprocess.run([done["launcher"], "true"], check=True)
    (folder / "bin/app").unlink()
    assert (computer.fix("usr/bin/app", "--undo").status, fixes()) == (0, [])


def test_under_sudo_nothing_goes_to_roots_own_folder(computer):
    computer.environment, _ = {"SUDO_USER": "me"}, systems_app(computer)
    plan = computer.plan("usr/bin/app")
    assert (len(plan["in_place"]), plan["launcher"]) == (2, None)


def test_a_stale_tensile_variable_is_unset(computer):
    computer.environment, folder = {"ROCBLAS_TENSILE_LIBPATH": "/gone"}, own_app(computer, "gfx1031")
    assert computer.plan(APP)["start"] == f"env -u ROCBLAS_TENSILE_LIBPATH {folder}/bin/app"


def test_a_folder_here_comes_before_a_command_of_its_name(computer):
    computer.install("usr/local/bin", {"app": executable()})
    folder = own_app(computer)
    assert computer.plan("app")["program"] == str(folder)


def test_ollama_without_its_rocm_libraries(computer):
    computer.install("usr", {name: file for name, file in ollama("gfx1030").items() if "rocm" not in name})
    plan = computer.plan("ollama")
    assert ("ollama-linux-amd64-rocm" in plan["obstacles"][0], plan["route"]) == (True, "vulkan")


def test_an_environment_is_ported_in_place_and_the_system_beside_it_is_not(computer):
    site = "env/lib/python3.12/site-packages"
    computer.install(site, package({"gpu/core.so": needing_rocblas(bundle("gfx1030"))}))
    computer.install("", {"env/pyvenv.cfg": b"home = /nowhere"} | rocblas("gfx1030", folder="opt/rocm/lib"))
    before, done = computer.state(), computer.fix("env", "--yes", "--json").json
    changed = {name for name, content in before.items() if computer.state()[name] != content}
    assert changed == {f"{site}/gpu/core.so", f"{site}/sample-1.dist-info/RECORD"}
    assert done["start"].endswith("/env/bin/python")
    assert (computer.fix("env", "--undo").status, computer.state(), fixes()) == (0, before, [])


def test_a_plugin_whose_rocm_is_not_found_is_not_called_fixed(computer):
    computer.install("app", {"gpu.so": needing_rocblas(bundle("gfx1030"))})
    for _ in range(2):
        done = computer.fix("app", "--yes")
        assert (done.status, "its ROCm wasn't found" in done.out) == (1, True)


def test_a_port_without_its_host_half_is_repaired(computer):
    """As release 0.1.0 made them."""
    asking = library(bundle("gfx1030"), needs=(HIP,), extra=ASKING)
    folder, before = computer.install("app", {"gpu.so": asking}), computer.state()
    anygfx("port", folder, "--gpu", "gfx1031", "--in-place", "--device-only")
    assert "`fix` didn't make" in computer.fix("app", "--undo").out
    done = computer.fix("app", "--yes")
    assert (done.status, "may compute wrongly" in done.out, verdict(folder)) == (0, True, "native")
    assert (computer.fix("app", "--undo").status, computer.state()) == (0, before)


def test_ollama_for_windows(computer):
    files = {"ollama.exe": dll(), "lib/ollama/rocm/ggml-hip.dll": dll(bundle("gfx1030"))}
    files |= {"lib/ollama/rocm/rocblas.dll": dll(bundle("gfx1030"))}
    folder = computer.install("Ollama", files | tensile("gfx1030", folder="lib/ollama/rocm/rocblas/library"))
    assert (computer.fix(folder / "ollama.exe", "--yes").status, verdict(folder)) == (0, "native")


def test_a_record_of_version_1_is_undone(computer):
    folder = own_app(computer)
    before = computer.state()
    anygfx("port", folder, "--gpu", "gfx1031", "--in-place")
    fields = {"version": 1, "names": [str(folder)], "in_place": [str(folder / "lib")]}
    stored = json.dumps(fields | {"blocked_kernels": [], "copies": {}})
    tree(record.fixes_folder(), {"app-00000000/record.json": stored.encode()})
    assert (computer.fix(folder, "--undo").status, computer.state(), fixes()) == (0, before, [])


def test_a_file_behind_a_link_is_ported_where_it_is(computer):
    computer.install("", {"store/gpu.so": library(bundle("gfx1030")), "app/gpu.so": "../store/gpu.so"})
    before = computer.state()
    assert computer.fix("app", "--yes", "--json").json["in_place"] == [str(computer.root / "store/gpu.so")]
    assert (computer.fix("app", "--undo").status, computer.state()) == (0, before)


def test_ollama_finds_what_it_looks_for(computer):
    folder = computer.install("usr/local", ollama("gfx1030", "gfx1102"))
    computer.chips, computer.environment = ["gfx1103"], {"ROCBLAS_TENSILE_LIBPATH": "/elsewhere"}
    done = computer.fix("ollama", "--yes", "--json").json
    assert (done["route"], done["start"]) == (
        "port",
        "env -u ROCBLAS_TENSILE_LIBPATH OLLAMA_IGPU_ENABLE=1 ollama serve",
    )
    assert list(
        folder.glob("lib/ollama/*/rocblas/library/TensileLibrary_lazy_gfx1103.dat")
    )  # discover/amd.go
    assert verdict(folder / "lib/ollama", "gfx1103") == "native"


def test_ollama_as_a_service_that_only_root_may_change(computer):
    folder = computer.install("usr/local", ollama("gfx1030", "gfx1102"))
    unit = UNIT.format(computer.root, '"PATH=/bin" "HSA_OVERRIDE_GFX_VERSION=11.0.0"')
    computer.install("etc/systemd/system", {"ollama.service": unit.encode()})
    computer.chips, computer.locked = ["gfx1103"], [folder]
    before, done = computer.state(), computer.fix("ollama", "--yes", "--json")
    assert (done.status, computer.state(), fixes()) == (1, before, [])
    as_root, *for_systemd = done.json["commands"]
    words = shlex.split(as_root)
    assert words[:4] == ["sudo", sys.executable, "-m", "anygfx"]
    assert "HSA_OVERRIDE_GFX_VERSION=11.0.2" in done.json["advice"][0]

    computer.locked = []
    assert anygfx(*words[4:], "--yes").status == 0
    stand_ins = 'sudo() { "$@"; }; systemctl() { echo "$@" >&2; }'
    ran = subprocess.run(["sh", "-ec", "\n".join([stand_ins, *for_systemd])], capture_output=True, text=True)
    assert ran.stderr.splitlines() == ["daemon-reload", "restart ollama"]
    assert ran.stdout.splitlines()[1:] == [
        "UnsetEnvironment=HSA_OVERRIDE_GFX_VERSION",
        'Environment="OLLAMA_IGPU_ENABLE=1"',
    ]
    assert computer.plan("ollama")["commands"] == []
    assert "anygfx.conf" in computer.fix("ollama", "--undo", "--json").json["commands"][0]


def test_undo_of_what_root_did_names_the_command(computer):
    folder = computer.install("usr/local", ollama("gfx1030"))
    computer.fix("ollama", "--yes")
    shutil.rmtree(record.fixes_folder())
    computer.locked = [folder]
    done = computer.fix("ollama", "--undo", "--json")
    assert (done.status, shlex.split(done.json["commands"][0])[-2:]) == (
        1,
        [str(folder / "bin/ollama"), "--undo"],
    )


def test_vulkan_where_no_donor_is_safe(computer):
    computer.install("usr/local", ollama("gfx1030"))
    before, done = computer.state(), computer.fix("ollama", "--gpu", "gfx1010", "--yes", "--json")
    assert (done.status, done.json["route"], computer.state()) == (1, "vulkan", before)
    assert done.json["start"] == "OLLAMA_VULKAN=1 ollama serve"


def test_one_file_that_cannot_be_ported_stops_all(computer):
    computer.install("app", rocblas("gfx1030") | {"libother.so": library(bundle("gfx1100"))})
    before, done = computer.state(), computer.fix("app", "--yes", "--json")
    assert (done.status, done.json["route"], computer.state()) == (1, "native_build", before)
    assert "libother.so" in done.json["obstacles"][0]


@pytest.mark.parametrize(
    ("chips", "donor", "variables"),
    [
        (["gfx1031"], "gfx1030", {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}),
        (["gfx1030", "gfx1031"], "gfx1030", {"HSA_OVERRIDE_GFX_VERSION_2": "10.3.0"}),
        (["gfx1103"], "gfx1100", {}),
        (["gfx1010"], "gfx1030", {}),
    ],
)
def test_an_override_only_where_it_is_safe(computer, chips, donor, variables):
    """Code in a plain array can't be ported."""
    computer.chips = chips
    computer.install("app", {"libembedded.so": library() + code(donor)})
    done = computer.fix("app", "--json")
    assert (done.json["variables"], done.json["route"] == "override") == (variables, bool(variables))
    assert done.status == (0 if variables else 1)


def test_gemm_kernels_are_built_where_only_they_lack(computer, monkeypatch):
    files = {"bin/app": app(), "lib/librocblas.so.4": library(bundle("gfx1030"), soname="librocblas.so.4")}
    computer.install("app", files | tensile("gfx906", folder="lib/rocblas/library"))
    before, plan = computer.state(), computer.plan(APP)
    assert (plan["route"], len(plan["in_place"])) == ("tensile_create", 1)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))  # so the build fails
    done = computer.fix(APP, "--yes")
    assert (done.status, computer.state(), fixes()) == (2, before, [])

    # The real build takes minutes. This one keeps its arguments, of which the last is its folder.
    builder = b'#!/bin/sh\nfor out; do :; done\nmkdir -p "$out/library"\necho "$@" > "$out/library/words"\n'
    monkeypatch.setattr(sys, "executable", str(computer.install("tools", {"build": builder}) / "build"))
    launcher = computer.fix(APP, "--yes", "--json").json["launcher"]
    words = subprocess.check_output([launcher, "sh", "-c", 'cat "$ROCBLAS_TENSILE_LIBPATH/words"'], text=True)
    assert f"tensile create --architecture gfx1031 --rocblas {plan['in_place'][0]}" in words
    assert not computer.fix(APP, "--yes", "--json").json["changed"]


def test_kernels_that_cannot_be_ported_are_named_each_time(computer):
    computer.install("app", {"libgpu.so": library(bundle("gfx1100", source=PLAIN + GREEDY))})
    for _ in range(2):
        done = computer.fix("app", "--gpu", "gfx1103", "--yes", "--json")
        assert (done.status, [kernel["name"] for kernel in done.json["blocked_kernels"]]) == (0, ["greedy"])
        assert "greedy needs" in done.err


@pytest.mark.parametrize(
    ("chips", "options", "gpus", "visible"),
    [
        (["gfx90c", "gfx1031"], (), ["gfx1031"], "1"),
        (["gfx1031", "gfx1032", "gfx1031"], (), ["gfx1031", "gfx1032"], None),
        (["gfx1100", "gfx1036"], ("--gpu", "gfx1036"), ["gfx1036"], "1"),
        (["gfx1035"], (), ["gfx1035"], None),
    ],
)
def test_several_gpus(computer, chips, options, gpus, visible):
    computer.chips, folder = chips, own_app(computer)
    done = computer.fix(APP, *options, "--yes", "--json").json
    assert (done["gpus"], done["variables"].get("HIP_VISIBLE_DEVICES")) == (gpus, visible)
    assert {verdict(folder, gpu) for gpu in gpus} == {"native"}


def test_another_gpus_override_stays(computer):
    computer.chips, _ = ["gfx1031", "gfx1036"], own_app(computer)
    computer.environment = dict.fromkeys(
        ["HSA_OVERRIDE_GFX_VERSION_1", "HSA_OVERRIDE_GFX_VERSION_2"], "10.3.0"
    )
    assert computer.plan(APP)["variables"] == {"HSA_OVERRIDE_GFX_VERSION_1": None, "HIP_VISIBLE_DEVICES": "0"}


def test_the_line_sets_and_unsets_variables(computer):
    files = {"libgpu.so": library(compressed(bundle("gfx1030")), needs=("libamdhip64.so.6",))}
    computer.install("app", files)
    computer.install("usr/lib/x86_64-linux-gnu", {"libamdhip64.so.6": library()})
    computer.environment = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}
    assert computer.plan("app")["start"] == "env -u HSA_OVERRIDE_GFX_VERSION AMD_COMGR_CACHE=0 COMMAND"


@pytest.mark.parametrize("is_ported", [False, True])
def test_miopens_batch_norm_compiles_after_a_fix(computer, is_ported):
    source = f"const char source[] = {json.dumps(BATCH_NORM)};"
    bundles = [bundle("gfx1010")] if is_ported else []
    folder = computer.install("app", {"libMIOpen.so.1": library(*bundles, extra=source)} | rocblas("gfx1012"))
    path = folder / "libMIOpen.so.1"
    exposed = [
        chip
        for chip in ("gfx906", "gfx1012", "gfx1031", "gfx1103", "gfx1151")
        if miopen.cannot_build_batch_norm(path, TARGETS[chip])
    ]
    assert exposed == ["gfx1012", "gfx1151"]
    assert "will fail to compile" in anygfx("check", path, "--gpu", "gfx1012").out
    assert computer.fix("app", "--gpu", "gfx1012", "--yes").status == 0
    assert "will fail to compile" not in anygfx("check", path, "--gpu", "gfx1012").out
    assert verdict(folder, "gfx1012") == "native"
    mended = path.read_bytes().partition(b"#ifndef MIOPEN")[2].partition(b"\0")[0].decode()
    assert code("gfx1012", f"#ifndef MIOPEN{mended}")
    assert code("gfx906", f"#ifndef MIOPEN{mended}\nstatic_assert(MIOPEN_USE_AMDGCN && use_amdgnc);")


def test_a_failure_half_way_leaves_what_undo_restores(computer, monkeypatch):
    """In two folders and the copies, so that some may be done and others not."""
    computer.install("usr", rocblas("gfx1030", layout="whole"))
    files = {"app/gpu.so": needing_rocblas(bundle("gfx1030")), "app/linked.so": "../store/linked.so"}
    computer.install("", files | {"store/linked.so": library(bundle("gfx1030"))})
    before, replace, left = computer.state(), os.replace, 0

    def failing(*paths):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(errno.EIO, "Input/output error")
        replace(*paths)

    for allowed in range(0, 100, 2):
        left = allowed
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            status = computer.fix("app", "--yes").status
        assert (computer.fix("app", "--undo").status, computer.state(), fixes()) == (0, before, [])
        if status == 0:
            break
    assert 5 < allowed < 98


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent"], "there is no program 'absent' on PATH"),
        ([""], "there is no program ''"),
        (["notes.txt"], "not a program"),
        (["loop"], "symbolic links"),
        ([APP, "--dry-run", "--yes"], "--dry-run"),
        ([APP, "--gpu", "voodoo"], "voodoo"),
        (["cut"], "can't be read"),
    ],
)
def test_bad_input(computer, words, message):
    own_app(computer)
    files = {"notes.txt": b"words", "loop": "loop", "cut/libgpu.so": library(bundle("gfx1030"))[:5000]}
    computer.install("", files)
    done = computer.fix(*words)
    assert (done.status, message in done.out + done.err) == (2, True), done


def test_no_gpu(computer):
    computer.chips, _ = [], own_app(computer)
    done = computer.fix(APP)
    assert (done.status, "--gpu" in done.err) == (2, True)


@pytest.mark.parametrize("content", [b'{"version": 2}', b"[]", b'{"version": 1, "in_place": [3]}', b"\xff"])
def test_a_record_that_cannot_be_read_is_kept(computer, content):
    own_app(computer)
    computer.fix(APP, "--yes")
    (path,) = Path(record.fixes_folder()).glob("*/record.json")
    path.write_bytes(content)
    fixed, done = computer.state(), computer.fix(APP, "--undo")
    assert (done.status, str(path) in done.err, computer.state()) == (2, True, fixed)
