#include "plan/arena.h"

#include <algorithm>
#include <cmath>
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

// Capped so that no sum of them overflows.
int64_t size_of(const Lifetime& lifetime) {
  return std::clamp<int64_t>(lifetime.typical_bytes, 1, int64_t{1} << 38);
}

struct Packing {
  std::vector<int64_t> offsets;
  int64_t total = 0;
};

// In the order of `key`, each goes into the lowest gap that it fits.
template <class Key>
Packing pack(const std::vector<Lifetime>& lifetimes, const std::vector<Indices>& neighbours,
             const Key& key) {
  Packing packing{std::vector<int64_t>(lifetimes.size(), -1)};
  std::vector<int64_t>& offsets = packing.offsets;
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const uint32_t i :
       sorted_by(offsets.size(), [&](uint32_t n) { return key(lifetimes[n]); })) {
    taken.clear();
    for (const uint32_t n : neighbours[i]) {
      if (offsets[n] >= 0) taken.emplace_back(offsets[n], offsets[n] + size_of(lifetimes[n]));
    }
    std::ranges::sort(taken);
    offsets[i] = 0;
    for (const auto& [begin, end] : taken) {
      if (offsets[i] + size_of(lifetimes[i]) <= begin) break;
      offsets[i] = std::max(offsets[i], end);
    }
    packing.total = std::max(packing.total, offsets[i] + size_of(lifetimes[i]));
  }
  return packing;
}

}  // namespace

Arena::Arena(std::vector<Lifetime> lifetimes) {
  const size_t count = lifetimes.size();
  const std::vector<Indices> neighbours = overlaps(lifetimes);
  // The largest first does best as a rule, but buffers of about one size take turns better in the
  // order of their use.
  const auto by_size = [](const Lifetime& x) { return -size_of(x); };
  const auto by_turn = [](const Lifetime& x) {
    return std::pair(-std::ilogb(size_of(x)), x.first);
  };
  const std::vector<int64_t> offsets =
      std::ranges::min({pack(lifetimes, neighbours, by_size), pack(lifetimes, neighbours, by_turn)},
                       {}, &Packing::total)
          .offsets;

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
