// A mutex and a condition variable for locks that are held for nanoseconds and taken millions of
// times a second. The standard ones go to the kernel at each collision, and wake a thread while the
// lock that it needs is still held, which made small messages eight times slower on two cores.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

namespace ingot::flow {

using Clock = std::chrono::steady_clock;

class Mutex {
 public:
  // Spins for a moment before it sleeps.
  void lock();
  // Then wakes the threads that were notified meanwhile.
  void unlock();

 private:
  std::mutex mutex_;
  std::atomic<bool> is_held_ = false;
};

using Lock = std::unique_lock<Mutex>;

// Every method needs the lock.
class Signal {
 public:
  // May return early.
  void wait(Lock& lock, Clock::time_point deadline = Clock::time_point::max());

  void notify_one() {
    if (sleepers_ != 0) notify(1);
  }
  void notify_all() {
    if (sleepers_ != 0) notify(sleepers_);
  }

 private:
  void notify(int count);

  std::atomic<uint32_t> round_ = 0;
  int sleepers_ = 0;  // at most: it still counts some who were woken with another
};

}  // namespace ingot::flow
