// Element types, conversions between them, and wide loads and stores.

#include "anygfx/platform/platform.h"

namespace anygfx {

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

// Outside this namespace, write anygfx::min and anygfx::max. NVRTC and hipRTC have global ones, which are not
// constexpr and treat NaN differently. wave.h and block.h leave these out, since users' kernels define their own.
template <class T> __host__ ANYGFX_FUNCTION constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> __host__ ANYGFX_FUNCTION constexpr T max(T a, T b) { return a < b ? b : a; }

// 16-bit floats are storage only: arithmetic on them happens in f32.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct boolean { u8 byte; };

template <class T> struct Complex {
  using Real = T;
  T re, im;
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class T> constexpr bool is_complex = false;
template <class T> constexpr bool is_complex<Complex<T>> = true;
template <class T> constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;

template <class T> ANYGFX_FUNCTION Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class T> ANYGFX_FUNCTION Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

ANYGFX_FUNCTION i32 fused_multiply_add(i32 a, i32 b, i32 c) { return i32(u32(a * b) + u32(c)); }
template <class T> ANYGFX_FUNCTION Complex<T> fused_multiply_add(Complex<T> a, Complex<T> b, Complex<T> c) {
  return {fused_multiply_add(-a.im, b.im, fused_multiply_add(a.re, b.re, c.re)),
          fused_multiply_add(a.im, b.re, fused_multiply_add(a.re, b.im, c.im))};
}

template <bool Conjugate, class T> ANYGFX_FUNCTION T conjugate_if(T x) {
  if constexpr (Conjugate && is_complex<T>) x.im = -x.im;
  return x;
}

ANYGFX_FUNCTION u32 magnitude(u32 x) { return x; }
ANYGFX_FUNCTION u64 magnitude(u64 x) { return x; }
ANYGFX_FUNCTION u32 magnitude(i32 x) { return x < 0 ? 0 - u32(x) : u32(x); }
ANYGFX_FUNCTION u64 magnitude(i64 x) { return x < 0 ? 0 - u64(x) : u64(x); }
template <class T> ANYGFX_FUNCTION T magnitude(Complex<T> x) {
  const T re = magnitude(x.re), im = magnitude(x.im);
  const T large = re < im ? im : re, small = re < im ? re : im;
  const T ratio = small == large ? T(1) : small / large;  // dividing first keeps the square in range
  return large * square_root(1 + ratio * ratio);
}

template <class T> ANYGFX_FUNCTION T squared_magnitude(T x) { return x * x; }
template <class T> ANYGFX_FUNCTION T squared_magnitude(Complex<T> x) { return x.re * x.re + x.im * x.im; }

ANYGFX_FUNCTION u16 to_bfloat_bits(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  const u32 nearest_even = bits + 0x7FFF + (bits >> 16 & 1);
  return u16((x != x ? bits | 0x400000 : nearest_even) >> 16);
}

// Converts a value as NumPy's astype does.
template <class To, class From> ANYGFX_FUNCTION To convert(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<From, f16>) return convert<To>(from_half_bits(x.bits));
  else if constexpr (is_same<From, bf16>) return convert<To>(bit_cast<f32>(u32(x.bits) << 16));
  else if constexpr (is_same<From, boolean>) return convert<To>(i32(x.byte != 0));
  else if constexpr (is_complex<From> && is_complex<To>) return {typename To::Real(x.re), typename To::Real(x.im)};
  else if constexpr (is_complex<From> && is_same<To, boolean>) return {u8(x.re != 0 || x.im != 0)};
  else if constexpr (is_complex<From>) return convert<To>(x.re);
  else if constexpr (is_complex<To>) return {typename To::Real(x), 0};
  else if constexpr (is_same<To, boolean>) return {u8(x != 0)};
  else if constexpr (is_same<To, f16> && is_same<From, f64>) return {to_half_bits(x)};
  else if constexpr (is_same<To, f16>) return {to_half_bits(f32(x))};
  else if constexpr (is_same<To, bf16>) return {to_bfloat_bits(f32(x))};
  else return To(x);
}

// Count neighbouring elements, held in registers.
template <class T, int Count> struct Pack {
  T elements[Count];
  ANYGFX_FUNCTION T& operator[](int i) { return elements[i]; }
  ANYGFX_FUNCTION const T& operator[](int i) const { return elements[i]; }
};

template <class To, class From, int Count> ANYGFX_FUNCTION Pack<To, Count> convert_pack(const Pack<From, Count>& from) {
  Pack<To, Count> to;
  ANYGFX_UNROLL for (int i = 0; i < Count; ++i) to[i] = convert<To>(from[i]);
  return to;
}

// `address` must be aligned to the pack's size, or to 16 bytes if that is less.
template <int Count, class T> ANYGFX_FUNCTION Pack<T, Count> load(const T* address) {
  constexpr int Bytes = Count * sizeof(T), Step = Bytes < 16 ? Bytes : 16;
  typedef typename Word<Step>::Type Piece;
  Pack<T, Count> pack;
  ANYGFX_UNROLL for (int i = 0; i < Bytes / Step; ++i) {
    const Piece piece = reinterpret_cast<const Piece*>(address)[i];
    copy_bytes(pack.elements + i * (Step / sizeof(T)), &piece, Step);
  }
  return pack;
}

template <int Count, class T> ANYGFX_FUNCTION void store(T* address, const Pack<T, Count>& pack) {
  constexpr int Bytes = Count * sizeof(T), Step = Bytes < 16 ? Bytes : 16;
  typedef typename Word<Step>::Type Piece;
  ANYGFX_UNROLL for (int i = 0; i < Bytes / Step; ++i) {
    Piece piece;
    copy_bytes(&piece, pack.elements + i * (Step / sizeof(T)), Step);
    reinterpret_cast<Piece*>(address)[i] = piece;
  }
}

// Uses one instruction if the host found the elements Packed and aligned, and otherwise loads them one by one.
template <int Count, bool Packed, class T, class Stride>
ANYGFX_FUNCTION Pack<T, Count> load_strided(const T* address, Stride stride) {
  if constexpr (Packed) {
    return load<Count>(address);
  } else {
    Pack<T, Count> pack;
    ANYGFX_UNROLL for (int i = 0; i < Count; ++i) pack[i] = load<1>(address + i * stride)[0];
    return pack;
  }
}

template <bool Packed, int Count, class T, class Stride>
ANYGFX_FUNCTION void store_strided(T* address, Stride stride, const Pack<T, Count>& pack) {
  if constexpr (Packed) {
    store(address, pack);
  } else {
    ANYGFX_UNROLL for (int i = 0; i < Count; ++i) store(address + i * stride, Pack<T, 1>{{pack[i]}});
  }
}

// The host passes every scalar factor as two doubles, which hold any of our types exactly.
template <class T> ANYGFX_FUNCTION T factor(f64 re, f64 im) { return convert<T>(c128{re, im}); }

// A real factor scales each part alone, so that an infinite part doesn't turn the other into NaN.
template <class T> ANYGFX_FUNCTION T scaled(T by, T x) {
  if constexpr (is_complex<T>) return by.im == 0 ? T{by.re * x.re, by.re * x.im} : by * x;
  else if constexpr (is_same<T, i32>) return i32(u32(by) * u32(x));
  else return by * x;
}

}  // namespace anygfx
