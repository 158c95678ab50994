#include "runtime/machine.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "core/checked.h"
#include "cpu/backend.h"
#include "cpu/gemm.h"
#include "runtime/thread_pool.h"

namespace ingot {
namespace {

// Those that this process may run on; the hardware threads of one core count once.
int physical_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return kMaxThreads;
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

// The least of the CPU quotas of this process's cgroup and of those above it, rounded up.
int64_t quota_cores(const std::string& root) {
  namespace fs = std::filesystem;
  int64_t least = kMaxThreads;
  const auto apply = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) least = std::min(least, ceil_div(quota, period));
  };
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(root + "/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream(root + "/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  apply(quota, period);

  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::")) continue;
    fs::path folder = root + "/sys/fs/cgroup";
    for (const fs::path& part : fs::path(line.substr(3))) {
      folder /= part.relative_path();
      if (std::ifstream(folder / "cpu.max") >> quota >> period) apply(quota, period);
    }
  }
  return least;
}

struct Multiplying final : Work {
  void run(size_t /*step*/, int64_t /*task*/, int /*lane*/) override {
    flops += cpu::multiply_in_registers();
  }
  std::atomic<int64_t> flops = 0;
};

}  // namespace

int default_threads(const std::string& root) {
  return static_cast<int>(std::clamp<int64_t>(physical_cores(), 1, quota_cores(root)));
}

double peak_gflops(int threads) {
  using Clock = std::chrono::steady_clock;
  cpu::instruction_set();  // settles which one is measured
  threads = std::clamp(threads, 1, kMaxThreads);
  Job job(1, threads);
  const Job::Step step{.tasks = threads};
  job.deal({&step, 1});
  double best = 0;
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); Clock::now() < end;) {
    Multiplying work;
    const auto start = Clock::now();
    job.run(work);
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    best = std::max(best, static_cast<double>(work.flops) / time.count());
  }
  return best;
}

}  // namespace ingot
