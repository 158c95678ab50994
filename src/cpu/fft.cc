#include "cpu/fft.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace ingot::cpu {
namespace {

// Unlike std::complex, its product has no branch for NaN.
struct Complex {
  double re = 0;
  double im = 0;

  Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  Complex operator*(Complex z) const {
    return {(re * z.re) - (im * z.im), (re * z.im) + (im * z.re)};
  }
  Complex operator*(double x) const { return {re * x, im * x}; }
  Complex turned() const { return {im, -re}; }  // times -i
};

Complex get(const Signals& x, int64_t i) { return {x.re[i], x.im[i]}; }
void put(const Signals& x, int64_t i, Complex z) {
  x.re[i] = z.re;
  x.im[i] = z.im;
}

Complex at_angle(double half_turns) {
  return {std::cos(std::numbers::pi * half_turns), std::sin(std::numbers::pi * half_turns)};
}

void multiply(const Signals& x, const Signals& factors, int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    const Complex factor = get(factors, i);
    for (int64_t at = i * x.count; at < (i + 1) * x.count; ++at) put(x, at, get(x, at) * factor);
  }
}

// The transform of a few samples. `unit` holds the powers of its root of unity.
template <size_t kRadix, class Samples = std::array<Complex, kRadix>>
[[gnu::always_inline]] inline Samples butterfly(const Samples& a, const Samples& unit) {
  if constexpr (kRadix == 2) {
    return {a[0] + a[1], a[0] - a[1]};
  } else if constexpr (kRadix == 3) {
    const Complex even = a[0] + ((a[1] + a[2]) * -0.5);
    const Complex odd = (a[2] - a[1]).turned() * unit[1].im;
    return {a[0] + (a[1] + a[2]), even + odd, even - odd};
  } else if constexpr (kRadix == 4) {
    const Complex odd = (a[1] - a[3]).turned();
    return {(a[0] + a[2]) + (a[1] + a[3]), (a[0] - a[2]) + odd, (a[0] + a[2]) - (a[1] + a[3]),
            (a[0] - a[2]) - odd};
  } else {
    const auto even = [&](Complex u, Complex v) {
      return a[0] + ((a[1] + a[4]) * u.re) + ((a[2] + a[3]) * v.re);
    };
    const auto odd = [&](Complex u, Complex v) {
      return (((a[4] - a[1]) * u.im) + ((a[3] - a[2]) * v.im)).turned();
    };
    const Complex evens[] = {even(unit[1], unit[2]), even(unit[2], unit[4])};
    const Complex odds[] = {odd(unit[1], unit[2]), odd(unit[2], unit[4])};
    return {a[0] + (a[1] + a[4]) + (a[2] + a[3]), evens[0] + odds[0], evens[1] + odds[1],
            evens[1] - odds[1], evens[0] - odds[0]};
  }
}

// One pass in Stockham's ordering, which needs no reversal of digits. `done` is the product of the
// radices before it.
template <size_t kRadix>
[[gnu::flatten]] void pass(Signals from, Signals to, const Signals& roots, int64_t size,
                           int64_t done) {
  const int64_t part = size / kRadix;
  const int64_t run = done * from.count;
  std::array<Complex, kRadix> unit;
  std::array<Complex, kRadix> twiddles;
  std::array<Complex, kRadix> samples;
  for (size_t k = 0; k < kRadix; ++k) unit[k] = get(roots, k * part);
  for (int64_t first = 0; first < part; first += done) {
    for (size_t k = 0; k < kRadix; ++k) twiddles[k] = get(roots, k * first);
    const int64_t start = first * from.count;
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < run; ++i) {
#pragma GCC unroll 5
      for (size_t k = 0; k < kRadix; ++k)
        samples[k] = get(from, start + (k * part * from.count) + i);
      const auto results = butterfly<kRadix>(samples, unit);
#pragma GCC unroll 5
      for (size_t k = 0; k < kRadix; ++k) {
        put(to, (start * kRadix) + (k * run) + i, k == 0 ? results[0] : results[k] * twiddles[k]);
      }
    }
  }
}

struct Radix {
  int64_t factor;
  decltype(&pass<2>) run;
};
constexpr std::array<Radix, 4> kRadices{{{4, pass<4>}, {2, pass<2>}, {3, pass<3>}, {5, pass<5>}}};

}  // namespace

void Signals::clear(int64_t begin, int64_t end) const {
  std::fill(re + (begin * count), re + (end * count), 0.0);
  std::fill(im + (begin * count), im + (end * count), 0.0);
}

int64_t FftPlan::padded_size(int64_t length) {
  int64_t rest = length;
  for (const Radix& radix : kRadices) {
    while (rest > 1 && rest % radix.factor == 0) rest /= radix.factor;
  }
  return rest <= 1 ? length : static_cast<int64_t>(std::bit_ceil<uint64_t>((2 * length) - 1));
}

FftPlan::FftPlan(int64_t length, double* memory)
    : length_(length),
      size_(padded_size(length)),
      roots_(Signals::at(memory, size_)),
      chirp_(Signals::at(memory + (2 * size_), size_)),
      filter_(Signals::at(memory + (4 * size_), size_)) {}

void FftPlan::fill(double* spare) const {
  for (int64_t i = 0; i < size_; ++i) {
    const bool mirrors = 2 * i > size_;
    put(roots_, i,
        mirrors ? Complex{roots_.re[size_ - i], -roots_.im[size_ - i]}
                : at_angle(-2.0 * i / size_));
  }
  if (size_ == length_) return;
  Signals filter = filter_;
  filter.clear(0, size_);
  for (int64_t i = 0; i < length_; ++i) {
    const Complex chirp = at_angle(-static_cast<double>(i * i % (2 * length_)) / length_);
    put(chirp_, i, chirp);
    for (const int64_t at : {i, (size_ - i) % size_}) {
      put(filter, at, Complex{chirp.re, -chirp.im} * (1.0 / size_));
    }
  }
  Signals other = Signals::at(spare, size_);
  run_passes(filter, other);
  if (filter.re == spare) std::copy_n(spare, 2 * size_, filter_.re);
}

Signals FftPlan::transform(Signals x, Signals spare) const {
  if (size_ == length_) {
    run_passes(x, spare);
    return x;
  }
  multiply(x, chirp_, length_);
  x.clear(length_, size_);
  run_passes(x, spare);
  multiply(x, filter_, size_);
  x = x.swapped();
  run_passes(x, spare);
  multiply(x.swapped(), chirp_, length_);
  return x.swapped();
}

// The two change places with each pass.
void FftPlan::run_passes(Signals& x, Signals& spare) const {
  int64_t done = 1;
  for (const Radix& radix : kRadices) {
    for (; done < size_ && size_ / done % radix.factor == 0; done *= radix.factor) {
      radix.run(x, spare, roots_, size_, done);
      std::swap(x, spare);
    }
  }
}

}  // namespace ingot::cpu
