"""A Tensile index, as `check`, `port` and `tensile show` read it. Each input is a master and a shard."""

import contextlib
import io
import zlib

import msgpack
from enable.samples import ALWAYS, SHARD, code, index, on_chip, size_table, solution
from fuzzing.binaries import check_and_port, folder_of, with_odd_value

from anygfx.cli import tensile_show

mutate = with_odd_value


def seeds() -> list[bytes]:
    def whole(*predicates):
        rows = [{"predicate": each, "library": size_table(0, 1)} for each in predicates]
        library = {"type": "Hardware", "rows": rows}
        return msgpack.packb(
            {"solutions": [solution(0), solution(1, on_chip("gfx1030"))], "library": library}
        )

    shard = {"type": "Placeholder", "value": f"{SHARD}_gfx1030"}
    return [
        whole(on_chip("gfx1030", {"type": "CUCount", "value": 40}), on_chip("gfx1030"), on_chip("gfx906")),
        whole(ALWAYS),
        index([(on_chip("gfx1030"), shard)]),
        zlib.compress(whole(ALWAYS)),
    ]


def one_input(data: bytes) -> None:
    suffix = ".dat.zlib" if data.startswith(b"x") else ".dat"
    master = f"TensileLibrary{suffix}"
    files = {master: data, f"{SHARD}_gfx1030{suffix}": data, f"{SHARD}_gfx1030.co": code("gfx1030")}
    with folder_of(files) as folder, contextlib.redirect_stdout(io.StringIO()):
        check_and_port(folder)
        for size, as_json in (("64x64x64", True), ("1x0x999999999999", False), (None, False)):
            tensile_show.command(folder / master, size, as_json=as_json)
