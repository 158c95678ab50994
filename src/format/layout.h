// What the writer and the reader agree on, beside the header's schema.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/aligned_buffer.h"
#include "core/checked.h"

namespace ingot::format {

static_assert(std::endian::native == std::endian::little);

using Magic = std::array<char, 8>;
inline constexpr Magic kMagic{'\x89', 'I', 'N', 'G', 'O', 'T', '\r', '\n'};
inline constexpr uint64_t kVersion = 1;

// A blob up to this size is checked when the file opens, since planning may read it.
inline constexpr int64_t kSmallBlob = 4096;
inline constexpr int64_t kMaxBlob = int64_t{1} << 48;

struct Preamble {
  Magic magic = kMagic;
  uint64_t version = kVersion;
  uint64_t file_bytes = 0;
  uint64_t header_bytes = 0;  // before padding
  uint64_t header_checksum = 0;
  std::array<uint64_t, 3> zeros{};
};
static_assert(sizeof(Preamble) == kAlignment);

inline int64_t padded(int64_t bytes) { return round_up(bytes, kAlignment); }

inline std::span<const std::byte> padding_after(std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  return std::span(kZeros).first(padded(std::ssize(bytes)) - bytes.size());
}

template <class T>
std::span<const std::byte> bytes_of(const T& record) {
  return std::as_bytes(std::span(&record, 1));
}

uint64_t checksum(std::span<const std::byte> bytes);
// Whether the bytes have that checksum, and the padding that follows them is zero.
bool is_intact(std::span<const std::byte> bytes, uint64_t expected);

}  // namespace ingot::format
