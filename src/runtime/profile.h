// What each step of one run did, and when.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/schedule.h"
#include "runtime/thread_pool.h"

namespace ingot {

struct TaskTime {
  int lane = 0;  // 0 is the caller's thread
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

// A buffer of an arena, where this run had it.
struct BufferUse {
  const Buffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// It points into a schedule of the model.
struct StepProfile {
  const Step* step = nullptr;
  Ints dims;  // of the first output
  int64_t flops = 0;
  int64_t bytes = 0;         // read and written
  int64_t weight_bytes = 0;  // the part of those that is constant
  // Steps that run together share that time, in proportion to what their tasks took.
  double seconds = 0;
  std::vector<TaskTime> tasks;
  std::vector<BufferUse> buffers;
};

// Runs the job as any run does. Gives the `tasks` and `seconds` of each of its steps.
std::vector<StepProfile> run_timed(Job& job, Work& work, std::span<const Job::Step> steps);

}  // namespace ingot
