#include "inspect/limits.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>

#include "core/aligned_buffer.h"
#include "runtime/machine.h"
#include "runtime/thread_pool.h"

namespace ingot {
namespace {

constexpr uint64_t kSmallestSet = 16 << 10;
constexpr uint64_t kLargestSet = 256 << 20;

// Each task searches its own share of the memory for a byte that is not there.
struct Reading final : Work {
  Reading(int64_t bytes, int threads)
      : memory(bytes), share(bytes / threads), passes(std::max<int64_t>((8 << 20) / share, 1)) {
    std::memset(memory.data(), 1, bytes);
  }

  void run(size_t /*step*/, int64_t task, int /*lane*/) override {
    for (int64_t pass = 0; pass < passes; ++pass) {
      const volatile int absent = 0;  // so that no search is left out
      if (std::memchr(memory.data() + (task * share), absent, share) != nullptr) return;
    }
  }

  AlignedBuffer memory;
  int64_t share;
  int64_t passes;
};

double measure_reading(int64_t bytes, int threads) {
  using Clock = std::chrono::steady_clock;
  constexpr int kTrials = 10;
  Reading work(bytes, threads);
  Job job(1, threads);
  const Job::Step step{.tasks = threads};
  job.deal({&step, 1});
  std::chrono::duration<double> least = std::chrono::hours(1);
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = Clock::now();
    job.run(work);
    least = std::min<std::chrono::duration<double>>(least, Clock::now() - start);
  }
  return static_cast<double>(work.share * work.passes * threads) / least.count();
}

}  // namespace

double Limits::flops_per_second() {
  if (flops_ == 0) flops_ = peak_gflops(threads_) * 1e9;
  return flops_;
}

double Limits::bytes_per_second(int64_t working_set) {
  // Rounded down, since a limit must not be too low.
  const int64_t bytes =
      std::bit_floor(std::clamp<uint64_t>(working_set, kSmallestSet, kLargestSet));
  double& rate = bytes_[bytes];
  if (rate == 0) rate = measure_reading(bytes, threads_);
  return rate;
}

}  // namespace ingot
