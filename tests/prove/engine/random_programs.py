"""Seeded random C programs with no undefined behaviour, whose results are the same on any IEEE machine."""

import random

import numpy as np

WORK_ITEMS = 100  # so that the last wave is partly empty
INPUTS = 24

INTEGERS = {"u8": 8, "i8": 8, "u16": 16, "i16": 16, "u32": 32, "i32": 32, "u64": 64, "i64": 64}
FLOATS = {"f16": "f16", "f32": "f", "f64": ""}  # and the suffix of their builtins
PAIRS = {"u16x2": "u16", "i16x2": "i16", "f16x2": "f16", "f32x2": "f32"}

PRELUDE = """
#pragma clang fp contract(off)
typedef unsigned char u8; typedef signed char i8; typedef unsigned short u16; typedef short i16;
typedef unsigned u32; typedef int i32; typedef unsigned long long u64; typedef long long i64;
typedef _Float16 f16; typedef float f32; typedef double f64;
#define PAIR(T) typedef T T##x2 __attribute__((ext_vector_type(2)));
PAIR(u16) PAIR(i16) PAIR(f16) PAIR(f32)
#ifdef __HIP__
#define HELPER static __device__
#else
#define HELPER static
#endif
template <class T> HELPER T from_bits(u64 bits) { T x; __builtin_memcpy(&x, &bits, sizeof x); return x; }
template <class T> HELPER u64 raw(T x) { u64 bits = 0; __builtin_memcpy(&bits, &x, sizeof x); return bits; }
// A NaN's sign and payload are the machine's own business. A compiler may keep any NaN in place of another,
// so the bits that stand for NaN are those of a number.
template <class T> HELPER u64 bits_of(T x) { return x != x ? 12345 : raw(x); }
template <class T> HELPER T plain(T x) { return x != x ? x + x : x; }  // quiet, if it is a NaN
template <class T> HELPER T sign_of(T x) { return x != x ? 1 : x; }
template <class T> HELPER T divisor(T x) { return x == 0 || x == (T)-1 ? 7 : x; }
template <class T, class F> HELPER T to_integer(F x, f64 low, f64 high) {
  return x > low && x < high ? (T)x : 3;
}
template <class T> HELPER __attribute__((noinline)) T called(T x, u32 n) { return n % 3 ? x : (T)(n & 63); }
// The host has no f16 fma. A long double has room for the exact result, which is then rounded once.
HELPER f16 fma16(f16 a, f16 b, f16 c) {
#ifdef __HIP__
  return __builtin_fmaf16(a, b, c);
#else
  return (f16)((long double)a * b + c);
#endif
}
"""
ON_GPU = f"""
extern "C" __global__ void k(const u64* __restrict in, u64* __restrict out) {{
  u32 id = blockIdx.x * blockDim.x + threadIdx.x;
  if (id < {WORK_ITEMS}) program(in, out, id);
}}"""
ON_HOST = f"""
extern "C" void k(const u64* in, u64* out) {{
  for (u32 id = 0; id < {WORK_ITEMS}; id++) program(in, out, id);
}}
"""


class Program:
    def __init__(self, seed, statements=40):
        self._random = random.Random(seed)
        self._variables = {kind: [] for kind in (*INTEGERS, *FLOATS)}
        self._lines = []
        self._uniform = False
        self.outputs = []  # the statement behind each row of the result
        for kind in self._variables:
            for _ in range(2):
                self._declare(kind, self._input(kind))
        for _ in range(statements):
            self._statement()

    def function(self, name):
        body = "\n".join(self._lines)
        return f"HELPER void {name}(const u64* in, u64* out, u32 id) {{\n{body}\n}}\n"

    def _input(self, kind):
        """Inputs that are the same for all work-items lead the compiler to scalar instructions."""
        column = str(self._random.randrange(WORK_ITEMS)) if self._uniform else "id"
        row = self._random.randrange(INPUTS // 4) * 4 + [*FLOATS, kind].index(kind)
        return f"plain(from_bits<{kind}>(in[{row * WORK_ITEMS} + {column}]))"

    def _declare(self, kind, value):
        name = f"x{len(self._lines)}"
        self._lines.append(f"{kind} {name} = {value};")
        self._variables[kind].append(name)
        return name

    def _statement(self):
        pick, first_line = self._random.choice, len(self._lines)
        kind = pick([*self._variables, "u32", "i32", "f32"])
        self._uniform = self._random.random() < 0.3
        name = self._declare(kind, self._value(kind, 3))
        value, small = self._value(kind, 2), f"({self._value('u32', 1)} % 5)"
        size = pick([4, 8, 16, 40])  # small arrays stay in registers; large ones go to scratch memory
        self._lines.append(
            pick(
                [
                    *[""] * 4,
                    f"if ({self._condition(1)}) {name} = {value}; else {name} += {self._value(kind, 2)};",
                    f"for (u32 i = 0, n = {small}; i < n; i++) {{ {name} += {value}; "
                    f"if ({self._condition(0)}) break; {name} *= {self._value(kind, 0)}; }}",
                    f"{{ {kind} t[{size}]; for (int i = 0; i < {size}; i++) t[i] = {name} + ({kind})i; "
                    f"t[{self._value('u32', 1)} % {size}] = {value}; "
                    f"{name} = t[{self._value('u32', 1)} % {size}]; }}",
                ]
            )
        )
        self._lines.append(f"out[{len(self.outputs) * WORK_ITEMS} + id] = bits_of({name});")
        self.outputs.append(" ".join(self._lines[first_line:]))

    def _condition(self, depth):
        kind = self._random.choice(list(self._variables))
        operator = self._random.choice(["<", "<=", "==", "!=", ">", ">="])
        test = f"({self._value(kind, depth)} {operator} {self._value(kind, depth)})"
        if self._random.random() < 0.2:
            return f"(!{test} {self._random.choice(['&&', '||'])} {self._condition(0)})"
        return test

    def _leaf(self, kind):
        pick = self._random.choice
        if self._random.random() < 0.2:
            numbers = (
                [1, 2, -4, 0.5, 0.1, 1000] if kind in FLOATS else [1, 5, 16, -3, 255, 65535, 1 << 40 | 9]
            )
            return f"({kind})({pick(numbers)})"
        fresh = self._uniform or self._random.random() < 0.4
        return self._input(kind) if fresh else pick(self._variables[kind])

    def _value(self, kind, depth):
        if depth == 0:
            return self._leaf(kind)
        forms = self._float_forms(kind) if kind in FLOATS else self._integer_forms(kind)
        forms += ["{test} ? {a} : {b}", "called({a}, {u32})", *self._pair_forms(kind)]
        form, operands = self._random.choice(forms), {}
        for name in ("a", "b", "c", *self._variables):
            if f"{{{name}}}" in form:
                operands[name] = self._value(kind if len(name) == 1 else name, self._random.randrange(depth))
        if "{test}" in form:
            operands["test"] = self._condition(depth - 1)
        return f"({kind})({form.format(**operands)})"

    def _integer_forms(self, kind):
        bits, pick = INTEGERS[kind], self._random.choice
        wide = "(u64)" if bits == 64 else "(u32)"  # unsigned, so that it may wrap
        low, high = (-1, 2.0**bits) if kind[0] == "u" else (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1))
        amount = pick([f"({{u32}} % {bits})", str(self._random.randrange(bits))])
        return [
            *(f"{wide}{{a}} {operator} {{b}}" for operator in "+-*&|^"),
            f"{wide}{{a}} {pick('+*^&')} {{b}} {pick('+|^')} {wide}{{c}}",
            f"{{a}} {pick('/%')} divisor({{b}})",
            f"{wide}{{a}} << {amount}",
            f"{{a}} >> {amount}",
            f"({{a}} >> {amount}) & {pick([1, 15, 255, 0xFFFF])}",
            "({a} & {c}) | ({b} & ~{c})",
            f"__builtin_elementwise_{pick(['min', 'max'])}({{a}}, {{b}})",
            # No constants here: with one, clang 22 drops the clamp bit on gfx8.
            f"__builtin_elementwise_{pick(['add', 'sub'])}_sat({self._input(kind)}, {self._input(kind)})",
            f"__builtin_elementwise_{pick(['min', 'max'])}("
            f"({kind})__builtin_elementwise_max({{a}}, {{b}}), {{c}})",
            f"__builtin_{pick(['popcountg({})', 'clzg({}, 77)', 'ctzg({}, -1)'])}".format(f"(u{bits}){{a}}"),
            f"__builtin_rotateleft{bits}({{a}}, {amount})",
            f"__builtin_bitreverse{bits}({{a}})",
            "__builtin_bswap32({u32})",
            f"({pick(['u64){u32} * {u32}', 'i64){i32} * {i32}'])} >> 32",
            "({u32} & 0xffffff) * (u32){u16} + {a}",
            "(u32){u8} << 24 | {u16} << 8 | {u8}",
            f"{{{pick(list(INTEGERS))}}}",
            f"to_integer<{kind}>({{{pick(list(FLOATS))}}}, {low}, {high})",
            f"bits_of({{{pick(list(FLOATS))}}})",
            f"__builtin_{pick(['isnan', 'isinf', 'isfinite', 'isnormal'])}({{{pick(list(FLOATS))}}}) != 0",
        ]

    def _float_forms(self, kind):
        pick, suffix = self._random.choice, FLOATS[kind]
        fma = "fma16" if kind == "f16" else f"__builtin_fma{suffix}"
        return [
            *(f"{{a}} {operator} {{b}}" for operator in "+-*/"),
            f"{fma}({{a}}, {pick(['', '-'])}{{b}}, {{c}})",
            f"-__builtin_elementwise_abs({{a}}) {pick('+*')} {{b}}",
            f"__builtin_elementwise_{pick(['floor', 'ceil', 'trunc', 'rint', 'sqrt', 'round'])}({{a}})",
            # Adding 0 hides which zero min and max chose.
            f"__builtin_elementwise_{pick(['min', 'max'])}(plain({{a}}), plain({{b}})) + ({kind})0",
            "__builtin_elementwise_copysign({a}, sign_of({b}))",
            f"__builtin_ldexp{suffix[:1]}({{a}}, {{i8}})",
            f"{{{pick(list(FLOATS))}}}",
            f"{{{pick(list(INTEGERS))}}}",
            "__builtin_fmaf({f16}, {f16}, {f32})",
        ]

    def _pair_forms(self, kind):
        pick = self._random.choice
        if f"{kind}x2" not in PAIRS:
            return []
        pair = "u16x2" if kind == "i16" else f"{kind}x2"
        first, second = (f"{pair}{{{{({pair[:3]}){{{x}}}, ({pair[:3]}){{{y}}}}}}}" for x, y in ("ab", "ca"))
        combined = f"({first}{pick(['', '.yx'])} {pick('+-*')} {second}{pick(['', '.yx', '.yy'])})"
        return [f"({kind})({combined}.x - {combined}.y)"] * 3


def inputs(seed):
    """Rows of f16, f32, f64 and integer bits in turn, with the values that break things mixed in."""
    generator = np.random.default_rng(seed)
    rows = generator.integers(0, 1 << 64, (INPUTS, WORK_ITEMS), np.uint64)
    for index, row in enumerate(rows):
        if index % 4 == 3:
            row >>= generator.choice(np.uint64([0, 0, 33, 50, 60]), WORK_ITEMS)
            special = np.int64([0, -1, 1, -(1 << 63), -(1 << 31), (1 << 31) - 1, 1 << 15]).view(np.uint64)
        else:
            kind = (np.float16, np.float32, np.float64)[index % 4]
            info, bits = np.finfo(kind), f"u{np.dtype(kind).itemsize}"
            ordinary = (generator.normal(size=WORK_ITEMS) * 30).astype(kind).view(bits)
            row[:] = np.where(generator.random(WORK_ITEMS) < 0.6, ordinary, row)
            edges = [
                0.0,
                -0.0,
                1,
                -2.5,
                np.inf,
                -np.inf,
                np.nan,
                info.max,
                info.tiny,
                info.smallest_subnormal,
            ]
            special = np.array(edges, kind).view(bits)
        chosen = generator.random(WORK_ITEMS) < 0.15
        row[chosen] = generator.choice(special, chosen.sum())
    return rows
