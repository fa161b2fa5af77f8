"""Runs unchanged models on the device "anygfx", and compares them with PyTorch on the CPU.

python scripts/check_models.py SUITE ['gpt2*' ...] [--device virtual:gfx803 ...] [--dtype float16 ...]

real      pretrained models from Hugging Face
small     the same kinds, built small from configs
families  other kinds of model, and other ways to train and to generate
steady    generating 64 tokens needs no new kernel after the fourth
matrix    `small`, strict, on five GPUs in three types; with ANYGFX_TEST_STACKS, also through HIP

It needs transformers, diffusers, sentence-transformers and timm, and skips what needs one that is absent.
The exit status is 1 if anything fails.
"""

from __future__ import annotations

import argparse
import fnmatch
import importlib
import itertools
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers.modeling_utils  # slow, so the children share it
from models.comparison import Scenario, compare

import anygfx
import anygfx.torch

MATRIX_GPUS = ("gfx803", "gfx90a", "gfx1010", "gfx1103", "gfx1201")
MATRIX_DTYPES = ("float32", "float16", "bfloat16")


def check(scenario: Scenario, device: str, dtype: str, strict: bool, verbose: bool) -> None:
    anygfx.torch.use(anygfx.device(device, strict=strict and device.startswith("virtual")))
    started = time.perf_counter()
    try:
        verdict, detail = "passed", compare(scenario, getattr(torch, dtype))
    except ModuleNotFoundError as error:
        verdict, detail = "skipped", f"needs {error.name}"
    except Exception as error:
        verdict, detail = "FAILED", traceback.format_exc() if verbose else f"{type(error).__name__}: {error}"
    elapsed = time.perf_counter() - started
    print(f"{verdict:8}{scenario.__name__} on {device} in {dtype} ({elapsed:.0f} s): {detail}", flush=True)
    sys.exit(verdict == "FAILED")


def check_in_child(scenario: Scenario, *settings: Any) -> bool:
    """A process of its own has loaded no kernel yet, and its crash is one scenario's failure."""
    child = multiprocessing.get_context("fork").Process(target=check, args=(scenario, *settings))
    child.start()
    child.join()
    if child.exitcode not in (0, 1):
        print(f"FAILED  {scenario.__name__}: the process died with status {child.exitcode}", flush=True)
    return not child.exitcode


def check_through_hip(patterns: list[str], dtypes: list[str]) -> bool:
    if not (stacks := os.environ.get("ANYGFX_TEST_STACKS")):
        print("skipped the HIP backend: run scripts/fetch_stacks.py DIR, and set ANYGFX_TEST_STACKS=DIR")
        return True
    under_rocm = [
        sys.executable,
        "-m",
        "anygfx",
        "run",
        "--gpu",
        "gfx1031",
        "--",
        Path(stacks, "forky", "run"),
    ]
    script = [sys.executable, __file__, "small", *patterns, "--device", "hip:0", "--dtype", *dtypes]
    return not subprocess.run([*under_rocm, *script]).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=["real", "small", "families", "steady", "matrix"])
    parser.add_argument("patterns", nargs="*", default=["*"], help="scenarios' names, with shell wildcards")
    parser.add_argument("--device", nargs="+")
    parser.add_argument("--dtype", nargs="+", choices=MATRIX_DTYPES)
    parser.add_argument("--verbose", action="store_true", help="print tracebacks")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["DIFFUSERS_VERBOSITY"] = "error"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    anygfx.torch.allow_cpu_fallback(False)

    is_matrix = options.suite == "matrix"
    devices = options.device or [f"virtual:{gpu}" for gpu in (MATRIX_GPUS if is_matrix else ["gfx1031"])]
    dtypes = options.dtype or list(MATRIX_DTYPES if is_matrix else ["float32"])
    scenarios = [
        scenario
        for scenario in importlib.import_module(f"models.{'small' if is_matrix else options.suite}").SCENARIOS
        if any(fnmatch.fnmatchcase(scenario.__name__, pattern) for pattern in options.patterns)
    ]
    if not scenarios:
        parser.error(f"no scenario of {options.suite} matches {' '.join(options.patterns)}")
    passed = [
        check_in_child(scenario, device, dtype, options.suite != "real", options.verbose)
        for device, dtype, scenario in itertools.product(devices, dtypes, scenarios)
    ]
    if is_matrix:
        passed.append(check_through_hip(options.patterns, dtypes))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
