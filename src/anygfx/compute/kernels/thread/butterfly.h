// Discrete Fourier transforms of a few values in one thread's registers, unrolled for their length.

#include "anygfx/platform/numeric.h"

namespace anygfx {

template <class T> ANYGFX_FUNCTION Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class T> ANYGFX_FUNCTION Complex<T> conjugate(Complex<T> x) { return {x.re, -x.im}; }
template <class T> ANYGFX_FUNCTION Complex<T> times_minus_i(Complex<T> x) { return {x.im, -x.re}; }

// exp(-2 pi i power / order), for the compiler to evaluate: Taylor series about the nearest quarter turn.
ANYGFX_FUNCTION constexpr c128 root_of_unity(int power, int order) {
  const int quarters = (8 * power + order) / (2 * order);
  const f64 angle = 1.5707963267948966 * (quarters * order - 4 * power) / order;
  f64 cosine = 1, sine = 1;
  for (int term = 20; term > 0; term -= 2) {
    cosine = 1 - cosine * (angle * angle / (term * (term - 1)));
    sine = 1 - sine * (angle * angle / (term * (term + 1)));
  }
  c128 root = {cosine, sine * angle};
  for (int turn = 0; turn < quarters; ++turn) root = {root.im, -root.re};
  return root;
}

template <class T, int Order> struct RootsOfUnity {
  Complex<T> powers[Order] = {};

  __device__ constexpr RootsOfUnity() {
    for (int power = 0; power < Order; ++power) {
      const c128 root = root_of_unity(power, Order);
      powers[power] = {T(root.re), T(root.im)};
    }
  }

  // `power` is known once the caller is unrolled, so one case remains.
  ANYGFX_FUNCTION Complex<T> rotate(Complex<T> x, int power) const {
    if (power == 0) return x;
    if (4 * power == Order) return times_minus_i(x);
    if (2 * power == Order) return {-x.re, -x.im};
    return x * powers[power];
  }
};

// Where to split a length: the whole power of its least prime if others remain, else about the square root.
ANYGFX_FUNCTION constexpr int first_factor(int length) {
  int prime = 2, power = 1, root = 1;
  while (length % prime) ++prime;
  while (length % (power * prime) == 0) power *= prime;
  while (root * root < length) root *= prime;
  return power < length ? power : root;
}

template <class T, int Length> ANYGFX_FUNCTION void butterfly(Pack<Complex<T>, Length>& x);

// Pairing x[j] with x[Length - j] leaves real factors only, and gives two results at a time.
template <class T, int Length> ANYGFX_FUNCTION void odd_butterfly(Pack<Complex<T>, Length>& x) {
  constexpr RootsOfUnity<T, Length> roots;
  constexpr int Pairs = Length / 2;
  const Complex<T> first = x[0];
  Complex<T> sums[Pairs], differences[Pairs];
  ANYGFX_UNROLL for (int j = 0; j < Pairs; ++j) {
    sums[j] = x[j + 1] + x[Length - 1 - j];
    differences[j] = x[j + 1] - x[Length - 1 - j];
    x[0] = x[0] + sums[j];
  }
  ANYGFX_UNROLL for (int k = 1; k <= Pairs; ++k) {
    Complex<T> even = first, odd = {roots.powers[k].im * differences[0].re, roots.powers[k].im * differences[0].im};
    ANYGFX_UNROLL for (int j = 0; j < Pairs; ++j) {
      const Complex<T> root = roots.powers[(j + 1) * k % Length];
      even = {even.re + root.re * sums[j].re, even.im + root.re * sums[j].im};
      if (j) odd = {odd.re + root.im * differences[j].re, odd.im + root.im * differences[j].im};
    }
    x[k] = even - times_minus_i(odd);
    x[Length - k] = even + times_minus_i(odd);
  }
}

// This is Cooley and Tukey's split. Coprime factors get Good and Thomas's, which needs no twiddle factors.
template <int A, int B, class T> ANYGFX_FUNCTION void split_butterfly(Pack<Complex<T>, A * B>& x) {
  constexpr int Length = A * B;
  constexpr bool Coprime = A % B != 0;
  constexpr RootsOfUnity<T, Length> roots;
  Pack<Complex<T>, B> rows[A];
  ANYGFX_UNROLL for (int b = 0; b < B; ++b) {
    Pack<Complex<T>, A> column;
    ANYGFX_UNROLL for (int a = 0; a < A; ++a) column[a] = x[(B * a + (Coprime ? A * b : b)) % Length];
    butterfly(column);
    ANYGFX_UNROLL for (int a = 0; a < A; ++a) rows[a][b] = Coprime ? column[a] : roots.rotate(column[a], a * b);
  }
  ANYGFX_UNROLL for (int a = 0; a < A; ++a) butterfly(rows[a]);
  ANYGFX_UNROLL for (int k = 0; k < Length; ++k) x[k] = rows[k % A][Coprime ? k % B : k / A];
}

// The forward transform, in place and in natural order.
template <class T, int Length> ANYGFX_FUNCTION void butterfly(Pack<Complex<T>, Length>& x) {
  if constexpr (Length == 2) {
    x = {{x[0] + x[1], x[0] - x[1]}};
  } else if constexpr (Length > 2) {
    constexpr int A = first_factor(Length);
    if constexpr (A == Length) odd_butterfly(x);
    else split_butterfly<A, Length / A>(x);
  }
}

// A real signal of 2m values is transformed as m complex ones. From their bins k and m - k, and
// root = exp(-pi i k / m), this gives twice the signal's own. On conjugates it gives the inverse.
template <class T> ANYGFX_FUNCTION Pack<Complex<T>, 2> untangled(Complex<T> bin, Complex<T> mirror, Complex<T> root) {
  const Complex<T> even = bin + conjugate(mirror), odd = times_minus_i(bin - conjugate(mirror)) * root;
  return {{even + odd, conjugate(even - odd)}};
}

template <class T, class Position> ANYGFX_FUNCTION T element(const T* array, Position at) {
  return load<1>(array + at)[0];
}

// A power of the table's root of unity. A long table is kept as two short ones: 2^FineBits small steps, then
// the large steps.
template <int FineBits, class T, class Power> ANYGFX_FUNCTION T look_up_root(const T* table, Power power) {
  if constexpr (FineBits == 0) return element(table, power);
  else return element(table, power & ((1 << FineBits) - 1)) * element(table + (1 << FineBits), power >> FineBits);
}

}  // namespace anygfx
