#include "runtime/memory.h"

#include <algorithm>
#include <unordered_map>

#include "core/checked.h"
#include "runtime/arguments.h"
#include "runtime/slicer.h"

namespace ingot {
namespace {

// Rewrites dims with values in the place of some symbols.
class Substitution {
 public:
  explicit Substitution(std::span<const int64_t> symbols)
      : symbols_(symbols), is_empty_(std::ranges::all_of(symbols, [](auto v) { return v < 0; })) {}

  Dim operator()(const Dim& dim) {
    if (is_empty_) return dim;
    Dim sum = dim.constant_term();
    for (const Dim::Term& term : dim.terms()) {
      Dim product = term.coefficient;
      for (const auto& factor : term.factors) product = product * of(*factor);
      sum = sum + product;
    }
    return sum;
  }

  ByteSize size(const TensorType& type) {
    ByteSize result;
    int64_t bytes = size_of(type.dtype);
    for (const Dim& original : type.shape) {
      const Dim dim = (*this)(original);
      const int64_t most = std::max<int64_t>(dim.bounds().hi, 0);
      if (most == 0) return {};
      if (most != kUnbounded && !__builtin_mul_overflow(bytes, most, &bytes)) continue;
      result.nbytes.reset();
      dim.for_each_symbol([&](const Symbol& symbol) {
        if (symbol.range.hi == kUnbounded) result += {std::nullopt, {symbol.name}};
      });
    }
    if (result.nbytes) result.nbytes = bytes;
    return result;
  }

 private:
  Dim of(const Dim::Atom& atom) {
    if (const auto found = done_.find(&atom); found != done_.end()) return found->second;
    if (atom.kind == Dim::Atom::Kind::Symbol) {
      const int64_t value = symbols_[atom.symbol.id];
      return done_[&atom] = value >= 0 ? Dim(value) : Dim(atom.symbol);
    }
    Dim result = (*this)(atom.args[0]);
    for (const Dim& arg : std::span(atom.args).subspan(1)) {
      result = apply(atom.kind, result, (*this)(arg));
    }
    return done_[&atom] = result;
  }

  std::span<const int64_t> symbols_;
  bool is_empty_;
  std::unordered_map<const Dim::Atom*, Dim> done_;
};

struct ArenaSizes {
  ByteSize planned;
  ByteSize lower_bound;
  ByteSize without_reuse;
};

ArenaSizes measure_workspace(const Schedule& schedule, Substitution& sizes) {
  const Arena& arena = schedule.stages.front().arena;
  std::vector<int64_t> bytes(schedule.buffers.size());
  std::map<int64_t, int64_t> changes;  // by wave
  ByteSize sum;
  for (const Lifetime& lifetime : arena.lifetimes()) {
    const ByteSize size = sizes.size(schedule.buffers[lifetime.buffer].type);
    sum += size;
    if (!sum.nbytes) continue;
    bytes[lifetime.buffer] = *size.nbytes;
    changes[lifetime.first] += *size.nbytes;
    if (lifetime.last != kUnbounded) changes[lifetime.last + 1] -= *size.nbytes;
  }
  if (!sum.nbytes) return {sum, sum, sum};
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [wave, change] : changes) peak = std::max(peak, live += change);
  std::vector<int64_t> offsets(bytes.size());
  return {{workspace_for_arena(arena.place(bytes, offsets))}, {peak}, sum};
}

// Slices take the workspace down to their limit, or as near to it as they can.
ByteSize sliced_workspace(const Executable& executable, std::span<const int64_t> given,
                          ByteSize whole) {
  const Budget& budget = executable.module().budget;
  const Schedule& schedule = executable.schedule();
  // Only a budget is a promise about batches of any size.
  if (budget.batch < 0 || (budget.bytes < 0 && !whole.nbytes)) return whole;
  Slicer slicer(executable);
  if (whole.nbytes.value_or(kUnbounded) <= slicer.limit()) return whole;

  const bool is_exact =
      std::ranges::all_of(schedule.binds, [&](auto id) { return given[id] >= 0; });
  Ints symbols(given.begin(), given.end());
  symbols[budget.batch] = is_exact ? slicer.slice_size(given) : slicer.least_slice();
  Substitution sizes(symbols);
  ByteSize sliced = measure_workspace(schedule, sizes).planned;
  if (!is_exact && sliced.nbytes) sliced.nbytes = std::max(*sliced.nbytes, slicer.limit());
  return sliced;
}

void add_constants(const Schedule& schedule, std::map<const std::byte*, int64_t>& constants) {
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.home != Buffer::Home::Constant) continue;
    int64_t& bytes = constants[buffer.constant.data()];
    bytes = std::max(bytes, buffer.constant.nbytes());
  }
  for (const Stage& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      for (const Schedule& body : step.bodies) add_constants(body, constants);
    }
  }
}

// What differs on a GPU. States stay on the host.
void describe_device(const Schedule& schedule, Substitution& sizes, MemoryReport& report) {
  report.weights.device = report.workspace.device = report.growable.device = Device::Cuda;
  report.weights.size = {};
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.home == Buffer::Home::Resident) report.weights.size += sizes.size(buffer.type);
  }
  for (const Stage& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      const bool is_listed = !report.on_cpu.empty() && report.on_cpu.back() == step.source;
      if (step.device == Device::Cpu && !is_listed) report.on_cpu.push_back(step.source);
    }
  }
}

ByteSize growable_size(const Module& module, const Schedule& schedule) {
  const auto may_grow = [](const Stage& stage) {
    const Step& control = stage.steps.back();
    return !control.bodies.empty() || !control.control.defines().empty();
  };
  if (std::none_of(schedule.stages.begin(), schedule.stages.end() - 1, may_grow)) return {};
  ByteSize size{std::nullopt};
  for (const Node& node : module.graph.nodes) {
    for (const Dim& dim : node.op.defines()) size.unbounded.push_back(format_as(dim));
  }
  return size;
}

TensorDesc describe(const Port& port, const TensorType& type, Substitution& sizes) {
  std::vector<DimDesc> shape;
  for (const Dim& original : type.shape) {
    const Dim dim = sizes(original);
    const Interval range = dim.bounds();
    shape.push_back(
        {dim.is_constant() ? "" : format_as(dim), {std::max<int64_t>(range.lo, 0), range.hi}});
  }
  return {port, std::move(shape), sizes.size(type)};
}

// Sorts the tensors into the report's four lists.
template <class Describe>
MemoryReport list_tensors(const Module& module, const Describe& describe_port) {
  MemoryReport report;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Port& port = module.inputs[i];
    auto* list = port.binding == Port::Binding::Weight ? &report.unbound_weights : &report.inputs;
    if (std::ranges::contains(module.states, port.name, &StateLink::input)) list = &report.states;
    list->push_back(describe_port(port, module.graph.inputs, i));
  }
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    const Port& port = module.outputs[i];
    if (std::ranges::contains(module.states, port.name, &StateLink::output)) continue;
    report.outputs.push_back(describe_port(port, module.graph.outputs, i));
  }
  return report;
}

}  // namespace

ByteSize& ByteSize::operator+=(const ByteSize& other) {
  // Half the range, so that alignment cannot take a sum past the end.
  if (!nbytes || !other.nbytes || *other.nbytes > (kUnbounded / 2) - *nbytes) {
    nbytes.reset();
  } else {
    *nbytes += *other.nbytes;
  }
  for (const std::string& name : other.unbounded) {
    if (!std::ranges::contains(unbounded, name)) unbounded.push_back(name);
  }
  return *this;
}

MemoryReport memory_report(const Executable& executable, const InputShapes& shapes) {
  const Module& module = executable.module();
  const Schedule& schedule = executable.schedule();
  Arguments arguments(module);
  for (const auto& [name, dims] : shapes) arguments.add_dims(name, dims);
  Substitution sizes(arguments.symbols());

  MemoryReport report = list_tensors(module, [&](const Port& port, const Values& values, size_t i) {
    return describe(port, module.graph.type(values[i]), sizes);
  });

  std::map<const std::byte*, int64_t> constants;
  add_constants(schedule, constants);
  for (const auto& [data, bytes] : constants) report.weights.size += {bytes};

  for (const StateLink& link : module.states) {
    const size_t output = port_index(module.outputs, link.output);
    if (const Growth* growth = executable.growth_of(output)) {
      report.state.size += sizes.size(growth->buffer);
    } else {  // a run reads it from one buffer and writes it to another
      report.state.size += sizes.size(schedule.inputs[port_index(module.inputs, link.input)]);
      report.state.size += sizes.size(schedule.outputs[output]);
    }
  }
  report.state.is_movable = !report.state.size.nbytes;

  const ArenaSizes arena = measure_workspace(schedule, sizes);
  report.workspace.size = sliced_workspace(executable, arguments.symbols(), arena.planned);
  report.lower_bound = arena.lower_bound;
  report.without_reuse = arena.without_reuse;
  report.growable.size = growable_size(module, schedule);
  if (schedule.program) describe_device(schedule, sizes, report);
  return report;
}

MemoryReport declared_report(const Module& module) {
  return list_tensors(module, [](const Port& port, const Values& /*values*/, size_t /*index*/) {
    TensorDesc desc{port, std::nullopt, {std::nullopt}};
    if (!port.has_declared_shape) return desc;
    desc.shape.emplace();
    for (const DeclaredDim& dim : port.declared_shape) {
      desc.shape->push_back(dim.size >= 0 ? DimDesc{"", {dim.size, dim.size}}
                                          : DimDesc{dim.name.empty() ? "?" : dim.name, {}});
    }
    return desc;
  });
}

int64_t least_workspace(const Schedule& schedule) {
  const Arena& arena = schedule.stages.front().arena;
  std::vector<int64_t> bytes(schedule.buffers.size());
  for (const Lifetime& lifetime : arena.lifetimes()) {
    const TensorType& type = schedule.buffers[lifetime.buffer].type;
    int64_t& least = bytes[lifetime.buffer] = size_of(type.dtype);
    for (const Dim& dim : type.shape) {
      least = checked_mul(least, std::max<int64_t>(dim.bounds().lo, 0));
    }
  }
  std::vector<int64_t> offsets(bytes.size());
  return workspace_for_arena(arena.place(bytes, offsets));
}

}  // namespace ingot
