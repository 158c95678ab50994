#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/module.h"

namespace ingot {

class Site;

// A rule of compiler/rewrite.h, under the name by which users list it and turn it off.
struct Rewrite {
  std::string name;
  std::string summary;
  std::function<std::optional<ValueId>(Site&)> rule;
  std::string_view needs;  // a rewrite without which this one would never end
};

struct Pass {
  std::string_view name;
  // A value may have had two readers when a rule saw it, and one later, so a pass may repeat.
  int most_rounds = 1;
  std::vector<Rewrite> rewrites;
};

struct RewriteOptions {
  std::set<std::string> disabled;
  // These come first and see the graph as it was imported. None is offered what they have built.
  std::vector<Rewrite> custom;
  int threads = 1;  // that encode weights, which changes no result
};

// In the order in which they run. Some rules remember what they see, so a list serves one graph.
std::vector<Pass> passes_for(const Module& module, const RewriteOptions& options = {});

// Sees the graph as each pass leaves it.
using PassObserver = std::function<void(std::string_view pass, const Graph& graph)>;

// Simplifies, picks layouts, fuses and packs weights. The module runs without this too, slower.
void optimize(Module& module, const PassObserver& observe = {}, const RewriteOptions& options = {});

}  // namespace ingot
