"""Small samples of each text that anygfx reads, and the forms in which people save them."""

import json
import re

ERROR_LOG = """\
ggml_cuda_init: found 1 ROCm devices:
  Device 0: AMD Radeon RX 6700 XT, gfx1031 (0x1031)
rocBLAS error: Cannot read /x/TensileLibrary.dat: No such file or directory for GPU arch : gfx1031
"/x/TensileLibrary_lazy_gfx1030.dat"
/tmp/comgr-1/input/a.cpp:1:10: fatal error: 'type_traits' file not found
HIP error: invalid device function
"""
GEMM_LINE = """\
./rocblas-bench -f gemm_strided_batched_ex -m 30 -n 20 -k 10 --transposeA "T" \\
    --a_type f16_r --b_type f16_r --lda 12 --stride_c 700 \\
    --batch_count 3 --alpha -1.5
"""
CALLS_LOG = f"""\
loading the model
{GEMM_LINE}\
MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 -c 8 -H 9 -W 10 -k 6 -y 3 -x 5 -g 2 -F 6
rocblas-bench -f gemm -r d -m 8 -n 9 -k 10 --atomics_allowed
"""
ROCMINFO = """\
ROCk module is loaded
*******
Agent 1
*******
  Name:            AMD Ryzen 7
  Node:            0
  Device Type:     CPU
*******
Agent 2
*******
  Name:            gfx1100
  Marketing Name:  AMD Radeon Graphics
  Node:            1
  Device Type:     GPU
  Cache Info:
    L1:              32(0x20) KB
  Chip ID:         5567(0x15bf)
  Compute Unit:    12
  Wavefront Size:  32(0x20)
  Pool Info:
    Pool 1
      Segment:         GLOBAL; FLAGS: COARSE GRAINED
      Size:            524288(0x80000) KB
  ISA Info:
    ISA 1
      Name:            amdgcn-amd-amdhsa--gfx1100
*** Done ***
"""
PROPERTIES = """\
simd_count 80
simd_per_cu 2
wave_front_size 32
gfx_target_version 100301
device_id 29663
"""
SHORT_FORM = """\
gemm:
  - &usual
    name: "attention"
    dtype: float16
    result: float32
    transposes: 'NT'
    sizes: [[40, 72, 64], [8, 8, 4, 3]]
  - {<<: *usual, transposes: TN}
lines:
  - MIOpenDriver conv -n 2 -c 8 -H 9 -W 10 -k 6 -F 1
"""
TENSILE_CONFIG = """\
BenchmarkProblems:
  - - OperationType: GEMM
      DataType: "h"
      HighPrecisionAccumulate: True
      TransposeA: True
      TransposeB: False
      Batched: True
    - ForkParameters: [{DepthU: [8, 16]}]
      BenchmarkFinalParameters:
        - ProblemSizes:
          - Exact: [10, 20, 3, 40]
          - Range: [[16, 16, 48], 0, [1], [64]]
LibraryLogic: {ScheduleName: 'ours'}
"""
LOGIC = """\
- {MinimumRequiredVersion: 4.33.0}
- 'ours'
- gfx1030
- [Device 73bf]
- OperationType: "GEMM"
  DataType: 0
  TransposeA: true
  TransposeB: false
  Batched: true
- - {SolutionIndex: 0, MacroTile0: 32, MacroTile1: 16, ThreadTile: [2, 2], DepthU: 8}
  - {SolutionIndex: 1, WorkGroup: [16, 16, 1], ThreadTile: [6, 4], DepthU: 8, AssertFree0ElementMultiple: 2}
- [2, 3, 0, 1]
- - - [1000, 1000, 1, 1000]
    - [1, 900.5]
  - - [10, 10, 1, 10]
    - [0, 1.0]
- null
"""

_TIME = "2026-01-05T10:00:01.123456789Z"


def _prefixed(prefix):
    return lambda text: re.sub(r"(?m)^(?=.|\n)", prefix, text)


def _records(**fields):
    def form(text):
        lines = re.findall(r".*\n", text)
        records = ({key: value or line for key, value in fields.items()} for line in lines)
        return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records)

    return form


def _coloured(escape):
    return lambda text: re.sub(
        r"(?<!\w)[A-Za-z]{4,}", lambda word: f"{escape}[1;31m{word[0]}{escape}[0m", text
    )


def _curly(text):
    return re.sub(r"'(.*?)'", "\u2018\\1\u2019", re.sub(r'"(.*?)"', "\u201c\\1\u201d", text))


def _chain(*names):
    def form(text):
        for name in names:
            text = FORMS[name](text)
        return text

    return form


# None moves a line, but for those that add Markdown's two above it.
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line break": str.rstrip,
    "colours": _coloured("\x1b"),
    "colours in syslog": _coloured("#033"),
    "colours on the web": _coloured("\ufffd"),
    "journald": _prefixed("Jan  5 10:00:01 nvidia-box serve[812]: "),
    "journald iso": _prefixed("2026-01-05T10:00:01+01:00 box serve[812]: "),
    "journald full": _prefixed("Mon 2026-01-05 10:00:01 CET box serve[812]: "),
    "journald monotonic": _prefixed("[   12.345678] box kernel: "),
    "journald json": _records(_PID="812", MESSAGE=None, PRIORITY="6"),
    "compose": _prefixed("web-1  | "),
    "timestamps": _prefixed(f"{_TIME} "),
    "json-file": _records(log=None, stream="stderr", time=_TIME),
    "kubectl": _prefixed("[pod/web-7d4b/web] "),
    "kubernetes": _prefixed(f"{_TIME} stderr F "),
    "quote": _prefixed("> "),
    "curly quotes": _curly,
    "word processor": lambda text: (
        text.replace("--a_", "\u2013a_").replace("- ", "\u2013 ").replace(" ", "\xa0")
    ),
    "markdown": lambda text: f"Here it is:\n```yaml\n{text}```\nAny ideas?\n",
    "markdown quoted": _chain("curly quotes", "markdown", "quote", "quote", "crlf"),
    "markdown of compose": _chain("timestamps", "compose", "colours", "markdown", "crlf"),
    "json-file of a terminal": _chain("colours", "crlf", "json-file", "journald"),
}
ENCODINGS = ("utf-16-le", "utf-8", "utf-8-sig", "utf-16")


def saved_forms(text):
    """Each form's name and bytes. The encodings take turns."""
    for number, (name, form) in enumerate(FORMS.items()):
        yield name, form(text).encode(ENCODINGS[number % len(ENCODINGS)])
