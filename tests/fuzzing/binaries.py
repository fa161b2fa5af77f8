"""What the targets for binary files share: damage that knows their structure, and a check and a port."""

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path

import msgpack
from enable import samples

from anygfx.cli.check import report_fields
from anygfx.enable.port import port
from anygfx.enable.port.check import check
from anygfx.enable.port.evidence import Request
from anygfx.enable.port.inventory import inventories
from anygfx.targets.ids import TargetId

# Between them they port by features alone, by each kernel's needs, by decoding, and over native code.
REQUESTS = [
    Request(TargetId("gfx1031")),
    Request(TargetId("gfx1150")),
    Request(TargetId("gfx90c", xnack=False)),
    Request(TargetId("gfx1030"), donor="gfx1031"),
]
ODD_VALUES = [None, True, -1, 0, 7, 2**63, 1e308, float("inf"), float("nan"), "", "\0", "/", b"x", [], {}]


def with_odd_number(data, chance):
    """Most of a sample is padding, so this keeps near the bytes that aren't zero."""
    start = chance.choice([match.start() for match in re.finditer(rb"[^\0]{1,8}", data)] or [0])
    width = chance.choice((1, 2, 4, 8))
    at = max(start + chance.choice((0, 0, chance.randrange(-16, 16) - start % width)), 0)
    old, top = int.from_bytes(data[at : at + width], "little"), 1 << 8 * width
    near = old + chance.randrange(-64, 64)
    new = chance.choice(
        (0, 1, -1, -4096, top // 2, top // 2 - 1, near, old * 2, len(data), chance.randrange(top))
    )
    return data[:at] + (new % top).to_bytes(width, "little") + data[at + width :]


def with_odd_value(data, chance):
    """MessagePack with one value dropped, or replaced by an odd one or by another of its own."""
    try:
        root, copy = ([msgpack.unpackb(data, strict_map_key=False)] for _ in range(2))
    except (ValueError, TypeError):
        return with_odd_number(data, chance)
    (holder, key), (other, other_key) = chance.choice(_places(root)), chance.choice(_places(copy))
    if holder is not root and chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice((chance.choice(ODD_VALUES), other[other_key]))
    with contextlib.suppress(ValueError):  # nested too deep
        data = msgpack.packb(root[0])
    return data


def _places(root):
    places = [(root, 0)]
    for holder, key in places:
        if isinstance(value := holder[key], dict | list):
            places += [(value, each) for each in (value if isinstance(value, dict) else range(len(value)))]
    return places


@contextlib.contextmanager
def folder_of(files):
    with tempfile.TemporaryDirectory() as name:
        # The search for a runtime looks a few folders up, and mustn't meet other people's files.
        yield samples.tree(Path(name, "a/b/c"), files)


def check_and_port(path, changes_of=lambda job: job.changes):
    with inventories([path]) as found:
        for request in REQUESTS:
            report = check(found, request, len)
            json.dumps([report_fields(report), *report.next_steps()], allow_nan=False)
            if not list(port.refusals(report, force=True)):
                (job,) = port.jobs_for(report)
                for change in changes_of(job):
                    change.write(io.BytesIO(), len)
                json.dumps([*port.shortfalls(report), *port.cautions(report, [job])])
