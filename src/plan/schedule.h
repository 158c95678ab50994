// A graph as a list of steps over planned memory, for any sizes of its symbols.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"
#include "graph/graph.h"
#include "plan/arena.h"
#include "plan/backend.h"
#include "plan/growth.h"

namespace ingot {

class DeviceProgram;

struct Buffer {
  enum class Home : uint8_t {
    Constant,  // in `constant`
    Input,     // the caller's input number `index`
    Output,    // the caller's output number `index`
    Arena,     // in the arena of `stage`
    Result,    // owned by the If or Loop that made it
    // Only in a schedule for a GPU, where inputs, outputs and arenas are on the device.
    Resident,   // on the device for good: `constant`, or a constant that is derived from others
    HostArena,  // in the host arena of `stage`
  };

  Home home = Home::Arena;
  uint32_t index = 0;
  uint32_t stage = 0;  // the first in which its size is known
  TensorType type;
  Tensor constant;
};

struct Step {
  std::string source;
  std::vector<std::string> absorbed;  // as in Node
  Launch launch;
  std::shared_ptr<const Kernel> kernel;  // null for a control step
  Dim runs = 1;                          // 0 for the sizes at which other steps do its work
  bool waits = true;     // false if it is independent of all steps since the last one that waits
  uint32_t scratch = 0;  // a buffer of [threads, bytes], which the steps of a wave share
  Device device = Device::Cpu;  // a GPU's steps go to its Queue

  Op control;                    // ReadDims, If or Loop, which the runtime carries out
  std::vector<Schedule> bodies;  // one for each subgraph
};

struct Check {
  Condition condition;
  std::string source;
};

// Steps whose sizes are all known before the first of them runs. Every stage but the last ends with
// a control step, and no other step is one.
struct Stage {
  std::vector<Check> checks;
  std::vector<Step> steps;
  Arena arena;  // the first stage's is the workspace; the others grow in the context
  Arena host_arena;
};

struct Schedule {
  int threads = 1;
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  Types inputs;
  Types outputs;
  std::vector<uint32_t> binds;             // the symbols that the inputs' dims set
  std::shared_ptr<DeviceProgram> program;  // null unless the schedule is for a GPU
};

// Throws InvalidModel if a symbol is used before it is set.
Schedule make_schedule(const Graph& graph, const Backend& backend, int threads,
                       std::span<const Growth> growths = {});

}  // namespace ingot
