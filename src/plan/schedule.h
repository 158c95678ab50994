// A graph as a list of steps over planned memory, for any sizes of its symbols.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/arena.h"
#include "plan/backend.h"

namespace ingot {

struct Buffer {
  enum class Home : uint8_t {
    Constant,  // in `constant`
    Input,     // the caller's input number `index`
    Output,    // the caller's output number `index`
    Arena,     // in the arena of `stage`
    Result,    // owned by the If or Loop that made it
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
};

struct Schedule {
  int threads = 1;
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  Types inputs;
  Types outputs;
  std::vector<uint32_t> binds;  // the symbols that the inputs' dims set
};

// Throws InvalidModel if a symbol is used before it is set.
Schedule make_schedule(const Graph& graph, const Backend& backend, int threads);

}  // namespace ingot
