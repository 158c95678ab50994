// The interface to a device with memory of its own. Its library is loaded on demand.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "graph/module.h"
#include "plan/schedule.h"

namespace ingot {

// A cudaStream_t of the caller's, if there is one.
using CallerStream = std::optional<void*>;

// One context's way to the device. Work is done in order, and may be under way until `wait`.
class Queue {
 public:
  struct Item {
    const Step* step = nullptr;
    const Call* call = nullptr;
    bool waits = true;  // as in Step, but counting the steps that are skipped
  };

  virtual ~Queue() = default;

  // Only while nothing is under way.
  virtual void use_stream(CallerStream stream) = 0;
  // The address of a buffer whose home is Resident.
  virtual std::byte* resident(uint32_t buffer) const = 0;

  virtual void run(std::span<const Item> items) = 0;
  // Between the host and the device, either way.
  virtual void copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  // Throws RunError if a step has failed.
  virtual void wait() = 0;
};

// What the runs of one schedule share on the device: its weights and its compiled kernels.
class DeviceProgram {
 public:
  virtual ~DeviceProgram() = default;
  // The first call takes them there. The schedule is the one that holds this, and outlives the
  // queue.
  virtual std::unique_ptr<Queue> open(const Schedule& schedule) = 0;
};

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // Needs no GPU. What has no kernel on the device is lowered by `host`.
  virtual Schedule plan(const Module& module, const Backend& host, int threads) const = 0;

  // The others throw Unsupported if there is no GPU to use.
  virtual void require_device() const = 0;
  virtual Device locate(const void* address) const = 0;
  // Aligned to kAlignment. The host's memory is pinned.
  virtual std::shared_ptr<std::byte> allocate(Device device, int64_t bytes) const = 0;
};

}  // namespace ingot

// What the library exports.
extern "C" const ingot::Accelerator* ingot_accelerator();
