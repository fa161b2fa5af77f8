"""What `anygfx fix` finds that a program loads."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from enable.fix.fixing import app, executable, needing_rocblas, opening, rocblas
from enable.samples import bundle, kpack, kpack_user, library, linux_only, tensile, tree
from stacks import STACK_NAMES, stack

from anygfx.enable.fix.machine import Machine
from anygfx.enable.fix.program import find_program
from anygfx.enable.fix.shell_scripts import started_by
from anygfx.enable.port.rocblas import tensile_folder_of

pytestmark = linux_only

RUNPATH = ("-rpath", "$ORIGIN/../runpath")
RPATH = ("--disable-new-dtags", "-rpath", "${ORIGIN}/../rpath")


def loaded(computer, program):
    files = find_program(str(program), computer.machine).files
    return {path.relative_to(computer.root).as_posix(): file for path, file in files.items()}


def ported(computer, program):
    plan = computer.plan(program)
    return sorted(
        Path(path).relative_to(computer.root).as_posix() for path in plan["in_place"] + plan["copied"]
    )


@pytest.mark.parametrize("link", [RUNPATH, RPATH])
@pytest.mark.parametrize("with_variable", [False, True])
def test_the_search_agrees_with_the_real_loader(computer, link, with_variable):
    """An RPATH comes before the variable and serves a library's libraries too. A RUNPATH does neither."""
    pair = {"libsample.so.1": needing_rocblas(), "librocblas.so.4": library()}
    files = {f"{place}/{name}": pair[name] for place in ("rpath", "runpath", "variable") for name in pair}
    folder = computer.install("app", files | {"bin/app": executable(needs=("libsample.so.1",), link=link)})
    computer.environment = {"LD_LIBRARY_PATH": str(folder / "variable")} if with_variable else {}
    loader = re.search(r"/\S+/ld-linux\S+", Path("/proc/self/maps").read_text())
    if loader is None:
        pytest.skip("needs glibc's loader")
    tracing = computer.environment | {"LD_TRACE_LOADED_OBJECTS": "1"}
    listed = subprocess.run(
        [loader[0], folder / "bin/app"], env=tracing, capture_output=True, text=True
    ).stdout
    program = find_program(str(folder / "bin/app"), computer.machine)
    theirs = {Path(path).resolve() for path in re.findall(r"lib\S+ => (/.*) \(", listed)}
    assert theirs
    assert set(program.files) - {folder / "bin/app"} == theirs
    assert [missing.name for missing in program.missing] == re.findall(r"(\S+) => not found", listed)
    assert {program.files[path].is_pinned for path in theirs} == {link is RPATH}


@pytest.mark.parametrize(
    ("folder", "variable"),
    [
        ("usr/lib/x86_64-linux-gnu", None),
        ("configured", None),
        ("opt/rocm/lib", None),
        ("app/lib64", None),
        ("sdk/lib", "ROCM_PATH"),
        ("sdk/lib", "ROCM_HOME"),
    ],
)
def test_the_other_places_of_a_library(computer, folder, variable):
    configuration = {"etc/ld.so.conf": b"include ld.so.conf.d/*.conf\n"}
    configuration["etc/ld.so.conf.d/rocm.conf"] = b"# ROCm\r\n/configured \r\ninclude /etc/ld.so.conf\n"
    computer.install("", rocblas("gfx1030", folder=folder) | configuration | {"app/bin/app": app()})
    computer.environment = {variable: str(computer.root / "sdk")} if variable else {}
    assert ported(computer, "app/bin/app") == [f"{folder}/librocblas.so.4.4", f"{folder}/rocblas/library"]


def test_an_unpacked_system_serves_its_own_programs(computer):
    """With llama.cpp as Debian packs it: an absolute RUNPATH, and backends in a folder built into ggml."""
    libraries = "usr/lib/x86_64-linux-gnu"
    system = rocblas("gfx1030", folder=libraries) | {
        "usr/bin/llama-cli": executable(needs=("libimpl.so",), link=("-rpath", f"/{libraries}/llama")),
        f"{libraries}/ld-linux-x86-64.so.2": library(),
        f"{libraries}/llama/libimpl.so": library(needs=("libggml.so.0",)),
        f"{libraries}/libggml.so.0": library(extra=opening(f"/{libraries}/ggml/b")),
        f"{libraries}/ggml/backends0/libggml-hip.so": needing_rocblas(bundle("gfx1030")),
    }
    computer.install("", system)
    computer.install("stack", system)
    names = ["ggml/backends0/libggml-hip.so", "librocblas.so.4.4", "rocblas/library"]
    assert ported(computer, "stack/usr/bin/llama-cli") == [f"stack/{libraries}/{name}" for name in names]
    assert ported(computer, "usr/bin/llama-cli") == [f"{libraries}/{name}" for name in names]


def test_libraries_named_in_strings(computer):
    program = executable(extra=opening("librocblas.so.4", "plugins/gpu.so", "libabsent.so"))
    files = {"app": program, "plugins/gpu.so": library(bundle("gfx1030")), "unused.so": library()}
    computer.install("app", files | rocblas("gfx1030"))
    found = loaded(computer, "app/app")
    assert set(found) == {"app/app", "app/plugins/gpu.so", "app/lib/librocblas.so.4.4"}
    assert found["app/plugins/gpu.so"].is_pinned
    assert computer.plan("app/app")["missing"] == []


def test_a_missing_library_is_said_and_stops_the_fix_if_it_has_kernels(computer):
    computer.install("app", {"app": executable(bundle("gfx1030"), needs=("librocblas.so.4", "libother.so"))})
    before, done = computer.state(), computer.fix("app/app", "--yes")
    assert "librocblas.so.4, which app needs, can't be found" in done.out
    assert "libother.so, which app needs" in done.out
    assert (done.status, computer.state()) == (1, before)
    computer.install("app", rocblas("gfx1030"))
    done = computer.fix("app/app", "--yes")
    assert (done.status, "libother.so, which app needs" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("folder", "layout"),
    [("rocblas/library", "lazy"), ("rocblas/library", "subfolders"), ("rocblas/4.4.1/library", "whole")],
)
def test_rocblas_brings_its_kernel_folder(tmp_path, folder, layout):
    files = {"lib/librocblas.so.4": library(), "other/librocblas.so": "../lib/librocblas.so.4"}
    tree(tmp_path, files | tensile("gfx1030", folder=f"lib/{folder}", layout=layout))
    for name in files:
        assert tensile_folder_of(tmp_path / name, {}) == (tmp_path / "lib" / folder).resolve()
    assert tensile_folder_of(tmp_path / name, {"ROCBLAS_TENSILE_LIBPATH": str(tmp_path)}) is None


def test_each_of_two_releases_has_its_own_kernel_folder(tmp_path):
    for release in ("4.4.1", "5"):
        tree(tmp_path, tensile("gfx1030", folder=f"rocblas/{release}/library"))
        tree(tmp_path, {f"librocblas.so.{release}": f"\0/rocblas/{release}/library\0".encode()})
    for release in ("4.4.1", "5"):
        assert tensile_folder_of(tmp_path / f"librocblas.so.{release}", {}).parent.name == release


def test_kpack_archives_are_found_and_restored(computer):
    files = {"bin/app": executable(needs=("libsample.so.1",))}
    files["lib/libsample.so.1"] = kpack_user("../.kpack/blas_@GFXARCH@.kpack")
    folder = computer.install("app", files | {".kpack/blas_gfx1030.kpack": kpack({"unit": ["gfx1030"]})})
    before = computer.state()
    assert computer.fix("app/bin/app", "--yes").status == 0
    assert (folder / ".kpack/blas_gfx1031.kpack").exists()
    assert (computer.fix("app/bin/app", "--undo").status, computer.state()) == (0, before)


@pytest.mark.parametrize("marker", ["pyvenv.cfg", "conda-meta/history"])
@pytest.mark.parametrize("name", ["env", "env/bin/python", "env/bin/tool", "start.sh"])
def test_a_python_environment_by_each_of_its_names(computer, marker, name):
    site = "env/lib/python3.12/site-packages"
    files = {
        f"env/{marker}": b"home = /nowhere/bin\n",
        "env/bin/python": sys.executable,
        "env/bin/tool": f"#!{computer.root}/env/bin/python\nimport gpu\n".encode(),
        "start.sh": b"#!/bin/bash\nsource env/bin/activate\npython -m gpu\n",
        "env/bin/activate": b"",
        f"{site}/gpu/core.cpython-312.so": needing_rocblas(bundle("gfx1030")),
        f"{site}/editable.pth": f"import os\n{computer.root}/checkout\n".encode(),
        "checkout/mine/kernels.so": library(bundle("gfx1030")),
        f"{site}/unrelated/tests/damaged.co": b"no code object",
        f"{site}/unrelated/fast.so": library(needs=("libother.so",)),
    }
    computer.install("", files | rocblas("gfx1030", folder="opt/rocm/lib"))
    system = ["opt/rocm/lib/librocblas.so.4.4", "opt/rocm/lib/rocblas/library"]
    assert ported(computer, name) == ["checkout/mine/kernels.so", f"{site}/gpu/core.cpython-312.so", *system]
    assert computer.plan(name)["missing"] == []


def test_a_python_script_names_a_library_for_ctypes(computer):
    script = b"import ctypes\nblas = ctypes.CDLL('librocblas.so.4')\n"
    computer.install("", {"gemm.py": script} | rocblas("gfx1030", folder="opt/rocm/lib"))
    assert "opt/rocm/lib/librocblas.so.4.4" in ported(computer, "gemm.py")


@pytest.mark.parametrize(
    "finding",
    [
        'here=$(dirname "$0")',
        'here="$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" >/dev/null 2>&1 && pwd)"',
        'self=$(readlink -f "$0"); here=${self%/*}',
        'here=${APP_HOME:-`dirname "$0"`}  # it\'s a default',
        'cd "$(dirname "$0")" || exit 1\nhere=$PWD',
    ],
)
def test_a_launcher_is_read_as_the_shell_runs_it(tmp_path, finding):
    text = f"""#!/bin/bash
        {finding}
        if true; then export LD_LIBRARY_PATH="$here/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"; fi
        MODE=fast exec "$here"/bin/app \\
            --flag "$@"
    """
    files = {"start": text.encode(), "bin/app": b'#!/bin/sh\necho "$0"; echo "$LD_LIBRARY_PATH"\n'}
    folder = tree(tmp_path.resolve() / "my app", files)
    (folder / "bin/app").chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": "/before"}
    really = subprocess.check_output(["bash", folder / "start"], env=environment, text=True).splitlines()
    last = started_by(folder / "start", text, environment)[-1]
    assert [str(last.program), last.environment["LD_LIBRARY_PATH"]] == really


def test_a_launchers_own_library_path_is_followed(computer):
    script = b'#!/bin/sh\nd=$(dirname "$0")\nLD_LIBRARY_PATH=$d/private exec "$d/app"\n'
    computer.install("usr/share/app", {"start": script, "app": app()} | rocblas("gfx1030", folder="private"))
    plan = computer.plan("usr/share/app/start")
    assert ([Path(path).name for path in plan["in_place"]], plan["copied"]) == (
        ["librocblas.so.4.4", "library"],
        [],
    )


@pytest.mark.parametrize("text", [b'exec "$1"', b'exec "$0"', b"x=$(" * 500, b"echo '\xff\0 ${ `"])
def test_a_launcher_that_tells_nothing(computer, text):
    computer.install("", {"start": b"#!/bin/sh\n" + text})
    done = computer.fix("./start", "--yes")
    assert (done.status, "name that one" in done.out) == (1, True)


@pytest.mark.parametrize("name", STACK_NAMES)
def test_a_stock_program_leads_to_its_stacks_rocblas_and_kernels(name):
    stock = stack(name)
    bench = next(stock.root.glob("usr/libexec/**/rocblas-bench"))
    program = find_program(str(bench), Machine({}, []))
    (blas,) = {path.resolve() for path in stock.library_folder.glob("librocblas.so.*")}
    assert (program.tensile_folders, program.missing) == ({blas: stock.tensile_folder.resolve()}, [])
    assert all(path.is_relative_to(stock.root.resolve()) for path in program.files)
