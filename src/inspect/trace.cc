#include "inspect/trace.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "inspect/text.h"

namespace ingot {
namespace {

using Clock = std::chrono::steady_clock;

// Tasks of one step that a thread ran one after the other.
struct Burst {
  const StepProfile* step = nullptr;
  TaskTime time;
  int64_t tasks = 1;
};

std::vector<Burst> bursts_of(const RunProfile& run) {
  std::vector<Burst> tasks;
  for (const StepProfile& step : run) {
    for (const TaskTime& time : step.tasks) tasks.push_back({&step, time});
  }
  std::ranges::sort(tasks, {}, [](const Burst& s) { return std::pair(s.time.lane, s.time.start); });
  std::vector<Burst> bursts;
  for (const Burst& task : tasks) {
    if (bursts.empty() || bursts.back().step != task.step ||
        bursts.back().time.lane != task.time.lane) {
      bursts.push_back(task);
    } else {
      bursts.back().time.end = task.time.end;
      ++bursts.back().tasks;
    }
  }
  return bursts;
}

double microseconds(Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

std::string trace_json(const RunProfile& run, int threads) {
  std::vector<std::string> events{
      R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"ingot"}})"};
  for (int lane = 0; lane < threads; ++lane) {
    events.push_back(
        fmt::format(R"({{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})",
                    lane + 1, lane == 0 ? "caller" : fmt::format("worker {}", lane)));
  }
  const std::vector<Burst> bursts = bursts_of(run);
  Clock::time_point origin = Clock::time_point::max();
  for (const Burst& burst : bursts) origin = std::min(origin, burst.time.start);
  for (const auto& [profile, time, tasks] : bursts) {
    const Step& step = *profile->step;
    events.push_back(fmt::format(
        R"({{"ph":"X","pid":1,"tid":{},"ts":{:.3f},"dur":{:.3f},"name":{},)"
        R"("args":{{"step":{},"source":{},"dims":"{}","tasks":{}}}}})",
        time.lane + 1, microseconds(time.start - origin), microseconds(time.end - time.start),
        json_string(step.launch.name), profile - run.data(), json_string(step.source),
        to_string(profile->dims), tasks));
  }
  return fmt::format("{{\"traceEvents\":[\n{}\n]}}\n", fmt::join(events, ",\n"));
}

}  // namespace ingot
