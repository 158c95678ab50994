// How work on weights gets to the threads that a compilation may use.
#pragma once

#include <cstdint>
#include <functional>

#include "plan/kernel.h"

namespace ingot::cpu {

// Calls `body` for parts of the independent items, maybe at the same time, and waits for them all.
using Spread =
    std::function<void(int64_t items, double cycles_each, const std::function<void(Range)>& body)>;

inline void on_this_thread(int64_t items, double /*cycles_each*/,
                           const std::function<void(Range)>& body) {
  body({0, items});
}

}  // namespace ingot::cpu
