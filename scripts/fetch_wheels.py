"""Download the public wheels that the tests of `anygfx check` and `anygfx port` read. None is installed.

python scripts/fetch_wheels.py DIR && export ANYGFX_TEST_WHEELS=DIR
"""

import argparse
import subprocess
import sys

WHEELS = (
    ("bitsandbytes==0.50.2", "manylinux_2_24_x86_64"),
    ("bitsandbytes==0.50.2", "win_amd64"),
    ("onnxruntime-rocm==1.22.2.post3", "manylinux_2_34_x86_64"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", metavar="DIR", help="gets 140 MB")
    folder = parser.parse_args().folder
    for requirement, platform in WHEELS:
        options = "--no-deps", "--only-binary=:all:", "--python-version=3.12", f"--platform={platform}"
        if subprocess.call([sys.executable, "-m", "pip", "download", *options, "-d", folder, requirement]):
            sys.exit(f"couldn't download {requirement} for {platform}")


if __name__ == "__main__":
    main()
