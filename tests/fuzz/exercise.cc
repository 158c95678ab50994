#include "exercise.h"

#include "fuzzer.h"
#include "runtime/context.h"
#include "runtime/control.h"

namespace ingot::fuzz {
namespace {

int iterations_left = 0;

void count_iteration() {
  if (--iterations_left < 0) throw RunError("the loop takes too long");
}

void require_small(const ByteSize& size) {
  if (size.nbytes.value_or(kUnbounded) > (1 << 20)) throw RunError("the run would take too long");
}

Tensor made_up(DType dtype, const Ints& dims, bool is_extreme) {
  ByteSize size{size_of(dtype)};
  for (const int64_t dim : dims) {
    require_small({dim});
    *size.nbytes *= dim;
    require_small(size);
  }
  Tensor tensor = Tensor::zeros(dtype, dims);
  if (is_storage_only(dtype)) return tensor;
  visit_dtype(dtype, [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const std::array<T, 5> ordinary{1, 0, static_cast<T>(2), 1, static_cast<T>(0.5)};
    const std::array<T, 5> extreme{Limits::max(), Limits::lowest(), Limits::quiet_NaN(),
                                   static_cast<T>(-1), Limits::infinity()};
    size_t next = 0;
    for (T& value : tensor.mutable_values<T>())
      value = (is_extreme ? extreme : ordinary)[next++ % 5];
  });
  return tensor;
}

// Each dim that is free has about that size.
void run(Model& model, Context& context, const MemoryReport& ports, int64_t size, bool is_extreme) {
  NamedTensors inputs;
  InputShapes shapes;
  for (const TensorDesc& desc : ports.inputs) {
    const Port& port = desc.port;
    if (port.binding == Port::Binding::Default) continue;
    Ints& dims = shapes[port.name] = {};
    for (const DimDesc& dim : desc.shape.value_or(std::vector<DimDesc>(2))) {
      dims.push_back(std::max({std::min(size, dim.range.hi), dim.range.lo, int64_t{0}}));
    }
    inputs[port.name] =
        port.binding == Port::Binding::Fixed ? port.value : made_up(port.dtype, dims, is_extreme);
  }
  if (!model.snapshot()->variants.empty()) {
    const MemoryReport report = model.memory(shapes);
    require_small({report.workspace.size.nbytes.value_or(0)});
    for (const TensorDesc& desc : report.outputs) require_small({desc.size.nbytes.value_or(0)});
  }
  std::vector<TensorView> views;
  for (const auto& [name, tensor] : inputs) views.push_back(view_of(name, tensor));
  iterations_left = 20;
  context.run(views);
  for (const Context::Output& output : context.outputs()) {
    const std::span<const std::byte> bytes = checked_bytes("output", output.tensor);
    require_readable(bytes.data(), bytes.size());
  }
}

}  // namespace

void exercise(Model& model) {
  set_interruption_check(count_iteration);
  const MemoryReport ports = model.tensors();
  NamedTensors weights;
  for (const TensorDesc& desc : ports.unbound_weights) {
    Ints dims;
    for (const DimDesc& dim : *desc.shape) dims.push_back(dim.range.lo);
    weights[desc.port.name] = made_up(desc.port.dtype, dims, false);
  }
  if (!weights.empty()) model.bind(weights, false);
  Context context(model);
  for (const auto& [size, is_extreme] : {std::pair(5, false), {2, true}, {0, false}}) {
    try {
      run(model, context, ports, size, is_extreme);
    } catch (const Error&) {
      continue;  // a context stays usable
    }
  }
}

}  // namespace ingot::fuzz
