#include "graph/ops/blocks.h"

#include <bit>

#include "graph/ops/map.h"

namespace ingot {

void BlockLayout::require_weights(Inference& in) const {
  if (!is_valid()) {
    throw InvalidModel("weights of {} x {} cannot be in blocks of {} codes of {} bits", depth,
                       columns, block, bits);
  }
  in.require_dtype(1, DType::U8);
  in.require_rank(1, 1, 1);
  in.require_equal(in[1].dim(0), size(), "the bytes of the weights and of their layout");
}

bool BlockLayout::is_valid() const {
  constexpr Interval kSizes{1, int64_t{1} << 28};
  return kSizes.contains(depth) && kSizes.contains(columns) && (bits == 4 || bits == 8) &&
         Interval{kLeastBlock, kMostBlock}.contains(block) &&
         std::has_single_bit(static_cast<uint64_t>(block));
}

Types BlockMatMul::infer(Inference& in) const {
  layout.require_weights(in);
  if (digits < 1 || digits > kExactDigits) throw InvalidModel("cannot round to {} bytes", digits);
  in.require_dtype(0, DType::F32);
  in.require_rank(0, 1);
  in.require_equal(in[0].dim(-1), layout.depth, "the inner sizes");
  TensorType result = in[0];
  result.shape.back() = layout.columns;
  return {infer_epilogue(epilogue, result, in, 2)};
}

Types BlockGather::infer(Inference& in) const {
  in.require_count(2);
  layout.require_weights(in);
  if (in[0].dtype != DType::I32) in.require_dtype(0, DType::I64);
  in.require_rank(0, 0, kMaxRank - 1);
  Shape shape = in[0].shape;
  shape.emplace_back(layout.depth);
  return {{DType::F32, shape}};
}

}  // namespace ingot
