// The two products of attention on 16-bit integers. A head's keys and values are rounded once, and
// then meet each block of its queries.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dim.h"
#include "cpu/scaling.h"
#include "plan/kernel.h"

namespace ingot::cpu {

// Lives in a thread's scratch. Matrices of queries have a column for each, kQueryBlock apart.
class RoundedHead {
 public:
  static bool suits(const Dim& key_size, const Dim& value_size);
  static Dim scratch_bytes(int64_t key_size, int64_t value_size, const Dim& keys);

  struct Functions {
    ScalingFunctions int16 = int16_functions();
    RoundingFunction round_columns = column_rounding_function();
    BlockFunction copy = copy_function(sizeof(float));
  };

  RoundedHead(const Functions& functions, int64_t key_size, int64_t value_size, int64_t keys,
              float* scratch);

  void set_keys_and_values(const Block& keys, const Block& values);
  void set_queries(const float* queries, int64_t lanes);

  // These fill in the operands of a product for the keys of that block, and run it.
  void score(Product p, Range keys) const;
  void add_values(Product p, int64_t block, Range keys, const float* weights) const;

 private:
  const Functions& functions_;
  int64_t key_size_;
  int64_t value_size_;
  int64_t keys_;
  ScaledLayout query_layout_;

  float* ones_;
  float* queries_;
  float* weights_;
  float* turned_values_;
  float* key_rows_;
  float* value_rows_;
  RowScale* key_scales_;
  RowScale* value_scales_;
};

}  // namespace ingot::cpu
