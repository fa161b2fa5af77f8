"""A virtual GPU: real AMD machine code, executed and checked on the CPU. See docs/virtual-gpu.md."""

from anygfx.virtual.counts import Counts
from anygfx.virtual.faults import VirtualFault
from anygfx.virtual.gpu import LoadedCode, Region, VirtualGpu
from anygfx.virtual.library import Status

__all__ = ["Counts", "LoadedCode", "Region", "Status", "VirtualFault", "VirtualGpu"]
