"""Loads a bundle through HIP, and prints what its kernel `plain` makes of 20."""

import ctypes
import sys
from ctypes import byref, c_float, c_size_t, c_void_p
from pathlib import Path

hip, image = ctypes.CDLL(sys.argv[1]), Path(sys.argv[2]).read_bytes()
module, kernel, memory = c_void_p(), c_void_p(), c_void_p()
if status := hip.hipModuleLoadData(byref(module), image):
    sys.exit(f"hipModuleLoadData returned {status}")
assert hip.hipModuleGetFunction(byref(kernel), module, b"plain") == 0
assert hip.hipHostMalloc(byref(memory), c_size_t(4), 0) == 0
value = c_float.from_address(memory.value)
value.value = 20
assert hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, byref(ctypes.pointer(memory)), None) == 0
assert hip.hipDeviceSynchronize() == 0
print(value.value)
