"""From the name that the user gave to the files that the program loads."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.files import real
from anygfx.binary.host import HostFile
from anygfx.binary.region import Region
from anygfx.enable.fix import plugins, python_environments, shell_scripts
from anygfx.enable.fix.loader import Loaded, Loader, Missing, is_rocm_library
from anygfx.enable.fix.machine import Machine
from anygfx.enable.knowledge.hip_runtime import is_hip_file, matching
from anygfx.enable.port.miopen import is_miopen
from anygfx.enable.port.recognition import host_at, read_host
from anygfx.enable.port.rocblas import TENSILE_VARIABLE, tensile_folder_of
from anygfx.enable.port.state_folder import STATE_FOLDER

ANY_COMMAND = "COMMAND"

_OLLAMA = re.compile(r"ollama(\.exe)?")
# From Ollama's own folder, as its ml/path.go looks.
_OLLAMA_LIBRARIES = ("../lib/ollama", "lib/ollama", "build/lib/ollama")
_ROCBLAS = re.compile(r"(lib)?rocblas(-[0-9a-f]+)?\.(so[.\d]*|dll)")
_SHELL = re.compile(r"(ba|da|z|k|a)?sh")
_LIBRARY_FILE = re.compile(r".*\.(so(\.\d+)*|dll|pyd|exe)", re.I)
_LONGEST_SCRIPT = 1 << 20


@dataclass
class Program:
    name: str
    """As the user gave it."""
    path: Path
    """Where that is."""
    identity: Path
    """The same for every way of naming the program."""
    command: str
    """What starts it."""
    executable: Path | None = None
    """The binary that `command` is, if it is one."""
    is_ollama: bool = False
    files: dict[Path, Loaded] = field(default_factory=dict)
    own: dict[Path, Path] = field(default_factory=dict)
    """The folders and files that are judged whole, each with the folder in which its originals are kept."""
    tensile_folders: dict[Path, Path | None] = field(default_factory=dict)
    """For each rocBLAS library."""
    missing: list[Missing] = field(default_factory=list)
    own_variables: set[str] = field(default_factory=set)
    """Those that its script sets, whatever they were before."""
    is_script: bool = False
    is_misdirected: bool = False
    """Whether a variable sends its rocBLAS to a folder with no kernels."""


def locate(name: str, machine: Machine) -> Path:
    """A bare name is a folder here, such as `env`, or else a command on PATH, or else a file here."""
    is_bare, folders = name == os.path.basename(name), machine.folders_in("PATH")
    if name == "ollama":  # where its installers put it
        folders += [machine.root / "usr/local/bin", machine.root / "usr/bin"]
        folders += [base / "Programs/Ollama" for base in machine.folders_in("LOCALAPPDATA")]
    elif os.path.isdir(name):
        folders = []
    on_path = shutil.which(name, path=os.pathsep.join(map(str, folders))) if is_bare else None
    if on_path or (name and os.path.lexists(name)):
        return Path(os.path.abspath(on_path or name))
    where = "on PATH or in this folder" if is_bare else "at that path"
    raise BadValue(
        f"there is no program {name!r} {where}: name an executable, a Python environment or a folder"
    )


def identity_of(path: Path) -> Path:
    if python_environments.is_interpreter(path) and path.is_file():
        return python_environments.prefix_of(path)
    return _ollama_folder(path) or real(path)


def find_program(name: str, machine: Machine) -> Program:
    path = locate(name, machine)
    os.stat(path)
    is_on_path = shutil.which(name, path=machine.environment.get("PATH")) == str(path)
    program = Program(name, path, identity_of(path), name if is_on_path else str(path))
    search = _Search(program)
    if not path.is_dir():
        search.file(path, machine)
    elif python_environments.is_environment(path):
        interpreter = python_environments.interpreter_of(path)
        program.command = str(interpreter)
        search.environment(real(path), interpreter, machine)
    elif folder := _ollama_folder(path):
        program.command = "ollama"
        search.ollama(folder, machine)
    else:
        program.command = ANY_COMMAND
        search.folder(real(path), machine)
    return program


def concerns_rocm(path: Path, host: HostFile) -> bool:
    has_code = host.fat_binary is not None or host.kpack_reference is not None
    return has_code or is_hip_file(path.name) or is_miopen(path) or any(map(is_rocm_library, host.needed))


def _ollama_folder(path: Path) -> Path | None:
    """Its libraries, given its executable or their own folder."""
    if os.path.isdir(path):
        return real(path) if real(path).parts[-2:] == ("lib", "ollama") else None
    if not any(_OLLAMA.fullmatch(name) for name in (path.name, real(path).name)):
        return None
    places = (real(path).parent / place for place in _OLLAMA_LIBRARIES)
    return next((real(place) for place in places if os.path.isdir(place)), None)


class _Search:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._seen: set[Path] = set()

    def file(self, path: Path, machine: Machine) -> None:
        program, resolved = self._program, real(path)
        if path in self._seen:
            return
        self._seen.add(path)
        start = Region.of(resolved)[:2]
        if folder := _ollama_folder(path):
            self.ollama(folder, machine)
        elif start == b"#!" or path.suffix in (".py", ".sh"):
            program.is_script = True
            self._script(path, machine)
        elif python_environments.is_interpreter(path):
            self.environment(python_environments.prefix_of(path), path, machine)
        elif host := read_host(Region.of(resolved)):
            if path == program.path:
                program.executable = resolved if host.is_program else None
                program.command = program.command if host.is_program else ANY_COMMAND
            loader = Loader(machine, resolved.parent)
            loader.load(path)
            loader.files[resolved].is_pinned |= resolved != program.executable
            self._take(loader)
        elif path == program.path:
            raise BadValue(
                f"{program.name} is not a program, a script or a library: `anygfx port` takes other files"
            )

    def folder(self, folder: Path, machine: Machine) -> None:
        self._program.own[folder] = folder
        loader = Loader(machine, folder)
        loader.load_bundled(_binaries_in(folder))
        self._take(loader)

    def ollama(self, folder: Path, machine: Machine) -> None:
        self._program.is_ollama = True
        # It reads its own rocBLAS folder to learn which GPUs it may use, whatever the variable says.
        environment = {name: value for name, value in machine.environment.items() if name != TENSILE_VARIABLE}
        own_path = [folder, *sorted(matching(folder, "rocm*"))]
        self.folder(folder, dataclasses.replace(machine, environment=environment, own_path=own_path))

    def environment(self, prefix: Path, interpreter: Path, machine: Machine) -> None:
        """Takes the packages that have to do with ROCm, so that others' files can't stand in the way."""
        loader = Loader(machine, prefix / "bin")
        sites = python_environments.package_folders(prefix, interpreter, machine)
        packages = {top: list(_binaries_in(top)) for site in sites for top in sorted(matching(site, "*"))}
        loader.load_bundled(path for paths in packages.values() for path in paths)
        files = {
            top: [loader.files[real(path)] for path in paths if real(path) in loader.files]
            for top, paths in packages.items()
        }
        chosen = [top for top in files if any(concerns_rocm(file.path, file.host) for file in files[top])]
        self._program.own |= {top: top.parent for top in chosen}
        passed_over = {file.path for top in files if top not in chosen for file in files[top]}
        loader.missing = [missing for missing in loader.missing if missing.user not in passed_over]
        self._take(loader)

    def _script(self, path: Path, machine: Machine) -> None:
        text = _start_of(path).removeprefix("\ufeff").replace("\r\n", "\n")
        first_line = text[2:].partition("\n")[0] if text.startswith("#!") else ""
        first_line = first_line or ("python3" if path.suffix == ".py" else "sh")
        if any(_SHELL.fullmatch(os.path.basename(word)) for word in first_line.split()):
            started = shell_scripts.started_by(path, text, machine.environment)
        else:
            words = [word for word in first_line.split() if os.path.basename(word) != "env"]
            started = shell_scripts.started_by(path, " ".join(words), machine.environment)
            self._libraries_named_in(path, text, machine)
            if not text.startswith("#!") and path == self._program.path:
                self._program.command = ANY_COMMAND
        for command in started:
            inner = dataclasses.replace(machine, environment=command.environment)
            before = machine.folders_in("LD_LIBRARY_PATH")
            added = [folder for folder in inner.folders_in("LD_LIBRARY_PATH") if folder not in before]
            inner = dataclasses.replace(inner, own_path=[*added, *machine.own_path])
            changed = command.environment.items() - machine.environment.items()
            self._program.own_variables.update(name for name, _ in changed)
            self.file(command.program, inner)
            for argument in command.arguments:
                if argument.suffix == ".py":
                    self._libraries_named_in(argument, _start_of(argument), inner)
                elif os.access(argument, os.X_OK):  # as after taskset, or a loader
                    self.file(argument, inner)

    def _libraries_named_in(self, script: Path, text: str, machine: Machine) -> None:
        loader = Loader(machine, script.parent)
        for name in plugins.libraries_in_script(text):
            loader.load_named(name, script)
        self._take(loader)

    def _take(self, loader: Loader) -> None:
        program, machine = self._program, loader.machine
        for path, file in loader.files.items():
            known = program.files.setdefault(path, file)
            known.names |= file.names
            known.is_pinned |= file.is_pinned
            if _ROCBLAS.fullmatch(path.name):
                named, beside = tensile_folder_of(path, machine.environment), tensile_folder_of(path, {})
                program.tensile_folders[path] = named or beside
                program.is_misdirected |= named is None and beside is not None
        for missing in loader.missing:
            # What is built for another maker's GPUs needs that maker's driver, which is of no concern here.
            if not (missing.user in loader.files and loader.files[missing.user].host.other_gpu_code):
                program.missing.append(missing)


def _start_of(script: Path) -> str:
    return os.fsdecode(Region.of(script)[:_LONGEST_SCRIPT])


def _binaries_in(top: Path) -> Iterator[Path]:
    yield from [top] if _LIBRARY_FILE.fullmatch(top.name) and top.is_file() else []
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(set(subfolders) - {STATE_FOLDER, "__pycache__"})
        for name in sorted(names):
            path = Path(folder, name)
            if _LIBRARY_FILE.fullmatch(name) or (os.access(path, os.X_OK) and host_at(path)):
                yield path
