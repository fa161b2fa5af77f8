"""`anygfx tensile`"""

import typer

from anygfx.cli import tensile_create, tensile_show

command = typer.Typer(no_args_is_help=True, help="Build and inspect the GEMM libraries that rocBLAS loads.")
command.command("create", context_settings=tensile_create.SETTINGS)(tensile_create.command)
command.command("show")(tensile_show.command)
