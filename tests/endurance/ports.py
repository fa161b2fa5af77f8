"""Ports in place among renames, upgrades, damage, kills and undos, against a model of the user's files."""

import itertools
import os
import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

from command_line import anygfx
from enable.samples import DOT, PLAIN, bundle, code, snapshot, tensile, tree, unbundled
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

STATE = ".anygfx-port"
NAMES = st.sampled_from(["a.so", "a.so.1", "sub/b.so", "sub/b.so.1", "sub/deep/c.so"])
FOLDERS = st.sampled_from(["", "", "sub", "sub/deep", "sub/rocblas"])
GPUS = st.sampled_from(["gfx1031", "gfx1032", "gfx1103"])
PICKS = st.integers(0, 5)
KERNELS = "sub/rocblas/library"


def killed_at(moment, action):
    """Runs the action in a child that dies, with no clean-up, at its nth step on the disk."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        return os.waitpid(child, 0)[1] != 0
    steps = itertools.count()

    def mortal(function):
        return lambda *arguments, **more: (
            os._exit(9) if next(steps) == moment else function(*arguments, **more)
        )

    os.fsync = lambda _: None
    for name in ("fsync", "replace", "link", "unlink", "mkdir"):
        setattr(os, name, mortal(getattr(os, name)))
    try:
        action()
    finally:
        os._exit(0)


class Ports(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(), "a/b/stack")
        self.serials = itertools.count()
        self.originals = {}
        """What the user last put under each name."""
        self.owed = []
        """The names and originals of ported files that were replaced or removed."""
        self.lapsed = set()
        """Names and GPUs that lost their code to an upgrade."""
        self.is_record_lost = False
        for name in ("a.so", "sub/b.so", "sub/deep/c.so"):
            self.install(name, self.release())
        self.install_kernels(PLAIN)

    def teardown(self):
        shutil.rmtree(self.root.parents[2])

    def release(self, chips=("gfx1030", "gfx1102")):
        return bundle(*chips, payloads=[("host-serial", b"%04d" % next(self.serials))])

    def install_kernels(self, source):
        for name, content in tensile("gfx1030", "gfx1102", layout="whole", folder=KERNELS).items():
            chip = Path(name).stem[-7:]
            self.install(name, code(chip, source) if chip.startswith("gfx") else content)

    def install(self, name, content):
        self.drop(name)
        tree(self.root, {name: content})
        self.originals[name] = content

    def drop(self, name):
        if name in self.originals:
            if self.is_ported(name):
                self.owed.append((name, self.originals[name]))
            (self.root / name).unlink()
            del self.originals[name]
        self.lapsed = {pair for pair in self.lapsed if pair[0] != name}

    def is_ported(self, name):
        return (self.root / name).read_bytes() != self.originals[name]

    def libraries(self):
        return sorted(name for name in self.originals if ".so" in name and KERNELS not in name)

    def library(self, pick):
        return self.libraries()[pick % len(self.libraries())]

    def chips_in(self, name):
        return set(unbundled((self.root / name).read_bytes()))

    def scope(self, where):
        return self.library(where) if isinstance(where, int) else where

    def visible(self):
        return {name: held for name, held in snapshot(self.root).items() if held and STATE not in name}

    @rule(where=FOLDERS | PICKS, gpu=GPUS)
    def port(self, where, gpu):
        scope, before = self.scope(where), snapshot(self.root)
        done = anygfx("port", self.root / scope, "--gpu", gpu, "--in-place")
        inside = [name for name in self.libraries() if Path(name).is_relative_to(scope)]
        if done.status:
            is_impossible = gpu == "gfx1103" and any("gfx1102" not in self.chips_in(name) for name in inside)
            assert is_impossible or self.is_record_lost, done
            assert snapshot(self.root) == before, "a refused port changed something"
            return
        assert all(gpu in self.chips_in(name) for name in inside)
        for name, earlier in [pair for pair in self.lapsed if pair[0] in inside]:
            self.lapsed.remove((name, earlier))
            is_named = f"the port to {earlier}" in done.out
            assert earlier in self.chips_in(name) or is_named or self.is_record_lost, "a GPU was dropped"

    @rule(pick=PICKS, name=NAMES)
    def rename(self, pick, name):
        if (old := self.library(pick)) != name:
            self.drop(name)
            (self.root / old).rename(self.root / name)
            self.originals[name] = self.originals.pop(old)
            self.lapsed.clear()

    @rule(pick=PICKS, name=NAMES, is_link=st.booleans())
    def duplicate(self, pick, name, is_link):
        if name not in self.originals and not self.is_ported(old := self.library(pick)):
            (os.link if is_link else shutil.copy2)(self.root / old, self.root / name)
            self.originals[name] = self.originals[old]

    @rule(pick=PICKS, kind=st.sampled_from(["newer", "fewer chips", "the same"]))
    def upgrade(self, pick, kind):
        name = self.library(pick)
        added = self.chips_in(name) - set(unbundled(self.originals[name]))
        newer = self.release(["gfx1030"]) if kind == "fewer chips" else self.release()
        self.install(name, self.originals[name] if kind == "the same" else newer)
        self.lapsed |= {(name, gpu) for gpu in added}

    @rule(source=st.sampled_from([PLAIN, PLAIN + DOT]))
    def upgrade_kernels(self, source):
        self.install_kernels(source)

    @precondition(lambda self: len(self.libraries()) > 1)
    @rule(pick=PICKS)
    def remove(self, pick):
        self.drop(self.library(pick))

    @rule(pick=PICKS, kind=st.sampled_from(["missing", "cut short", "emptied"]))
    def damage_a_record(self, pick, kind):
        if records := sorted(self.root.rglob(f"{STATE}/*.json")):
            record = records[pick % len(records)]
            others = [path for path in record.parent.glob("*.json") if path != record]
            # A kill may leave one copy a step behind, and then the other is the only true one.
            has_twin = any(path.read_bytes() == record.read_bytes() for path in others)
            self.is_record_lost |= not has_twin
            if kind == "missing":
                record.unlink()
            else:
                record.write_text(record.read_text()[:50] if kind == "cut short" else "{}")

    @rule(where=FOLDERS, gpu=st.none() | GPUS, moment=st.integers(0, 45))
    def kill(self, where, gpu, moment):
        words = ["--gpu", gpu, "--in-place"] if gpu else ["--undo"]
        killed_at(moment, lambda: anygfx("port", self.root / where, *words))
        self.lapsed.clear()

    @rule(where=FOLDERS | PICKS)
    def undo(self, where):
        scope = self.scope(where)
        done = anygfx("port", self.root / scope, "--undo")
        self.lapsed.clear()
        inside = [name for name in self.originals if Path(name).is_relative_to(scope)]
        ported = [name for name in inside if self.is_ported(name)]
        if scope == "":
            assert not ported or (done.status and self.is_record_lost), done
            assert self.is_record_lost or self.visible() == self.originals

    @rule()
    def discard(self):
        anygfx("port", self.root, "--discard-backups")
        self.owed.clear()
        self.lapsed.clear()

    @rule(gpu=st.sampled_from(["gfx1031", "gfx1032"]))
    def old_kernels_do_not_pass_for_native(self, gpu):
        verdict = anygfx("check", self.root / KERNELS, "--gpu", gpu, "--json").json["verdict"]
        if verdict == "native" and not self.is_record_lost:
            for name in ("Kernels.so-000-{}.hsaco", "TensileLibrary_{}.co"):
                ported, donors = (self.root / KERNELS / name.format(chip) for chip in (gpu, "gfx1030"))
                assert ported.read_bytes()[64:] == donors.read_bytes()[64:]

    @invariant()
    def no_original_is_lost(self):
        files = snapshot(self.root)
        backups = {held for name, held in files.items() if STATE in name and ".partial" not in name}
        for name, original in self.originals.items():
            assert files[name] == original or original in backups, f"the original of {name} is gone"
        in_place = {files[name] for name in self.originals}
        self.owed = [(name, original) for name, original in self.owed if original not in in_place]
        for name, original in self.owed:
            assert original in backups, f"the original of the old {name} is gone"


def run(examples, steps):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with mock.patch.object(os, "fsync"):
        run_state_machine_as_test(Ports, settings=chosen)
    return f"{examples} histories of up to {steps} steps lost no original"
