"""The expression compiler.

`graph` and `views` build values, which are arrays that are not computed yet. `schedule.plan_values` fuses
them into groups of `terms`, `loop_nest` shares a group out among threads, and `codegen` writes its kernel.
A group that follows a matrix product may become its epilogue instead: see `epilogues`.
Lengths, strides and constants are run-time arguments, so a kernel depends only on formulas and types.
"""
