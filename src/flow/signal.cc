#include "flow/signal.h"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <span>
#include <utility>

namespace ingot::flow {
namespace {

struct Wake {
  std::atomic<uint32_t>* word = nullptr;
  int count = 0;

  void operator()() const { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count); }
};

struct DueWakes {
  std::array<Wake, 16> wakes;
  size_t count = 0;
};
thread_local DueWakes due;

}  // namespace

void Mutex::lock() {
  // Looks seldom. The holder may then take the lock many times more while its cache has all that
  // the lock guards, which costs more to move between cores than to work on.
  constexpr int kPauses = 256;
  constexpr int kMostSpins = 8;
  for (int spins = 0; is_held_.load(std::memory_order_relaxed) || !mutex_.try_lock(); ++spins) {
    if (spins == kMostSpins) {
      mutex_.lock();
      break;
    }
    for (int i = 0; i < kPauses; ++i) hwy::Pause();
  }
  is_held_.store(true, std::memory_order_relaxed);
}

void Mutex::unlock() {
  is_held_.store(false, std::memory_order_relaxed);
  mutex_.unlock();
  for (const Wake& wake : std::span(due.wakes).first(std::exchange(due.count, 0))) wake();
}

void Signal::wait(Lock& lock, Clock::time_point deadline) {
  const int64_t nanoseconds = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
  const timespec until{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
  const uint32_t round = round_.load(std::memory_order_relaxed);
  ++sleepers_;
  lock.unlock();
  syscall(SYS_futex, &round_, FUTEX_WAIT_BITSET_PRIVATE, round,
          deadline == Clock::time_point::max() ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
  lock.lock();
  if (round_.load(std::memory_order_relaxed) == round) --sleepers_;
}

void Signal::notify(int count) {
  round_.fetch_add(1, std::memory_order_relaxed);
  sleepers_ -= count;
  // One who falls asleep before the wake may be woken too, so to wake all takes more than `count`.
  const Wake wake{&round_, sleepers_ == 0 ? INT_MAX : count};
  if (due.count == due.wakes.size()) {
    wake();
  } else {
    due.wakes[due.count++] = wake;
  }
}

}  // namespace ingot::flow
