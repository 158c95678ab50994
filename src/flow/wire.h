// Tensors as they lie in memory that two processes share: all headers, then names and data.
#pragma once

#include <array>
#include <cstddef>

#include "core/shape.h"
#include "ingot/flow.hpp"

namespace ingot::flow {

struct TensorHeader {
  static constexpr uint32_t kMagic = 0x54474e49;  // "INGT"
  static constexpr uint32_t kVersion = 1;
  static constexpr uint32_t kRowMajor = 0;

  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  RequestId request = 0;
  uint32_t dtype = 0;
  uint32_t layout = kRowMajor;
  uint32_t rank = 0;
  uint32_t storage_rank = 0;
  // Offsets count from the first header.
  uint64_t name_offset = 0;
  uint64_t name_bytes = 0;
  uint64_t data_offset = 0;
  uint64_t data_bytes = 0;
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> storage_shape{};
};
static_assert(sizeof(TensorHeader) == 320);

// Throws if a tensor cannot be sent.
int64_t wire_size(const Tensors& tensors);

// `memory` is aligned to a cache line, and has room for `wire_size`.
void write_tensors(const Tensors& tensors, RequestId request, std::byte* memory);

// Trusts nothing in the memory. The tensors borrow their data from it.
Tensors read_tensors(std::span<const std::byte> memory, uint64_t count, RequestId request);

}  // namespace ingot::flow
