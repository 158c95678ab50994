#pragma once

#include "graph/op.h"

namespace ingot {

// Running sums or products along an axis. An exclusive one leaves out the element itself.
struct Cumulate {
  static constexpr std::string_view kName = "Cumulate";
  int64_t axis = 0;
  bool product = false;
  bool exclusive = false;

  auto fields() { return std::tie(axis, product, exclusive); }
  Types infer(Inference& in) const;
};

// The discrete Fourier transform of x [..., n, 1 or 2], real or complex, in F32 or F64. The signal
// is cut or padded with zeros to `length`. If one-sided, the forward transform gives the first
// length / 2 + 1 frequencies, and the inverse takes those and gives a real signal.
struct Fourier {
  static constexpr std::string_view kName = "Fourier";
  Dim length;
  bool inverse = false;
  bool one_sided = false;

  auto fields() { return std::tie(length, inverse, one_sided); }
  Types infer(Inference& in) const;
};

// Of the square matrices in the last two axes, in F32 or F64.
struct Determinant {
  static constexpr std::string_view kName = "Determinant";

  static auto fields() { return std::tie(); }
  static Types infer(Inference& in);
};

// F32 or F64 numbers, standard normal or uniform in [0, 1). Each run gives new ones. With a seed,
// the runs of a model give the same series every time that it is loaded.
struct Random {
  static constexpr std::string_view kName = "Random";
  static constexpr bool kVaries = true;
  TensorType type;
  bool normal = false;
  bool seeded = false;
  int64_t seed = 0;

  auto fields() { return std::tie(type, normal, seeded, seed); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
