"""After a port, host code chooses for the chip that the device code was built for."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest
from command_line import anygfx
from enable.port import hosts
from enable.port.hosts import ASKER, ASKING, GFX90C, GFX1030, GFX1031, GFX1150, HIP, asker, called
from enable.samples import bundle, code, host_source, kpack, linux_only, rocm, snapshot, tree
from stacks import run_on, stack

from anygfx.targets import TARGETS

pytestmark = linux_only

NAMES = "name", "old_name", "agent_name", "name_through_a_table"
NAMED = ASKING.replace("NAME", "name")


def ported(path, *words, gpu="gfx1031", status=0):
    done = anygfx("port", path, "--gpu", gpu, "--in-place", *words)
    assert done.status == status, done.out + done.err
    return done


def checked(path, gpu="gfx1031"):
    report = anygfx("check", path, "--gpu", gpu, "--json").json
    return report, {Path(file["path"]).name: file for file in report["files"]}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libasker.so"
    asker(path, bundle("gfx900", "gfx1030", "gfx1102"))
    ported(path, "--gpu", "gfx1150", "--gpu", "gfx90c", "--force")
    return path


def test_every_way_of_asking_gives_the_donor(library):
    for device, donor in ((GFX1031, "gfx1030"), (GFX1150, "gfx1102"), (GFX90C, "gfx900:xnack-")):
        *names, isa = called(library, *((name, device) for name in (*NAMES, "isa_name")))
        assert (names, isa) == ([donor] * len(NAMES), f"amdgcn-amd-amdhsa--{donor}")
    numbers = (
        ("minor", GFX1150),
        ("attribute", 61, GFX1150),
        ("attribute", 5, GFX1150),
        ("old_number", GFX90C),
    )
    assert called(library, *numbers, ("name", 9)) == [0, 0, 777, 900, "error"]


def test_the_donor_itself_and_other_files_hear_the_truth(library, tmp_path):
    assert called(library, ("name", GFX1030)) == ["gfx1030"]
    shutil.copytree(library.parent, tmp_path, dirs_exist_ok=True)
    other = asker(tmp_path / "libother.so", source=ASKING.replace("NAME", "own_name"), link=[library])
    assert called(other, ("own_name", GFX1031), ("name", GFX1031)) == ["gfx1031", "gfx1030"]


@pytest.mark.parametrize(
    ("call", "heard"),
    [
        (("compile", "--offload-arch=gfx1030", "-DCHIP=gfx1030"), "--offload-arch=gfx1031 -DCHIP=gfx1030"),
        (("compile", "--gpu-architecture", "gfx1030"), "--gpu-architecture gfx1031"),
        (("compile", "-I/x/gfx1030", "--offload-arch=gfx1102"), "-I/x/gfx1030 --offload-arch=gfx1102"),
        (("set_options", "-O3", "-mcpu=gfx1030"), "-O3 -mcpu=gfx1031"),
        (("set_isa", "amdgcn-amd-amdhsa--gfx1030"), "amdgcn-amd-amdhsa--gfx1031"),
    ],
)
def test_compilers_target_the_real_gpu(library, call, heard):
    on_donor = ("hipSetDevice", GFX1030), call, ("heard",)
    results = called(library, call, ("heard",), *on_donor)
    assert (results[1], results[4]) == (heard, " ".join(call[1:]))


def test_stored_code_is_loaded_under_the_real_name(library, tmp_path):
    tree(tmp_path, {"a_gfx1031.co": b"", "b.co": code("gfx1030"), "c.co": code("gfx1102")})
    paths = [("load", f"{tmp_path}/{name}_gfx1030.co") for name in "ab"]
    results = called(library, paths[0], ("heard",), paths[1], ("heard",))
    assert results[1::2] == [f"{tmp_path}/a_gfx1031.co", f"{tmp_path}/b_gfx1030.co"]

    def loaded(device, name):
        result = called(library, ("hipSetDevice", device), ("load_data", f"{tmp_path}/{name}"))[1]
        assert result & 0xFF == 3  # a table of strings
        return next(name for name, row in TARGETS.items() if row.elf_machine == result >> 8)

    assert (loaded(GFX1031, "b.co"), loaded(GFX1030, "b.co")) == ("gfx1031", "gfx1030")
    # Not all gfx1102 code is known to suit a gfx1150, so HIP is left to refuse it.
    assert loaded(GFX1150, "c.co") == "gfx1102"


def test_on_rocm_7_one_file_hears_the_donor_and_compiles_for_the_real_gpu(tmp_path):
    rocm_7 = stack("experimental")
    libraries = [rocm_7.library_folder / name for name in (HIP, "libhiprtc.so.7")]
    source = (hosts.PROGRAMS / "compiles_for_name.c").read_text()
    path = hosts.linked(tmp_path / "a.so", source, bundle("gfx1102"), link=libraries)
    ported(path, gpu="gfx1103")
    starter = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).run())"
    done = run_on("gfx1103", rocm_7.python("-c", starter, path))
    assert (done.status, done.out) == (0, "gfx1102 gfx1103"), done.err


LOOKING_UP = """
void *dlsym(void *, const char *), *dlopen(const char *, int);
const char *name(int device) {
  static int p[400];
  int (*ask)(void *, int) = dlsym(dlopen("libamdhip64.so.7", 2), "hipGetDevicePropertiesR0600");
  return ask(p, device), (char *)p + 1160;
}
"""


@pytest.mark.parametrize(
    ("source", "link", "options"),
    [
        (LOOKING_UP, (), ()),
        (NAMED, ("-znow",), ("-fno-plt",)),
        (NAMED, ("--hash-style=sysv", "-zmax-page-size=2097152"), ()),
        (NAMED.replace("int hip", "__attribute__((weak)) int hip"), ("--no-rosegment",), ()),
    ],
    ids=["dlsym", "no PLT", "old layout", "weak"],
)
def test_every_way_of_linking(tmp_path, source, link, options):
    path = asker(tmp_path / "a.so", bundle("gfx1030"), source=source, link=link, options=options)
    assert checked(path)[1]["a.so"]["host"] == "agrees_once_ported"
    ported(path)
    assert called(path, ("name", GFX1031)) == ["gfx1030"]
    report, files = checked(path)
    assert (report["verdict"], report["ported_from"], files["a.so"]["host"]) == (
        "native",
        "gfx1030",
        "agrees",
    )


def test_a_file_that_never_asks_gets_no_shim(tmp_path):
    path = asker(tmp_path / "a.so", bundle("gfx1030"), source="")
    report, files = checked(path)
    assert (report["verdict"], report["basis"], files["a.so"]["host"]) == ("portable", "static", "never_asks")
    ported(path)
    assert b".anygfx" not in path.read_bytes()


def test_rocblas_and_files_without_kernels_keep_the_real_name(tmp_path):
    blas = asker(tmp_path / "librocblas.so.5", bundle("gfx1030"), source=NAMED)
    empty = asker(tmp_path / "libfft.so", bundle("gfx1030", source="__device__ int x;"), source=NAMED)
    anygfx("port", tmp_path, "--gpu", "gfx1031", "--in-place")
    assert checked(tmp_path)[0]["verdict"] == "native"
    assert called(blas, ("name", GFX1031)) == called(empty, ("name", GFX1031)) == ["gfx1031"]


def test_rocblas_without_its_kernel_folder_gets_a_warning(tmp_path):
    folder = tree(tmp_path, rocm("gfx1030")) / "rocblas/library"
    done = ported(tmp_path / "librocblas.so.4")
    assert f"will abort at its first GEMM, as {folder} has nothing for gfx1031" in done.out
    ported(folder)
    assert "will abort" not in ported(tmp_path / "librocblas.so.4", "--donor", "gfx1030").out


def test_a_library_named_beside_its_kernel_folder_is_reached_through_the_script(tmp_path):
    source, out = tree(tmp_path / "lib", rocm("gfx1030")), tmp_path / "out"
    words = source / "librocblas.so.4.4", source / "rocblas", "--gpu", "gfx1031", "-o", out
    assert anygfx("port", *words).status == 0
    assert f"export LD_LIBRARY_PATH={out}" in (out / "env.sh").read_text()
    assert checked(out / "librocblas.so.4")[0]["verdict"] == "native"


def test_a_second_port_keeps_the_first_and_the_file_stops_growing(tmp_path):
    path = asker(tmp_path / "a.so", bundle("gfx900", "gfx1030"), source=NAMED)
    counts = []
    for gpu in ("gfx1031", "gfx90c", "gfx1032"):
        ported(path, gpu=gpu)
        counts.append(path.read_bytes()[56])
    assert counts == counts[:1] * 3
    assert called(path, ("name", GFX1031), ("name", GFX90C)) == ["gfx1030", "gfx900:xnack-"]


def test_device_only_says_that_results_may_be_wrong_and_check_flags_it(tmp_path):
    path = asker(tmp_path / "a.so", bundle("gfx1030"), source=NAMED)
    assert "results may be wrong" in ported(path, "--device-only", status=1).out
    assert called(path, ("name", GFX1031)) == ["gfx1031"]
    done = anygfx("check", path, "--gpu", "gfx1031")
    assert (done.status, "exposed" in done.out, "Repair it: anygfx port" in done.out) == (1, True, True)


def test_a_port_made_by_the_first_release_is_flagged_repaired_and_undone(tmp_path):
    """The sample is x86-64's, so it is loaded only there."""
    shutil.copytree(Path(__file__).parents[2] / "interface/samples/exposed", folder := tmp_path / "lib")
    (original,) = (backup.read_bytes() for backup in folder.glob(".anygfx-port/original-*"))
    report, files = checked(folder)
    assert (report["verdict"], report["exposed"], files["a.so"]["ported_from"]) == (
        "portable",
        True,
        "gfx1030",
    )
    ported(folder)
    report, _ = checked(folder)
    assert (report["verdict"], report["exposed"]) == ("native", False)
    if os.uname().machine == "x86_64":
        assert called(folder / "a.so", ("name", GFX1031), hip=hosts.fake_hip(tmp_path)) == ["gfx1030"]
    assert anygfx("port", folder, "--undo").status == 0
    assert snapshot(folder) == {"a.so": original}


@pytest.mark.parametrize(("known", "exposed"), [("gfx1030", True), ("gfx1031", False), ("gfx906", False)])
def test_a_runtime_that_takes_a_relatives_code_unasked_exposes_a_file_too(tmp_path, known, exposed):
    hip = hosts.linked(tmp_path / "x86_64-linux-gnu/libamdhip64.so.5.7", hosts.FAKE_HIP)
    source = f'{NAMED} const char known[] = "{known}";'
    report, _ = checked(hosts.linked(hip.with_name("a.so"), source, bundle("gfx1030"), link=[hip]))
    assert (report["verdict"], report["exposed"]) == ("portable" if exposed else "native", exposed)


def test_a_file_takes_all_its_kernels_from_one_chip(tmp_path):
    path = asker(tmp_path / "a.so", bundle("gfx1030", "gfx1031"), bundle("gfx1030"), source=NAMED)
    ported(path)
    report, files = checked(path)
    assert (report["verdict"], files["a.so"]["host"]) == ("native", "agrees")
    assert b"amdhsa--gfx1031" not in re.sub(rb"hipv4-\S+?gfx1031", b"", path.read_bytes())


def test_kernels_that_no_one_chip_has_are_not_portable(tmp_path):
    path = asker(tmp_path / "a.so", bundle("gfx1031"), bundle("gfx1030"), source=NAMED)
    report, files = checked(path)
    assert (report["verdict"], files["a.so"]["host"]) == ("partial", "disagrees")
    before = path.read_bytes()
    assert "could compute wrongly" in ported(path, status=1).out
    assert path.read_bytes() == before


def test_a_library_that_asks_for_a_ported_one_hears_the_donor(tmp_path):
    helper = asker(tmp_path / "libhelper.so", source=NAMED)
    unrelated = asker(tmp_path / "libunrelated.so", source=NAMED)
    asker(tmp_path / "libkernels.so", bundle("gfx1030"), source="", link=[helper])
    ported(tmp_path)
    assert called(helper, ("name", GFX1031)) + called(unrelated, ("name", GFX1031)) == ["gfx1030", "gfx1031"]
    assert checked(tmp_path)[0]["verdict"] == "native"
    asker(tmp_path / "libnative.so", bundle("gfx1031"), source="", link=[helper])
    report, files = checked(tmp_path)
    assert (report["verdict"], files["libkernels.so"]["host"]) == ("partial", "disagrees")


def test_the_program_that_loads_ported_code_objects_hears_the_donor(tmp_path):
    tree(tmp_path, {"k_gfx1030.co": code("gfx1030")})
    assert checked(tmp_path)[1]["k_gfx1030.co"]["host"] == "unseen"
    loading = (
        NAMED + "int hipModuleLoad(void *, char *); int load(char *path) { return hipModuleLoad(0, path); }"
    )
    loader = asker(tmp_path / "libloader.so", source=loading)
    ported(tmp_path)
    results = called(loader, ("name", GFX1031), ("load", f"{tmp_path}/k_gfx1030.co"), ("heard",))
    assert results == ["gfx1030", 0, f"{tmp_path}/k_gfx1031.co"]


def test_inline_functions_shared_with_a_native_file_are_not_portable(tmp_path):
    inline = ASKING.replace("const char *NAME", "__attribute__((weak)) const char *_ZN4prim4archEi")
    first = asker(tmp_path / "libported.so", bundle("gfx1030"), source=inline)
    asker(tmp_path / "libnative.so", bundle("gfx1030", "gfx1031"), source=inline, link=[first])
    report, files = checked(tmp_path)
    assert (report["verdict"], "--donor gfx1030" in files["libported.so"]["reasons"][-1]) == ("partial", True)
    ported(tmp_path, "--donor", "gfx1030")
    assert checked(tmp_path)[0]["verdict"] == "native"


def test_a_kpack_users_name_follows_its_archive(tmp_path):
    reference = msgpack.packb({"kernel_name": "a.so", "kpack_search_paths": ["blas_@GFXARCH@.kpack"]})
    section = (
        f'__attribute__((section(".rocm_kpack_ref"))) const char r[] = {{{str(list(reference))[1:-1]}}};'
    )
    path = asker(tmp_path / "a.so", source=NAMED + section)
    tree(tmp_path, {"blas_gfx1030.kpack": kpack({"a.so#0": ["gfx1030"]})})
    ported(tmp_path)
    assert called(path, ("name", GFX1031)) == ["gfx1030"]
    # The maker's own archive for the GPU arrives, so the donor's name is now the wrong one.
    (tmp_path / "blas_gfx1031.kpack").unlink()
    tree(tmp_path, {"blas_gfx1031.kpack": kpack({"a.so#0": ["gfx1031"]})})
    assert checked(tmp_path)[0]["exposed"]
    ported(tmp_path)
    assert called(path, ("name", GFX1031)) == ["gfx1031"]


TOOLS = {
    "strip": ["strip"],
    "as Debian": ["strip", "--remove-section=.comment", "--remove-section=.note", "--strip-unneeded"],
    "llvm-strip": ["llvm-strip"],
    "eu-strip": ["eu-strip"],
    "patchelf": ["patchelf", "--set-rpath", "/" + "long/" * 100 + ":$ORIGIN"],
    "add-needed": ["patchelf", "--add-needed", "libm.so.6"],
}
MAIN = 'int printf(const char *, ...); int main() { printf("%s %d", name(0), ((char *)bundle_at(0))[24]); }'


@pytest.mark.skipif(not shutil.which("cc"), reason="needs the system's C compiler")
@pytest.mark.parametrize("kind", ["-shared", "-pie", "-no-pie"])
def test_a_ported_file_survives_packaging(tmp_path, kind):
    tools = {name: words for name, words in TOOLS.items() if shutil.which(words[0])}
    if not {"strip", "patchelf"} <= set(tools):
        pytest.skip("needs strip and patchelf")
    hip, original = hosts.fake_hip(tmp_path), tmp_path / "original"
    source = host_source([bundle("gfx1030", payloads=[("other", bytes(20_000))])]) + NAMED + MAIN
    build = "cc", "-g", "-fPIC", kind, "-x", "c", "-", "-x", "none", hip, "-Wl,-rpath,$ORIGIN", "-o", original
    subprocess.run(build, input=source, text=True, check=True)
    orders = [("port", name) for name in tools] + [
        ("patchelf", "port", "strip"),
        ("strip", "port", "patchelf"),
    ]
    for number, order in enumerate(
        [*orders, ("port", "patchelf", "strip"), ("port", "strip", "again", "add-needed", "patchelf")]
    ):
        path = Path(shutil.copy(original, tmp_path / f"copy{number}"))
        for step in order:
            if step in tools:
                done = subprocess.run([*tools[step], path], capture_output=True, text=True)
                assert (done.returncode, done.stderr) == (0, ""), order
            else:
                gpu = "gfx1031" if step == "port" else "gfx1032"
                assert anygfx("port", path, "--gpu", gpu, "-o", tmp_path / "out").status == 0, order
                (tmp_path / "out" / path.name).replace(path)
        starter = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(path)!r}).main()"]
        printed = subprocess.run(starter if kind == "-shared" else [path], capture_output=True, text=True)
        assert printed.stdout == f"gfx1030 {5 if 'again' in order else 4}", (order, printed.stderr)
        assert checked(path)[0]["verdict"] == "native", order


ON_LOADING = """
int printf(const char *, ...), compile(const char *, const char *);
const char *name(int), *name_through_a_table(int), *heard(void);
void exit(int);
__attribute__((constructor)) void start(void) {
  compile("--offload-arch=gfx1030", "-O3");
  printf("%s %s", heard(), name(0));
  exit(printf(" %s", name_through_a_table(0)) < 0);
}
"""
ARM = Path("/usr/aarch64-linux-gnu")


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and ARM.exists()), reason="needs qemu-user and libc6-arm64-cross"
)
def test_a_library_for_arm_hears_the_donor(tmp_path):
    options, libc = ("--target=aarch64-linux-gnu",), ARM / "lib/libc.so.6"
    hip = hosts.linked(tmp_path / HIP, hosts.FAKE_HIP, options=options)
    path = hosts.linked(tmp_path / "a.so", ASKER, bundle("gfx1030"), link=[hip], options=options)
    user = hosts.linked(tmp_path / "user.so", ON_LOADING, link=[path, libc], options=options)
    ported(path)
    command = "qemu-aarch64", "-L", ARM, "-E", f"LD_PRELOAD={user}", libc
    assert subprocess.check_output(command, text=True) == "--offload-arch=gfx1031 -O3 gfx1030 gfx1030"


WINDOWS_PROGRAM = """
#define IMPORTED __declspec(dllimport)
IMPORTED const char *name(int), *old_name(int), *name_through_a_table(int), *heard(void);
IMPORTED int compile(const char *, const char *);
static int differs(const char *a, const char *b) { while (*a && *a == *b) a++, b++; return *a != *b; }
int start(void) {
  compile("--offload-arch=gfx1030", "-O3");
  return differs(heard(), "--offload-arch=gfx1031 -O3") + 2 * differs(name(0), "gfx1030") +
         4 * differs(old_name(0), "gfx1030") + 8 * differs(name_through_a_table(0), "gfx1030") +
         16 * differs(name(2), "gfx1150") + 64;
}
"""


def windows_program(folder, *link, options=()):
    def exports(source):
        functions = re.findall(r"^(?:const char \*|int )(\w+)\(.*\{", source, re.M)
        return "/dll", "/noentry", *(f"/export:{name}" for name in functions)

    hip = hosts.windows_file(folder / "amdhip64_7.dll", hosts.FAKE_HIP, link=exports(hosts.FAKE_HIP))
    words = *exports(ASKER), hip.with_suffix(".lib"), *link
    source = ASKER + "void *__delayLoadHelper2(void) { return 0; }"
    library = hosts.windows_file(folder / "a.dll", source, bundle("gfx1030"), link=words, options=options)
    words = "/entry:start", "/subsystem:console", hip.with_suffix(".lib"), library.with_suffix(".lib")
    return library, hosts.windows_file(folder / "a.exe", WINDOWS_PROGRAM, link=words)


@pytest.mark.parametrize("options", [(), ("-DIMPORTED=__declspec(dllimport)",)], ids=["thunks", "dllimport"])
def test_a_dll_hears_the_donor(tmp_path, options):
    library, program = windows_program(tmp_path, options=options)
    assert checked(library)[1]["a.dll"]["host"] == "agrees_once_ported"
    wine = os.environ.get("ANYGFX_TEST_WINE")
    before = wine and subprocess.call([wine, program], timeout=200)
    ported(library)
    ported(library, gpu="gfx1032")
    assert [checked(library, gpu)[1]["a.dll"]["host"] for gpu in ("gfx1031", "gfx1032")] == ["agrees"] * 2
    if not wine:
        pytest.skip("to run it, needs Wine: set ANYGFX_TEST_WINE=wine")
    assert (before, subprocess.call([wine, program], timeout=200)) == (64 + 15, 64)


def test_a_dll_that_cannot_be_answered_is_not_portable(tmp_path):
    library, _ = windows_program(tmp_path, "/delayload:amdhip64_7.dll")
    report, files = checked(library)
    assert (report["verdict"], files["a.dll"]["host"]) == ("partial", "disagrees")
    assert "loads HIP while it runs" in files["a.dll"]["reasons"][-1]
    assert "results may be wrong" in ported(library, "--force", status=1).out


def test_a_later_releases_shim_is_refused(tmp_path):
    path = asker(tmp_path / HIP.replace("amdhip64", "a"), bundle("gfx1030"), source=NAMED)
    ported(path)
    path.write_bytes(path.read_bytes().replace(b"\1\0\0\0\1\0\0\0gfx1031", b"\2\0\0\0\1\0\0\0gfx1031"))
    done = anygfx("check", path, "--gpu", "gfx1031")
    assert (done.status, "another release of anygfx" in done.err) == (2, True)
