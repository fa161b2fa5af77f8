"""The stand-in kernel driver, on which unmodified ROCm programs run. See docs/run.md."""

from anygfx.virtual.driver.process import Options, run_program
from anygfx.virtual.driver.results import KernelStatistics, Problem, Run

__all__ = ["KernelStatistics", "Options", "Problem", "Run", "run_program"]
