// Puts constant weights in the encoding that the kernels read fastest.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "compiler/rules.h"
#include "compiler/threads.h"
#include "core/checked.h"
#include "cpu/backend.h"
#include "cpu/encode.h"
#include "cpu/items.h"
#include "cpu/simd/rows.h"
#include "graph/ops/blocks.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

struct Choice {
  Encoding encoding = Encoding::Panels;
  Scaling scaling = Scaling::None;
  bool has_halves = false;

  auto operator<=>(const Choice&) const = default;
};

// The share of a convolution's taps that are multiplied. Those of a dilated window often lie in the
// padding for a whole tile of results, which then skips them.
double share_of_taps(const Window& window, const Shape& image) {
  constexpr int64_t kTileRows = 6;
  double share = 1;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t results = window.output[axis].typical();
    if (window.dilations[axis] == 1 || results <= 0) continue;
    const int64_t overhang = axis == window.rank() - 1 ? kTileRows - 1 : 0;
    double multiplied = 0;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const int64_t first = (tap * window.dilations[axis]) - window.pads_before[axis].typical();
      const int64_t inside =
          cpu::steps_within({0, image[axis + 1].typical()}, first, window.strides[axis], results)
              .size();
      multiplied += inside > 0 ? std::min(inside + overhang, results) : 0;
    }
    share *= multiplied / window.kernel[axis] / results;
  }
  return share;
}

// Skipping the padding and Winograd's transforms both change which results are NaN otherwise.
bool are_finite(const Tensor& weights) {
  int finite = 1;
  for (const float w : weights.values<float>()) finite &= static_cast<int>(std::isfinite(w));
  return finite != 0;
}

// A product of typical size, as one group of a convolution.
struct Job {
  Job(const Site& s, int64_t depth) : result(s.shape(s.result())), channels(depth) {
    if (const auto* integers = s.op<IntegerConv>()) {
      window = integers->window;
      is_of_bytes = true;
    }
    const Conv* conv = s.op<Conv>();
    if (conv == nullptr) return;
    window = conv->window;
    direct_share = share_of_taps(window, s.shape(s.operand(0)));
    result.back() = floor_div(result.back(), conv->groups);
  }

  Shape result;
  int64_t channels;
  Window window;
  bool is_of_bytes = false;
  double direct_share = 1;

  // An estimate, in cycles of a core. It must not depend on the number of threads, as the choice
  // decides how results round.
  double cycles(Choice choice) const {
    constexpr double kBytesPerCycle = 7;  // at which a core reads weights from memory
    const Tiling tiling(window, choice.encoding);
    const auto planes = static_cast<double>(tiling.planes());
    const auto pieces = static_cast<double>(tiling.piece_count());
    Shape places(result.begin(), result.end() - 1);
    std::ranges::copy(tiling.tiles, places.end() - window.rank());
    double rows = planes;
    for (const Dim& dim : places) rows *= std::max<int64_t>(dim.typical(), 1);
    const double depth = channels * pieces;
    const auto columns = static_cast<double>(round_up(result.back().value(), kPanelWidth));
    const bool is_int16 = choice.scaling == Scaling::Int16;
    double steps = depth + 2;
    double row_cost = 0;
    double weight_bytes = is_int16 ? 2 : 4;
    if (is_of_bytes && !is_int16) {
      steps = (cpu::byte_multiply_add_cost() * depth) + 2;
      weight_bytes = 1;
    } else if (choice.scaling != Scaling::None) {
      const double blocks = is_int16 ? std::ceil(depth / ScaledLayout::kMostInt16Depth) : 1;
      steps = (1.02 * cpu::multiply_add_cost(choice.scaling) * depth) + (4 * blocks);
      row_cost = ((is_int16 ? 400 : 200) * blocks) + (depth * (planes == 1 && pieces > 1 ? 10 : 6));
      if (is_of_bytes) row_cost = (100 * blocks) + depth;
    }
    if (planes == 1) {
      steps *= direct_share;
    } else {
      constexpr double kElementCost = 7;  // of transforming, in multiply-adds
      constexpr double kCallCost = 600;   // for each tile and piece
      row_cost += (((round_up(channels, kPanelWidth) * pieces) + columns) * kElementCost) +
                  ((pieces + 1) * kCallCost / planes);
    }

    const double speed = cpu::multiply_adds_per_cycle();
    const double arithmetic = rows * ((steps * columns) + row_cost) / speed;
    const double reading = planes * depth * columns * weight_bytes / kBytesPerCycle;
    return std::max(arithmetic, reading) + (0.1 * std::min(arithmetic, reading));
  }
};

// The quickest first.
std::vector<Choice> choices_for(const Site& s, const Tensor& weights, Precision precision) {
  const Conv* conv = s.op<Conv>();
  const Job job(s, weights.dims().end()[-2]);
  const int64_t groups = conv != nullptr ? conv->groups : 1;
  if (job.result.back().value() <= (groups == 1 ? cpu::kMostNarrowColumns : kPanelWidth / 2) ||
      are_small_and_whole(weights)) {
    return {Choice()};
  }
  std::vector<Choice> choices;
  for (const Encoding encoding : {Encoding::Panels, Encoding::Winograd2, Encoding::Winograd4}) {
    const bool is_direct = encoding == Encoding::Panels;
    if (!is_direct && (conv == nullptr || !conv->suits_winograd())) break;
    choices.push_back({encoding});
    if (groups != 1 || !s.type(s.operand(0)).dim(-1).is_constant()) continue;
    if (cpu::multiplies_in_pairs()) choices.push_back({encoding, Scaling::Balanced});
    if (precision == Precision::Fast) choices.push_back({encoding, Scaling::Int16});
  }
  // Scaling takes time to compile, so it must clearly pay.
  std::ranges::stable_sort(choices, {}, [&](Choice choice) {
    return job.cycles(choice) * (choice.scaling != Scaling::None ? 1.05 : 1);
  });
  return choices;
}

// Whether an input [..., heads, past, size] comes back with another length, as a cache of keys
// does.
bool carries_cache(const Graph& graph) {
  constexpr size_t kLeastRank = 4;
  return std::ranges::any_of(graph.inputs, [&](ValueId input) {
    const Shape& past = graph.type(input).shape;
    if (past.size() < kLeastRank || past.end()[-2].is_constant()) return false;
    return std::ranges::any_of(graph.outputs, [&](ValueId output) {
      const Shape& present = graph.type(output).shape;
      return present.size() == past.size() && present.back().is_constant() &&
             present.back() == past.back() && present.end()[-3] == past.end()[-3] &&
             present.end()[-2] != past.end()[-2];
    });
  });
}

// For weights that arrive with each run, as bound ones do. Those that were computed, as from
// integers, are left to be multiplied as they are.
Replacement encode_late(Site& s, Conv op) {
  constexpr double kCyclesPerElement = 0.5;
  const auto turned = s.producer<Transpose>(s.operand(1));
  const Shape& shape = s.shape(s.operand(1));
  if (!turned || s.graph().producer(turned->input(0)) != nullptr || !is_constant(shape) ||
      op.late_encoding != Encoding::Plain || op.groups != 1 || op.window.taps() == 1 ||
      shape.back().value() <= kPanelWidth) {
    return std::nullopt;
  }
  const Job job(s, shape.end()[-2].value());
  const auto cycles = [&](Encoding encoding) {
    const Tiling tiling(op.window, encoding);
    const double planes = tiling.planes() * tiling.piece_count();
    return job.cycles({encoding}) +
           (kCyclesPerElement * planes * job.channels * shape.back().value());
  };
  op.late_encoding =
      op.suits_late_winograd()
          ? std::ranges::min({Encoding::Panels, Encoding::Winograd2, Encoding::Winograd4}, {},
                             cycles)
          : Encoding::Panels;
  return s.add(op, s.node().inputs);
}

// Panels [1, panels, taps * words, 4 * kPanelWidth] as [kernel..., channels, columns].
ValueId unpacked(Site& s, ValueId panels, const IntegerConv& op, int64_t channels) {
  const Shape shape = s.shape(panels);
  const ValueId rows = s.transpose(
      s.reshape(panels, {shape[1], shape[2], kPanelWidth, kBytesPerWord}), {1, 3, 0, 2});
  const ValueId matrix = s.reshape(rows, {shape[2] * kBytesPerWord, shape[1] * kPanelWidth});
  Shape filters = to_shape(op.window.kernel);
  filters.insert(filters.end(), {channels, op.columns});
  return s.reshape(s.slice(matrix, 1, 0, op.columns), filters);
}

// The size of the largest sum that these filters can give of any bytes.
int64_t largest_sum(const Tensor& weights) {
  const int64_t columns = weights.dims().back();
  Ints positive(columns);
  Ints negative(columns);
  const int8_t* w = weights.values<int8_t>().data();
  for (int64_t row = weights.size() / columns; row != 0; --row, w += columns) {
    for (int64_t n = 0; n < columns; ++n) {
      positive[n] += std::max<int8_t>(w[n], 0);
      negative[n] -= std::min<int8_t>(w[n], 0);
    }
  }
  return 255 * std::max(std::ranges::max(positive), std::ranges::max(negative));
}

// Gives Winograd weights to a convolution of bytes, where that is quicker and still exact.
Replacement encode_exactly(Site& s, IntegerConv op, const cpu::Spread& spread) {
  const Tensor* panels = s.known(s.operand(1));
  const std::optional<int64_t> channels = s.shape(s.operand(0)).back().known();
  if (op.encoding != Encoding::Panels || !op.suits_winograd() || panels == nullptr ||
      panels->size() == 0 || !channels || !op.columns.is_constant()) {
    return std::nullopt;
  }
  const Job job(s, *channels);
  const auto cycles = [&](Encoding encoding) {
    return encoding == Encoding::Panels ? job.cycles({})
                                        : 1.1 * job.cycles({encoding, Scaling::Int16});
  };
  std::array encodings{Encoding::Panels, Encoding::Winograd2, Encoding::Winograd4};
  std::ranges::stable_sort(encodings, {}, cycles);
  for (const Encoding encoding : encodings) {
    if (encoding == Encoding::Panels) break;
    op.encoding = encoding;
    const Tensor* bytes = s.known(unpacked(s, s.operand(1), op, *channels));
    if (bytes == nullptr || largest_sum(*bytes) > op.most_winograd_sum()) continue;
    Tensor reals(DType::F32, bytes->dims());
    std::ranges::copy(bytes->values<int8_t>(), reals.mutable_values<float>().begin());
    Values inputs = s.node().inputs;
    inputs[1] = s.constant(cpu::encode_exact(reals, Tiling(op.window, encoding), spread));
    return s.add(op, inputs);
  }
  return std::nullopt;
}

class Packer {
 public:
  Packer(Precision precision, int threads) : precision_(precision), spread_(spread_over(threads)) {}

  Replacement operator()(Site& s) {
    if (const auto* conv = s.op<Conv>()) {
      return s.known(s.operand(1)) != nullptr ? pack(s, *conv) : encode_late(s, *conv);
    }
    if (const auto* product = s.op<MatMul>()) return pack(s, *product);
    if (const auto* conv = s.op<IntegerConv>()) return encode_exactly(s, *conv, spread_);
    if (const auto* attention = s.op<Attention>()) return round_operands(s, *attention);
    if (const auto* product = s.op<BlockMatMul>()) return round_operands(s, *product);
    return std::nullopt;
  }

 private:
  Replacement round_operands(Site& s, BlockMatMul op) const {
    constexpr int64_t kFastDigits = 2;
    if (op.digits <= kFastDigits || precision_ != Precision::Fast) return std::nullopt;
    op.digits = kFastDigits;
    return s.add(op, s.node().inputs);
  }

  Replacement round_operands(Site& s, Attention op) const {
    if (op.may_round || precision_ != Precision::Fast ||
        cpu::multiply_add_cost(Scaling::Int16) > 0.5) {
      return std::nullopt;
    }
    op.may_round = true;
    return s.add(op, s.node().inputs);
  }

  // Whether reading the weights takes most of a product's time. A decoder's mostly have one row.
  bool waits_for_memory(const Site& s, const Tensor& weights) {
    constexpr int64_t kFewRows = 4;
    constexpr int64_t kLeastWeights = 1 << 16;
    if (weights.size() < kLeastWeights || weights.dims().back() < kPanelWidth) return false;
    const Shape& result = s.shape(s.result());
    const Dim rows = element_count(std::span(result).first(result.size() - 1));
    if (!decodes_) decodes_ = carries_cache(s.graph());
    return (*decodes_ ? rows.bounds().lo : rows.typical()) <= kFewRows;
  }

  template <class T>
  Replacement pack(Site& s, T op) {
    const Tensor* weights = s.known(s.operand(1));
    if (op.encoding != Encoding::Plain || weights == nullptr || weights->dtype() != DType::F32 ||
        weights->size() == 0) {
      return std::nullopt;
    }
    const int64_t channels = weights->dims().end()[-2];
    op.columns = weights->dims().back();
    int64_t groups = 1;
    if constexpr (std::is_same_v<T, Conv>) {
      if (!op.is_depthwise(channels * op.groups, op.columns)) groups = op.groups;
      if (op.window.taps() != 1 && !are_finite(*weights)) return std::nullopt;
      op.late_encoding = Encoding::Plain;
    } else if (weights->size() != channels * op.columns) {
      return std::nullopt;
    }
    Values inputs = s.node().inputs;
    std::vector<Choice> choices = choices_for(s, *weights, precision_);
    if (std::is_same_v<T, MatMul> && choices[0].scaling != Scaling::Int16 &&
        waits_for_memory(s, *weights)) {
      choices.insert(choices.begin(), {.has_halves = true});
    }
    for (const Choice choice : choices) {
      const Replacement packed = encoded(s, groups, choice);
      if (!packed) continue;
      op.encoding = choice.encoding;
      op.scaling = choice.scaling;
      inputs[1] = *packed;
      break;
    }
    return s.add(op, inputs);
  }

  Replacement encoded(Site& s, int64_t groups, Choice choice) {
    const Tiling tiling(s.op<Conv>() != nullptr ? s.op<Conv>()->window : Window(), choice.encoding);
    const auto [entry, is_new] = done_.try_emplace({s.operand(1), groups, choice, tiling.axes});
    Replacement& packed = entry->second;
    const bool was_dropped = packed && s.known(*packed)->size() == 0;
    if (!is_new && !was_dropped) return packed;
    const Tensor& weights = *s.known(s.operand(1));
    const std::optional<Tensor> tensor =
        choice.has_halves ? cpu::encode_halves(weights, spread_)
        : choice.scaling != Scaling::None
            ? cpu::encode_scaled(weights, tiling, choice.scaling, spread_)
            : cpu::encode_weights(weights, groups, tiling, spread_);
    if (tensor) packed = s.constant(*tensor);
    return packed;
  }

  Precision precision_;
  cpu::Spread spread_;
  std::optional<bool> decodes_;
  std::map<std::tuple<ValueId, int64_t, Choice, Ints>, Replacement> done_;
};

}  // namespace

Rule pack_weights(Precision precision, int threads) { return Packer(precision, threads); }

}  // namespace ingot::rules
