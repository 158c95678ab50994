// The list of primitives. Only code that must know them all includes it.
#pragma once

#include <tuple>

#include "graph/ops/blocks.h"
#include "graph/ops/cache.h"
#include "graph/ops/control.h"
#include "graph/ops/custom.h"
#include "graph/ops/indexing.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/numeric.h"
#include "graph/ops/pad.h"
#include "graph/ops/pool.h"
#include "graph/ops/products.h"
#include "graph/ops/recurrent.h"
#include "graph/ops/reduce.h"
#include "graph/ops/resize.h"
#include "graph/ops/rows.h"
#include "graph/ops/sampling.h"
#include "graph/ops/search.h"
#include "graph/ops/sources.h"
#include "graph/ops/views.h"

namespace ingot {

// clang-format off
// The planner handles these itself.
using StructuralOps = std::tuple<
    Constant, ReadDims, Reshape, Transpose, Slice, Expand, Require, Concat, If, Loop>;

// A back end lowers these to kernels.
using KernelOps = std::tuple<
    ArgExtreme,
    Attention,
    BitCast,
    BlockGather,
    BlockMatMul,
    Col2Im,
    CompactCache,
    Conv,
    CountTrue,
    Cumulate,
    Custom,
    Determinant,
    Dims,
    FindTrue,
    FlatIndex,
    Fourier,
    Gather,
    GatherElements,
    IntegerConv,
    IntegerMatMul,
    Iota,
    Map,
    MatMul,
    Moments,
    NonMaxSuppression,
    Normalize,
    Pad,
    Pool,
    Random,
    Recurrent,
    Reduce,
    RegionPool,
    Resize,
    Sample,
    Scatter,
    Softmax,
    TopK,
    Unique>;
// clang-format on

// Calls `visit.operator()<T>()` for the T in the list that has this name. False if there is none.
template <class List, class Visit>
bool visit_op_named(std::string_view name, const Visit& visit) {
  return [&]<class... T>(std::tuple<T...>*) {
    return ((name == T::kName && (visit.template operator()<T>(), true)) || ...);
  }(static_cast<List*>(nullptr));
}

}  // namespace ingot
