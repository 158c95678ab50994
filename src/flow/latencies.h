#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>

namespace ingot::flow {

// A histogram of fixed size, with eight buckets to each power of two. Answers are in seconds.
class Latencies {
 public:
  void add(std::chrono::nanoseconds latency) {
    const uint64_t ticks = std::max<int64_t>(latency.count(), kSteps);
    const int shift = std::bit_width(ticks / kSteps) - 1;
    ++buckets_[(shift * kSteps) + (ticks >> shift) - kSteps];
    ++count_;
    total_ += latency;
  }

  double mean() const { return count_ == 0 ? 0 : total_.count() / count_; }

  double quantile(double share) const {
    if (count_ == 0) return 0;
    int bucket = 0;
    for (int64_t seen = buckets_[0]; seen < share * count_;) seen += buckets_[++bucket];
    return std::ldexp(kSteps + (bucket % kSteps) + 0.5, bucket / kSteps) * 1e-9;
  }

 private:
  static constexpr int kSteps = 8;

  std::array<int64_t, 64 * kSteps> buckets_{};
  int64_t count_ = 0;
  std::chrono::duration<double> total_{};
};

}  // namespace ingot::flow
