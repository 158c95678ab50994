#include "graph/ops/cache.h"

namespace ingot {

Types CompactCache::infer(Inference& in) const {
  in.require_count(2);
  in.require_rank(0, 4, 4);
  in.require_rank(1, 1, 1);
  in.require_dtype(1, DType::I64);
  in.require_equal(in[0].dim(0), in[1].dim(0), "the batches of the cache and its lengths");
  in.require_at_most(0, fresh, "zero and the count of new positions");
  in.require_at_most(fresh, in[0].dim(2), "the counts of new positions and of all");
  TensorType result = in[0];
  result.shape[2] = length;
  return {result};
}

}  // namespace ingot
