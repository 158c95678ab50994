#include "onnx/import.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>

#include "onnx/image.h"
#include "onnx/keep.h"
#include "onnx/proto.h"
#include "onnx/registry.h"
#include "onnx/sequence.h"
#include "onnx/tensor_data.h"
#include "onnx/translate.h"
#include "runtime/evaluate.h"

namespace ingot {
namespace importer {
namespace {

std::vector<Port> ports_of(const ValueDef& value) {
  const TypeDef& type = value.type;
  Port whole{.name = value.name,
             .dtype = type.dtype.value_or(DType::F32),
             .declared_type = type.text,
             .has_declared_shape = type.shape.has_value(),
             .declared_shape = type.shape.value_or(std::vector<DeclaredDim>())};
  if (!type.is_sequence && !type.is_optional) return {whole};
  whole.part = Port::Part::Elements;
  std::vector<Port> ports{
      whole,
      {value.name + ":shapes", Port::Part::Shapes, DType::I64, "tensor(int64)", true, {{}, {}}}};
  if (type.is_optional) {
    ports.push_back({value.name + ":present", Port::Part::Present, DType::Bool, "tensor(bool)"});
  }
  return ports;
}

void append(std::vector<Port>& ports, std::vector<Port> more) {
  std::ranges::move(more, std::back_inserter(ports));
}

// Some exporters write "?" for every dim that they cannot name.
bool is_name(const std::string& text) { return !text.empty() && text != "?"; }

int64_t typical_size(const std::string& name, int64_t axis, int64_t rank) {
  if ((axis == 0 && rank > 1) || name.contains("batch")) return 1;
  return rank >= 4 ? 224 : 128;
}

const Ints* example_of(const std::string& input, const Shape& shape, const ImportOptions& options) {
  const auto example = options.examples.find(input);
  const bool fits = example != options.examples.end() && example->second.size() == shape.size();
  return fits ? &example->second : nullptr;
}

// Gives the model's inputs their ports, symbols and values.
class Inputs {
 public:
  Inputs(const GraphDef& graph, const ImportOptions& options, Module& module, Scope& scope)
      : graph_(&graph), options_(&options), module_(&module), scope_(&scope) {}

  void bind_all() {
    std::set<std::string> names;
    std::vector<std::string> unranked;
    const std::set<std::string> unbound = unbound_names();
    for (const ValueDef& input : graph_->inputs) {
      if (!names.insert(input.name).second) {
        throw InvalidModel("two inputs are named {:?}", input.name);
      }
      if (!unbound.contains(input.name) && !bind(input)) unranked.push_back(input.name);
    }
    for (const std::string& name : unbound) bind_weight(name);
    const auto require_input = [&](const std::string& name) {
      if (names.contains(name)) return;
      throw InvalidArgument("the model has no input {:?}; its inputs are {}", name, fed_names());
    };
    for (const auto& [name, shape] : options_->shapes) require_input(name);
    for (const auto& [name, value] : options_->values) require_input(name);
    for (const auto& [name, image] : options_->images) require_input(name);
    for (const std::string& name : options_->overridable) require_input(name);
    for (const auto& [name, range] : options_->dims) {
      if (dim_names_.contains(name)) continue;
      throw InvalidArgument("no input has a dim named {:?}; the names are [{}]", name,
                            fmt::join(dim_names_, ", "));
    }
    if (!unranked.empty()) {
      throw NeedsInputs(fmt::format("the model declares no shape for the input {}", unranked),
                        NeedsInputs::Kind::Ranks, unranked);
    }
  }

 private:
  std::vector<std::string> fed_names() const {
    std::vector<std::string> names;
    std::ranges::transform(module_->inputs, std::back_inserter(names), &Port::name);
    return names;
  }

  std::set<std::string> unbound_names() const {
    std::set<std::string> names;
    for (const std::string& glob : options_->unbound) {
      bool is_used = false;
      for (const auto& [name, tensor] : graph_->initializers) {
        // Scalars and integers tend to be settings and shapes, which a glob is not meant for.
        const bool is_weight = is_float(tensor.dtype()) && !tensor.dims().empty();
        if (name != glob && !(is_weight && fnmatch(glob.c_str(), name.c_str(), 0) == 0)) continue;
        names.insert(name);
        is_used = true;
      }
      if (!is_used) throw InvalidArgument("the model has no weight that matches {:?}", glob);
    }
    return names;
  }

  void bind_weight(const std::string& name) {
    const Tensor& tensor = graph_->initializers.at(name);
    Builder& b = scope_->builder();
    scope_->bind(name, tensor_item(b, b.input(tensor.type())));
    module_->inputs.push_back({.name = name,
                               .dtype = tensor.dtype(),
                               .declared_type = tensor_type_name(tensor.dtype()),
                               .binding = Port::Binding::Weight});
  }

  // False if the input's rank is unknown.
  bool bind(const ValueDef& input) {
    const std::string& name = input.name;
    Builder& b = scope_->builder();
    std::vector<Port> ports = ports_of(input);
    Port& port = ports[0];
    const auto initializer = graph_->initializers.find(name);
    const bool has_default = initializer != graph_->initializers.end();
    if (has_default) port.dtype = initializer->second.dtype();
    if (port.declared_shape.size() > kMaxRank) {
      throw Unsupported("the rank of input {:?} is past the limit of {}", name, kMaxRank);
    }

    if (options_->images.contains(name)) {
      with_context(fmt::format("image {:?}", name), [&] { bind_image(port, has_default); });
    } else if (port.part != Port::Part::Tensor) {
      scope_->bind(name, container(input));
    } else if (options_->values.contains(name)) {
      port.binding = Port::Binding::Fixed;
      port.value = options_->values.at(name);
      if (port.value.dtype() != port.dtype) {
        throw InvalidArgument("input {:?} must be {}, not {}", name, port.dtype,
                              port.value.dtype());
      }
      b.input(port.value.type());
      scope_->bind(name, tensor_item(b, b.constant(port.value)));
    } else if (has_default && !options_->overridable.contains(name)) {
      scope_->bind(name, tensor_item(b, b.constant(initializer->second)));
      module_->frozen_inputs.push_back(port);
      return true;
    } else {
      if (has_default) {
        port.binding = Port::Binding::Default;
        port.value = initializer->second;
      }
      const std::optional<Shape> shape = shape_of(port);
      if (!shape) return false;
      // Compiling for each value of a large input would never end.
      const bool is_small = element_count(*shape).typical() <= kMaxSizeElements;
      const ValueId value =
          scope_->region().model_input({port.dtype, *shape}, is_small ? name : "");
      scope_->bind(
          name, tensor_item(b, options_->assumes_sizes ? with_assumed_sizes(name, value) : value));
    }
    append(module_->inputs, std::move(ports));
    return true;
  }

  ValueId with_assumed_sizes(const std::string& name, ValueId input) {
    Shape shape = scope_->builder().shape(input);
    const Ints* example = example_of(name, shape, *options_);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) continue;
      const Dim size = example != nullptr ? (*example)[axis] : shape[axis].typical();
      scope_->session().size_conditions.push_back(is_equal(shape[axis], size));
      shape[axis] = size;
    }
    return scope_->builder().reshape(input, shape);
  }

  void bind_image(Port& port, bool has_default) {
    if (has_default || port.part != Port::Part::Tensor || options_->values.contains(port.name)) {
      throw InvalidArgument("expected a tensor that each run feeds");
    }
    const std::optional<Shape> shape = shape_of(port);
    if (!shape) throw InvalidArgument("the model declares no shape, so give the option shape");
    Builder& b = scope_->builder();
    b.set_source(fmt::format("input {:?}", port.name));
    const ValueId x = add_image_input(b, {port.dtype, *shape}, options_->images.at(port.name));
    scope_->bind(port.name, {port.dtype, {is_half(port.dtype) ? x : b.cast(x, port.dtype)}});
    declare_pixels(port);
  }

  Item container(const ValueDef& input) {
    const TypeDef& type = input.type;
    Builder& b = scope_->builder();
    const auto size = [&](std::string_view what, int64_t typical) {
      return module_->symbols.add(fmt::format("{}:{}", input.name, what), {}, typical);
    };
    Item item{*type.dtype, {}, Item::Form::Packed, type.is_sequence};
    item.values = {b.input({*type.dtype, {size("elements", 1024)}}),
                   b.input({DType::I64, {size("length", 4), size("rank", 2)}})};
    if (type.is_optional) item.present = b.input({DType::Bool, {}});
    item.rank = type.shape ? std::ssize(*type.shape) : kMixedRanks;
    return item;
  }

  std::optional<Shape> shape_of(const Port& port) {
    std::vector<DimOption> wanted;
    const bool is_given = options_->shapes.contains(port.name);
    if (is_given) {
      wanted = options_->shapes.at(port.name);
    } else if (port.has_declared_shape) {
      for (const DeclaredDim& dim : port.declared_shape) {
        wanted.push_back(dim.size >= 0 ? DimOption(dim.size) : DimOption(dim.name));
      }
    } else if (options_->ranks.contains(port.name)) {
      wanted.assign(options_->ranks.at(port.name), Interval{});
    } else if (port.binding == Port::Binding::Default) {
      wanted.assign(port.value.dims().size(), Interval{});
    } else {
      return std::nullopt;
    }
    Shape shape;
    for (const DimOption& option : wanted) {
      const std::string fallback = fmt::format("{}[{}]", port.name, shape.size());
      const auto* name = std::get_if<std::string>(&option);
      const int64_t typical =
          typical_size(name != nullptr ? *name : "", std::ssize(shape), std::ssize(wanted));
      if (name != nullptr && is_name(*name)) {
        shape.push_back(named_dim(*name, is_given, fallback, typical));
      } else if (const auto* size = std::get_if<int64_t>(&option)) {
        shape.push_back(new_dim(fallback, {*size, *size}, typical));
      } else {
        shape.push_back(
            new_dim(fallback, name != nullptr ? Interval{} : std::get<Interval>(option), typical));
      }
    }
    return shape;
  }

  Dim named_dim(const std::string& name, bool is_given, const std::string& fallback,
                int64_t typical) {
    dim_names_.insert(name);
    const Interval range = options_->dims.contains(name) ? options_->dims.at(name) : Interval{};
    if (!is_given && !options_->share_dim_names) return new_dim(fallback, range, typical);
    const auto found = shared_.find(name);
    if (found == shared_.end()) {
      return (shared_[name] = {new_dim(name, range, typical), is_given}).dim;
    }
    if (!found->second.dim.is_constant() && !(is_given && found->second.is_given)) {
      module_->shares_dim_names = true;
    }
    return found->second.dim;
  }

  Dim new_dim(const std::string& name, Interval range, int64_t typical) {
    if (range.lo < 0) throw InvalidArgument("the size of {} cannot be {}", name, range.lo);
    return range.lo == range.hi ? range.lo : module_->symbols.add(name, range, typical);
  }

  struct Shared {
    Dim dim;
    bool is_given = false;  // by the options, and so no assumption
  };

  const GraphDef* graph_;
  const ImportOptions* options_;
  Module* module_;
  Scope* scope_;
  std::set<std::string> dim_names_;
  std::map<std::string, Shared> shared_;
};

Ints example_sizes(const Module& module, const Graph& graph, const ImportOptions& options) {
  Ints sizes;
  for (size_t id = 0; id < module.symbols.size(); ++id) {
    sizes.push_back(module.symbols[id].typical());
  }
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Shape& shape = graph.type(graph.inputs[i]).shape;
    const Ints* example = example_of(module.inputs[i].name, shape, options);
    if (example == nullptr) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (const Symbol* symbol = shape[axis].as_symbol()) sizes[symbol->id] = (*example)[axis];
    }
  }
  return sizes;
}

// Adds the ports of one output, and gives its values.
Values export_output(ValueDef output, Item item, Region& region, std::vector<Port>& ports) {
  Builder& b = region.builder();
  TypeDef& type = output.type;
  // An operator on halves may give some results in F32.
  if (is_half(item.dtype) && type.dtype == DType::F32) item.dtype = DType::F32;
  const bool is_plain = !type.is_sequence && !type.is_optional;
  if (type.is_sequence != item.is_sequence || (!is_plain && type.dtype != item.dtype)) {
    throw InvalidModel("output {:?} is declared as {}, but is a {} of {}", output.name, type.text,
                       item.is_sequence ? "sequence" : "tensor", item.dtype);
  }
  if (is_plain) type = {tensor_type_name(item.dtype), item.dtype, false, false, type.shape};
  append(ports, ports_of(output));
  if (is_plain) {
    return {b.cast(tensor_at(region, item, 0).values[0], item.dtype)};
  }
  Values values = packed(b, item).values;
  if (type.is_optional) values.push_back(item.present.value_or(b.scalar(DType::Bool, 1)));
  return values;
}

// A * in both names of a link stands for the same text, so one link can name every layer's cache.
std::vector<StateLink> linked_states(std::span<const StateLink> links, const GraphDef& graph) {
  std::vector<StateLink> states;
  for (const StateLink& link : links) {
    const size_t before = states.size();
    const size_t star = link.input.find('*');
    const size_t place = link.output.find('*');
    for (const ValueDef& input : graph.inputs) {
      if (star == std::string::npos || place == std::string::npos) break;
      const std::string& name = input.name;
      const size_t fixed = link.input.size() - 1;
      if (name.size() >= fixed && name.starts_with(link.input.substr(0, star)) &&
          name.ends_with(link.input.substr(star + 1))) {
        states.push_back(
            {name, std::string(link.output).replace(place, 1, name, star, name.size() - fixed)});
      }
    }
    if (states.size() == before) states.push_back(link);
  }
  return states;
}

// Room for a few forms of each weight.
int64_t fold_budget(const ModelDef& model, const OnnxSource& source) {
  int64_t bytes = std::ssize(source.bytes);
  for (const auto& [name, tensor] : model.graph.initializers) bytes += tensor.nbytes();
  return (32 * kMaxFoldedBytes) + (4 * bytes);
}

// Every folded constant lasts until the import ends. Past the budget, only sizes are folded.
Evaluator folding_within(int64_t budget) {
  return [left = std::make_shared<int64_t>(budget)](const Op& op, std::span<const Tensor> inputs) {
    std::vector<Tensor> results = evaluate_op(op, inputs);
    for (const Tensor& result : results) {
      if (result.size() <= kMaxSizeElements) continue;
      *left -= result.nbytes();
      if (*left < 0) throw Unsupported("too much to fold");
    }
    return results;
  };
}

Module import_model(ModelDef& model, const OnnxSource& source, const ImportOptions& options) {
  Module module{.metadata = model.metadata};
  Session session{&model, kMaxNodes + std::ssize(model.graph.nodes)};
  session.states = module.states = linked_states(options.states, model.graph);
  session.plugins = &options.plugins;
  Region region(module.symbols, folding_within(fold_budget(model, source)));
  Scope scope(session, region);
  Inputs(model.graph, options, module, scope).bind_all();
  for (const Port& port : module.inputs) {
    if (port.binding == Port::Binding::Weight) model.graph.initializers.erase(port.name);
  }
  session.example_sizes = example_sizes(module, region.builder().graph(), options);
  session.has_examples = !options.examples.empty();
  const size_t first_kept = model.graph.outputs.size();
  std::ranges::move(tensors_to_keep(model.graph, options.keep),
                    std::back_inserter(model.graph.outputs));
  Items results = import_graph(model.graph, scope);
  module.size_conditions = session.size_conditions;

  Values outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueDef& output = model.graph.outputs[i];
    region.builder().set_source(fmt::format("output {:?}", output.name));
    if (i >= first_kept && results[i].form != Item::Form::Tensor) {
      // One port, as was promised before its kind was known.
      results[i] = tensor_item(region.builder(), packed(region.builder(), results[i]).values[0]);
    }
    std::ranges::copy(export_output(output, results[i], region, module.outputs),
                      std::back_inserter(outputs));
  }
  module.graph = region.finish(outputs);
  return module;
}

bool has_open_sizes(const ValueDef& input) {
  const auto is_open = [](const DeclaredDim& dim) { return dim.size < 0; };
  return !input.type.shape || std::ranges::any_of(*input.type.shape, is_open);
}

// For a model that is unsupported while the sizes of its inputs are symbols. Throws Unsupported if
// numbers do not help either.
[[noreturn]] void ask_for_sizes(const OnnxSource& source, ImportOptions options,
                                const Unsupported& reason) {
  ModelDef model = read_model(source);
  options.assumes_sizes = true;
  try {
    import_model(model, source, options);
  } catch (const InvalidModel&) {  // NOLINT(bugprone-empty-catch): typical sizes need not suit it
  }
  throw NeedsInputs(fmt::format("compiling needs the sizes of the inputs: {}", reason.what()),
                    NeedsInputs::Kind::Sizes);
}

}  // namespace
}  // namespace importer

Module import_onnx(const OnnxSource& source, const ImportOptions& options) {
  using namespace importer;
  ModelDef model = read_model(source);
  require_supported(model, options.plugins);
  try {
    return import_model(model, source, options);
  } catch (const Unsupported& reason) {
    if (options.assumes_sizes || std::ranges::none_of(model.graph.inputs, has_open_sizes)) throw;
    model = {};
    ask_for_sizes(source, options, reason);
  }
}

Module import_onnx_ports(const OnnxSource& source, const ImportOptions& options) {
  using namespace importer;
  const ModelDef model = read_model(source);
  Module module{.metadata = model.metadata};
  for (const ValueDef& input : model.graph.inputs) {
    const bool is_frozen = model.graph.initializers.contains(input.name);
    append(is_frozen ? module.frozen_inputs : module.inputs, ports_of(input));
    if (!is_frozen && options.images.contains(input.name)) declare_pixels(module.inputs.back());
  }
  for (const ValueDef& output : model.graph.outputs) append(module.outputs, ports_of(output));
  for (const ValueDef& kept : tensors_to_keep(model.graph, options.keep)) {
    append(module.outputs, ports_of(kept));
  }
  return module;
}

}  // namespace ingot
