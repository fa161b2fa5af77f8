"""`anygfx targets`"""

from __future__ import annotations

from typing import Annotated, Any

import typer

from anygfx.cli import completion
from anygfx.cli.output import Json, print_json, print_table
from anygfx.targets import TARGETS, Target, lookup
from anygfx.targets.names import chips_of_product
from anygfx.targets.target import KIB


def command(
    gpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[G]...", autocompletion=completion.gpus, help="Show only these, with all their details."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the AMD GPUs that anygfx knows."""
    named = [row for gpu in gpus or () for row in chips_of_product(gpu) or [lookup(gpu)]]
    rows = list(dict.fromkeys(named or TARGETS.values()))
    if as_json:
        print_json({"targets": [_fields(row) for row in rows]})
        return
    print_table(
        ("Target", "Generation", "Waves", "VGPR file", "LDS", "Kind", "Products"),
        [
            (
                row.name,
                row.generation.label,
                "/".join(map(str, row.wave_sizes)),
                f"{row.vgpr_file_bytes // KIB} KiB",
                f"{row.lds_bytes // KIB} KiB",
                "APU" if row.apu else "discrete",
                ", ".join(row.products),
            )
            for row in rows
        ],
    )
    for fields in map(_fields, rows if gpus else ()):
        print(f"\n{fields['name']} features: {' '.join(fields['features'])}")
        print(f"{fields['name']} PCI ids: {' '.join(fields['pci_ids']) or 'none of its own'}")


def _fields(row: Target) -> dict[str, Any]:
    return {
        "name": row.name,
        "generation": row.generation.label,
        "wave_sizes": row.wave_sizes,
        "vgpr_file_bytes": row.vgpr_file_bytes,
        "lds_bytes": row.lds_bytes,
        "compute_units": row.compute_units,
        "apu": row.apu,
        "features": sorted(row.features),
        "products": row.products,
        "pci_ids": [f"1002:{pci_id:04x}" for pci_id in row.pci_ids],
    }
