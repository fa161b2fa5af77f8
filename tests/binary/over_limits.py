"""For each limit, commands whose input passes it. The tests run them, and benchmarks/limits.py times them."""

import itertools
import os
import struct
import zlib

import msgpack
from enable.samples import bundle, code, compressed, dll, index, kpack, kpack_user, library, patched, wheel

from anygfx._support import limits

CASES = {}
"""By name: the limit, and a function that writes the input into a folder and gives the command's words."""
LIMITS = {name: each for name, each in vars(limits).items() if isinstance(each, limits.Limit)}
GPU = ("--gpu", "gfx1031")


def passes(limit):
    def register(make):
        CASES[make.__name__] = limit, lambda folder: [str(word) for word in make(folder, limit.most + 1)]

    return register


def saved(path, content, size=0):
    """Padded with a hole, which takes no room."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    os.truncate(path, max(size, path.stat().st_size))
    return path


def check(folder, content):
    return "check", saved(folder / "input", content), *GPU


def tune(path):
    return "tune", path, "-o", path.parent / "out", *GPU


def show(folder, content, name="a.dat", size=0):
    return "tensile", "show", saved(folder / name, content, size)


@passes(limits.ERROR_LOG)
def error_log(folder, size):
    return "explain", saved(folder / "log", "hipErrorNoBinaryForGpu\n", size)


@passes(limits.WORKLOAD_LOG)
def workload_log(folder, size):
    return tune(saved(folder / "log", "rocblas-bench -f gemm\n", size))


@passes(limits.LISTING)
def listing(folder, size):
    return "doctor", "--rocminfo", saved(folder / "listing", "Agent 1\n", size)


@passes(limits.TOPOLOGY_NODES)
def topology(folder, count):
    for node in range(count):
        (folder / str(node)).mkdir()
        saved(folder / str(node) / "properties", "simd_count 0\n")
    return "doctor", "--sysfs", folder


@passes(limits.COMMAND_WORDS)
def command_line(folder, count):
    return "bench", *GPU, "--", "rocblas-bench", *["-m", "8"] * (count // 2 + 1)


@passes(limits.PROBLEMS)
def problems_in_a_log(folder, count):
    return tune(saved(folder / "log", "".join(f"rocblas-bench -f gemm -m {m + 1}\n" for m in range(count))))


@passes(limits.PROBLEMS)
def problems_in_a_config(folder, count):
    sizes = "".join(f"  - [{m + 1}, 8, 8]\n" for m in range(count))
    return tune(saved(folder / "a.yaml", f"gemm:\n- sizes:\n{sizes}"))


@passes(limits.PROBLEMS)
def problems_in_a_range(folder, count):
    group = f"{{BenchmarkFinalParameters: [{{ProblemSizes: [{{Range: [[1, 1, {count}], [8], [8]]}}]}}]}}"
    return tune(
        saved(folder / "a.yaml", f"BenchmarkProblems: [[{{OperationType: GEMM, DataType: s}}, {group}]]")
    )


@passes(limits.YAML_FILE)
def yaml_file(folder, size):
    return show(folder, "- a\n", "a.yaml", size)


@passes(limits.YAML_DEPTH)
def nested_yaml(folder, depth):
    return show(folder, "[" * depth + "]" * depth, "a.yaml")


@passes(limits.YAML_ALIASES)
def yaml_aliases(folder, count):
    lines = [f"- &a{level + 1} [*a{level}, *a{level}]\n" for level in range(count.bit_length())]
    return show(folder, "".join(["- &a0 [1, 2]\n", *lines]), "a.yaml")


@passes(limits.PIECE)
def code_object(folder, size):
    return "check", saved(folder / "input", code("gfx1100"), size), "--gpu", "gfx1103"


@passes(limits.PIECE)
def unpacked_bundle(folder, size):
    whole = size // 100
    content = patched(compressed(bundle("gfx1030"), claimed=size), 8, whole)
    return "check", saved(folder / "input", content, whole), *GPU


@passes(limits.EXPANSION)
def bomb_in_a_bundle(folder, _):
    return check(folder, compressed(bytes(2 * limits.FREE_EXPANSION.most)))


@passes(limits.EXPANSION)
def bomb_in_a_wheel(folder, _):
    return "check", wheel(folder / "a.whl", {"a.so": bytes(2 * limits.FREE_EXPANSION.most)}), *GPU


@passes(limits.EXPANSION)
def bomb_in_an_index(folder, _):
    return show(folder, zlib.compress(bytes(2 * limits.FREE_EXPANSION.most)), "a.dat.zlib")


@passes(limits.WHEEL_MEMBERS)
def wheel_members(folder, count):
    """As `zipfile` would write empty files of one name, but sooner."""
    member = b"PK\3\4".ljust(26, b"\0") + b"\1\0\0\0a"
    names = (b"PK\1\2".ljust(28, b"\0") + b"\1".ljust(18, b"\0") + b"a") * count
    end = struct.pack("<4sQ12xQQQQ", b"PK\6\6", 44, count, count, len(names), len(member))
    end += struct.pack("<4s4xQI", b"PK\6\7", len(member) + len(names), 1) + b"PK\5\6\0\0\0\0" + b"\xff" * 12
    return check(folder, member + names + end + b"\0\0")


@passes(limits.WHEEL_DEPTH)
def nested_wheel(folder, depth):
    return "check", wheel(folder / "a.whl", {"/".join("a" * depth): bundle()}), *GPU


@passes(limits.BUNDLES)
def bundles(folder, count):
    return check(folder, bundle() * count)


@passes(limits.BUNDLES)
def bundles_among_data(folder, count):
    return check(folder, (b"data" + compressed(bundle())) * count)


@passes(limits.BUNDLE_ENTRIES)
def bundle_entries(folder, count):
    return check(folder, bundle()[:24] + struct.pack("<Q", count) + bytes(24 * count))


@passes(limits.SEGMENTS)
def segments_of_a_code_object(folder, count):
    return check(folder, patched(code("gfx1030"), 56, count, "<H"))


@passes(limits.SEGMENTS)
def sections_of_a_dll(folder, count):
    data = dll(bundle("gfx1030"))
    return check(folder, patched(data, data.index(b"PE\0\0") + 6, count, "<H"))


@passes(limits.SEGMENT_ALIGNMENT)
def alignment(folder, size):
    data = library(bundle("gfx1030"))
    first_loaded = next(at for at in itertools.count(64, 56) if data[at] == 1)
    return "port", saved(folder / "input", patched(data, first_loaded + 48, size)), *GPU, "-o", folder / "out"


@passes(limits.LINKED_LIBRARIES)
def linked_libraries(folder, count):
    data = library()
    table, sections = struct.unpack_from("<Q", data, 40)[0], struct.unpack_from("<H", data, 60)[0]
    dynamic = next(
        at for at in range(table, table + 64 * sections, 64) if data[at + 4 : at + 8] == b"\6\0\0\0"
    )
    data = patched(patched(data, dynamic + 24, len(data)), dynamic + 32, 16 * count)
    return check(folder, data + struct.pack("<QQ", 1, 0) * count)


@passes(limits.LINKED_LIBRARIES)
def kpack_search_paths(folder, count):
    return check(folder, kpack_user(*"a" * count))


@passes(limits.IMPORTS)
def imports(folder, count):
    mark = b"the table of imports".ljust(40, b"\0")
    data = dll(bundle("gfx1030", payloads=[("other", mark + b"\xff" * 8 * count)]))
    address, _, offset = struct.unpack_from("<III", data, data.index(b".hip_fat") + 12)
    table = data.index(mark) - offset + address
    data = data.replace(mark, struct.pack("<I8xI24x", table + 40, table + 20))
    return check(folder, patched(data, struct.unpack_from("<I", data, 60)[0] + 24 + 120, table, "<I"))


@passes(limits.KPACK_OBJECTS)
def kpack_objects(folder, count):
    return check(folder, patched(kpack({"a#0": ["gfx1030"]}), 64, count, "<I"))


@passes(limits.TENSILE_INDEX)
def tensile_index(folder, size):
    return show(folder, index([]), size=size)


@passes(limits.PACKED_TENSILE_INDEX)
def packed_tensile_index(folder, size):
    # This level doesn't shrink zeros enough to count as a bomb.
    stream, megabyte = zlib.compressobj(1), os.urandom(4096).ljust(1 << 20, b"\0")
    pieces = [stream.compress(megabyte) for _ in range((size >> 20) + 1)]
    return show(folder, b"".join(pieces) + stream.flush(), "a.dat.zlib")


def index_with(table):
    return msgpack.packb({"solutions": [], "library": {"table": None}})[:-1] + table


def list_of(count, item):
    return b"\xdd" + count.to_bytes(4) + item * count


@passes(limits.MESSAGEPACK_VALUES)
def long_list(folder, count):
    return show(folder, index_with(list_of(count, b"\0")))


@passes(limits.MESSAGEPACK_VALUES)
def many_lists(folder, count):
    return show(folder, index_with(list_of(count - 1, b"\x90")))


@passes(limits.MESSAGEPACK_VALUES)
def many_maps(folder, count):
    return show(folder, index_with(list_of(count - 1, msgpack.packb({"a": 1}))))


@passes(limits.MESSAGEPACK_DEPTH)
def nested_messagepack(folder, depth):
    return show(folder, index_with(b"\x91" * (depth - 2) + b"\0"))
