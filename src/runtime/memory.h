// What a model needs, told from its schedule without touching the weights.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/aligned_buffer.h"
#include "runtime/executable.h"

namespace ingot {

// All that a caller sees is dense and row-major.
inline constexpr std::string_view kLayout = "row-major";

// A workspace has room to be aligned further, so that what malloc or numpy gives will do.
inline constexpr int64_t kWorkspaceAlignment = 16;
constexpr int64_t workspace_for_arena(int64_t bytes) {
  return bytes == 0 ? 0 : bytes + kAlignment - kWorkspaceAlignment;
}

// The most bytes that something can take.
struct ByteSize {
  std::optional<int64_t> nbytes = 0;
  std::vector<std::string> unbounded;  // where there is no such number, the dims to blame

  ByteSize& operator+=(const ByteSize& other);
};

struct DimDesc {
  std::string name;  // a symbol or a formula; empty if the size is fixed
  Interval range;
};

struct TensorDesc {
  Port port;
  std::optional<std::vector<DimDesc>> shape;  // none while the rank is unknown
  ByteSize size;
};

struct Region {
  std::string_view name;
  bool is_movable = false;  // its address may change between runs
  ByteSize size;
  int64_t alignment = kAlignment;
  Device device = Device::Cpu;
};

struct MemoryReport {
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
  std::vector<TensorDesc> unbound_weights;  // those that the caller binds
  std::vector<TensorDesc> states;           // by the input's name

  Region weights{"weights", false};
  Region state{"state", false};
  Region workspace{"workspace", true, {}, kWorkspaceAlignment};
  Region growable{"growable", true};

  // Of the workspace for the whole batch: the most that is live at once, and the sum of all its
  // buffers.
  ByteSize lower_bound;
  ByteSize without_reuse;

  // For a GPU, the sources of the steps that run on the CPU instead.
  std::vector<std::string> on_cpu;

  std::vector<Region> regions() const { return {weights, state, workspace, growable}; }
};

using InputShapes = std::map<std::string, Ints>;

// Dims that `shapes` leaves open count at the top of their ranges.
MemoryReport memory_report(const Executable& executable, const InputShapes& shapes = {});

// The tensors alone, from what the model declares.
MemoryReport declared_report(const Module& module);

// No run needs less.
int64_t least_workspace(const Schedule& schedule);

}  // namespace ingot
