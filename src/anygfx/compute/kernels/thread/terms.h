// What the expression compiler's kernels do to one element, besides the formulas.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/formulas.h"

namespace anygfx {

// The type in which a value of type T is computed on.
template <class T> struct Widened { using Type = T; };
template <> struct Widened<f16> { using Type = f32; };
template <> struct Widened<bf16> { using Type = f32; };
template <> struct Widened<i8> { using Type = i32; };
template <> struct Widened<i16> { using Type = i32; };
template <> struct Widened<u8> { using Type = u32; };
template <> struct Widened<u16> { using Type = u32; };
template <> struct Widened<boolean> { using Type = u32; };
template <class T> using Register = typename Widened<T>::Type;

// `x` as a value of type T.
template <class T, class From> ANYGFX_FUNCTION Register<T> rounded(From x) {
  return convert<Register<T>>(convert<T>(x));
}

// Like `rounded`, but a 16-bit float keeps the precision of f32.
template <class T, class From> ANYGFX_FUNCTION Register<T> in_register(From x) {
  if constexpr (is_float<Register<T>>) return convert<Register<T>>(x);
  else return rounded<T>(x);
}

template <class T> ANYGFX_FUNCTION Register<T> from_words(u64 low, u64 high = 0) {
  const u64 words[2] = {low, high};
  T value;
  copy_bytes(&value, words, sizeof value);
  return rounded<T>(value);
}

// A product that is never merged into a later sum. A term that two sweeps compute must be the same in both.
template <class T> ANYGFX_FUNCTION T rounded_multiply(T a, T b) {
  if constexpr (is_float<T>) return rounded_product(a, b);
  else return formulas::multiply(a, b);
}

template <class T> ANYGFX_FUNCTION bool in_range(T index, T length) {
  return formulas::wrapping(index) < formulas::wrapping(length);
}

// Notes an index outside [least, length) for ops/expressions/index_errors.py.
ANYGFX_FUNCTION i64 checked_index(i64* note, i64 index, i64 least, i64 length) {
  if (index < least || index >= length) {
    store(note, Pack<i64, 2>{{length, index}});
    return -1;
  }
  return formulas::from_start(index, length);
}

// No position reads outside the `count` elements.
template <class T, class Rest> ANYGFX_FUNCTION Register<T> gathered(const T* elements, i64 count, Index address, Rest rest) {
  const UnsignedIndex position = UnsignedIndex(address) + UnsignedIndex(rest);
  return rounded<T>(load<1>(elements + min(position, UnsignedIndex(count - 1)))[0]);
}

}  // namespace anygfx
