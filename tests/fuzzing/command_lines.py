"""A pasted command line, as `bench` reads it, shrinks it and makes its operands."""

import functools

from fuzzing.configs import plan_workload
from fuzzing.texts import in_some_forms, saved_as, with_odd_word
from saved_text import GEMM_LINE

import anygfx
from anygfx._support.limits import LISTING
from anygfx._support.pasted import read_log
from anygfx.compute.verify.lines import parse_line

mutate = with_odd_word

_MOST_BYTES = 1 << 18
_LINES = (
    "rocblas-bench -f gemm -r c -m 4 -n 3 -k 2 --transposeB C --alpha 2 --alphai 1 --beta 1 --ldc 9 -i 2",
    "rocblas-bench -f gemm_batched_ex -r i32_r --a_type i8_r --b_type i8_r -k 4 --batch_count 2 --alpha 3",
    "MIOpenDriver convfp16 -n 2 -c 8 -H 9 -W 9 -k 6 -y 3 -x 1 -p 1 -u 2 -l 1 -g 2 -b 1 -s 1 -I NHWC -F 0",
    "MIOpenDriver conv -n 1 -c 4 -k 2 --spatial_dim 3 --in_d 4 -H 4 -W 4 -m trans -u 2 -Y 1 -p 1 -j 2 -F 7",
    "MIOpenDriver bnormfp16fp32 -n 2 -c 4 -D 5 -H 6 -W 7 -m 1 -F 1 -b 0 -s 1 -r 1 -L NDHWC",
    "MIOpenDriver reduce -D 4,5,6 -R 2,0 -O 4 -I 1 -N 1 -A 1 -B 0 -C 1",
)


def seeds() -> list[bytes]:
    return [line.encode() for line in _LINES] + in_some_forms(GEMM_LINE)


@functools.cache
def _gpu():
    return anygfx.device("virtual:gfx1031")


def one_input(data: bytes) -> None:
    with saved_as("line", data) as path:
        line = parse_line(read_log(path, LISTING))
        for each in (line, line.within(line.work / 9), line.within(1)):
            for case in each.cases:
                case.describe()
                if each.least_bytes + each.gap_bytes < _MOST_BYTES:
                    case.prepare(_gpu())
        plan_workload(path)
