#include "onnx/control_flow.h"

#include <algorithm>
#include <memory>

#include "graph/ops/control.h"
#include "onnx/node.h"
#include "onnx/sequence.h"

namespace ingot::importer {
namespace {

Values parts_of(const Items& items) {
  Values parts;
  for (const Item& item : items) std::ranges::copy(item.parts(), std::back_inserter(parts));
  return parts;
}

Types types_of(const Builder& b, const Values& values) {
  Types types;
  for (const ValueId value : values) types.push_back(b.type(value));
  return types;
}

// The same items, made of `parts`.
Items with_parts(Items items, std::span<const ValueId> parts) {
  auto next = parts.begin();
  for (Item& item : items) item = item.mapped([&](ValueId) { return *next++; });
  return items;
}

Ints ranks_of(const Builder& b, const Values& values) {
  Ints ranks;
  for (const ValueId value : values) ranks.push_back(b.rank(value));
  return ranks;
}

// Gives two items that meet at the edge of a subgraph the same parts. Only the ranks of plain
// tensors may still differ.
void conform(Region& first, Item& a, Region& second, Item& b) {
  if (a.is_sequence != b.is_sequence || a.dtype != b.dtype) {
    const auto kind = [](const Item& item) { return item.is_sequence ? "sequence" : "tensor"; };
    throw InvalidModel("a {} of {} meets a {} of {}", kind(a), a.dtype, kind(b), b.dtype);
  }
  if (b.present && !a.present) a.present = first.builder().scalar(DType::Bool, 1);
  if (a.present && !b.present) b.present = second.builder().scalar(DType::Bool, 1);
  const bool are_tensors = a.form == Item::Form::Tensor && b.form == a.form;
  const bool are_like_lists =
      a.form == Item::Form::List && b.form == a.form &&
      ranks_of(first.builder(), a.values) == ranks_of(second.builder(), b.values);
  if (!are_tensors && !are_like_lists) {
    a = packed(first.builder(), a);
    b = packed(second.builder(), b);
    a.rank = b.rank = common_rank(a.rank, b.rank);
  }
  for (size_t i = 0; i < a.values.size(); ++i) {
    if (first.builder().dtype(a.values[i]) == second.builder().dtype(b.values[i])) continue;
    a.values[i] = first.widened(a.values[i]);
    b.values[i] = second.widened(b.values[i]);
  }
}

Dim new_size(SymbolTable& symbols, int64_t typical) {
  return symbols.add(fmt::format("size{}", symbols.size()), kAnySize, typical);
}

// One side of an If, in a region of its own.
struct Side {
  Side(Scope& outer, bool side, const Branch& branch)
      : region(outer.region().symbols(), &outer.region()) {
    Scope scope(outer, region);
    try {
      results = branch(scope, side, false);
    } catch (const Error& error) {
      if (error.failure() != Failure::InvalidModel) throw;
      fault = error.what();
    }
  }

  Ints ranks() {
    Ints all;
    for (const Item& item : results) {
      all.push_back(item.form == Item::Form::Tensor ? region.builder().rank(item.values[0]) : 0);
    }
    return all;
  }

  Region region;
  Items results;
  std::optional<std::string> fault;
};

Items join(Region& outer, ValueId condition, Side& yes, Side& no, size_t first_inner) {
  const Values yes_parts = parts_of(yes.results);
  const Values no_parts = parts_of(no.results);
  If op{.results = types_of(yes.region.builder(), yes_parts)};
  for (size_t i = 0; i < op.results.size(); ++i) {
    for (int64_t axis = 0; axis < op.results[i].rank(); ++axis) {
      Dim& dim = op.results[i].shape[axis];
      const Dim& other = no.region.builder().shape(no_parts[i])[axis];
      if (dim == other && is_outer(dim, first_inner)) continue;
      dim = op.defines.emplace_back(
          new_size(outer.symbols(), std::max(dim.typical(), other.typical())));
    }
  }
  Values inputs = yes.region.captures(yes_parts);
  for (const ValueId value : no.region.captures(no_parts)) {
    if (!std::ranges::contains(inputs, value)) inputs.push_back(value);
  }
  op.then_branch = std::make_shared<const Graph>(yes.region.finish(yes_parts, inputs));
  op.else_branch = std::make_shared<const Graph>(no.region.finish(no_parts, inputs));
  inputs.insert(inputs.begin(), condition);
  return with_parts(yes.results, outer.builder().add_node(op, inputs));
}

// One attempt at a loop's body.
class Body {
 public:
  // `changes` says, for each carried part and axis, whether its size is known to change.
  Body(Scope& outer, const Items& carried, const std::vector<std::vector<bool>>& changes,
       const LoopBody& import)
      : first_inner(outer.region().symbols().size()),
        region(outer.region().symbols(), &outer.region()),
        types(types_of(outer.builder(), parts_of(carried))) {
    Builder& b = region.builder();
    const ValueId iteration = b.input({DType::I64, {}});
    b.input({DType::Bool, {}});
    Values parts;
    for (size_t i = 0; i < types.size(); ++i) {
      for (size_t axis = 0; axis < changes[i].size(); ++axis) {
        Dim& dim = types[i].shape[axis];
        if (changes[i][axis]) dim = new_size(region.symbols(), dim.typical());
      }
      parts.push_back(b.input(types[i]));
    }
    Scope scope(outer, region);
    results = import(scope, iteration, with_parts(carried, parts));
  }

  size_t first_inner;
  Region region;
  Types types;  // of the carried parts as they enter
  Iteration results;
};

// Makes the items that enter the loop and those that its body gives alike. False if that changed
// the former.
bool conform_carried(Region& outer, Items& carried, Body& body) {
  bool kept = true;
  for (size_t i = 0; i < carried.size(); ++i) {
    const Item before = carried[i];
    conform(outer, carried[i], body.region, body.results.carried[i]);
    kept = kept && carried[i].parts() == before.parts() && carried[i].rank == before.rank;
  }
  return kept;
}

// Notes the sizes that the body changes. False if it finds new ones.
bool note_changes(Body& body, std::vector<std::vector<bool>>& changes) {
  const Types after = types_of(body.region.builder(), parts_of(body.results.carried));
  bool settled = true;
  for (size_t i = 0; i < after.size(); ++i) {
    if (after[i].rank() != body.types[i].rank()) {
      throw Unsupported("a carried value changes its rank, from {} to {}", body.types[i], after[i]);
    }
    for (size_t axis = 0; axis < changes[i].size(); ++axis) {
      if (changes[i][axis] || after[i].shape[axis] == body.types[i].shape[axis]) continue;
      changes[i][axis] = true;
      settled = false;
    }
  }
  return settled;
}

Items close_loop(Region& outer, ValueId trips, ValueId go_on, const Items& carried, Body& body) {
  constexpr int64_t kTypicalTrips = 16;
  Builder& b = outer.builder();
  Builder& inner = body.region.builder();
  Loop op{.carried = std::ssize(body.types), .results = body.types};
  Values outputs = parts_of(body.results.carried);
  outputs.insert(outputs.begin(), inner.reshape(body.results.go_on, {}));
  Items results = body.results.carried;
  Items pieces = body.results.scanned;
  for (Item& item : pieces)
    item.values = {inner.with_rank(tensor_of(item), inner.rank(tensor_of(item)) + 1)};
  std::ranges::copy(body.results.joined, std::back_inserter(pieces));
  const std::optional<Shape> count = b.known_elements(trips);
  const bool runs_out = count && outer.truth_of(go_on) == true &&
                        body.region.truth_of(outputs[0]) == true && count->at(0) != kUnbounded;
  std::optional<Dim> length;  // of the stacks
  if (runs_out) length = max(count->at(0), 0);
  for (const Item& item : pieces) {
    outputs.push_back(tensor_of(item));
    Dim& first = op.results.emplace_back(inner.type(outputs.back())).shape[0];
    if (first == 1 && length) {
      first = *length;
    } else {
      const Dim size =
          op.defines.emplace_back(new_size(outer.symbols(), (first * kTypicalTrips).typical()));
      if (first == 1) length = size;
      first = size;
    }
    results.push_back(item);
  }
  for (int64_t i = 0; i < std::ssize(op.results); ++i) {
    for (Dim& dim : std::span(op.results[i].shape).subspan(i < op.carried ? 0 : 1)) {
      if (is_outer(dim, body.first_inner)) continue;
      dim = op.defines.emplace_back(new_size(outer.symbols(), dim.typical()));
    }
  }
  const Values captures = body.region.captures(outputs);
  op.body = std::make_shared<const Graph>(body.region.finish(outputs, captures));
  Values inputs{trips, go_on};
  std::ranges::copy(parts_of(carried), std::back_inserter(inputs));
  std::ranges::copy(captures, std::back_inserter(inputs));
  return with_parts(results, b.add_node(op, inputs));
}

}  // namespace

bool is_outer(const Dim& dim, size_t first_inner) {
  bool outer = true;
  dim.for_each_symbol([&](const Symbol& symbol) { outer = outer && symbol.id < first_inner; });
  return outer;
}

void require_side(Region& region, ValueId condition, bool side, std::string_view why) {
  region.require({Condition::Relation::Equal, region.sizes(condition, {0, 1})[0], side ? 1 : 0,
                  fmt::format("{}; a condition and the value compiled for", why)});
}

Items choose(Scope& scope, ValueId condition, const Branch& branch, const RankArbiter& arbiter) {
  Region& region = scope.region();
  if (scope.builder().dtype(condition) != DType::Bool) {
    throw InvalidModel("a condition must be bool, not {}", scope.builder().dtype(condition));
  }
  condition = scope.builder().reshape(condition, {});
  if (const std::optional<bool> side = region.truth_of(condition)) {
    return branch(scope, *side, true);
  }

  const size_t first_inner = region.symbols().size();
  Side yes(scope, true, branch);
  Side no(scope, false, branch);
  if (yes.fault && no.fault) throw InvalidModel("{}", *yes.fault);
  if (yes.fault || no.fault) {
    require_side(region, condition, !yes.fault,
                 fmt::format("these inputs take a branch that cannot run ({})",
                             yes.fault ? *yes.fault : *no.fault));
    return branch(scope, !yes.fault, true);
  }
  if (yes.results.size() != no.results.size()) {
    throw InvalidModel("the branches give {} and {} outputs", yes.results.size(),
                       no.results.size());
  }
  for (size_t i = 0; i < yes.results.size(); ++i) {
    conform(yes.region, yes.results[i], no.region, no.results[i]);
  }
  if (yes.ranks() != no.ranks()) return branch(scope, arbiter({no.ranks(), yes.ranks()}), true);
  return join(region, condition, yes, no, first_inner);
}

Items repeat(Scope& scope, ValueId trips, ValueId go_on, Items carried, const LoopBody& body) {
  Builder& b = scope.builder();
  std::vector<std::vector<bool>> changes;
  while (true) {
    if (changes.empty()) {
      for (const ValueId part : parts_of(carried)) changes.emplace_back(b.rank(part));
    }
    Body attempt(scope, carried, changes, body);
    if (!conform_carried(scope.region(), carried, attempt)) {
      changes.clear();
    } else if (note_changes(attempt, changes)) {
      return close_loop(scope.region(), b.reshape(trips, {}), b.reshape(go_on, {}), carried,
                        attempt);
    }
  }
}

}  // namespace ingot::importer
