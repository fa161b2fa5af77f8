"""Real wheels from PyPI, which `scripts/fetch_wheels.py` downloads."""

import zipfile

from command_line import anygfx
from enable.samples import public_wheel, record_of, unbundled


def codes_in(data):
    found, at = [], data.find(b"CCOB\x03\x00")
    while at >= 0:
        found.append(unbundled(data[at:]))
        at = data.find(b"CCOB\x03\x00", at + int.from_bytes(data[at + 8 : at + 16], "little"))
    return found


def test_a_port_of_gfx1030_is_the_native_gfx1031_code_but_for_the_note(tmp_path):
    with zipfile.ZipFile(public_wheel("bitsandbytes-0.50.2-*manylinux*x86_64.whl")) as archive:
        path = archive.extract("bitsandbytes/libbitsandbytes_rocm714.so", tmp_path)
        native = codes_in(archive.read("bitsandbytes/libbitsandbytes_rocm714.so"))
    assert anygfx("port", path, "--gpu", "gfx1031", "--donor", "gfx1030", "-o", tmp_path).status == 0
    ported = codes_in((tmp_path / "libbitsandbytes_rocm714.so").read_bytes())
    assert len(ported) == 2
    for ours, theirs in zip(ported, native, strict=True):
        assert theirs["gfx1031"].count(b"--gfx1031") == 1
        assert ours == theirs | {"gfx1031": theirs["gfx1031"].replace(b"--gfx1031", b"--gfx1030")}


def test_the_windows_wheel_is_ported_to_gfx1103(tmp_path):
    wheel, name = (
        public_wheel("bitsandbytes-0.50.2-*win_amd64.whl"),
        "bitsandbytes/libbitsandbytes_rocm72.dll",
    )
    done = anygfx("port", wheel, "--gpu", "gfx1103", "-o", tmp_path)
    assert (done.status, "loses its signature" in done.out) == (0, True)
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(tmp_path / wheel.name) as new:
        changed = [each.filename for each in new.infolist() if each.CRC != old.getinfo(each.filename).CRC]
        assert (changed[0], len(changed)) == (name, 2)
        assert record_of({name: new.read(name)}).splitlines()[0] in new.read(changed[1]).splitlines()
        for ours, theirs in zip(codes_in(new.read(name)), codes_in(old.read(name)), strict=True):
            assert ours.pop("gfx1103") == theirs["gfx1102"][:48] + b"\x44" + theirs["gfx1102"][49:]
            assert ours == theirs
    assert anygfx("check", tmp_path / wheel.name, "--gpu", "gfx1103").status == 0


def test_onnxruntime_has_gfx1100_kernels_that_do_not_fit_a_gfx1103():
    report = anygfx(
        "check", public_wheel("onnxruntime_rocm-1.22.2.post3-*.whl"), "--gpu", "gfx1103", "--json"
    ).json
    assert (report["verdict"], report["donor"], report["override"]) == ("partial", "gfx1100", None)
    (library,) = report["files"]
    assert ["RadixTopK" in each["name"] for each in library["blocked_kernels"]] == [True] * 7
    assert all(each["name"] in "\n".join(library["reasons"]) for each in library["blocked_kernels"])
