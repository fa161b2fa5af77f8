"""Run real programs on virtual GPUs after one `anygfx fix`, and print the table of docs/programs.md.

    python scripts/check_programs.py STACKS WORK [PROGRAM[:GPU]]... [--again]

Each run takes a hard-link copy of a stack, starts the program as it is, fixes it, starts it as `fix` says,
and undoes the fix. WORK keeps the downloads, the logs and the results, so a second call goes on where the
first stopped. It must be on the same disk as STACKS, with 5 GB free. The exit status is 1 if a run failed.
"""

from __future__ import annotations

import argparse
import filecmp
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from anygfx._support import files
from anygfx.compiler.zig import run_zig
from anygfx.targets import lookup
from anygfx.targets.ids import override_version

SOURCES = Path(__file__).resolve().with_name("programs")
LIBRARIES = Path("usr/lib", f"{platform.machine()}-linux-gnu")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Both are long enough for the kernels that multiply a batch. In the first, each token leads the next best
# by far, so every chip must agree. In the story some nearly tie, and only the same kernels round alike.
MONTHS = "Here are the twelve months of the year, in their order: January, February,"
STORY = "Once upon a time, in a small village at the edge of a great forest, there lived"
TOKENS = 18
CONTROL = "gfx1030"


class Failure(Exception):
    pass


class Ran(NamedTuple):
    status: int
    out: str
    kernels: list[str]
    faults: list[str]


@dataclass
class Trial:
    """One program on one GPU."""

    work: Path
    stack: Path
    gpu: str
    log: Path
    variables: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)

    def anygfx(self, *words: object, folder: Path | None = None) -> dict[str, Any]:
        environment = os.environ | self.variables | {"ANYGFX_FIX_DIR": str(self.stack.parent / "fixes")}
        command = [sys.executable, "-m", "anygfx", *map(str, words)]
        with open(self.log, "a") as log:
            print("$", *command, file=log, flush=True)
            done = subprocess.run(command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=log)
        if not done.stdout:
            raise Failure(f"anygfx {words[0]} ended with status {done.returncode}")
        return json.loads(done.stdout) | {"status": done.returncode}

    def fix(self, program: Path) -> None:
        self.fixed = self.anygfx("fix", program, "--gpu", self.gpu, "--yes", "--json")
        if self.fixed["status"]:
            raise Failure(self.fixed["summary"])

    def run(self, *command: object, folder: Path | None = None) -> Ran:
        """Through the stack's loader, with whatever `fix` has asked for."""
        variables = self.fixed.get("variables", {})
        unset = [f"--unset={name}" for name, value in variables.items() if value is None]
        assigned = [f"{name}={value}" for name, value in variables.items() if value is not None]
        launcher = filter(None, [self.fixed.get("launcher")])
        output = self.stack.parent / "output"
        words = ["sh", "-c", 'exec "$@" >"$0" </dev/null', output, "env", *unset, *assigned, *launcher]
        # With one thread, atomic sums come in the same order each time, and so round alike.
        options = ("--gpu", self.gpu, "--threads", 1, "--stats", "--timeout", 3600, "--json")
        (run,) = self.anygfx("run", *options, "--", *words, self.stack / "run", *command, folder=folder)[
            "runs"
        ]
        kernels = [kernel["name"] for kernel in run["kernels"]]
        faults = [fault["message"] for fault in run["faults"]]
        return Ran(run["status"], output.read_text(errors="replace"), kernels, faults)

    def summary(self, worked_before: bool) -> str:
        asked = " ".join(f"{name}={value}" for name, value in self.fixed["variables"].items())
        after = f"right after `fix` ({', '.join(filter(None, [self.fixed['route'], asked]))})"
        return f"right as it is; {after}" if worked_before else f"fails as it is; {after}"


def expected(control: Path) -> str:
    if not control.exists():
        raise Failure(f"there is nothing to compare with: run it on {CONTROL} first")
    return control.read_text()


def linked_copy(source: Path, copy: Path) -> Path:
    """A port replaces files by renaming, so the source stays as it is."""
    return Path(shutil.copytree(source, copy, symlinks=True, copy_function=os.link))


def differences(source: Path, copy: Path) -> list[Path]:
    def names(root: Path) -> set[Path]:
        return {path.relative_to(root) for path in root.rglob("*") if "__pycache__" not in path.parts}

    def differs(name: Path) -> bool:
        is_plain = (source / name).is_file() and not (source / name).is_symlink()
        if not is_plain or (source / name).samefile(copy / name):
            return False
        return not filecmp.cmp(source / name, copy / name, shallow=False)

    before, after = names(source), names(copy)
    return [*(before ^ after), *filter(differs, before & after)]


def environment_with(folder: Path, *packages: str) -> Path:
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / "installed").touch()
    return folder


def quantised_model(trial: Trial) -> Path:
    model, whole = trial.work / "model.gguf", trial.stack.parent / "float16.gguf"
    if not model.exists():
        tools = environment_with(trial.work / "gguf", "gguf", "huggingface_hub", "safetensors", "ml_dtypes")
        subprocess.run([tools / "bin/python", SOURCES / "write_gguf.py", MODEL, whole], check=True)
        quantised = whole.with_name("quantised.gguf")
        if trial.run("llama-quantize", whole, quantised, "Q4_K_M").status:
            raise Failure("llama-quantize failed")
        quantised.rename(model)
    return model


def generated(trial: Trial, prompt: str) -> str | None:
    """The greedy tokens, or None unless the GPU did the matrix products."""
    (backends,) = (trial.stack / LIBRARIES).glob("ggml/backends*")  # ggml also looks in the current folder
    options = f"-n {TOKENS} --temp 0 -ngl 99 -c 256 -t 1 -no-cnv --no-warmup --no-display-prompt".split()
    ran = trial.run("llama-completion", "-m", quantised_model(trial), "-p", prompt, *options, folder=backends)
    return ran.out if not ran.status and any("mul_mat" in name for name in ran.kernels) else None


def llama(trial: Trial) -> tuple[Path, str]:
    trial.variables["LD_LIBRARY_PATH"] = str(trial.stack / LIBRARIES / "llama")  # its RUNPATH, if installed
    program = trial.stack / "usr/bin/llama-completion"
    donor = trial.anygfx("fix", program, "--gpu", trial.gpu, "--dry-run", "--json")["donor"]
    wanted = {MONTHS: generated(replace(trial, gpu=CONTROL), MONTHS)}
    if donor:  # on the same GPU, since ggml also splits its sums by the number of compute units
        overridden = trial.variables | {"HSA_OVERRIDE_GFX_VERSION": override_version(lookup(donor))}
        wanted[STORY] = generated(replace(trial, variables=overridden), STORY)
    before = generated(trial, MONTHS)
    trial.fix(program)
    for prompt, text in wanted.items():
        if (after := generated(trial, prompt)) is None or after != text:
            raise Failure(f"the GPU wrote {after!r}, and the control {text!r}")
    summary = trial.summary(before == wanted[MONTHS])
    return program, f"{summary}; the story is that of {donor}'s code" if donor else summary


def stand_ins_for_cupy(stack: Path, folder: Path) -> None:
    """CuPy links to a tracer that Debian lacks, and asks hipcc for the compiler's include folder."""
    folder.mkdir()
    tracer = "void roctracer_start(void) {}\nvoid roctracer_stop(void) {}\n"
    run_zig("clang", "-x", "c", "-fPIC", "-c", "-", "-o", str(folder / "tracer.o"), source=tracer)
    run_zig("ld.lld", "-shared", str(folder / "tracer.o"), "-o", str(folder / "libroctracer64.so.4"))
    (includes,) = stack.glob("usr/lib/llvm-*/lib/clang/*/include")
    (folder / "hipcc.txt").write_text(
        f"#include <...> search starts here:\n {includes}\nEnd of search list.\n"
    )
    (folder / "hipcc").write_text('#!/bin/sh\ncat "$0.txt" >&2\n')
    (folder / "hipcc").chmod(0o755)


def cupy(trial: Trial) -> tuple[Path, str]:
    scratch = trial.stack.parent
    environment = linked_copy(environment_with(trial.work / "cupy", "cupy-rocm-7-0"), scratch / "cupy")
    stand_ins_for_cupy(trial.stack, scratch / "stand-ins")
    trial.variables |= {
        "ROCM_HOME": str(trial.stack / "usr"),
        "LD_LIBRARY_PATH": str(scratch / "stand-ins"),
        "PATH": os.pathsep.join([str(scratch / "stand-ins"), os.environ["PATH"]]),
        "CUPY_CACHE_DIR": str(scratch / "kernels"),
    }
    command = (environment / "bin/python", SOURCES / "cupy_operations.py")
    before = trial.run(*command)
    trial.fix(environment)
    if (after := trial.run(*command)).status:
        raise Failure(after.out.strip() or "it stopped")
    summary = trial.summary(before.status == 0)
    drawn, control = trial.run(*command, "binomial", 100, 0.25), trial.work / "binomial"
    if trial.gpu == CONTROL and not drawn.status:
        control.write_text(drawn.out)
    blocked = [kernel for kernel in trial.fixed["blocked_kernels"] if "binomial" in kernel["name"]]
    if drawn.status and not blocked:
        raise Failure("drawing binomial numbers failed, and `fix` didn't foretell it")
    if not drawn.status and drawn.out != expected(control):
        raise Failure(f"its binomial numbers differ from {CONTROL}'s")
    if blocked:
        used = "using one is an error" if drawn.status else f"the one used gives {CONTROL}'s numbers"
        summary += f"; {len(blocked)} binomial kernels are named, and {used}"
    return environment, summary


def miopen(trial: Trial) -> tuple[Path, str]:
    program = SOURCES / "miopen_batch_norm.py"
    trial.variables |= {
        "ROCM_PATH": str(trial.stack / "usr"),
        "MIOPEN_USER_DB_PATH": str(trial.stack.parent / "databases"),
        "MIOPEN_DISABLE_CACHE": "1",
    }
    notes = trial.anygfx("check", trial.stack / LIBRARIES / "libMIOpen.so.1", "--gpu", trial.gpu, "--json")[
        "notes"
    ]
    before = trial.run(sys.executable, program)
    if any("will fail to compile" in note for note in notes) != ("row_bcast:15" in trial.log.read_text()):
        raise Failure("`check` foretold the wrong thing of row_bcast")
    trial.fix(program)
    if (after := trial.run(sys.executable, program)).status:
        raise Failure(after.out.strip() or "it stopped")
    return program, trial.summary(before.status == 0)


class Program(NamedTuple):
    stack: str
    gpus: Sequence[str]
    check: Callable[[Trial], tuple[Path, str]]
    """Gives what it fixed, and what happened."""


PROGRAMS = {
    "llama.cpp": Program("forky", (CONTROL, "gfx1031", "gfx1103", "gfx90c"), llama),
    "cupy": Program("experimental", (CONTROL, "gfx1031", "gfx1103"), cupy),
    "miopen": Program(
        "experimental", (CONTROL, "gfx1031", "gfx1103", "gfx1010", "gfx1012", "gfx90c"), miopen
    ),
}


def result_of(name: str, gpu: str, stacks: Path, work: Path) -> str:
    source, log = stacks / PROGRAMS[name].stack, work / f"{name}-{gpu}.log"
    log.write_text("")
    with files.scratch_folder(work) as scratch:
        trial = Trial(work, linked_copy(source, scratch / "stack"), gpu, log)
        try:
            program, summary = PROGRAMS[name].check(trial)
            trial.anygfx("fix", program, "--undo", "--json")
            copies = [(source, trial.stack), *([(work / name, program)] if program.is_dir() else [])]
            if left := [path for pair in copies for path in differences(*pair)]:
                raise Failure(f"--undo left {left[0]} changed")
        except Failure as failure:
            return f"FAILED: {failure}; see {log}"
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stacks", type=Path, metavar="STACKS", help="from fetch_stacks.py --with-programs")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument(
        "runs", nargs="*", metavar="PROGRAM[:GPU]", help=f"{', '.join(PROGRAMS)}; by default all"
    )
    parser.add_argument("--again", action="store_true", help="also repeat the runs that have passed")
    options = parser.parse_intermixed_args()
    stacks, work, runs = options.stacks.resolve(), options.work.resolve(), []
    for name, _, gpu in (run.partition(":") for run in options.runs or PROGRAMS):
        if name not in PROGRAMS:
            parser.error(f"no program is called {name}")
        if not (stacks / PROGRAMS[name].stack / "run").exists():
            parser.error(f"{stacks} has no {PROGRAMS[name].stack}: run scripts/fetch_stacks.py")
        runs += [(name, chip) for chip in ([gpu] if gpu else PROGRAMS[name].gpus)]
    work.mkdir(parents=True, exist_ok=True)
    print("| Program | GPU | Result |\n|---|---|---|")
    failed = False
    for name, gpu in runs:
        passed = work / f"{name}-{gpu}.passed"
        if options.again or not passed.exists():
            passed.unlink(missing_ok=True)
            result = result_of(name, gpu, stacks, work)
            if result.startswith("FAILED"):
                failed = True
            else:
                files.write(passed, result.encode())
        print(f"| {name} | {gpu} | {passed.read_text() if passed.exists() else result} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
