#include "runtime/thread_pool.h"

#include <hwy/contrib/thread_pool/futex.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include "cpu/spin.h"
#include "cpu/split.h"
#include "runtime/machine.h"

namespace ingot {
namespace {

using cpu::spin_until;
using Clock = std::chrono::steady_clock;

constexpr auto kSpinTime = std::chrono::milliseconds(1);
constexpr auto kWakeTime = std::chrono::microseconds(60);
constexpr int64_t kAborted = int64_t{1} << 52;  // added to the count of finished tasks

// Keeps this thread off one CPU for a while. Linux tends to wake a thread on the CPU of its waker,
// where the two then take turns for milliseconds while another core is idle.
class AvoidedCpu {
 public:
  explicit AvoidedCpu(int cpu) {
    if (cpu < 0 || sched_getaffinity(0, sizeof before_, &before_) != 0) return;
    during_ = before_;
    CPU_CLR(cpu, &during_);
    is_set_ = sched_setaffinity(0, sizeof during_, &during_) == 0;
  }
  AvoidedCpu(const AvoidedCpu&) = delete;

  // A mask that somebody else has set meanwhile stays.
  ~AvoidedCpu() {
    cpu_set_t now;
    if (is_set_ && sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &during_)) {
      sched_setaffinity(0, sizeof before_, &before_);
    }
  }

 private:
  cpu_set_t before_{};
  cpu_set_t during_{};
  bool is_set_ = false;
};

}  // namespace

class ThreadPool {
 public:
  // Never destroyed: workers outlive static destructors. A forked child has none of them, and
  // starts a pool of its own.
  static ThreadPool& instance() {
    static ThreadPool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
      return new ThreadPool;
    }();
    return *pool;
  }

  void run(Job& job) {
    const int workers = grow(job.threads_ - 1);
    std::array<Worker*, kMaxThreads> asked;
    int count = 0;
    for (int i = 0; i < workers && count + 1 < job.lanes_; ++i) {
      Worker& worker = workers_[i];
      Job* none = nullptr;
      if (!worker.owner.compare_exchange_strong(none, &job)) continue;
      asked[count++] = &worker;
      worker.owner_cpu.store(sched_getcpu(), std::memory_order_relaxed);
      worker.lane.store(count);
      if (job.wakes_ && worker.sleeps.load()) hwy::WakeAll(worker.lane);
    }
    job.work_in(0);
    int64_t came = 0;
    for (Worker* worker : std::span(asked).first(count)) {
      came += static_cast<int64_t>(worker->lane.exchange(kNoLane) == kTaken);
    }
    spin_until([&] { return job.left_.value.load() == came; });
    for (Worker* worker : std::span(asked).first(count)) worker->owner.store(nullptr);
  }

 private:
  static constexpr uint32_t kNoLane = 0;
  static constexpr uint32_t kTaken = kMaxThreads;

  struct alignas(128) Worker {
    std::atomic<Job*> owner = nullptr;
    std::atomic<int> owner_cpu = -1;
    std::atomic<uint32_t> lane = kNoLane;  // on offer, until it is taken or withdrawn
    std::atomic<bool> sleeps = false;
  };

  static void serve(Worker& worker) {
    pthread_setname_np(pthread_self(), "ingot");
    while (true) {
      const auto deadline = Clock::now() + kSpinTime;
      uint32_t lane = kNoLane;
      const auto is_offer = [&] { return lane != kNoLane && lane != kTaken; };
      spin_until([&] {
        lane = worker.lane.load();
        return is_offer() || Clock::now() > deadline;
      });
      if (!is_offer()) {
        const AvoidedCpu avoided(worker.owner_cpu.load(std::memory_order_relaxed));
        worker.sleeps = true;
        hwy::BlockUntilDifferent(lane, worker.lane);
        worker.sleeps = false;
      } else if (worker.lane.compare_exchange_strong(lane, kTaken)) {
        Job& job = *worker.owner.load();
        job.work_in(static_cast<int>(lane));
        job.left_.value.fetch_add(1);
      }
    }
  }

  // Returns how many workers there are: fewer than wanted if the system has no more threads.
  int grow(int wanted) {
    if (size_.load() >= wanted) return size_.load();
    const std::lock_guard lock(growing_);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);  // signals are for the host's threads
    try {
      for (; size_ < wanted; ++size_) std::thread(serve, std::ref(workers_[size_])).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return size_.load();
  }

  std::array<Worker, kMaxThreads> workers_;
  std::atomic<int> size_ = 0;
  std::mutex growing_;
};

Job::Job(size_t steps, int threads)
    : steps_(steps), threads_(threads), shares_(steps * threads), claimed_(threads) {
  waves_.reserve(steps);
}

void Job::deal(std::span<const Step> steps) {
  waves_.clear();
  lanes_ = 1;
  wakes_ = true;
  int64_t total = 0;
  for (size_t index = 0; index < steps_; ++index) {
    const auto [tasks, waits] = steps[index];
    if (waits || index == 0) waves_.push_back({.first = index, .tasks_before = total});
    Wave& wave = waves_.back();
    wave.last = index;
    wave.tasks_after = total += tasks;
    wave.lanes = std::max(wave.lanes, static_cast<int>(std::min<int64_t>(tasks, threads_)));
    lanes_ = std::max(lanes_, wave.lanes);
    for (int lane = 0; lane < threads_; ++lane) {
      Share* share = &shares_[(lane * steps_) + index];
      const int64_t before = index == 0 ? 0 : share[-1].end;
      const Range part = cpu::part_of(tasks, threads_, lane);
      *share = {before + part.size(), part.begin - before};
    }
  }
}

void Job::run(Work& work) {
  if (lanes_ == 1) {
    int64_t next = 0;
    for (size_t step = 0; step < steps_; ++step) {
      const Share& share = shares_[step];
      for (; next < share.end; ++next) work.run(step, next + share.shift, 0);
    }
    return;
  }
  work_ = &work;
  done_.value.store(0, std::memory_order_relaxed);
  left_.value.store(0, std::memory_order_relaxed);
  for (Counter& claimed : claimed_) claimed.value.store(0, std::memory_order_relaxed);
  const auto start = Clock::now();
  ThreadPool::instance().run(*this);
  wakes_ = Clock::now() - start > kWakeTime;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

bool Job::await(int64_t tasks) const {
  int64_t done = 0;
  spin_until([&] { return (done = done_.value.load()) >= tasks; });
  return done < kAborted;
}

int64_t Job::drain(const Wave& wave, int owner, int lane) {
  std::atomic<int64_t>& claimed = claimed_[owner].value;
  int64_t count = 0;
  for (size_t step = wave.first; step <= wave.last; ++step) {
    const Share& share = shares_[(owner * steps_) + step];
    for (int64_t next = claimed.load(); next < share.end; next = claimed.load()) {
      if (!claimed.compare_exchange_weak(next, next + 1)) continue;
      work_->run(step, next + share.shift, lane);
      ++count;
    }
  }
  return count;
}

void Job::work_in(int lane) {
  constexpr int kNeighbours = 4;  // that a worker helps; the caller answers for all lanes
  try {
    for (const Wave& wave : waves_) {
      if (lane >= wave.lanes) continue;
      if (!await(wave.tasks_before)) return;
      const int visits = lane == 0 ? wave.lanes : std::min(wave.lanes, kNeighbours + 1);
      for (int i = 0; i < visits; ++i) {
        const int64_t count = drain(wave, (lane + i) % wave.lanes, lane);
        const int64_t done = count == 0 ? done_.value.load() : done_.value += count;
        if (done >= wave.tasks_after) break;
      }
    }
    if (lane == 0) await(waves_.back().tasks_after);
  } catch (...) {
    if (done_.value.fetch_add(kAborted) < kAborted) error_ = std::current_exception();
  }
}

}  // namespace ingot
