"""Runs the array API standard's test suite on anygfx, and counts what passes outside `linalg`.

    python scripts/check_array_api.py CHECKOUT [--max-examples N] [PYTEST ARGUMENTS]

CHECKOUT is a clone of https://github.com/data-apis/array-api-tests with its submodule, and its
requirements.txt must be installed. ANYGFX_DEVICE picks the GPU. The status is 1 if less than 95% pass.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

LEAST_SHARE = 0.95


def outcomes(report: Path) -> dict[str, Counter[str]]:
    """By module, with every test of `linalg` under that name. Prints the other failures."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for case in ElementTree.parse(report).iter("testcase"):
        path, name = case.attrib["classname"] or case.attrib["name"], case.attrib["name"]
        module = "linalg" if "linalg" in path + name else path.split(".")[1].removeprefix("test_")
        tags = {child.tag for child in case}
        outcome = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        counts[module][outcome] += 1
        if outcome == "failed":
            print(f"failed in {module}: {name}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--max-examples", default="20", help="for each test (default: %(default)s)")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            f"--junitxml={report}",
            "-o",
            "testpaths=array_api_tests",
        ]
        command += [
            "--derandomize",
            "--disable-deadline",
            "--max-examples",
            options.max_examples,
            *for_pytest,
        ]
        subprocess.run(command, cwd=options.checkout, env=os.environ | {"ARRAY_API_TESTS_MODULE": "anygfx"})
        if not report.exists():
            parser.error(f"pytest could not run the tests in {options.checkout}")
        counts = outcomes(report)
    for module, count in sorted(counts.items()):
        print(
            f"{module:40} {count['passed']:5} passed {count['failed']:4} failed {count['skipped']:4} skipped"
        )
    total = sum((count for module, count in counts.items() if module != "linalg"), Counter[str]())
    share = total["passed"] / max(total["passed"] + total["failed"], 1)
    print(f"outside linalg: {total['passed']} passed and {total['failed']} failed, so {share:.1%} pass")
    return int(share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
