#include "runtime/executable.h"

#include <algorithm>
#include <set>

#include "cpu/backend.h"
#include "runtime/arguments.h"
#include "runtime/device.h"
#include "runtime/thread_pool.h"

namespace ingot {
namespace {

void verify_ports(const Graph& graph, const Values& values, const std::vector<Port>& ports) {
  if (ports.size() != values.size()) throw InvalidModel("the ports do not match the graph");
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    const bool has_value =
        port.binding == Port::Binding::Default || port.binding == Port::Binding::Fixed;
    if (port.dtype != graph.type(values[i]).dtype ||
        (has_value && port.value.dtype() != port.dtype)) {
      throw InvalidModel("{:?} does not have the dtype of its port", port.name);
    }
    const bool shapes_follow = i + 1 < ports.size() && ports[i + 1].part == Port::Part::Shapes;
    if (shapes_follow != (port.part == Port::Part::Elements)) {
      throw InvalidModel("the parts of {:?} are out of order", port.name);
    }
  }
}

void verify_states(const Module& module) {
  const Graph& graph = module.graph;
  std::set<size_t> inputs;
  std::set<size_t> outputs;
  for (const StateLink& link : module.states) {
    const size_t input = port_index(module.inputs, link.input);
    const size_t output = port_index(module.outputs, link.output);
    if (input == module.inputs.size()) {
      throw InvalidArgument("a state names the input {:?}, but the inputs are {}", link.input,
                            quoted_names(module.inputs));
    }
    if (output == module.outputs.size()) {
      throw InvalidArgument("a state names the output {:?}, but the outputs are {}", link.output,
                            quoted_names(module.outputs));
    }
    if (!inputs.insert(input).second || !outputs.insert(output).second) {
      throw InvalidArgument("{:?} or {:?} is in two states", link.input, link.output);
    }
    const TensorType& fed = graph.type(graph.inputs[input]);
    const TensorType& made = graph.type(graph.outputs[output]);
    const auto may_match = [](const Dim& a, const Dim& b) {
      return a.bounds().lo <= b.bounds().hi && b.bounds().lo <= a.bounds().hi;
    };
    if (fed.dtype != made.dtype || !std::ranges::equal(fed.shape, made.shape, may_match)) {
      throw InvalidArgument("output {:?} is {}, so it cannot feed input {:?}, which is {}",
                            link.output, made, link.input, fed);
    }
  }
}

std::vector<Growth> verified_growths(const Module& module) {
  const Graph& graph = module.graph;
  verify_ports(graph, graph.inputs, module.inputs);
  verify_ports(graph, graph.outputs, module.outputs);
  for (const ValueId input : graph.inputs) {
    for (const Dim& dim : graph.type(input).shape) {
      if (!dim.is_constant() && dim.as_symbol() == nullptr) {
        throw InvalidModel("an input's size is the formula {}", dim);
      }
    }
  }
  verify_states(module);
  if (module.budget.batch >= static_cast<int64_t>(module.symbols.size())) {
    throw InvalidModel("the batch is not a symbol");
  }
  return find_growths(module);
}

Schedule schedule_of(const Module& module, std::span<const Growth> growths, int threads) {
  return module.device == Device::Cpu
             ? make_schedule(module.graph, cpu::backend(), threads, growths)
             : accelerator().plan(module, cpu::backend(), threads);
}

// One core cannot read memory as fast as it comes.
void run_shared(const WeightCheck& check, int threads) {
  constexpr int64_t kLeastShare = int64_t{4} << 20;
  struct Parts final : Work {
    explicit Parts(const WeightCheck& whole) : check(whole) {}
    void run(size_t /*step*/, int64_t task, int /*lane*/) override { check.run(task); }
    const WeightCheck& check;
  } parts(check);
  Job job(1, static_cast<int>(std::clamp<int64_t>(check.bytes() / kLeastShare, 1, threads)));
  job.deal({{{.tasks = check.parts()}}});
  job.run(parts);
}

}  // namespace

Executable::Executable(StoredModule stored, int threads)
    : module_(std::move(stored.module)),
      growths_(verified_growths(module_)),
      schedule_(schedule_of(module_, growths_, threads)),
      weights_(std::move(stored.weights)) {}

const Growth* Executable::growth_of(size_t output) const {
  const auto found = std::ranges::lower_bound(growths_, output, {}, &Growth::output);
  return found != growths_.end() && found->output == output ? &*found : nullptr;
}

void Executable::check_weights() const {
  if (is_checked_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(checking_);
  if (!is_checked_) run_shared(weights_, schedule_.threads);
  is_checked_ = true;
}

size_t port_index(std::span<const Port> ports, std::string_view name) {
  return std::ranges::find(ports, name, &Port::name) - ports.begin();
}

}  // namespace ingot
