import re
from pathlib import Path

import msgpack
import pytest
from binary.over_limits import CASES, LIMITS
from command_line import anygfx
from enable.samples import linux_only

from anygfx._support import limits
from anygfx.binary.messagepack import value_in
from anygfx.binary.region import Region

PAGE = Path(__file__).parents[2] / "docs/reference.md"


def test_the_page_states_each_limit():
    section = PAGE.read_text("utf-8").partition("## Limits on input")[2]
    stated = re.findall(r"^\|.*\| ([^|]+) \| `(\w+)` \|$", section, re.MULTILINE)
    assert sorted((name, most) for most, name in stated) == sorted(
        (name, str(each)) for name, each in LIMITS.items()
    )


def test_each_limit_has_a_case():
    passed = [limit for limit, _ in CASES.values()]
    # FREE_EXPANSION refuses nothing: it excuses small files from EXPANSION.
    assert [name for name, each in LIMITS.items() if not any(each is one for one in passed)] == [
        "FREE_EXPANSION"
    ]


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_comes_a_refusal(tmp_path, name):
    limit, make = CASES[name]
    done = anygfx(*make(tmp_path))
    assert (done.status, str(limit) in done.err, "over the limit" in done.err) == (2, True, True), done.err


def test_the_depth_is_that_of_msgpack():
    deepest = b"\x91" * limits.MESSAGEPACK_DEPTH.most + b"\0"
    assert len(value_in(Region.of(deepest))) == 1
    with pytest.raises(msgpack.StackError):
        value_in(Region.of(b"\x91" + deepest))
