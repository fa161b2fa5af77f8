"""Finds a GPU's row from the names that people and binaries give it."""

import functools
import re
import warnings
from collections import defaultdict

from anygfx._support.errors import AnygfxWarning, BadType, UnknownGpu
from anygfx.targets.features import Feature
from anygfx.targets.machine import find_gpus
from anygfx.targets.table import TARGETS
from anygfx.targets.target import Target

_TARGET_ID = re.compile(r"(gfx\d{1,2}\d[0-9a-f])((?::[a-z]+[+-])*)", re.ASCII)
_VERSION = re.compile(r"(\d{1,2})\.(\d)\.(\d{1,2})")
_BRAND_WORDS = re.compile(r"\(tm\)|\b(amd|ati|radeon|instinct|graphics|rx(?=\d|\b))|[^a-z0-9]")
_BY_ELF_MACHINE = {row.elf_machine: row for row in TARGETS.values()}
_SETTINGS = {"xnack": Feature.XNACK, "sramecc": Feature.SRAMECC}


def lookup(text: str) -> Target:
    """The row for a target id, an override's version or a product's name, in any case."""
    if not isinstance(text, str):
        raise BadType(f"a GPU's name must be a string, not {type(text).__name__}")
    target = TARGETS.get(chip_name(text) or "") or _likeliest_chip_of(text)
    if target is None:
        name = chip_name(text)
        stranger = " It is of no family that anygfx knows." if name and not family_of(name) else ""
        raise UnknownGpu(
            f"unknown GPU {text!r:.100}.{stranger}{_suggestions(text)} `anygfx targets` lists them all."
        )
    for setting in re.findall(r":([a-z]+)[+-]", text.lower()):
        if _SETTINGS.get(setting) not in target.features:
            raise UnknownGpu(f"{target} has no {setting} setting: drop it from {text!r}")
    return target


def by_product(name: str) -> Target | None:
    """Returns None for an unknown product, and for one that has been made with several chips."""
    rows = chips_of_product(name)
    return rows[0] if len(rows) == 1 else None


def chips_of_product(name: str) -> list[Target]:
    return list(_products().get(_product_key(name), ()))


def _likeliest_chip_of(product: str) -> Target | None:
    rows = chips_of_product(product)
    if len(rows) < 2:
        return next(iter(rows), None)
    present = [gpu.target for gpu in find_gpus() if gpu.target in rows]
    chosen = present[0] if present else rows[0]
    why = (
        "which this machine has" if present else "which may be wrong: `anygfx doctor` names a machine's chip"
    )
    warnings.warn(
        f"{product.strip()} may be a {' or a '.join(map(str, rows))}. It is taken for a {chosen}, {why}.",
        AnygfxWarning,
        stacklevel=3,
    )
    return chosen


def chip_name(text: str) -> str | None:
    """LLVM's name for the chip in a target id or a version, whether or not it has a row."""
    text = text.strip().lower()
    if match := _TARGET_ID.fullmatch(text):
        return match[1]
    if (match := _VERSION.fullmatch(text)) and int(match[3]) < 16:
        return f"gfx{int(match[1])}{match[2]}{int(match[3]):x}"
    return None


def family_of(name: str) -> list[Target]:
    """The rows whose names differ from a chip's only in the last digit, its stepping.

    A new minor number may bring another encoding (gfx1250) or matrix unit (gfx1170), so it is a new family.
    """
    return [row for row in TARGETS.values() if row.name[:-1] == name[:-1]]


def by_elf_machine(elf_machine: int) -> Target | None:
    return _BY_ELF_MACHINE.get(elf_machine)


def adopt(target: Target) -> Target:
    """Lets this process recognise code objects for a chip that has no row."""
    return _BY_ELF_MACHINE.setdefault(target.elf_machine, target)


def _product_key(text: str) -> str:
    return _BRAND_WORDS.sub("", text.lower())


@functools.cache
def _products() -> dict[str, list[Target]]:
    products = defaultdict(list)
    for row in TARGETS.values():
        for name in row.products:
            products[_product_key(name)].append(row)
    # People say "W7900" for the Pro W7900, but a Pro 5600M is not an RX 5600M.
    return {key.removeprefix("pro"): rows for key, rows in products.items() if key[:4] == "prow"} | products


def _suggestions(text: str) -> str:
    import difflib

    labels = {name: name for name in TARGETS}
    for name in (name for row in TARGETS.values() for name in row.products):
        labels[_product_key(name)] = f"{name} ({' or '.join(map(str, chips_of_product(name)))})"
    key = chip_name(text) or _product_key(text[:100])

    def nearness(candidate: str) -> tuple[float, int]:
        shared_start = sum(candidate.startswith(key[:end]) for end in range(len(key) + 1))
        return difflib.SequenceMatcher(None, key, candidate).ratio(), shared_start

    nearest = [label for label in sorted(labels, key=nearness, reverse=True)[:4] if nearness(label)[0] > 0.5]
    return f" Nearest: {', '.join(labels[label] for label in nearest)}." if nearest else ""
