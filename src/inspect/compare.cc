#include "inspect/compare.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "engine/engine.h"
#include "graph/ops/sources.h"
#include "runtime/views.h"

namespace ingot {
namespace {

using Names = std::set<std::string>;
using Sources = std::vector<std::string>;

struct Result {
  std::string name;
  Tensor tensor;
  std::string source;
  int64_t position = -1;  // of its node in the graph
};

struct Outcome {
  NamedTensors inputs;
  std::vector<Result> results;   // the outputs and states
  std::vector<Sources> fusions;  // for each node, all that it stands for
};

Outcome run_once(Model& model, const InputMaker& make_inputs) {
  Context context(model);
  Outcome outcome{make_inputs(model, context)};
  context.run(views_of(outcome.inputs));

  const std::shared_ptr<const Executable> executable = model.snapshot()->variants.back().executable;
  const Module& module = executable->module();
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    Result& result = outcome.results.emplace_back(module.outputs[i].name);
    const auto state = std::ranges::find(module.states, result.name, &StateLink::output);
    if (state != module.states.end()) {
      result.tensor = copy_of(context.state(state->input));
    } else {
      const auto& [view, owner] = context.output_named(result.name);
      result.tensor = Tensor(view.dtype, {view.dims.begin(), view.dims.end()}, view.data, owner);
    }
    if (const auto node = module.graph.values[index_of(module.graph.outputs[i])].producer) {
      result.source = module.graph.nodes[*node].source;
      result.position = *node;
    }
  }
  for (const Node& node : module.graph.nodes) {
    if (node.op.as<Constant>() != nullptr) continue;
    outcome.fusions.emplace_back(node.absorbed).push_back(node.source);
  }
  return outcome;
}

CompileOptions reference_of(CompileOptions options) {
  options.optimize = false;
  options.precision = Precision::F32;
  options.device = Device::Cpu;
  options.weight_bits = 0;
  options.max_workspace = -1;
  return options;
}

class Search {
 public:
  using Run = std::function<Outcome(CompileOptions, const Names& keep)>;

  Search(Run run, const CompileOptions& options)
      : run_(std::move(run)), options_(options), reference_(run_(reference_of(options), {"*"})) {
    std::ranges::stable_sort(reference_.results, {}, &Result::position);
    for (const Result& result : reference_.results) positions_[result.source] = result.position;
  }

  std::optional<Finding> first_nan() const {
    for (const auto& [name, tensor] : reference_.inputs) {
      if (count_nans(tensor) != 0) return Finding{difference_of(name, tensor, tensor)};
    }
    for (const auto& [name, tensor, source, position] : reference_.results) {
      if (count_nans(tensor) != 0) return Finding{difference_of(name, tensor, tensor), {source}};
    }
    return std::nullopt;
  }

  // Making a tensor an output keeps it from being fused, which could hide the fault. So the search
  // first looks at the tensors between fused nodes, and then inside the node at fault.
  Finding first_divergence(const Outcome& actual, double tolerance) const {
    Names visible;
    Names inner;
    for (Sources sources : actual.fusions) {
      sort_in_running_order(sources);
      if (sources.empty()) continue;
      visible.insert(sources.back());
      inner.insert(sources.begin(), sources.end() - 1);
    }
    std::erase_if(visible, [&](const std::string& source) { return inner.contains(source); });

    std::optional<Finding> found = first_among(probe(visible, actual), tolerance);
    if (!found) found = first_among(actual, tolerance);
    const std::string last = found.value().sources[0];
    Sources fused;
    for (const Sources& sources : actual.fusions) {
      if (std::ranges::contains(sources, last)) fused.append_range(sources);
    }
    std::erase(fused, last);
    sort_in_running_order(fused);
    if (fused.empty()) return *found;

    visible.insert(fused.begin(), fused.end());
    const std::optional<Finding> closer = first_among(probe(visible, actual), tolerance);
    if (closer && (closer->sources[0] == last || std::ranges::contains(fused, closer->sources[0])))
      return *closer;
    found->sources.append_range(fused);
    return *found;
  }

 private:
  // Leaves each once, and only those that make a tensor of the main graph.
  void sort_in_running_order(Sources& sources) const {
    std::erase_if(sources, [&](const std::string& source) { return !positions_.contains(source); });
    std::ranges::sort(sources, {},
                      [&](const std::string& source) { return positions_.at(source); });
    sources.erase(std::ranges::unique(sources).begin(), sources.end());
  }

  // The compilation under test, with what these nodes make as further outputs.
  Outcome probe(const Names& sources, const Outcome& actual) const {
    Names keep;
    for (const Result& result : reference_.results) {
      if (sources.contains(result.source)) keep.insert(result.name);
    }
    for (const Result& result : actual.results) keep.erase(result.name);
    return run_(options_, keep);
  }

  std::optional<Finding> first_among(const Outcome& actual, double tolerance) const {
    std::unordered_map<std::string_view, const Tensor*> tensors;
    for (const Result& result : actual.results) tensors[result.name] = &result.tensor;
    for (const Result& expected : reference_.results) {
      const auto found = tensors.find(expected.name);
      if (found == tensors.end()) continue;
      Difference difference = difference_of(expected.name, *found->second, expected.tensor);
      if (difference.exceeds(tolerance)) return Finding{std::move(difference), {expected.source}};
    }
    return std::nullopt;
  }

  Run run_;
  const CompileOptions& options_;
  Outcome reference_;                                   // with every tensor, in running order
  std::unordered_map<std::string, int64_t> positions_;  // by source
};

}  // namespace

Comparison compare_with_reference(const Source& onnx, const CompileOptions& options, int threads,
                                  double tolerance, const InputMaker& make_inputs) {
  const auto run = [&](CompileOptions wanted, const Names& keep) {
    wanted.import.keep.insert(keep.begin(), keep.end());
    if (!keep.empty()) wanted.max_workspace = -1;  // which need not hold for another graph
    return run_once(*compile_model(onnx, wanted, threads), make_inputs);
  };
  const Outcome actual = run(options, {});
  const Outcome expected = run(reference_of(options), {});

  Comparison comparison;
  bool has_nan = false;
  bool diverges = false;
  for (size_t i = 0; i < actual.results.size(); ++i) {
    const Difference& difference = comparison.outputs.emplace_back(difference_of(
        actual.results[i].name, actual.results[i].tensor, expected.results[i].tensor));
    has_nan = has_nan || difference.expected_nans != 0;
    diverges = diverges || difference.exceeds(tolerance);
  }
  if (!has_nan && !diverges) return comparison;
  const Search search(run, options);
  if (has_nan) comparison.first_nan = search.first_nan();
  if (diverges) comparison.first_divergence = search.first_divergence(actual, tolerance);
  return comparison;
}

}  // namespace ingot
