// Inputs for commands that were given none.
#include <algorithm>
#include <random>

#include "cli/commands.h"

namespace ingot::cli {
namespace {

// Floats are random. Integers are 1, which is a valid index, token and mask in most models.
Tensor made_up(DType dtype, const Ints& dims) {
  Tensor tensor = Tensor::zeros(dtype, dims);
  if (is_storage_only(dtype)) return tensor;
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  visit_dtype(dtype, [&]<class T>() {
    for (T& value : tensor.mutable_values<T>()) {
      value = std::is_floating_point_v<T> ? convert<T>(uniform(random)) : T{1};
    }
  });
  return tensor;
}

}  // namespace

void make_up_the_rest(const Model& model, InputShapes shapes, NamedTensors& inputs) {
  const Module& module = model.module();
  const auto is_needed = [&](const TensorDesc& desc) {
    return !inputs.contains(desc.port.name) && desc.port.binding != Port::Binding::Default;
  };
  for (const auto& [name, tensor] : inputs) shapes.erase(name);
  const std::vector<TensorDesc> all = model.tensors().inputs;
  if (std::ranges::none_of(all, is_needed) && shapes.empty()) return;
  for (const Port& port : module.inputs) {
    if (inputs.contains(port.name)) shapes[port.name] = inputs[port.name].dims();
  }
  for (const TensorDesc& desc : model.memory(shapes).inputs) {
    if (!is_needed(desc)) continue;
    const Port& port = desc.port;
    const Shape& shape =
        module.graph.type(module.graph.inputs[port_index(module.inputs, port.name)]).shape;
    Ints dims;
    for (const DimDesc& dim : *desc.shape) {
      dims.push_back(dim.name.empty() ? dim.range.lo : shape[dims.size()].typical());
    }
    inputs[port.name] =
        port.binding == Port::Binding::Fixed ? port.value : made_up(port.dtype, dims);
  }
}

}  // namespace ingot::cli
