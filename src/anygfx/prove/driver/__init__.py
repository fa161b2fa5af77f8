"""The stand-in kernel driver, on which unmodified ROCm programs run. See docs/run.md."""

from anygfx.prove.driver.process import Options, run_program
from anygfx.prove.driver.results import KernelStatistics, Problem, Run

__all__ = ["KernelStatistics", "Options", "Problem", "Run", "run_program"]
