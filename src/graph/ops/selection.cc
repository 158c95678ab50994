// Type rules of the primitives that index and search.
#include <limits>

#include "graph/ops/indexing.h"
#include "graph/ops/search.h"

namespace ingot {
namespace {

void require_indices(const Inference& in, int64_t index) {
  if (in[index].dtype != DType::I32) in.require_dtype(index, DType::I64);
}

void require_numbers(const TensorType& type) {
  if (is_storage_only(type.dtype)) throw Unsupported("cannot compute in {}", type.dtype);
}

// Every position of input `index` is one of the data too, leaving the axis aside.
void require_inside_data(Inference& in, int64_t index, int64_t axis) {
  in.require_axis(0, axis);
  in.require_rank(index, in[0].rank(), in[0].rank());
  for (int64_t a = 0; a < in[0].rank(); ++a) {
    if (a == axis) continue;
    in.require_at_most(in[index].dim(a), in[0].dim(a), "the indices are larger than the data");
  }
}

}  // namespace

Types GatherElements::infer(Inference& in) const {
  in.require_count(2);
  require_indices(in, 1);
  require_inside_data(in, 1, axis);
  return {{in[0].dtype, in[1].shape}};
}

Types Scatter::infer(Inference& in) const {
  in.require_count(3);
  require_indices(in, 1);
  in.require_dtype(2, in[0].dtype);
  require_inside_data(in, 2, axis);
  in.require_broadcasts_to(in[1].shape, in[2].shape);
  if (combines) require_numbers(in[0]);
  return {in[0]};
}

Types FlatIndex::infer(Inference& in) const {
  in.require_count(1);
  require_indices(in, 0);
  in.require_rank(0, 1);
  in.require_equal(in[0].dim(-1), extents.size(), "the numbers of coordinates and axes");
  for (const Dim& extent : extents) in.require_at_most(0, extent, "a size is negative");
  return {{DType::I64, {in[0].shape.begin(), in[0].shape.end() - 1}}};
}

Types BitCast::infer(Inference& in) const {
  in.require_count(1);
  const bool is_narrow = std::max(dtype, in[0].dtype) >= DType::F4E2M1;
  if (size_of(dtype) != size_of(in[0].dtype) || dtype == DType::Bool || is_narrow) {
    throw Unsupported("cannot read the bits of {} as {}", in[0].dtype, dtype);
  }
  return {{dtype, in[0].shape}};
}

Types ArgExtreme::infer(Inference& in) const {
  in.require_count(1);
  in.require_axis(0, axis);
  require_numbers(in[0]);
  Shape shape = in[0].shape;
  shape[axis] = 1;
  in.require_at_most(min(element_count(shape), 1), in[0].dim(axis), "an empty axis has no extreme");
  return {{DType::I64, shape}};
}

Types TopK::infer(Inference& in) const {
  in.require_count(1);
  in.require_rank(0, 1);
  require_numbers(in[0]);
  Shape shape = in[0].shape;
  in.require_at_most(k, shape.back(), "k is larger than the axis");
  shape.back() = k;
  return {{DType::I64, shape}};
}

Types CountTrue::infer(Inference& in) {
  in.require_count(1);
  in.require_dtype(0, DType::Bool);
  return {{DType::I64, {}}};
}

Types FindTrue::infer(Inference& in) const {
  in.require_count(1);
  in.require_dtype(0, DType::Bool);
  return {{DType::I64, {in[0].rank(), count}}};
}

Types Unique::infer(Inference& in) const {
  in.require_count(1);
  in.require_rank(0, 2, 2);
  require_numbers(in[0]);
  const TensorType list{DType::I64, {in[0].dim(0)}};
  return {list, list, list, {DType::I64, {}}};
}

Types NonMaxSuppression::infer(Inference& in) const {
  in.require_count(4);
  for (int64_t i = 0; i < 4; ++i) {
    in.require_dtype(i, DType::F32);
    in.require_rank(i, i < 2 ? 3 : 0, i < 2 ? 3 : 0);
  }
  in.require_equal(in[0].dim(2), 4, "the size of a box and four");
  in.require_equal(in[0].dim(0), in[1].dim(0), "the batches of boxes and scores");
  in.require_equal(in[0].dim(1), in[1].dim(2), "the numbers of boxes and scores");
  in.require_at_most(in[0].dim(1), std::numeric_limits<int32_t>::max(), "there are too many boxes");
  return {{DType::I32, {in[1].dim(0), in[1].dim(1), limit}}};
}

}  // namespace ingot
