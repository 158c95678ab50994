// Between real numbers and their quantised forms.
#include <algorithm>
#include <array>
#include <functional>

#include "cpu/block_weights.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "runtime/evaluate.h"

namespace ingot::importer {
namespace {

// Where the inputs are all constant, this keeps only the result, and not each step on the way to it
// until the import ends. That is most of the memory that a model of quantised weights would take.
ValueId precomputed(Builder& b, const Values& inputs,
                    const std::function<ValueId(Builder&, const Values&)>& compute) {
  Graph steps;
  Builder folder(steps, evaluate_op);
  Values constants;
  for (const ValueId input : inputs) {
    const Tensor* tensor = b.graph().constant(input);
    if (tensor == nullptr) return compute(b, inputs);
    constants.push_back(folder.constant(*tensor));
  }
  const Tensor* result = steps.constant(compute(folder, constants));
  return result != nullptr ? b.constant(*result) : compute(b, inputs);
}

// From one number for each block along an axis, one for each of its `size` elements.
Term per_element(Builder& b, ValueId numbers, int64_t axis, int64_t block, const Dim& size) {
  return {b, gather(b, numbers, iota(b, size) / size_term(b, block), axis)};
}

// A scale or a zero point as F32, in a shape that broadcasts to the first input.
Term spread(const OnnxNode& node, Builder& b, ValueId parameter) {
  const ValueId value = b.cast(parameter, DType::F32);
  const int64_t block = node.integer("block_size", 0);
  const bool has_axis = node.has("axis") || node.rank(0) > 1;
  if (element_count(b.shape(value)) == 1 || !has_axis) return {b, b.reshape(value, {})};
  const int64_t axis = node.axis("axis", node.rank(0), 1);
  if (block <= 0) {
    const ValueId vector = merge_axes(b, value, 0, b.rank(value));
    return {b, unsqueeze(b, vector, 1, node.rank(0) - 1 - axis)};
  }
  return per_element(b, value, axis, block, node.shape(0)[axis]);
}

// A cast to a type narrower than a byte wraps, where any other saturates.
Term clamped_to(const Term& y, DType dtype) {
  switch (dtype) {
    case DType::I4: return y(Fn::Clip, y.number(-8), y.number(7));
    case DType::U4: return y(Fn::Clip, y.number(0), y.number(15));
    case DType::I2: return y(Fn::Clip, y.number(-2), y.number(1));
    case DType::U2: return y(Fn::Clip, y.number(0), y.number(3));
    default: return y;
  }
}

Values quantize(OnnxNode& node) {
  Builder& b = node.builder();
  const DType to = node.has_input(2) ? node.dtype(2) : node.element_type("output_dtype", DType::U8);
  Term y = Term(b, node.input(0)).cast(DType::F32) / spread(node, b, node.input(1));
  const DType precision = node.element_type("precision", node.dtype(1));
  if (is_half(precision)) y = y.cast(precision).cast(DType::F32);
  if (is_integer(to)) y = y(Fn::Round);
  if (node.has_input(2)) y = y + spread(node, b, node.input(2));
  return {b.cast(clamped_to(y, to), to,
                 is_float(to) && node.flag("saturate", true) ? Fn::CastSaturating : Fn::Cast)};
}

Items dequantize(OnnxNode& node) {
  Values inputs{node.input(0), node.input(1)};
  if (node.has_input(2)) inputs.push_back(node.input(2));
  const ValueId y = precomputed(node.builder(), inputs, [&](Builder& b, const Values& in) {
    Term x = Term(b, in[0]).cast(DType::F32);
    if (in.size() == 3) x = x - spread(node, b, in[2]);
    return x * spread(node, b, in[1]);
  });
  const DType to = node.element_type("output_dtype", node.dtype(1));
  return {{is_half(to) ? to : DType::F32, {y}}};
}

Values dynamic_quantize(OnnxNode& node) {
  Builder& b = node.builder();
  const Term x(b, node.input(0));
  const auto extreme = [&](Reduce::Kind kind, Fn fn) {
    return Term(b, b.reshape(reduce(b, kind, x, identity_permutation(node.rank(0))), {}))(fn, 0.0);
  };
  const Term least = extreme(Reduce::Kind::Min, Fn::Min);
  const Term span = extreme(Reduce::Kind::Max, Fn::Max) - least;
  const Term scale = span(Fn::Equal, 0.0).select(span.number(1), span / 255.0);
  const Term zero = (least(Fn::Neg) / scale)(Fn::Round);
  return {((x / scale)(Fn::Round) + zero).cast(DType::U8), scale, zero.cast(DType::U8)};
}

int64_t bits_of(const OnnxNode& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits == 2 || bits == 4 || bits == 8) return bits;
  throw Unsupported("bits must be 2, 4 or 8, not {}", bits);
}

int64_t block_size_of(const OnnxNode& node, std::optional<int64_t> fallback = {}) {
  const int64_t block = node.integer("block_size", fallback);
  if (block < 1) throw InvalidModel("the block size cannot be {}", block);
  return block;
}

// The first `count` numbers of `bits` each in every one of the `rows`, as F32.
Term unpacked(Builder& b, ValueId bytes, int64_t bits, const Dim& rows, const Dim& count) {
  const Term matrix(b, b.reshape(bytes, {rows, ceil_div(count * bits, 8), 1}));
  Values planes;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    const Term shifted = matrix(Fn::ShiftRight, static_cast<double>(shift));
    planes.push_back(shifted(Fn::And, static_cast<double>((1 << bits) - 1)));
  }
  return {b, b.cast(b.slice(merge_axes(b, concat(b, planes, 2), 1, 3), 1, 0, count), DType::F32)};
}

// The product without its bias, if it can run from the weights as they are packed.
std::optional<ValueId> packed_product(const OnnxNode& node, const BlockLayout& layout) {
  constexpr int64_t kInt8Accuracy = 4;
  Builder& b = node.builder();
  std::array<const Tensor*, 3> parts{};
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    if (i == 2 && !node.has_input(3)) break;
    parts[i] = b.graph().constant(node.moved_input(i + 1));
    if (parts[i] == nullptr) return std::nullopt;
  }
  if (!layout.is_valid()) return std::nullopt;
  const cpu::BlockWeights weights = cpu::pack_weights(layout, *parts[0], *parts[1], parts[2]);
  const bool rounds = node.integer("accuracy_level", 0) == kInt8Accuracy;
  return b.add(BlockMatMul{weights.layout, rounds ? 1 : BlockMatMul::kExactDigits},
               {node.input(0), b.constant(weights.data)});
}

Values matmul_n_bits(OnnxNode& node) {
  const Dim depth = node.integer("K");
  const Dim columns = node.integer("N");
  const int64_t bits = bits_of(node);
  const Dim block = block_size_of(node);
  const Dim blocks = ceil_div(depth, block);
  if (node.has_input(4)) throw Unsupported("g_idx is not supported");
  const auto biased = [&](ValueId y) -> Values {
    return {node.has_input(5) ? Term(node.builder(), y) + node.input(5) : y};
  };
  const std::optional<ValueId> packed =
      packed_product(node, {depth.value(), columns.value(), bits, block.value()});
  if (packed) return biased(*packed);

  Values inputs{node.input(1), node.input(2)};
  if (node.has_input(3)) inputs.push_back(node.input(3));

  const auto dequantized = [&](Builder& b, const Values& in) {
    const auto per_block = [&](ValueId value) { return b.reshape(value, {columns, blocks, 1}); };
    const ValueId numbers = unpacked(b, in[0], bits, columns, blocks * block);
    ValueId zero = b.scalar(DType::F32, 1 << (bits - 1));
    if (in.size() == 3) {
      zero = per_block(
          is_float(b.dtype(in[2])) ? in[2] : ValueId(unpacked(b, in[2], bits, columns, blocks)));
    }
    const Term weights =
        (Term(b, split_axis(b, numbers, 1, {blocks, block})) - zero) * per_block(in[1]);
    return transpose_matrices(b, b.slice(merge_axes(b, weights, 1, 3), 1, 0, depth));
  };
  return biased(
      matmul(node.builder(), node.input(0), precomputed(node.builder(), inputs, dequantized)));
}

// bitsandbytes' weights: codes into a table, the high half of each byte first, in blocks that run
// on from one column to the next.
Values matmul_bnb4(OnnxNode& node) {
  const std::vector<float> fp4{0, 1 / 192.F,  2 / 3.F,  1,  1 / 3.F,  0.5F,  1 / 6.F,  0.25F,
                               0, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F, -1 / 6.F, -0.25F};
  const std::vector<float> nf4{-1,           -0.6961928F,  -0.52507305F, -0.39491749F,
                               -0.28444138F, -0.18477343F, -0.09105004F, 0,
                               0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                               0.44070983F,  0.562617F,    0.72295684F,  1};
  const int64_t kind = node.integer("quant_type");
  if (kind != 0 && kind != 1) throw InvalidModel("quant_type cannot be {}", kind);
  const Shape shape{node.integer("N"), node.integer("K")};
  const Dim count = element_count(shape);
  const Dim block = block_size_of(node);
  const auto dequantized = [&](Builder& b, const Values& in) {
    const Term bytes(b, b.reshape(in[0], {ceil_div(count, 2), 1}));
    const ValueId codes = concat(b, {bytes(Fn::ShiftRight, 4.0), bytes(Fn::And, 15.0)}, 1);
    const ValueId table = b.constant(Tensor::of(kind == 0 ? fp4 : nf4));
    const Term numbers(
        b, gather(b, table, b.cast(b.slice(flattened(b, codes), 0, 0, count), DType::I32)));
    const Term weights = numbers * per_element(b, flattened(b, in[1]), 0, block.value(), count);
    const ValueId matrix = b.reshape(weights, shape);
    return node.flag("transB", true) ? transpose_matrices(b, matrix) : matrix;
  };
  Builder& b = node.builder();
  return {matmul(b, node.input(0), precomputed(b, {node.input(1), node.input(2)}, dequantized))};
}

// Only the rows that a run asks for are dequantised.
Values gather_block_quantized(OnnxNode& node) {
  Builder& b = node.builder();
  const int64_t rank = node.rank(0);
  const int64_t axis = node.axis("gather_axis", rank, 0);
  const int64_t blocked = node.axis("quantize_axis", rank, 1);
  const int64_t block = block_size_of(node, 128);
  const bool is_packed = node.dtype(0) == DType::U8;
  const int64_t bits = bits_of(node);
  if (is_packed && (blocked != rank - 1 || axis == blocked)) {
    throw Unsupported("bytes must be quantised along their last axis, and gathered along another");
  }
  const Dim size = is_packed ? node.shape(0)[blocked] * (8 / bits) : node.shape(0)[blocked];
  const auto picked = [&](ValueId x) { return gather(b, x, node.input(1), axis); };
  // `count` is the size of the quantised axis.
  const auto numbers = [&](ValueId x, const Dim& count) -> ValueId {
    if (b.dtype(x) != DType::U8) return b.cast(x, DType::F32);
    const Shape rows = head(b.shape(x), b.rank(x) - 1);
    return b.reshape(unpacked(b, x, bits, element_count(rows), count), joined({rows, {count}}));
  };
  const auto parameter = [&](int64_t index) {
    node.require_rank(index, rank, rank);
    const ValueId all = node.moved_input(index);
    if (axis == blocked) {
      const Term position = Term(b, node.input(1)).cast(DType::I64)(Fn::Mod, size_term(b, size));
      return b.cast(gather(b, all, position / size_term(b, block), axis), DType::F32);
    }
    const int64_t moved = blocked < axis ? blocked : blocked + node.rank(1) - 1;
    return ValueId(per_element(b, numbers(picked(all), ceil_div(size, block)), moved, block, size));
  };
  Term y(b, numbers(picked(node.moved_input(0)), size));
  if (node.has_input(3)) {
    y = y - parameter(3);
  } else if (is_packed) {
    y = y - static_cast<double>(1 << (bits - 1));
  }
  return {y * parameter(2)};
}

}  // namespace

OperatorTable quantize_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {.name = "DequantizeLinear", .import_items = dequantize},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"QuantizeLinear", quantize},
      {.name = "DequantizeLinear", .domain = kMicrosoft, .import_items = dequantize},
      {"GatherBlockQuantized", gather_block_quantized, kMicrosoft},
      {"MatMulBnb4", matmul_bnb4, kMicrosoft},
      {"MatMulNBits", matmul_n_bits, kMicrosoft},
      {"QuantizeLinear", quantize, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
