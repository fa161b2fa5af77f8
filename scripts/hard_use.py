"""Uses anygfx hard, and checks that nothing is wrong, leaked or lost. It needs Linux and the `test` extra.

The trials are in tests/endurance, where the tests run a small form of each.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from endurance import computing, kills, ports, surroundings


def main() -> None:
    trials = {
        "processes": lambda folder: computing.processes_on_a_cold_cache(folder, 8, computing.STEPS, True),
        "threads": lambda _: computing.threads_on_a_device(device(), 8, options.operations // 100, chance),
        "leaks": lambda _: computing.leaks(device(), options.operations, chance),
        "port": lambda folder: kills.of_a_port(folder, options.kills, chance),
        "histories": lambda _: ports.run(options.histories, steps=40),
        "tune": lambda folder: kills.of_the_tuner(folder, options.kills, chance),
        "cache": lambda folder: kills.of_a_cache_write(folder, options.kills, chance),
        "ctrl-c": lambda folder: surroundings.interruptions(folder, options.kills * 2, chance),
        "troubles": surroundings.every_command_in_every_trouble,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"{', '.join(trials)}; by default all")
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--histories", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 16))
    parser.add_argument("--device", help="for threads and leaks; by default a virtual GPU with a card's pool")
    options = parser.parse_args()
    if unknown := set(options.trials) - set(trials):
        parser.error(f"no such trial: {', '.join(unknown)}")

    def device() -> object:
        return computing.opened(options.device)

    chance = random.Random(options.seed)
    print(f"seed {options.seed}", flush=True)
    for name in options.trials or trials:
        start, before = time.monotonic(), sum(os.times()[:4])
        with tempfile.TemporaryDirectory() as folder:
            result = trials[name](Path(folder))
        spent = f"{time.monotonic() - start:.0f} s, {sum(os.times()[:4]) - before:.0f} CPU-seconds"
        print(f"{name}: {result} ({spent})", flush=True)


if __name__ == "__main__":
    main()
