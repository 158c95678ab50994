#include "core/aligned_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/checked.h"

namespace ingot {
namespace {

constexpr int64_t kPage = int64_t{64} << 10;  // a multiple of every system's
constexpr int64_t kHugePage = int64_t{2} << 20;

#ifdef __SANITIZE_ADDRESS__  // which guards only the heap, and only past the size asked for
bool is_mapped(int64_t /*bytes*/) { return false; }
constexpr int64_t kHeapStep = 1;
#else
bool is_mapped(int64_t bytes) { return bytes >= kHugePage; }
constexpr int64_t kHeapStep = kAlignment;
#endif

void* take_from_heap(int64_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, kAlignment, bytes) == 0 ? memory : nullptr;
}

// Aligned to a huge page, as those fault in ten times faster and spare the TLB.
void* map_pages(int64_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const int64_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* start = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(start + bytes, kHugePage - lead);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

}  // namespace

std::byte* AlignedBuffer::reserve(int64_t bytes, int64_t keep) {
  if (memory_ && bytes <= capacity()) return data();
  if (keep == 0) memory_.reset();
  checked_add(bytes, 2 * kHugePage);
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), is_mapped(bytes) ? kPage : kHeapStep);
  void* memory = is_mapped(size) ? map_pages(size) : take_from_heap(size);
  if (memory == nullptr) throw RunError("out of memory: cannot allocate {} bytes", bytes);
  if (keep != 0) std::memcpy(memory, data(), keep);
  memory_ = {static_cast<std::byte*>(memory), Release{size}};
  return data();
}

void AlignedBuffer::Release::operator()(std::byte* memory) const {
  if (is_mapped(bytes)) {
    munmap(memory, bytes);
  } else {
    std::free(memory);
  }
}

}  // namespace ingot
