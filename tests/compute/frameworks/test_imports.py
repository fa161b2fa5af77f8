import subprocess
import sys

import pytest


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)


def test_anygfx_imports_no_framework():
    done = python(
        "import sys; from anygfx import *; print({'torch', 'tensorflow', 'keras'} & set(sys.modules))"
    )
    assert done.stdout.strip() == "set()", done.stderr


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_missing_framework_names_its_extra(framework):
    done = python(f"import sys; sys.modules[{framework!r}] = None; import anygfx.{framework}")
    assert f"install anygfx with its `{framework}` extra" in done.stderr
