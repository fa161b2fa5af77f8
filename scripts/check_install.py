"""Checks that anygfx installs, and works outside the checkout with nothing on PATH. It needs git.

Run it with each Python that is to be checked.
By default it takes under a minute: it installs a wheel that was built from the sdist, and borrows this
Python's packages and cache. With --full it installs the wheel, the sdist and the last commit, each with
its own dependencies and an empty home folder.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_EXAMPLE = """
import anygfx, numpy as np
x = anygfx.asarray(np.ones((256, 64), np.float32), "virtual:gfx1031")
print(anygfx.__file__, anygfx.sum(x @ x.T).item())
"""
# Each loads the script that anygfx gives it, and prints what it would offer for LINE.
_SHELLS = {
    "bash": 'eval "$SCRIPT"; COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); '
    '_anygfx_completion anygfx; echo "${COMPREPLY[@]}"',
    "zsh": 'compdef() { :; }; _arguments() { print -r -- "$@"; }; eval "$SCRIPT"; words=(${=LINE}); '
    "CURRENT=$#words; _anygfx_completion",
    "fish": 'echo "$SCRIPT" | source; complete --do-complete "$LINE"',
}
_COMPLETIONS = {"anygfx check --gpu gfx103": "gfx1031", "anygfx verify batch": "batch_norm"}


def run(*command: object, **options: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    require(not done.returncode, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(complaint)


def new_environment(folder: Path) -> Path:
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def install(python: Path, *words: object) -> None:
    run(sys.executable, "-m", "pip", "--python", python, "install", *words)


def built(folder: Path) -> tuple[Path, Path]:
    """The wheel is made from the sdist, so it shows what either lacks."""
    python = new_environment(folder / "builder")
    install(python, "--no-compile", "build", *project()["build-system"]["requires"])
    run(python, "-m", "build", "--no-isolation", "--outdir", folder / "dist", ROOT)
    (wheel,), (sdist,) = (folder.glob(f"dist/*.{suffix}") for suffix in ("whl", "tar.gz"))
    with zipfile.ZipFile(wheel) as archive:
        lacking = set(run("git", "ls-files", cwd=ROOT / "src").splitlines()) - set(archive.namelist())
    require(not lacking, f"the wheel lacks {sorted(lacking)}")
    return wheel, sdist


def project() -> dict:
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def lowest_versions() -> list[str]:
    return [each.replace(">=", "==") for each in project()["project"]["dependencies"]]


def try_out(python: Path, settings: dict[str, str]) -> str:
    home, anygfx = python.parent.parent / "home", python.with_name("anygfx")
    home.mkdir()
    bare = {"cwd": home, "env": {"HOME": str(home), "PATH": str(python.parent), **settings}}
    version = run(anygfx, "--version", **bare).strip()
    require(version.startswith("anygfx "), f"--version says {version}")
    run(anygfx, "--help", **bare)  # which imports every command
    place, total = run(python, "-c", _EXAMPLE, **bare).rsplit(maxsplit=1)
    require(Path(place).is_relative_to(python.parent.parent), f"anygfx was imported from {place}")
    require(float(total) == 256 * 256 * 64, f"the README's example gives {total}")
    report = json.loads(run(anygfx, "verify", "--gpu", "gfx1031", "copy", "--json", **bare))
    require(report["passed"], "verify failed")
    run(anygfx, "run", "--gpu", "gfx1031", "--", python, "-c", "", **bare)
    shells = {name: path for name in _SHELLS if (path := shutil.which(name))}
    for name, path in shells.items():
        script = run(anygfx, cwd=home, env=bare["env"] | {"_ANYGFX_COMPLETE": f"source_{name}"})
        for line, expected in _COMPLETIONS.items():
            more = {"SCRIPT": script, "LINE": line, "PATH": f"{python.parent}:{os.defpath}"}
            offered = run(path, "-c", _SHELLS[name], cwd=home, env=bare["env"] | more)
            require(expected in offered, f"{name} completes {line!r} with {offered!r}")
    return f"{version} works on {run(python, '-V').strip()}, with completion in {', '.join(shells)}"


def quickly(folder: Path, wheel: Path) -> None:
    import platformdirs

    python = new_environment(folder / "wheel")
    install(python, "--no-deps", wheel)
    (packages,) = folder.glob("wheel/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("platlib"))
    cache = os.environ.get("ANYGFX_CACHE_DIR") or str(platformdirs.user_cache_path("anygfx"))
    print("wheel:", try_out(python, {"ANYGFX_CACHE_DIR": cache}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument(
        "--lowest", action="store_true", help="the wheel, with the oldest dependencies allowed"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        wheel, sdist = built(folder)
        ways = {"wheel": [wheel], "sdist": [sdist], "git": [f"git+{ROOT.as_uri()}"]} if options.full else {}
        ways |= {"lowest": [wheel, *lowest_versions()]} if options.lowest else {}
        for way, words in ways.items():
            python = new_environment(folder / way)
            install(python, *words)
            print(f"{way}:", try_out(python, {}), flush=True)
        if not ways:
            quickly(folder, wheel)


if __name__ == "__main__":
    main()
