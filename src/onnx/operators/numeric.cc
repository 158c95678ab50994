// Running sums, determinants, spectra and random numbers.
#include "graph/ops/numeric.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "graph/ops/reduce.h"
#include "graph/ops/search.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

template <bool kProduct>
Values cumulate(OnnxNode& node) {
  Builder& b = node.builder();
  const int64_t axis = resolve_axis(node.constant_int(1), node.rank(0));
  const auto directed = [&](ValueId x) { return node.flag("reverse") ? reversed(b, x, axis) : x; };
  const Cumulate op{axis, kProduct, node.flag("exclusive")};
  return {directed(b.add(op, {directed(node.input(0))}))};
}

Values det(OnnxNode& node) { return {node.builder().add(Determinant{}, {node.input(0)})}; }

Values dft(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 2);
  const int64_t last = b.rank(x) - 2;
  const int64_t given = node.has_input(2) ? node.constant_int(2) : -2;
  const int64_t axis = resolve_axis(node.opset() < 20 ? node.integer("axis", 1) : given, b.rank(x));
  if (axis > last) throw InvalidModel("the last axis holds complex parts, and is no signal");
  Fourier op{b.shape(x)[axis], node.flag("inverse"), node.flag("onesided")};
  if (op.inverse && op.one_sided) op.length = 2 * (op.length - 1);
  if (node.has_input(1)) op.length = node.dim(1, kAnySize);
  return {b.move_axis(b.add(op, {b.move_axis(x, axis, last)}), last, axis)};
}

Values stft(OnnxNode& node) {
  Builder& b = node.builder();
  ValueId signal = ranked_input(node, 0, 2, 3);
  if (b.rank(signal) == 2) signal = b.reshape(signal, joined({b.shape(signal), {1}}));
  const Dim samples = b.shape(signal)[1];
  const Dim step = node.dim(1, {1, kUnbounded});
  if (always_at_most(step, 0)) throw InvalidModel("frame_step must be positive, not {}", step);
  Dim length = node.has_input(2) ? element_count(node.shape(2)) : samples;
  if (node.has_input(3) && !node.has_input(2)) length = node.dim(3, kAnySize);
  const Dim count = floor_div(samples - length, step) + 1;
  // Frames are gathered in the longest runs of samples that they all share.
  const int64_t run = std::gcd(length.known().value_or(1), step.known().value_or(1));
  const Shape shape = b.shape(signal);
  const Dim runs = floor_div(samples, run);
  signal = b.reshape(b.slice(signal, 1, 0, runs * run), {shape[0], runs, run * shape[2]});
  const Term starts = iota(b, count, 1) * size_term(b, floor_div(step, run));
  ValueId frames = gather(b, signal, starts + iota(b, floor_div(length, run)), 1);
  frames = b.reshape(frames, {shape[0], count, length, shape[2]});
  if (node.has_input(2)) frames = b.map(Fn::Mul, {frames, b.reshape(node.input(2), {length, 1})});
  return {b.add(Fourier{length, false, node.flag("onesided", true)}, {frames})};
}

// Triangular filters whose corners are evenly spaced in mels, and rounded down to whole bins.
Values mel_weight_matrix(OnnxNode& node) {
  const int64_t filters = node.constant_int(0);
  const int64_t length = node.constant_int(1);
  const int64_t bins = (length / 2) + 1;
  const auto mels = [&](int64_t input) {
    return 2595 * std::log10(1 + (node.constant_float(input) / 700));
  };
  const double low = mels(3);
  const double step = (mels(4) - low) / (static_cast<double>(filters) + 2);
  const double rate = node.constant_float(2);
  const auto corner = [&](int64_t i) {
    const double hertz = 700 * (std::pow(10, (low + (static_cast<double>(i) * step)) / 2595) - 1);
    const double bin = std::floor((static_cast<double>(length) + 1) * hertz / rate);
    if (!(bin >= 0 && bin < static_cast<double>(bins))) {
      throw InvalidModel("{} Hz is outside the spectrum at a sample rate of {}", hertz, rate);
    }
    return static_cast<int64_t>(bin);
  };
  Tensor matrix = Tensor::zeros(DType::F64, {bins, filters});
  for (int64_t i = 0; i < filters; ++i) {
    const int64_t left = corner(i);
    const int64_t centre = corner(i + 1);
    const int64_t right = corner(i + 2);
    for (int64_t bin = left; bin <= right; ++bin) {
      const int64_t foot = bin < centre ? left : right;
      matrix.mutable_values<double>()[(bin * filters) + i] =
          bin == centre ? 1 : std::abs(static_cast<double>(bin - foot) / (centre - foot));
    }
  }
  node.results_are_exact();
  Builder& b = node.builder();
  return {b.cast(b.constant(matrix), node.element_type("output_datatype", DType::F32))};
}

ValueId draw(OnnxNode& node, TensorType type, bool normal) {
  const auto seed = std::bit_cast<uint32_t>(node.real("seed", 0));
  return node.builder().add(Random{std::move(type), normal, node.has("seed"), seed}, {});
}

template <bool kNormal, bool kLikeInput>
Values random(OnnxNode& node) {
  Builder& b = node.builder();
  const DType dtype = node.element_type("dtype", kLikeInput ? node.dtype(0) : DType::F32);
  const DType wide = dtype == DType::F64 ? DType::F64 : DType::F32;
  const ValueId unit =
      draw(node, {wide, kLikeInput ? node.shape(0) : to_shape(node.integers("shape"))}, kNormal);
  const double offset = node.real(kNormal ? "mean" : "low", 0);
  const double gain = kNormal ? node.real("scale", 1) : node.real("high", 1) - offset;
  node.results_are_exact();
  return {b.cast(b.map(Fn::MulAdd, {unit, b.scalar(wide, gain), b.scalar(wide, offset)}), dtype)};
}

// A sample is the first class whose running total exceeds a uniform draw.
Values multinomial(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId logits = b.cast(ranked_input(node, 0, 2, 2), DType::F64);
  const Dim& batch = b.shape(logits)[0];
  const Dim& classes = b.shape(logits)[1];
  const int64_t samples = node.integer("sample_size", 1);
  const ValueId shifted = b.map(Fn::Sub, {logits, b.add(Reduce{Reduce::Kind::Max, {1}}, {logits})});
  const ValueId totals =
      b.reshape(b.add(Cumulate{1}, {b.map(Fn::Exp, {shifted})}), {batch, 1, classes});
  const ValueId draws = b.map(Fn::Mul, {draw(node, {DType::F64, {batch, samples, 1}}, false),
                                        b.slice(totals, 2, classes - 1, 1)});
  const ValueId first_above = b.add(ArgExtreme{2}, {b.map(Fn::Less, {draws, totals})});
  return {b.cast(b.reshape(first_above, {batch, samples}), node.element_type("dtype", DType::I32))};
}

}  // namespace

OperatorTable numeric_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"CumProd", cumulate<true>},
      {"CumSum", cumulate<false>},
      {"DFT", dft},
      {"Det", det},
      {"MelWeightMatrix", mel_weight_matrix},
      {"Multinomial", multinomial},
      {"RandomNormal", random<true, false>},
      {"RandomNormalLike", random<true, true>},
      {"RandomUniform", random<false, false>},
      {"RandomUniformLike", random<false, true>},
      {"STFT", stft},
  });
  return kTable;
}

}  // namespace ingot::importer
