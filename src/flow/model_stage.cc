#include "flow/model_stage.h"

#include <algorithm>
#include <cstring>

#include "flow/tensors.h"

namespace ingot::flow {
namespace {

std::vector<TensorView> views_of(const Tensors& tensors) {
  std::vector<TensorView> views;
  for (const Tensor& tensor : tensors) {
    views.push_back({tensor.name, dtype_from(tensor.dtype), tensor.dims, tensor.data.get()});
  }
  return views;
}

Tensor described(const TensorView& view) {
  return {std::string(view.name),
          static_cast<ingot_dtype>(view.dtype),
          {view.dims.begin(), view.dims.end()}};
}

Tensors run_one(Context& context, const Tensors& inputs) {
  context.run(views_of(inputs));
  Tensors outputs;
  for (const auto& [view, owner] : context.outputs()) {
    Tensor tensor = described(view);
    // A result far smaller than its buffer would pin the rest.
    const bool shares = owner && byte_size(tensor) >= owner->capacity() / 2;
    if (shares) tensor.data = {owner, view.data};
    outputs.push_back(shares ? std::move(tensor) : copied(std::move(tensor), view.data));
  }
  return outputs;
}

// Stacks items along the batch of the model's first compilation, for which the compiler proved
// that rows stay apart. So that compilation must accept both each item and the stack.
class Stacker {
 public:
  explicit Stacker(const Model& model)
      : snapshot_(model.snapshot()),
        module_(&snapshot_->variants[0].executable->module()),
        batch_(module_->symbols[module_->budget.batch]),
        arguments_(*module_) {}

  static bool applies_to(const Model& model) {
    const auto snapshot = model.snapshot();
    return model.module().budget.batch >= 0 && model.module().states.empty() &&
           snapshot->variants[0].executable->module().budget.batch >= 0;
  }

  int64_t most_rows() const { return batch_.bounds().hi; }

  // Zero if the inputs have to run alone.
  int64_t rows_of(const Tensors& inputs) {
    arguments_.clear();
    for (const TensorView& view : views_of(inputs)) {
      if (arguments_.add_input(view)) return 0;
    }
    for (const auto& [name, tensor] : snapshot_->weights) {
      if (arguments_.add("weight", view_of(name, tensor))) return 0;
    }
    return arguments_.finish() ? 0
                               : std::max<int64_t>(arguments_.symbols()[module_->budget.batch], 0);
  }

  // Inputs without the batch apply to all rows, so they must be the same.
  bool fit_together(const Tensors& a, const Tensors& b) const {
    return a.size() == b.size() && std::ranges::all_of(a, [&](const Tensor& x) {
             const auto y = std::ranges::find(b, x.name, &Tensor::name);
             if (y == b.end()) return false;
             if (is_batched(x)) return std::ranges::equal(row_dims(x), row_dims(*y));
             const int64_t bytes = byte_size(x);
             return x.dims == y->dims &&
                    (bytes == 0 || std::memcmp(x.data.get(), y->data.get(), bytes) == 0);
           });
  }

  Tensors stack(std::span<const Tensors* const> items, int64_t rows) const {
    Tensors stacked = *items[0];
    for (Tensor& tensor : stacked) {
      if (!is_batched(tensor)) continue;
      tensor.dims[0] = rows;
      std::byte* next = allocate(tensor);
      for (const Tensors* item : items) {
        const Tensor& part = *std::ranges::find(*item, tensor.name, &Tensor::name);
        next = std::copy_n(static_cast<const std::byte*>(part.data.get()), byte_size(part), next);
      }
    }
    return stacked;
  }

 private:
  static std::span<const int64_t> row_dims(const Tensor& tensor) {
    return std::span(tensor.dims).subspan(1);
  }

  bool is_batched(const Tensor& input) const {
    const auto& graph = module_->graph;
    const auto& type = graph.type(graph.inputs[arguments_.find(input.name).value()]);
    return type.rank() > 0 && type.dim(0) == batch_;
  }

  std::shared_ptr<const Model::Snapshot> snapshot_;
  const Module* module_;
  Dim batch_;
  Arguments arguments_;
};

Tensors output_rows(const Context& context, int64_t first, int64_t count) {
  Tensors outputs;
  for (const Context::Output& output : context.outputs()) {
    Tensor tensor = described(output.tensor);
    tensor.dims[0] = count;
    const int64_t offset = byte_size(tensor) / count * first;
    const auto* start = static_cast<const std::byte*>(output.tensor.data) + offset;
    outputs.push_back(copied(std::move(tensor), start));
  }
  return outputs;
}

// The outputs for each item. Those that the model provably keeps apart run as one batch.
std::vector<Tensors> run_items(Model& model, Context& context, std::span<const Tensors> items) {
  std::vector<Tensors> results(items.size());
  std::vector<bool> is_done(items.size());
  if (items.size() > 1 && Stacker::applies_to(model)) {
    Stacker stacker(model);
    Ints rows;
    for (const Tensors& item : items) rows.push_back(stacker.rows_of(item));
    for (size_t first = 0; first < items.size(); ++first) {
      if (rows[first] == 0 || is_done[first]) continue;
      std::vector<const Tensors*> group;
      int64_t total = 0;
      for (size_t i = first; i < items.size(); ++i) {
        if (rows[i] == 0 || is_done[i] || rows[i] > stacker.most_rows() - total) continue;
        if (!stacker.fit_together(items[first], items[i])) continue;
        group.push_back(&items[i]);
        total += rows[i];
      }
      if (group.size() < 2) continue;
      const Tensors stacked = stacker.stack(group, total);
      if (stacker.rows_of(stacked) != total) continue;
      context.run(views_of(stacked));
      int64_t row = 0;
      for (const Tensors* item : group) {
        const size_t i = item - items.data();
        results[i] = output_rows(context, row, rows[i]);
        is_done[i] = true;
        row += rows[i];
      }
    }
  }
  for (size_t i = 0; i < items.size(); ++i) {
    if (!is_done[i]) results[i] = run_one(context, items[i]);
  }
  return results;
}

std::vector<TensorType> types_of(std::span<const TensorDesc> tensors) {
  std::vector<TensorType> types;
  for (const TensorDesc& desc : tensors) {
    TensorType& type = types.emplace_back(desc.port.name, static_cast<int>(desc.port.dtype));
    type.is_optional = desc.port.binding == Port::Binding::Default;
    if (!desc.shape || !desc.port.has_declared_shape) continue;
    type.dims.emplace();
    for (const auto& [name, range] : *desc.shape) {
      type.dims->push_back(range.lo == range.hi ? range.lo : INGOT_UNKNOWN);
    }
  }
  return types;
}

class ModelRunner final : public Runner {
 public:
  ModelRunner(std::shared_ptr<Model> model, TensorsOf tensors_of, int replicas,
              const EdgeType& given)
      : model_(std::move(model)),
        tensors_of_(tensors_of),
        takes_any_name_(given && given->size() == 1),
        contexts_(replicas) {
    for (const TensorType& type : types_of(model_->tensors().inputs)) {
      if (!type.is_optional) required_.push_back(type.name);
    }
  }

  void run(int replica, std::span<Call> calls, const Emit<Value>& /*emit*/) override {
    std::vector<Tensors> items;
    for (const Call& call : calls) {
      Tensors& item = items.emplace_back(tensors_of_(call.input));
      if (item.size() == 1 && required_.size() == 1 && (takes_any_name_ || item[0].name.empty())) {
        item[0].name = required_[0];
      }
    }
    const std::string key(model_->module().states.empty() ? "" : calls[0].key);
    Context& context = contexts_[replica].try_emplace(key, *model_).first->second;
    std::vector<Tensors> results = run_items(*model_, context, items);
    for (size_t i = 0; i < calls.size(); ++i) calls[i].output = std::move(results[i]);
  }

  void forget(int replica, const std::string& key) override { contexts_[replica].erase(key); }

 private:
  std::shared_ptr<Model> model_;
  TensorsOf tensors_of_;
  bool takes_any_name_;
  std::vector<std::string> required_;
  std::vector<std::map<std::string, Context>> contexts_;  // by replica and stream key
};

// Only a hint for the queue: `run_items` decides what runs together.
size_t shape_hash(const Tensors& tensors) {
  size_t sum = 0;
  for (const Tensor& tensor : tensors) {
    size_t hash = std::hash<std::string>()(tensor.name);
    for (size_t axis = 1; axis < tensor.dims.size(); ++axis) {
      hash = (hash ^ tensor.dims[axis]) * 0x9e3779b97f4a7c15;
    }
    sum += hash;
  }
  return sum;
}

}  // namespace

Stage model_stage(const std::shared_ptr<Model>& model, TensorsOf tensors_of) {
  if (tensors_of == nullptr) {
    tensors_of = [](const Value& value) -> auto& { return std::any_cast<const Tensors&>(value); };
  }
  const MemoryReport report = model->tensors();
  // Until a model is compiled, what it declares of its outputs is only a hint.
  const bool is_compiled = !model->module().graph.outputs.empty();
  return {.start =
              [=](const StageOptions& options, const EdgeType& given) {
                return std::make_unique<ModelRunner>(model, tensors_of, options.replicas, given);
              },
          .takes = types_of(report.inputs),
          .gives = is_compiled ? EdgeType(types_of(report.outputs)) : std::nullopt,
          .has_state = !model->module().states.empty(),
          .max_batch = Stacker::applies_to(*model) ? INT64_MAX : 1,
          .batch_key = [tensors_of](const Value& value) -> size_t {
            try {
              return shape_hash(tensors_of(value));
            } catch (...) {
              return 0;  // the run will say what is wrong
            }
          }};
}

}  // namespace ingot::flow
