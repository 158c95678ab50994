// Divides a kernel's work into tasks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/kernel.h"

namespace ingot::cpu {

// Part `index` of `count` items cut into `parts` that differ by at most one.
inline Range part_of(int64_t count, int64_t parts, int64_t index) {
  const int64_t size = count / parts;
  const int64_t extra = count % parts;
  const int64_t begin = (index * size) + std::min(index, extra);
  return {begin, begin + size + static_cast<int64_t>(index < extra)};
}

// Calls `body` for even parts of the range that are at most `most` long.
template <class Body>
void for_each_block(Range range, int64_t most, const Body& body) {
  const int64_t blocks = range.size() <= most ? 1 : (range.size() + most - 1) / most;
  for (int64_t i = 0; i < blocks; ++i) {
    const Range part = blocks == 1 ? Range{0, range.size()} : part_of(range.size(), blocks, i);
    body(Range{range.begin + part.begin, range.begin + part.end});
  }
}

// How many tasks work of about this many core cycles is worth: one if waking another core would
// cost more than it saves, and several a thread if there is enough to even out a slow core.
inline int64_t tasks_worth(double cycles, int threads) {
  constexpr double kLeastTask = 2.5e3;
  constexpr double kStealableTask = 8e5;
  constexpr double kMostPerThread = 8;
  if (threads == 1) return 1;
  const double share = cycles / threads;
  if (share < kLeastTask) return std::max<int64_t>(1, static_cast<int64_t>(cycles / kLeastTask));
  return threads * static_cast<int64_t>(std::clamp(share / kStealableTask, 1.0, kMostPerThread));
}

// Independent items of equal cost, in even ranges.
class Split {
 public:
  Split() = default;
  Split(int64_t items, double cycles_each, int threads)
      : items_(items),
        tasks_(std::min(items, tasks_worth(static_cast<double>(items) * cycles_each, threads))) {}

  int64_t tasks() const { return tasks_; }
  Range operator[](int64_t task) const { return part_of(items_, tasks_, task); }

 private:
  int64_t items_ = 0;
  int64_t tasks_ = 0;
};

}  // namespace ingot::cpu
