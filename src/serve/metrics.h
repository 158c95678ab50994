// What a server tells Prometheus.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "ingot/flow.hpp"

namespace ingot::serve {

// Thread-safe.
class Metrics {
 public:
  // An inference request that was answered.
  void count(int status, double seconds);
  // In the text exposition format.
  std::string text(std::string_view model, int64_t in_flight, const flow::StageStats& stage) const;

 private:
  static constexpr std::array kBounds{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                      0.1,    0.25,  0.5,    1.0,   2.5,  5.0,   10.0};

  mutable std::mutex mutex_;
  // A series that is there from the start shows its first increase.
  std::map<int, int64_t> by_status_{{200, 0}, {400, 0}, {413, 0}, {500, 0}, {503, 0}};
  // Of those that succeeded.
  std::array<int64_t, kBounds.size()> at_most_{};
  double seconds_ = 0;
};

}  // namespace ingot::serve
