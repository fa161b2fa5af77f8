"""A virtual GPU: real AMD machine code, executed and checked on the CPU. See docs/virtual-gpu.md."""

from anygfx.prove.engine.counts import Counts
from anygfx.prove.engine.faults import VirtualFault
from anygfx.prove.engine.gpu import LoadedCode, Region, VirtualGpu
from anygfx.prove.engine.library import Status

__all__ = ["Counts", "LoadedCode", "Region", "Status", "VirtualFault", "VirtualGpu"]
