// Builds a model by hand, from the operators that the importer knows.
#pragma once

#include <string>

#include "engine/options.h"
#include "onnx/single_node.h"

namespace ingot {

// Adds to a graph on behalf of a user, so it checks all that it is given.
class GraphEditor {
 public:
  // All three outlive this.
  GraphEditor(Graph& graph, SymbolTable& symbols, const Plugins& plugins)
      : graph_(graph), symbols_(symbols), plugins_(plugins) {}

  const Graph& graph() const { return graph_; }
  const TensorType& type(ValueId value) const;

  ValueId constant(Tensor value);
  // An I64 tensor of that shape.
  ValueId sizes(Shape elements, Ints extents);
  Values add(const NodeRequest& request);

 private:
  Graph& graph_;
  SymbolTable& symbols_;
  const Plugins& plugins_;
};

class GraphBuilder {
 public:
  explicit GraphBuilder(CompileOptions options);
  GraphBuilder(const GraphBuilder&) = delete;

  GraphEditor& editor() { return editor_; }
  const CompileOptions& options() const { return options_; }

  // A size that an input will set.
  Dim dim(const std::string& name, Interval range);
  ValueId input(const std::string& name, const TensorType& type);
  void output(const std::string& name, ValueId value);

  // What has been built so far.
  Module module() const;

 private:
  CompileOptions options_;
  Module module_;
  GraphEditor editor_;
  std::set<std::string> dim_names_;
};

}  // namespace ingot
