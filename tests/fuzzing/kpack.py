"""A kpack archive, or the reference to one, with the other of the two beside it."""

import functools

import msgpack
from enable import samples
from fuzzing.binaries import check_and_port, folder_of, with_odd_number, with_odd_value

SEARCH_PATH = "blas_@GFXARCH@.kpack"
REFERENCE = msgpack.packb({"kernel_name": "lib/libsample.so", "kpack_search_paths": [SEARCH_PATH]})


@functools.cache
def seeds() -> list[bytes]:
    units = {"a#0": ["gfx1030", "gfx1031", "gfx1100"], "a#1": ["gfx1030", "gfx900:xnack-"]}
    return [samples.kpack(units), samples.kpack({"a#0": ["gfx1030"]}, "none"), REFERENCE]


def mutate(data, chance):
    if chance.random() < 0.3:
        return with_odd_number(data, chance)
    table = int.from_bytes(data[8:16], "little") if data.startswith(b"KPAK") else 0
    return data[:table] + with_odd_value(data[table:], chance)


def one_input(data: bytes) -> None:
    user, archive = samples.kpack_user(SEARCH_PATH), data
    if not data.startswith(b"KPAK"):
        user, archive = user.replace(REFERENCE, data.ljust(len(REFERENCE))[: len(REFERENCE)]), seeds()[0]
    with folder_of({"libsample.so": user, "blas_gfx1030.kpack": archive}) as folder:
        check_and_port(folder)
