"""A listing, as `doctor --rocminfo` and `--sysfs` read it. Its lines with an = are the variables."""

import os
from unittest import mock

from fuzzing.texts import in_some_forms, one_use, saved_as, with_odd_word
from saved_text import PROPERTIES, ROCMINFO

from anygfx.cli import doctor
from anygfx.enable.diagnose import installations

mutate = with_odd_word

_SECOND_GPU = "Agent 3\n Name: gfx1030\n Marketing Name: AMD Radeon RX 6700 XT\n Chip ID: 29663(0x73df)\n"
_VARIABLES = "HSA_OVERRIDE_GFX_VERSION=10.3.0\nHSA_OVERRIDE_GFX_VERSION_1=11.0.0\nHIP_VISIBLE_DEVICES=0,1\n"


def seeds() -> list[bytes]:
    both = f"{ROCMINFO}{_SECOND_GPU}{PROPERTIES}{_VARIABLES}ROCM_PATH=/absent\nHSA_XNACK=1\n"
    return in_some_forms(ROCMINFO, PROPERTIES, both)


def one_input(data: bytes) -> None:
    lines = data.replace(b"\0", b"").decode(errors="replace").splitlines()
    variables = dict(line.split("=", 1) for line in lines if line.find("=") > 0)
    with (
        saved_as("1/properties", data) as path,
        mock.patch.object(os, "environ", variables),
        mock.patch.object(installations, "find", return_value=[]),  # they are this machine's, and slow
    ):
        for rocminfo, sysfs in ((path, None), (None, path), (path, path.parents[1])):
            with one_use():
                doctor.command(rocminfo, sysfs, markdown=len(data) % 3 == 1, as_json=len(data) % 3 == 2)
