// Two-dimensional pieces of tensors, and the functions that work on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "graph/program.h"

namespace ingot::cpu {

// Strides count elements, and may be zero or negative.
struct Block {
  std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data) + (index * row_stride);
  }
};

template <class T>
Block block_at(const T* data, int64_t row_stride, int64_t column_stride = 1) {
  return {reinterpret_cast<std::byte*>(const_cast<T*>(data)), row_stride, column_stride};
}

// What is known of a program's input before it runs.
struct Input {
  DType dtype = DType::F32;
  bool is_number = false;  // the same for all elements
};

// The result may be one of the arguments.
using BlockFunction = void (*)(const Block* args, const Block& result, int64_t rows,
                               int64_t columns);

// Copies elements of that many bytes between any strides.
BlockFunction copy_function(int64_t element_size);

// On vectors. Column strides are 1, or 0 in an argument. Null if there is none for these dtypes.
BlockFunction vector_function(Fn fn, DType argument, DType result);

// The same for several functions in one pass, each with the result of the one before as its first
// argument. The other arguments follow in their order.
BlockFunction vector_function(std::span<const Fn> chain, DType argument, DType result);

// On plain loops, for every function but Lookup and every dtype. They take one row, with column
// strides of 1, or 0 in the second of two arguments.
BlockFunction scalar_function(Fn fn, DType argument);
// Null for a storage type unless the other is F32, F64 or I64.
BlockFunction cast_function(Fn fn, DType from, DType to);

}  // namespace ingot::cpu
