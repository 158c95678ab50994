#include "runtime/profile.h"

#include <algorithm>

namespace ingot {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct TimedWork final : Work {
  TimedWork(Work& inner, std::span<StepProfile> profiles) : work(inner), steps(profiles) {}

  void run(size_t step, int64_t task, int lane) override {
    const Clock::time_point start = Clock::now();
    work.run(step, task, lane);
    steps[step].tasks[task] = {lane, start, Clock::now()};
  }

  Work& work;
  std::span<StepProfile> steps;
};

// Shares out the time from `start` until the wave's last task ends, and returns that end.
Clock::time_point share_time(std::span<StepProfile> wave, Clock::time_point start) {
  Clock::time_point end = start;
  double busy = 0;
  for (StepProfile& step : wave) {
    for (const TaskTime& task : step.tasks) {
      end = std::max(end, task.end);
      step.seconds += Seconds(task.end - task.start).count();
    }
    busy += step.seconds;
  }
  for (StepProfile& step : wave)
    step.seconds *= busy == 0 ? 0 : Seconds(end - start).count() / busy;
  return end;
}

}  // namespace

std::vector<StepProfile> run_timed(Job& job, Work& work, std::span<const Job::Step> steps) {
  std::vector<StepProfile> profiles(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) profiles[i].tasks.resize(steps[i].tasks);
  TimedWork timed(work, profiles);
  Clock::time_point start = Clock::now();
  job.run(timed);
  for (size_t first = 0, next = 1; first < steps.size(); ++next) {
    if (next < steps.size() && !steps[next].waits) continue;
    start = share_time(std::span(profiles).subspan(first, next - first), start);
    first = next;
  }
  return profiles;
}

}  // namespace ingot
