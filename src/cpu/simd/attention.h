// The softmax inside attention. Matrices have a column for each query, so nothing is ever summed
// across a vector.
#pragma once

#include <cstdint>

namespace ingot::cpu {

inline constexpr int64_t kQueryBlock = 64;  // the row stride of those matrices
inline constexpr int64_t kKeyBlock = 96;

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

inline constexpr int64_t kMostLoneHeads = 4;

// One query for each of a few heads that share their keys and values.
struct LoneQueries {
  struct Rows {
    const float* data = nullptr;
    int64_t stride = 0;
    int64_t size = 0;

    const float* operator[](int64_t index) const { return data + (index * stride); }
  };

  int64_t heads = 0;
  int64_t keys = 0;
  Rows q;
  Rows k;
  Rows v;
  float* scores = nullptr;  // [heads, keys]
};

struct AttentionFunctions {
  // Turns the scores into weights, and rescales what is there unless the block is the first.
  void (*weigh)(const RunningSoftmax& state, const KeyBlock& block, bool is_first);
  // Divides the values by the sums.
  void (*conclude)(const RunningSoftmax& state, bool zero_nan_rows);
  // Multiplies [rows, queries] by a number.
  void (*scale)(float* matrix, int64_t rows, int64_t queries, float factor);

  void (*score_lone)(const LoneQueries& queries, float scale);
  // Sums the values, with the scores as weights.
  void (*mix_lone)(const LoneQueries& queries, float* to, int64_t to_stride);
};

AttentionFunctions attention_functions();

}  // namespace ingot::cpu
