import subprocess
import zipfile

import pytest
from command_line import anygfx
from enable.samples import (
    bundle,
    code,
    compressed,
    kpack,
    kpack_user,
    library,
    linux_only,
    record_of,
    rocm,
    snapshot,
    tensile,
    tree,
    unbundled,
    wheel,
)

pytestmark = linux_only

GPUS = ("gfx1031", "gfx1032", "gfx1103")


def named(*gpus):
    return [word for gpu in gpus for word in ("--gpu", gpu)]


def verdicts(path, *gpus):
    return [report["verdict"] for report in anygfx("check", path, *named(*gpus), "--json").json["gpus"]]


def test_check_reports_on_each_gpu_and_leads_with_the_worst(tmp_path):
    tree(tmp_path, rocm("gfx1030"))
    gpus = ("gfx1030", "gfx1103", "gfx1031")
    done = anygfx("check", tmp_path, *named(*gpus, "GFX1030"), "--json")
    alone = [anygfx("check", tmp_path, "--gpu", gpu, "--json").json for gpu in gpus]
    assert [report["verdict"] for report in alone] == ["native", "unsupported", "portable"]
    assert [report["files"] for report in done.json["gpus"]] == [report["files"] for report in alone]
    assert (done.status, done.json | {"gpus": None}) == (1, alone[1] | {"gpus": None})
    assert alone[2] == {"schema_version": 1, "gpus": alone[2]["gpus"]} | alone[2]["gpus"][0]
    text = anygfx("check", tmp_path, *named(*gpus)).out
    assert all(f"\n{report['gpu']}: {report['verdict']}" in text for report in alone)
    assert f"anygfx port {tmp_path} --gpu gfx1030 --gpu gfx1031 -o" in text


@pytest.mark.parametrize("layout", ["lazy", "whole", "subfolders"])
def test_a_folder_gets_every_gpu_from_its_own_donor(tmp_path, layout):
    source, out = tree(tmp_path / "in", rocm("gfx1030", "gfx1102", layout=layout)), tmp_path / "out"
    before = snapshot(source)
    done = anygfx("port", source, *named(*GPUS), "-o", out, "--json")
    assert [report["donor"] for report in done.json["gpus"]] == ["gfx1030", "gfx1030", "gfx1102"]
    assert (done.status, len(set(done.json["written"]))) == (0, len(done.json["written"]))
    assert verdicts(out, "gfx1030", "gfx1102", *GPUS) == ["native"] * 5
    warning = subprocess.run(["sh", out / "env.sh"], capture_output=True, text=True, check=True).stderr
    assert all(gpu in warning for gpu in GPUS)
    assert anygfx("port", source, *named(*GPUS), "--in-place").status == 0
    assert verdicts(source, "gfx1030", "gfx1102", *GPUS) == ["native"] * 5
    assert (anygfx("port", source, "--undo").status, snapshot(source)) == (0, before)


def test_one_pass_gives_the_code_that_several_would(tmp_path):
    content = compressed(bundle("gfx1030", "gfx1102"))
    tree(tmp_path, {"together": content, "in turn": content})
    assert anygfx("port", tmp_path / "together", *named(*GPUS), "--in-place").status == 0
    for gpu in GPUS:
        assert anygfx("port", tmp_path / "in turn", "--gpu", gpu, "--in-place").status == 0
    together = unbundled((tmp_path / "together").read_bytes())
    assert (together, len(together)) == (unbundled((tmp_path / "in turn").read_bytes()), 5)


def test_two_names_of_one_chip_add_its_code_once(tmp_path):
    path = tree(tmp_path, {"file": bundle("gfx900:xnack+", "gfx900:xnack-")}) / "file"
    assert anygfx("port", path, *named("gfx90c:xnack-", "gfx90c"), "--in-place").status == 0
    assert [path.read_bytes()[:4096].count(label) for label in (b"gfx90c:xnack-", b"gfx90c:xnack+")] == [1, 1]


def test_a_wheel_gets_every_gpu(tmp_path):
    files = {"a/a.so": library(bundle("gfx1030", "gfx1102"))} | tensile("gfx1030", "gfx1102", folder="a/k")
    path = wheel(tmp_path / "a.whl", files)
    assert anygfx("port", path, *named(*GPUS), "-o", tmp_path / "out").status == 0
    with zipfile.ZipFile(tmp_path / "out/a.whl") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    record = members.pop("sample-1.dist-info/RECORD")
    assert sorted(record.splitlines()) == sorted(record_of(members).splitlines())
    assert verdicts(tmp_path / "out/a.whl", *GPUS) == ["native"] * 3


@pytest.mark.parametrize("archives", [{"blas": ["gfx1030", "gfx1102"]}, {}], ids=["shared", "by chip"])
def test_kpack_archives_serve_every_gpu(tmp_path, archives):
    archives = archives or {chip: [chip] for chip in ("gfx1030", "gfx1102")}
    files = {f"blas_{name}.kpack": kpack({"a#0": chips, "a#1": chips}) for name, chips in archives.items()}
    tree(tmp_path, files | {"liba.so": kpack_user("blas_@GFXARCH@.kpack")})
    assert anygfx("port", tmp_path, *named(*GPUS), "--in-place").status == 0
    assert verdicts(tmp_path / "liba.so", "gfx1030", "gfx1102", *GPUS) == ["native"] * 5


def test_a_code_object_that_is_named_for_its_chip_gets_a_file_for_each(tmp_path):
    path, gpus = tree(tmp_path, {"k_gfx1030.co": code("gfx1030")}) / "k_gfx1030.co", ("gfx1030", *GPUS[:2])
    assert anygfx("port", path, *named(*gpus), "-o", tmp_path / "out").status == 0
    assert [verdicts(tmp_path / f"out/k_{gpu}.co", gpu) for gpu in gpus] == [["native"]] * 3


@pytest.mark.parametrize(
    ("files", "gpus", "words"),
    [
        (lambda: {"k.co": code("gfx1030")}, ("gfx1031", "gfx1032"), "serves one chip"),
        (lambda: {"k.co": code("gfx1030")}, ("gfx1030", "gfx1031"), "serves one chip"),
        (dict, ("gfx1031", "gfx906"), "can't be ported to gfx906"),
        (dict, ("gfx906", "gfx1031"), "can't be ported to gfx906"),
        (lambda: {"liba.so": bundle("gfx1030", "gfx1102")}, ("gfx1031", "gfx1150"), "On gfx1150: "),
    ],
)
def test_one_gpu_that_cannot_be_served_stops_all(tmp_path, files, gpus, words):
    source = tree(tmp_path / "in", {"liba.so": library(bundle("gfx1030"))} | files())
    before = snapshot(tmp_path)
    for where in (["--in-place"], ["-o", tmp_path / "out"]):
        done = anygfx("port", source, *named(*gpus), *where)
        assert (done.status, words in done.out, snapshot(tmp_path)) == (1, True, before)
