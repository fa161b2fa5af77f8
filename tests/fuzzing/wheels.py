"""A wheel, unpacked, checked and packed again."""

import io
import zipfile

from enable.samples import bundle, package
from fuzzing.binaries import check_and_port, folder_of, with_odd_number

from anygfx.enable.port.overlay import repacked

mutate = with_odd_number


def seeds() -> list[bytes]:
    found = []
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            files = {"a/b.hipfb": bundle("gfx1030"), "a/hipblaslt/library/gfx942.co": b"", "a/é.py": b"pass"}
            for name, content in package(files).items():
                archive.writestr(zipfile.ZipInfo(name), content, method)
        found.append(file.getvalue())
    return found


def one_input(data: bytes) -> None:
    with folder_of({"sample.whl": data}) as folder:
        check_and_port(folder / "sample.whl", lambda job: [repacked(job)] if job.changes else [])
