#include "plan/arena.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "core/aligned_buffer.h"
#include "core/checked.h"

namespace ingot {
namespace {

using Indices = std::vector<uint32_t>;

template <class Key>
Indices sorted_by(size_t count, const Key& key) {
  Indices order(count);
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, {}, key);
  return order;
}

Indices by_start(const std::vector<Lifetime>& lifetimes) {
  return sorted_by(lifetimes.size(), [&](uint32_t n) { return lifetimes[n].first; });
}

// For each lifetime, those that share a wave with it. None if that is so many as to be quadratic.
std::optional<std::vector<Indices>> overlaps(const std::vector<Lifetime>& lifetimes) {
  constexpr int64_t kMostInTheMean = 128;
  int64_t room = kMostInTheMean * std::ssize(lifetimes);
  std::vector<Indices> all(lifetimes.size());
  Indices alive;
  for (const uint32_t i : by_start(lifetimes)) {
    std::erase_if(alive, [&](uint32_t n) { return lifetimes[n].last < lifetimes[i].first; });
    room -= std::ssize(alive);
    if (room < 0) return std::nullopt;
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

// As they start, each takes the smallest free place that it fits.
std::vector<int64_t> pack_quickly(const std::vector<Lifetime>& lifetimes) {
  using Place = std::pair<int64_t, int64_t>;  // size and offset
  std::multimap<int64_t, Place> taken;        // until a wave
  std::set<Place> free;
  std::vector<int64_t> offsets(lifetimes.size());
  int64_t top = 0;
  for (const uint32_t i : by_start(lifetimes)) {
    for (; !taken.empty() && taken.begin()->first < lifetimes[i].first;
         taken.erase(taken.begin())) {
      free.insert(taken.begin()->second);
    }
    Place place{size_of(lifetimes[i]), 0};
    if (const auto found = free.lower_bound(place); found != free.end()) {
      place = free.extract(found).value();
    } else {
      place.second = std::exchange(top, top + place.first);
    }
    offsets[i] = place.second;
    taken.emplace(lifetimes[i].last, place);
  }
  return offsets;
}

std::vector<int64_t> typical_offsets(const std::vector<Lifetime>& lifetimes) {
  const std::optional<std::vector<Indices>> neighbours = overlaps(lifetimes);
  if (!neighbours) return pack_quickly(lifetimes);
  // The largest first does best as a rule, but buffers of about one size take turns better in the
  // order of their use.
  const auto by_size = [](const Lifetime& x) { return -size_of(x); };
  const auto by_turn = [](const Lifetime& x) {
    return std::pair(-std::ilogb(size_of(x)), x.first);
  };
  Packing first = pack(lifetimes, *neighbours, by_size);
  Packing second = pack(lifetimes, *neighbours, by_turn);
  return std::move(first.total <= second.total ? first.offsets : second.offsets);
}

}  // namespace

// From the bottom up, each must clear those that are on top during its life, and then is on top.
Arena::Arena(std::vector<Lifetime> lifetimes) {
  const std::vector<int64_t> offsets = typical_offsets(lifetimes);
  std::map<int64_t, std::optional<uint32_t>> tops{{0, std::nullopt}};  // from a wave on
  const auto cut_at = [&](int64_t wave) {
    return tops.emplace(wave, std::prev(tops.upper_bound(wave))->second).first;
  };
  for (const uint32_t i : sorted_by(offsets.size(), [&](uint32_t n) { return offsets[n]; })) {
    const Lifetime& lifetime = lifetimes_.emplace_back(lifetimes[i]);
    const auto end = cut_at(lifetime.last + 1);
    const auto begin = cut_at(lifetime.first);
    Indices& below = below_.emplace_back();
    for (auto top = begin; top != end; ++top) {
      if (top->second) below.push_back(*top->second);
    }
    begin->second = lifetime.buffer;
    tops.erase(std::next(begin), end);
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
