"""Runs the `anygfx` command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import pytest

from anygfx.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        report = json.loads(self.out)
        assert report["schema_version"] == 1
        return report


def anygfx(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return Result(ended.value.code, out.getvalue(), err.getvalue())
