// Builds the If and Loop primitives from code that imports their subgraphs.
#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "onnx/scope.h"

namespace ingot::importer {

// Imports one side of a choice: into a region of its own, or inlined once that side is certain.
using Branch = std::function<Items(Scope& scope, bool side, bool is_inlined)>;
// Picks a side, given the ranks of the results on the false and on the true side, which differ.
using RankArbiter = std::function<bool(const std::array<Ints, 2>& ranks)>;

// An If, unless only one side is possible. An ill-typed side is an error only for a run that would
// take it.
Items choose(Scope& scope, ValueId condition, const Branch& branch, const RankArbiter& arbiter);

// Whether the dim means anything outside a subgraph whose own symbols start at `first_inner`.
bool is_outer(const Dim& dim, size_t first_inner);

// Fails every run in which the condition is not `side`.
void require_side(Region& region, ValueId condition, bool side, std::string_view why);

struct Iteration {
  ValueId go_on{};
  Items carried;
  Items scanned;  // stacked along a new first axis
  Items joined;   // along their own first axis, whose size may change
};
// It may be called several times, until the types of the carried items settle.
using LoopBody = std::function<Iteration(Scope& scope, ValueId iteration, Items carried)>;

// Gives the carried, scanned and joined items. `trips` and `go_on` have one element each.
Items repeat(Scope& scope, ValueId trips, ValueId go_on, Items carried, const LoopBody& body);

}  // namespace ingot::importer
