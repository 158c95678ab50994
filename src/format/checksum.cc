#include <sys/mman.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "format/file.h"
#include "format/layout.h"

namespace ingot {
namespace {

// One call maps pages several times faster than a fault for each few of them. It is only a hint.
void map_ahead(std::span<const std::byte> bytes) {
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  constexpr int kPopulateRead = 22;  // older C libraries lack the name
  madvise(const_cast<std::byte*>(bytes.data() - lead), lead + bytes.size(), kPopulateRead);
}

}  // namespace

uint64_t format::checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

bool format::is_intact(std::span<const std::byte> bytes, uint64_t expected) {
  const std::span<const std::byte> zeros = padding_after(bytes);
  return checksum(bytes) == expected &&
         std::equal(zeros.begin(), zeros.end(), bytes.data() + bytes.size());
}

int64_t WeightCheck::bytes() const {
  int64_t total = 0;
  for (const Part& part : parts_) total += std::ssize(part.data.bytes);
  return total;
}

void WeightCheck::run(int64_t part) const {
  const auto& [data, checksum] = parts_[part];
  map_ahead(data.bytes);
  if (!format::is_intact(data.bytes, checksum)) {
    throw InvalidFile("{} is damaged: a weight does not match its checksum", file_);
  }
}

void WeightCheck::run() const {
  for (int64_t part = 0; part < parts(); ++part) run(part);
}

}  // namespace ingot
