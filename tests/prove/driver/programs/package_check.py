"""python package_check.py BUNDLE: a package's own test, which needs no ROCm.

It takes the code for the GPU that it finds from a bundle of kernels.hip, runs `add`, and checks the result.
"""

import subprocess
import sys
from pathlib import Path

from enable.samples import unbundled

from anygfx.binary.code_object import CodeObject
from anygfx.prove.engine import image

chip = Path("/sys/class/kfd/kfd/topology/nodes/1/name").read_text().strip()
code_by_chip = unbundled(Path(sys.argv[1]).read_bytes())
if chip not in code_by_chip:
    sys.exit(f"the package has no code for {chip}")
code = CodeObject(code_by_chip[chip])
memory = bytearray(image.image_size(code.elf))
image.lay_out(code.elf, 0, memoryview(memory))
Path("image").write_bytes(memory)
launcher, descriptor = Path(__file__).with_name("bare_queue.py"), code.kernels["add"].descriptor_address
printed = subprocess.check_output(
    [sys.executable, "-S", launcher, "image", str(descriptor), "4608"], text=True
)
sys.exit(0 if printed == "signal 0 data 5\n" else f"the kernel gave: {printed}")
