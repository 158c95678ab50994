// The softmax inside attention. Matrices have a column for each query, so nothing is ever summed
// across a vector.
#pragma once

#include <cstdint>

namespace ingot::cpu {

inline constexpr int64_t kQueryBlock = 64;  // the row stride of those matrices

// The softmax so far, over the keys that have been seen.
struct RunningSoftmax {
  int64_t queries = 0;
  int64_t value_size = 0;
  float* most = nullptr;    // of each query's scores
  float* sums = nullptr;    // of the weights, relative to that
  float* values = nullptr;  // [value_size, queries], weighted in the same way
};

struct KeyBlock {
  int64_t keys = 0;
  float* scores = nullptr;      // [keys, queries]
  const float* mask = nullptr;  // optional: one for each key
  int64_t mask_stride = 0;
  // Rows to fetch into the cache meanwhile, one of each a key.
  const float* ahead[2] = {};
  int64_t ahead_stride[2] = {};
  int64_t ahead_size = 0;
};

// One query for each of a few heads that share their keys.
struct LoneQueries {
  int64_t count = 0;
  int64_t keys = 0;
  int64_t size = 0;
  const float* q = nullptr;
  int64_t q_stride = 0;
  const float* k = nullptr;
  int64_t k_stride = 0;
  float scale = 1;
  float* scores = nullptr;  // [count, keys]
};

struct AttentionFunctions {
  // Turns the scores into weights, and rescales what is there unless the block is the first.
  void (*weigh)(const RunningSoftmax& state, const KeyBlock& block, bool is_first);
  // Divides the values by the sums.
  void (*conclude)(const RunningSoftmax& state, bool zero_nan_rows);
  // Multiplies [rows, queries] by a number.
  void (*scale)(float* matrix, int64_t rows, int64_t queries, float factor);
  void (*score_lone)(const LoneQueries& queries);
};

AttentionFunctions attention_functions();

}  // namespace ingot::cpu
