#include "engine/graph_builder.h"

#include "runtime/executable.h"

namespace ingot {
namespace {

void require_new_name(const std::vector<Port>& ports, const std::string& name) {
  if (name.empty()) throw InvalidArgument("inputs and outputs need a name");
  if (port_index(ports, name) < ports.size()) throw InvalidArgument("the name {:?} is taken", name);
}

}  // namespace

const TensorType& GraphEditor::type(ValueId value) const {
  if (index_of(value) >= graph_.values.size()) throw InvalidArgument("the graph has no such value");
  return graph_.type(value);
}

ValueId GraphEditor::constant(Tensor value) { return Builder(graph_).constant(std::move(value)); }

ValueId GraphEditor::sizes(Shape elements, Ints extents) {
  require_own_symbols(elements, symbols_);
  return Builder(graph_).dims(std::move(elements), std::move(extents));
}

Values GraphEditor::add(const NodeRequest& request) {
  for (const std::optional<ValueId>& input : request.inputs) {
    if (input) type(*input);
  }
  return add_onnx_node(graph_, symbols_, plugins_, request);
}

GraphBuilder::GraphBuilder(CompileOptions options)
    : options_(std::move(options)),
      editor_(module_.graph, module_.symbols, options_.import.plugins) {
  const ImportOptions& import = options_.import;
  if (!import.dims.empty() || !import.shapes.empty() || !import.unbound.empty() ||
      !import.keep.empty() || !import.images.empty() || !import.overridable.empty() ||
      !import.values.empty()) {
    throw InvalidArgument("options on dims, inputs, weights and tensors apply to ONNX models only");
  }
}

Dim GraphBuilder::dim(const std::string& name, Interval range) {
  if (range.lo < 0) throw InvalidArgument("the size of {} cannot be {}", name, range.lo);
  if (name.empty() || dim_names_.contains(name)) {
    throw InvalidArgument("a dim needs a name of its own, and {:?} is none", name);
  }
  const int64_t typical = name.contains("batch") ? 1 : 128;
  Dim dim = range.lo == range.hi ? range.lo : module_.symbols.add(name, range, typical);
  dim_names_.insert(name);
  return dim;
}

ValueId GraphBuilder::input(const std::string& name, const TensorType& type) {
  require_new_name(module_.inputs, name);
  require_own_symbols(type.shape, module_.symbols);
  for (const Dim& dim : type.shape) {
    if (dim.is_constant() || (dim.as_symbol() && dim_names_.contains(dim.as_symbol()->name))) {
      continue;
    }
    throw InvalidModel("input {:?}: expected sizes and declared dims, got {}", name, dim);
  }
  const ValueId value = Builder(module_.graph).input(type);
  module_.inputs.push_back(port_for(name, type));
  return value;
}

void GraphBuilder::output(const std::string& name, ValueId value) {
  require_new_name(module_.outputs, name);
  module_.outputs.push_back(port_for(name, editor_.type(value)));
  module_.graph.outputs.push_back(value);
}

Module GraphBuilder::module() const {
  if (module_.outputs.empty()) throw InvalidModel("the graph has no output");
  Module module = module_;
  module.states = options_.import.states;
  module.graph = pruned(module_.graph);
  return module;
}

}  // namespace ingot
