"""Running a stock stack's rocBLAS, ported or not, on a virtual GPU."""

import re

from stacks import run_on

TOLERANCES = {"s": 1e-5, "c": 1e-5, "h": 1e-2}


def sourcing(folder, command):
    """The command as a user runs it after a port into this folder."""
    return ["sh", "-c", '. "$0" && exec "$@"', folder / "env.sh", *command] if folder else command


def gemm(stack, gpu, precision="s", port=None):
    """Whether the result is right, the kernels that ran, and all the output."""
    arguments = f"-f gemm -r {precision} -m 70 -n 66 -k 40 --initialization hpl -v 1 -i 1 -j 0".split()
    command = sourcing(port, stack.command("rocblas-bench", *arguments))
    done = run_on(gpu, command, environment={"TENSILE_DB": "0x8000"})
    error = re.search(r"norm_error.*\n.*,(\S+)\s*$", done.out, re.M)
    is_right = done.status == 0 and bool(error) and float(error[1]) < TOLERANCES[precision]
    return is_right, re.findall(r"Running kernel: (\w+)", done.out), done.out + done.err
