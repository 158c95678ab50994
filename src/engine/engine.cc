#include "engine/engine.h"

#include <fmt/ranges.h>
#include <malloc.h>

#include <algorithm>

#include "compiler/optimize.h"
#include "compiler/quantize.h"
#include "engine/batch.h"
#include "engine/c_graph.h"
#include "engine/cache.h"
#include "engine/onnx_file.h"
#include "graph/builder.h"
#include "runtime/evaluate.h"
#include "runtime/views.h"

namespace ingot {
namespace {

// Compiling frees many times what it keeps, and the allocator would otherwise sit on it.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

RewriteOptions rewrites_for(Module& module, const CompileOptions& options, int threads = 1) {
  return {options.disabled_rewrites, plugin_rewrites(options.import.plugins, module.symbols),
          threads};
}

Module compile_module(Module module, const CompileOptions& options, int threads) {
  module.precision = options.precision;
  module.device = options.device;
  if (options.observe) options.observe("import", module.graph);
  if (options.weight_bits != 0) {
    if (options.device != Device::Cpu) throw Unsupported("quantised weights are only for the cpu");
    quantize_weights(module.graph, options.weight_bits, threads);
  }
  if (options.optimize) optimize(module, options.observe, rewrites_for(module, options, threads));
  module.budget.bytes = options.max_workspace;
  // A GPU is fastest on the whole batch, so only a budget slices it there.
  if ((options.optimize && options.device == Device::Cpu) || options.max_workspace >= 0) {
    module.budget.batch = independent_batch(module);
  }
  return module;
}

bool makes_assumptions(const Module& module) {
  const auto is_assumed = [](const Port& port) {
    return !port.has_declared_shape || port.binding == Port::Binding::Fixed;
  };
  return module.shares_dim_names || !module.frozen_inputs.empty() ||
         !module.size_conditions.empty() || std::ranges::any_of(module.inputs, is_assumed);
}

class EngineCompiler final : public Compiler {
 public:
  explicit EngineCompiler(int threads) : threads_(resolve_threads(threads)) {}
  EngineCompiler(Source source, CompileOptions options, std::optional<Cache> cache, int threads)
      : threads_(threads),
        file_(std::move(source)),
        options_(std::move(options)),
        cache_(std::move(cache)) {}

  StoredModule compile_first() {
    StoredModule stored = compile(options_);
    if (!makes_assumptions(stored.module)) file_.reset();
    return stored;
  }

  Module ports() const { return import_onnx_ports(file_->onnx(), options_.import); }

  bool has_source() const override { return file_.has_value(); }

  StoredModule specialize(std::span<const TensorView> inputs,
                          const std::optional<BrokenAssumption>& broken) override {
    file_->require_unchanged();
    if (!declared_) declared_ = ports();
    if (broken && broken->kind == BrokenAssumption::Kind::EqualDimNames) {
      options_.import.share_dim_names = false;
    }
    if (broken && broken->kind == BrokenAssumption::Kind::Size) sizes_matter_ = true;
    CompileOptions options = options_;
    ImportOptions& import = options.import;
    for (const TensorView& input : inputs) learn_from(input, import);
    for (const auto& [name, value] : import.values) {
      if (!std::ranges::contains(inputs, name, &TensorView::name)) refuse_missing(name);
    }
    for (;;) {
      try {
        StoredModule stored = compile(options);
        options_.import.overridable.merge(import.overridable);
        return stored;
      } catch (const NeedsInputs& needs) {
        if (!answer(needs, inputs, import)) throw;
      }
    }
  }

  Module with_weights(const Module& module, const NamedTensors& weights) override {
    Module result = module;
    result.graph = {};
    result.inputs.clear();
    Builder builder(result.graph, evaluate_op);
    Values renamed(module.graph.values.size());
    const auto rename = [&](Values values) {
      for (ValueId& value : values) value = renamed[index_of(value)];
      return values;
    };
    for (size_t i = 0; i < module.inputs.size(); ++i) {
      const ValueId input = module.graph.inputs[i];
      const auto weight = weights.find(module.inputs[i].name);
      if (weight == weights.end()) result.inputs.push_back(module.inputs[i]);
      renamed[index_of(input)] = weight == weights.end()
                                     ? builder.input(module.graph.type(input))
                                     : builder.constant(copy_of(view_of("", weight->second)));
    }
    for (const Node& node : module.graph.nodes) {
      builder.set_source(node.source);
      const Values outputs = builder.add_node(node.op, rename(node.inputs));
      if (!node.absorbed.empty()) result.graph.nodes.back().absorbed = node.absorbed;
      for (size_t i = 0; i < outputs.size(); ++i) renamed[index_of(node.outputs[i])] = outputs[i];
    }
    result.graph.outputs = rename(module.graph.outputs);
    // A plug-in's rewrites have had their turn.
    RewriteOptions rewrites = rewrites_for(result, options_, threads_);
    for (const Rewrite& custom : rewrites.custom) rewrites.disabled.insert(custom.name);
    optimize(result, {}, rewrites);
    return_free_memory();
    return result;
  }

 private:
  StoredModule compile(const CompileOptions& options) {
    const auto make = [&] {
      return compile_module(import_onnx(file_->onnx(), options.import), options, threads_);
    };
    std::string key =
        fmt::format("{} {} {}", build_fingerprint(), file_->digest(), fingerprint(options));
    bool is_cached = cache_.has_value();
    for (const auto& plugin : options.import.plugins) {
      key += " plugin " + plugin->digest;
      is_cached = is_cached && !plugin->digest.empty();
    }
    StoredModule stored{is_cached ? cache_->find_or_make(key, make) : make()};
    if (is_cached) link_operators(stored.module, options.import.plugins);
    return_free_memory();
    return stored;
  }

  void learn_from(const TensorView& input, ImportOptions& import) const {
    const std::string name(input.name);
    const auto find = [&](const std::vector<Port>& ports) {
      const size_t index = port_index(ports, name);
      return index < ports.size() ? &ports[index] : nullptr;
    };
    const Port* frozen = find(declared_->frozen_inputs);
    const Port* port = frozen != nullptr ? frozen : find(declared_->inputs);
    if (port == nullptr) {
      throw InvalidArgument("the model has no input {:?}: its inputs are {}", name,
                            quoted_names(declared_->inputs));
    }
    if (input.dtype != port->dtype) {
      throw InvalidArgument("input {:?}: expected {}, got {}", name, port->dtype, input.dtype);
    }
    if (frozen != nullptr) import.overridable.insert(name);
    if (!port->has_declared_shape && !import.shapes.contains(name)) {
      import.ranks[name] = std::ssize(input.dims);
    }
    if (sizes_matter_) import.examples[name].assign(input.dims.begin(), input.dims.end());
    if (import.values.contains(name)) import.values[name] = copy_of(input);
  }

  [[noreturn]] void refuse_missing(const std::string& name) const {
    throw InvalidArgument("input {:?} is missing: the model's inputs are {}", name,
                          quoted_names(declared_->inputs));
  }

  // False if that adds nothing to what the importer has been told.
  bool answer(const NeedsInputs& needs, std::span<const TensorView> inputs, ImportOptions& import) {
    if (needs.kind() == NeedsInputs::Kind::Sizes) {
      sizes_matter_ = options_.import.assumes_sizes = true;
      for (const TensorView& input : inputs) learn_from(input, import);
      return !std::exchange(import.assumes_sizes, true);
    }
    bool is_news = false;
    for (const std::string& name : needs.names()) {
      const auto input = std::ranges::find(inputs, name, &TensorView::name);
      if (input == inputs.end()) {
        if (import.overridable.erase(name) == 0) refuse_missing(name);
        is_news = true;
      } else if (needs.kind() == NeedsInputs::Kind::Values) {
        is_news |= import.values.emplace(name, copy_of(*input)).second;
      }
    }
    return is_news;
  }

  int threads_;
  std::optional<OnnxFile> file_;
  CompileOptions options_;
  std::optional<Cache> cache_;
  std::optional<Module> declared_;
  bool sizes_matter_ = false;  // to what is compiled
};

void require_within_budget(const Model& model) {
  const Budget& budget = model.module().budget;
  if (budget.bytes < 0) return;
  const ByteSize size = model.memory().workspace.size;
  if (!size.nbytes) {
    throw InvalidArgument("the workspace has no bound until these dims have a range: {}",
                          fmt::join(size.unbounded, ", "));
  }
  if (*size.nbytes > budget.bytes) {
    throw InvalidArgument(
        "the workspace cannot be held to {} bytes: the smallest on {} threads is {} bytes{}",
        budget.bytes, model.threads(), *size.nbytes,
        budget.batch < 0 ? ", as the model has no batch of independent items to slice" : "");
  }
}

std::shared_ptr<Model> open_onnx(Source source, const CompileOptions& options, int threads,
                                 std::optional<Cache> cache) {
  threads = resolve_threads(threads);
  auto compiler =
      std::make_unique<EngineCompiler>(std::move(source), options, std::move(cache), threads);
  try {
    StoredModule stored = compiler->compile_first();
    auto model = std::make_shared<Model>(std::move(stored), threads, std::move(compiler));
    require_within_budget(*model);
    return model;
  } catch (const NeedsInputs& needs) {
    if (!options.import.states.empty() || options.max_workspace >= 0 ||
        !options.import.unbound.empty()) {
      throw;
    }
    PendingModule pending{compiler->ports(), needs.what()};
    pending.ports.device = options.device;
    return std::make_shared<Model>(std::move(pending), threads, std::move(compiler));
  }
}

bool is_compiled(const Source& source) {
  return has_ingot_magic(source.data.bytes) || source.path.ends_with(".ingot");
}

}  // namespace

std::shared_ptr<Model> compile_model(Source source, const CompileOptions& options, int threads) {
  if (is_compiled(source)) throw InvalidArgument("expected an ONNX model, got a compiled one");
  return open_onnx(std::move(source), options, threads, std::nullopt);
}

std::shared_ptr<Model> compile_model(Module module, const CompileOptions& options, int threads) {
  threads = resolve_threads(threads);
  auto model =
      std::make_shared<Model>(StoredModule{compile_module(std::move(module), options, threads)},
                              threads, std::make_unique<EngineCompiler>(threads));
  require_within_budget(*model);
  return model;
}

std::shared_ptr<Model> load_model(Source source, const CompileOptions& options, int threads,
                                  bool use_cache) {
  if (!is_compiled(source)) {
    return open_onnx(std::move(source), options, threads,
                     use_cache ? Cache::from_environment() : std::nullopt);
  }
  if (fingerprint(options) != fingerprint({})) {
    throw InvalidArgument("compile options apply to an ONNX model, and this one is compiled");
  }
  StoredModule stored = read_module(std::move(source.data), source.path);
  link_operators(stored.module, options.import.plugins);
  return std::make_shared<Model>(std::move(stored), threads,
                                 std::make_unique<EngineCompiler>(threads));
}

std::vector<std::pair<std::string, std::string>> list_rewrites(const CompileOptions& options) {
  Module module{.precision = options.precision, .device = options.device};
  std::vector<std::pair<std::string, std::string>> list;
  for (const Pass& pass : passes_for(module, rewrites_for(module, options))) {
    for (const Rewrite& rewrite : pass.rewrites) {
      const std::pair entry(rewrite.name, rewrite.summary);
      if (!std::ranges::contains(list, entry)) list.push_back(entry);
    }
  }
  return list;
}

}  // namespace ingot
