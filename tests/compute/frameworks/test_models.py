"""A sample of scripts/check_models.py."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from stacks import run_on, stack

pytest.importorskip("ziglang")
pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[3] / "scripts/check_models.py"


def require(*packages):
    """Without importing them, which takes seconds that the script would spend again."""
    for package in ("torch", "transformers", *packages):
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")


def assert_passes(*arguments):
    done = subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True, timeout=1200)
    assert (done.returncode, done.stdout.split()[:1]) == (0, ["passed"]), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("model", "gpu", "dtype", "packages"),
    [
        ("gpt2", "gfx1031", "float32", ()),
        ("bert", "gfx90a", "bfloat16", ()),
        ("vae", "gfx1103", "float16", ("diffusers",)),
    ],
)
def test_a_small_model_gives_the_cpus_results(model, gpu, dtype, packages):
    require(*packages)
    assert_passes("small", model, "--device", f"virtual:{gpu}", "--dtype", dtype)


def test_generation_needs_no_new_kernel_after_the_fourth_token():
    require()
    assert_passes("steady", "gpt2_padded")


def test_a_small_model_runs_through_hip():
    require()
    done = run_on(
        "gfx1031", stack("forky").python(SCRIPT, "small", "bert", "--device", "hip:0"), timeout=1200
    )
    assert (done.status, done.out.split()[:1]) == (0, ["passed"]), done.out + done.err


def test_a_pretrained_model_gives_the_cpus_embeddings():
    require("sentence_transformers")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"needs all-MiniLM-L6-v2 from Hugging Face: {error}")
    assert_passes("real", "minilm")
