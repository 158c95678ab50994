#pragma once

#include <hwy/cache_control.h>

#include <thread>

namespace ingot::cpu {

// Yields now and then, in case the thread that it waits for needs this core.
template <class Ready>
void spin_until(const Ready& ready) {
  constexpr unsigned kSpinsPerYield = 1024;
  for (unsigned spins = 1; !ready(); ++spins) {
    spins % kSpinsPerYield == 0 ? std::this_thread::yield() : hwy::Pause();
  }
}

}  // namespace ingot::cpu
