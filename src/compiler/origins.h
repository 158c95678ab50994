// Keeps track of which of the model's nodes each rewritten node stands for.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace ingot {

class Origins {
 public:
  // Notes a node that a replacement makes needless, before it is removed.
  void take_from(Node& node);
  // Gives what was noted to the replacement's nodes, which are those from `first` on.
  void hand_to(Graph& graph, size_t first);
  void clear() { lost_.clear(); }

 private:
  struct Origin {
    std::string source;
    std::vector<std::string> absorbed;
  };
  std::vector<Origin> lost_;  // readers before what they read
};

}  // namespace ingot
