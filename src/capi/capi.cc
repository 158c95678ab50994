#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "flow/errors.h"
#include "flow/model_stage.h"
#include "ingot/ingot.h"
#include "open.h"
#include "runtime/context.h"

struct ingot_model {
  std::shared_ptr<ingot::Model> model;
};

struct ingot_context {
  explicit ingot_context(std::shared_ptr<ingot::Model> shared)
      : model(std::move(shared)), context(*model) {
    out.reserve(context.outputs().size());
    fed_back.reserve(context.outputs().size());
  }

  std::shared_ptr<ingot::Model> model;
  ingot::Context context;
  std::vector<ingot::TensorView> inputs;  // kept, so that runs do not allocate
  std::vector<ingot::TensorView> out;
  std::vector<std::shared_ptr<ingot::AlignedBuffer>> fed_back;
  bool has_outputs = false;
};

namespace ingot::capi {
namespace {

static_assert(INGOT_UINT2 == static_cast<int>(last_value(DType{})));
static_assert(INGOT_CUDA == static_cast<int>(Device::Cuda));
static_assert(INGOT_RUN_ERROR == static_cast<int>(Failure::Run) + 1);

thread_local std::string last_error;

// Exceptions stop here.
template <class Body>
ingot_status guarded(const Body& body) noexcept {
  try {
    body();
    return INGOT_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return static_cast<ingot_status>(error.failure()) + 1;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return INGOT_RUN_ERROR;
  } catch (const std::exception& error) {
    last_error = error.what();
    return INGOT_INTERNAL_ERROR;
  }
}

template <class T>
T* not_null(T* pointer, std::string_view what) {
  if (pointer == nullptr) throw InvalidArgument("{} is null", what);
  return pointer;
}

template <class T>
std::span<T> items(T* first, size_t count, std::string_view what) {
  return {count != 0 ? not_null(first, what) : first, count};
}

Options checked_options(const ingot_option* options, size_t count) {
  const Options all = items(options, count, "the list of options");
  for (const ingot_option& option : all) not_null(option.key, "an option's key");
  return all;
}

template <class Body>
ingot_status with_lock(ingot_context* context, const Body& body) {
  return guarded([&] {
    const std::lock_guard lock(not_null(context, "the context")->context);
    body(context->context);
  });
}

template <class Open>
ingot_status open_into(ingot_model** model, const Open& open) {
  return guarded([&] {
    *not_null(model, "the place for the model") = nullptr;
    *model = new ingot_model{open()};
  });
}

std::span<const int64_t> dims_of(std::string_view role, const ingot_tensor& tensor) {
  const std::string_view name = not_null(tensor.name, "a tensor's name");
  if (tensor.rank < 0 || tensor.rank > kMaxRank || (tensor.rank > 0 && tensor.dims == nullptr)) {
    throw InvalidArgument("{} {:?}: expected up to {} dims, got {} at {}", role, name, kMaxRank,
                          tensor.rank, fmt::ptr(tensor.dims));
  }
  return {tensor.dims, static_cast<size_t>(tensor.rank)};
}

TensorView checked_view(std::string_view role, const ingot_tensor& tensor) {
  const std::span<const int64_t> dims = dims_of(role, tensor);
  const std::string_view name = tensor.name;
  if (tensor.dtype < 0 || tensor.dtype > INGOT_UINT2) {
    throw InvalidArgument("{} {:?}: {} is not a dtype", role, name, tensor.dtype);
  }
  if (tensor.device != INGOT_CPU && tensor.device != INGOT_CUDA) {
    throw InvalidArgument("{} {:?}: {} is not a device", role, name, tensor.device);
  }
  const TensorView view{name, static_cast<DType>(tensor.dtype), dims, tensor.data,
                        static_cast<Device>(tensor.device)};
  const size_t needed = checked_bytes(role, view).size();
  if (tensor.nbytes < needed) {
    throw InvalidArgument("{} {:?}: expected {} bytes for {}{}, got {}", role, name, needed,
                          view.dtype, to_string(dims), tensor.nbytes);
  }
  return view;
}

void fill_views(std::vector<TensorView>& views, std::string_view role, const ingot_tensor* tensors,
                size_t count) {
  views.clear();
  for (const ingot_tensor& tensor : items(tensors, count, "the list of tensors")) {
    views.push_back(checked_view(role, tensor));
  }
}

// While its memory is held, the run writes that output elsewhere.
void hold_outputs_fed_back(ingot_context& handle) {
  handle.fed_back.clear();
  for (const auto& [tensor, owner] : handle.context.outputs()) {
    const auto lies_in_it = [&](const TensorView& input) {
      return std::less_equal<const void*>()(owner->data(), input.data) &&
             std::less<const void*>()(input.data, owner->data() + owner->capacity());
    };
    if (owner && std::ranges::any_of(handle.inputs, lies_in_it)) handle.fed_back.push_back(owner);
  }
}

// The view's name is all of a std::string in the module, and so is terminated.
void give(const TensorView& view, ingot_tensor* tensor) {
  *not_null(tensor, "the place for the tensor") = {
      view.name.data(),  // NOLINT(bugprone-suspicious-stringview-data-usage)
      static_cast<ingot_dtype>(view.dtype),
      static_cast<int32_t>(view.dims.size()),
      view.dims.data(),
      const_cast<void*>(view.data),
      checked_bytes("output", view).size(),
      static_cast<ingot_device>(view.device)};
}

class Report : public ingot_report {
 public:
  explicit Report(const MemoryReport& report) : ingot_report{} {
    inputs = list(report.inputs);
    outputs = list(report.outputs);
    unbound_weights = list(report.unbound_weights);
    states = list(report.states);
    weights = region(report.weights);
    state = region(report.state);
    workspace = region(report.workspace);
    growable = region(report.growable);
    lower_bound = report.lower_bound.nbytes.value_or(INGOT_UNKNOWN);
    without_reuse = report.without_reuse.nbytes.value_or(INGOT_UNKNOWN);
  }

 private:
  const char* text(std::string_view value) { return texts_.emplace_back(value).c_str(); }

  ingot_size size(const ByteSize& bytes) {
    return {bytes.nbytes.value_or(INGOT_UNKNOWN),
            text(fmt::to_string(fmt::join(bytes.unbounded, ", ")))};
  }

  ingot_region region(const Region& item) {
    return {static_cast<ingot_device>(item.device), static_cast<int32_t>(item.is_movable),
            item.alignment, size(item.size)};
  }

  ingot_tensor_list list(const std::vector<TensorDesc>& descs) {
    std::vector<ingot_tensor_desc>& all = lists_.emplace_back();
    for (const TensorDesc& desc : descs) {
      std::vector<ingot_dim>& dims = dims_.emplace_back();
      for (const auto& [name, range] : *desc.shape) {
        dims.push_back({text(name), range.lo, range.hi == kUnbounded ? INGOT_UNKNOWN : range.hi});
      }
      all.push_back({text(desc.port.name), static_cast<ingot_dtype>(desc.port.dtype),
                     static_cast<int32_t>(dims.size()), dims.data(), text(kLayout),
                     size(desc.size)});
    }
    return {all.data(), all.size()};
  }

  std::deque<std::string> texts_;
  std::deque<std::vector<ingot_dim>> dims_;
  std::deque<std::vector<ingot_tensor_desc>> lists_;
};

}  // namespace
}  // namespace ingot::capi

using namespace ingot;
using namespace ingot::capi;

const char* ingot_version() { return INGOT_VERSION; }
const char* ingot_last_error() { return last_error.c_str(); }

ingot_status ingot_model_compile(const char* path, const ingot_option* options, size_t count,
                                 int threads, ingot_model** model) {
  return open_into(model, [&] {
    return compile(not_null(path, "the path"), checked_options(options, count), threads);
  });
}

ingot_status ingot_model_load(const char* path, int threads, ingot_model** model) {
  return ingot_model_load_with(path, nullptr, 0, threads, model);
}

ingot_status ingot_model_load_with(const char* path, const ingot_option* options, size_t count,
                                   int threads, ingot_model** model) {
  return open_into(model, [&] {
    return load(Source::of_file(not_null(path, "the path")), checked_options(options, count),
                threads);
  });
}

ingot_status ingot_model_load_memory(const void* data, size_t nbytes, int threads,
                                     ingot_model** model) {
  return open_into(model, [&] {
    return load({.data = {items(static_cast<const std::byte*>(data), nbytes, "the data")}}, {},
                threads);
  });
}

ingot_status ingot_graph_create(const ingot_option* options, size_t count, ingot_graph** graph) {
  return guarded([&] {
    *not_null(graph, "the place for the graph") = nullptr;
    *graph = create_graph(checked_options(options, count));
  });
}

ingot_status ingot_graph_compile(ingot_graph* graph, int threads, ingot_model** model) {
  return open_into(model, [&] { return compile(*not_null(graph, "the graph"), threads); });
}

void ingot_graph_free(ingot_graph* graph) { free_graph(graph); }

ingot_status ingot_model_save(const ingot_model* model, const char* path, const char* side_file) {
  return guarded([&] {
    not_null(model, "the model")
        ->model->save(not_null(path, "the path"),
                      {.side_file = side_file != nullptr ? side_file : ""});
  });
}

void ingot_model_free(ingot_model* model) { delete model; }

ingot_status ingot_model_bind(ingot_model* model, const ingot_tensor* weights, size_t count,
                              int pack) {
  return guarded([&] {
    NamedTensors tensors;
    Device device = Device::Cpu;
    for (const ingot_tensor& weight : items(weights, count, "the list of weights")) {
      const TensorView view = checked_view("weight", weight);
      device = std::max(device, view.device);
      const Tensor tensor(view.dtype, {view.dims.begin(), view.dims.end()}, view.data, nullptr);
      if (!tensors.emplace(view.name, tensor).second) {
        throw InvalidArgument("weight {:?} is given twice", view.name);
      }
    }
    not_null(model, "the model")->model->bind(tensors, pack != 0, device);
  });
}

ingot_status ingot_model_report(const ingot_model* model, const ingot_tensor* shapes, size_t count,
                                const ingot_report** report) {
  return guarded([&] {
    *not_null(report, "the place for the report") = nullptr;
    InputShapes known;
    for (const ingot_tensor& shape : items(shapes, count, "the list of shapes")) {
      const std::span<const int64_t> dims = dims_of("input", shape);
      known[shape.name] = {dims.begin(), dims.end()};
    }
    *report = new Report(not_null(model, "the model")->model->memory(known));
  });
}

void ingot_report_free(const ingot_report* report) { delete static_cast<const Report*>(report); }

ingot_status ingot_context_create(ingot_model* model, ingot_context** context) {
  return guarded([&] {
    *not_null(context, "the place for the context") = nullptr;
    *context = new ingot_context(not_null(model, "the model")->model);
  });
}

void ingot_context_free(ingot_context* context) { delete context; }

ingot_status ingot_context_set_workspace(ingot_context* context, void* data, size_t nbytes) {
  return with_lock(context, [&](Context& locked) {
    const std::span memory = items(static_cast<std::byte*>(data), nbytes, "the workspace");
    locked.set_workspace(data != nullptr ? std::optional(memory) : std::nullopt,
                         context->model->module().device);
  });
}

ingot_status ingot_context_set_stream(ingot_context* context, void* stream) {
  return with_lock(context, [&](Context& locked) { locked.set_stream(stream); });
}

ingot_status ingot_context_run(ingot_context* context, const ingot_tensor* inputs,
                               size_t input_count, const ingot_tensor* out, size_t out_count) {
  return with_lock(context, [&](Context& locked) {
    context->has_outputs = false;
    fill_views(context->inputs, "input", inputs, input_count);
    fill_views(context->out, "output", out, out_count);
    hold_outputs_fed_back(*context);
    locked.run(context->inputs, context->out);
    context->has_outputs = true;
  });
}

ingot_status ingot_context_output(ingot_context* context, const char* name, ingot_tensor* output) {
  return with_lock(context, [&](const Context& locked) {
    if (!context->has_outputs) throw InvalidArgument("there are no outputs until a run succeeds");
    give(locked.output_named(not_null(name, "the name")).tensor, output);
  });
}

ingot_status ingot_context_get_state(ingot_context* context, const char* name,
                                     ingot_tensor* state) {
  return with_lock(context,
                   [&](Context& locked) { give(locked.state(not_null(name, "the name")), state); });
}

ingot_status ingot_context_set_state(ingot_context* context, const ingot_tensor* state) {
  return with_lock(context, [&](Context& locked) {
    locked.set_state(checked_view("state", *not_null(state, "the state")));
  });
}

ingot_status ingot_context_reset_state(ingot_context* context) {
  return with_lock(context, [](Context& locked) { locked.reset_state(); });
}

ingot::flow::Stage ingot::flow::model(const ingot_model* compiled) {
  if (compiled == nullptr) throw misuse("the model is null");
  return model_stage(compiled->model);
}
