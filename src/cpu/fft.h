// Fast Fourier transforms in float64, of several signals side by side.
#pragma once

#include <cstdint>

namespace ingot::cpu {

// Complex numbers with their parts apart, so that loops over them vectorise. Sample i of signal s
// is at i * count + s.
struct Signals {
  double* re;
  double* im;
  int64_t count = 1;

  static Signals at(double* memory, int64_t size, int64_t count = 1) {
    return {memory, memory + (size * count), count};
  }
  // Transforming with the parts swapped is the inverse transform, without its scale.
  Signals swapped() const { return {im, re, count}; }
  void clear(int64_t begin, int64_t end) const;
};

// What all transforms of one length share. A length with no prime factor above 5 is transformed as
// it is. Any other becomes a convolution with a chirp (Bluestein's algorithm).
class FftPlan {
 public:
  // Doubles of memory for each element of the padded size.
  static constexpr int64_t kWidth = 6;

  // Below four times the length.
  static int64_t padded_size(int64_t length);

  FftPlan(int64_t length, double* memory);
  int64_t size() const { return size_; }

  // Writes the memory. `spare` has room for two doubles for each element of size().
  void fill(double* spare) const;
  // Both have room for size() samples. Returns the one that holds the result.
  Signals transform(Signals x, Signals spare) const;

 private:
  void run_passes(Signals& x, Signals& spare) const;

  int64_t length_;
  int64_t size_;
  Signals roots_;
  Signals chirp_;
  Signals filter_;  // the transform of the chirp's conjugate, scaled for the inverse
};

}  // namespace ingot::cpu
