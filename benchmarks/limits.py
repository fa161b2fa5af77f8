"""What each refusal at a limit costs, through the real command, start-up included. It needs the `test` extra.

python benchmarks/limits.py [CASE...]
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from processes import ANYGFX, cost_of

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from binary.over_limits import CASES

ROUNDS = 3


def main() -> None:
    print("| Case | Limit | Seconds | CPU seconds | Peak memory |\n" + "| --- " * 5 + "|")
    for name in sys.argv[1:] or CASES:
        limit, make = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            command = [*ANYGFX, *make(Path(folder))]
            costs = [cost_of(command, statuses=(2,)) for _ in range(ROUNDS)]
        if str(limit) not in costs[0].said:
            sys.exit(f"{name} was refused for another reason: {costs[0].said}")
        cost = sorted(costs, key=lambda each: each.cpu_seconds)[ROUNDS // 2]
        figures = f"{cost.seconds:.2f} | {cost.cpu_seconds:.2f} | {cost.peak_bytes / 1e6:.0f} MB"
        print(f"| {name} | {limit} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
