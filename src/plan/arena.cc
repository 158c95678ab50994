#include "plan/arena.h"

#include <algorithm>
#include <numeric>

#include "core/aligned_buffer.h"
#include "core/checked.h"

namespace ingot {
namespace {

using Indices = std::vector<uint32_t>;

template <class Key>
Indices sorted_by(size_t count, const Key& key) {
  Indices order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, key);
  return order;
}

// For each lifetime, those that share a wave with it.
std::vector<Indices> overlaps(const std::vector<Lifetime>& lifetimes) {
  std::vector<Indices> all(lifetimes.size());
  Indices alive;
  for (const uint32_t i : sorted_by(all.size(), [&](uint32_t n) { return lifetimes[n].first; })) {
    std::erase_if(alive, [&](uint32_t n) { return lifetimes[n].last < lifetimes[i].first; });
    for (const uint32_t other : alive) all[other].push_back(i);
    all[i] = alive;
    alive.push_back(i);
  }
  return all;
}

}  // namespace

Arena::Arena(std::vector<Lifetime> lifetimes) {
  const size_t count = lifetimes.size();
  const std::vector<Indices> neighbours = overlaps(lifetimes);
  // Capped so that no sum of them overflows.
  const auto size = [&](uint32_t i) {
    return std::clamp<int64_t>(lifetimes[i].typical_bytes, 1, int64_t{1} << 38);
  };

  // The largest go first, each into the lowest gap that it fits.
  std::vector<int64_t> offsets(count, -1);
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const uint32_t i : sorted_by(count, [&](uint32_t n) { return -size(n); })) {
    taken.clear();
    for (const uint32_t n : neighbours[i]) {
      if (offsets[n] >= 0) taken.emplace_back(offsets[n], offsets[n] + size(n));
    }
    std::ranges::sort(taken);
    offsets[i] = 0;
    for (const auto& [begin, end] : taken) {
      if (offsets[i] + size(i) <= begin) break;
      offsets[i] = std::max(offsets[i], end);
    }
  }

  for (const uint32_t i : sorted_by(count, [&](uint32_t n) { return offsets[n]; })) {
    lifetimes_.push_back(lifetimes[i]);
    Indices& below = below_.emplace_back();
    for (const uint32_t n : neighbours[i]) {
      if (offsets[n] < offsets[i]) below.push_back(lifetimes[n].buffer);
    }
  }
}

int64_t Arena::place(std::span<const int64_t> bytes, std::span<int64_t> offsets) const {
  int64_t total = 0;
  for (size_t i = 0; i < lifetimes_.size(); ++i) {
    int64_t offset = 0;
    for (const uint32_t lower : below_[i]) offset = std::max(offset, offsets[lower] + bytes[lower]);
    const uint32_t buffer = lifetimes_[i].buffer;
    offsets[buffer] = checked_add(offset, kAlignment - 1) / kAlignment * kAlignment;
    total = std::max(total, checked_add(offsets[buffer], bytes[buffer]));
  }
  return total;
}

}  // namespace ingot
