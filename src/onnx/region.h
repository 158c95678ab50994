// One IR graph while it is being built: the model's own, or a subgraph.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "graph/builder.h"

namespace ingot::importer {

// Asks that the region be imported once for each value of the condition.
struct Undecided : std::exception {
  explicit Undecided(ValueId open) : condition(open) {}
  ValueId condition;
};

class Region {
 public:
  Region(SymbolTable& symbols, Evaluator folder);
  Region(SymbolTable& symbols, Region* outer);
  // Adds to a graph that outlives it.
  Region(SymbolTable& symbols, Graph& graph);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  Builder& builder() { return builder_; }
  SymbolTable& symbols() const { return *symbols_; }

  // Adds an input of the model, for whose value it could be compiled unless `name` is empty.
  ValueId model_input(TensorType type, const std::string& name);
  // The inputs of the model from whose values alone this one follows, if there are such.
  std::optional<std::vector<std::string>> deciding_inputs(ValueId value) const;

  // This region's view of a value of `owner`, which is this region or one around it.
  ValueId capture(ValueId value, const Region& owner);
  // The values of the region around this one that its nodes read, or that are among `outputs`.
  Values captures(const Values& outputs) const;
  // What `compute`, which cannot fail in a run, makes of the values. It happens in the outermost
  // region that has them all, and so not in each iteration of a loop.
  Values hoisted(const Values& values,
                 const std::function<Values(Builder&, const Values&)>& compute);

  // A half as F32; anything else as it is.
  ValueId widened(ValueId value);
  // As Builder::elements, but one value gives the same symbols each time, and the parts of a joined
  // tensor that are known stay so.
  Shape sizes(ValueId value, Interval range);
  // What every row of a matrix of sizes holds in that column, if that is known to be one size.
  std::optional<Dim> common_size(ValueId matrix, int64_t column) const;

  // The value of a Bool with one element, if it is constant or follows from a decision.
  std::optional<bool> truth_of(ValueId condition) const;
  // Makes every run of this region check the condition.
  void require(Condition condition) { conditions_.push_back(std::move(condition)); }
  void require_all(Inference& inference) { conditions_.append_range(inference.take_conditions()); }
  // The value of a condition on which a rank depends: the next of those given to `replay`. Throws
  // Undecided once they are used up.
  bool decide(ValueId condition);
  void replay(std::vector<bool> decisions);

  // `captured` are the values of the outer region that follow the graph's own inputs.
  Graph finish(Values outputs, const Values& captured = {});

 private:
  Graph own_graph_;
  Graph& graph_ = own_graph_;
  Evaluator folder_;
  Builder builder_;
  SymbolTable* symbols_;
  Region* outer_ = nullptr;
  std::map<ValueId, std::string> input_names_;
  // The values that it captures, both ways. Each is an input here, or else a known value.
  std::map<ValueId, ValueId> inner_of_;
  std::map<ValueId, ValueId> outer_of_;
  std::map<ValueId, ValueId> widened_;
  std::map<std::tuple<ValueId, int64_t, int64_t>, Shape> sizes_;
  std::vector<std::pair<Dim, bool>> decided_;
  std::vector<Condition> conditions_;
  std::vector<bool> decisions_;
  size_t next_decision_ = 0;
};

}  // namespace ingot::importer
