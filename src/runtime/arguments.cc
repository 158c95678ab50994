#include "runtime/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "core/checked.h"

namespace ingot {
namespace {

using Kind = BrokenAssumption::Kind;

bool holds(const TensorView& tensor, const Tensor& value) {
  return std::ranges::equal(tensor.dims, value.dims()) &&
         (value.size() == 0 || std::memcmp(tensor.data, value.data(), value.nbytes()) == 0);
}

}  // namespace

TensorView view_of(std::string_view name, const Tensor& tensor, Device device) {
  return {name, tensor.dtype(), tensor.dims(), tensor.data(), device};
}

void require_on_host(std::string_view role, const TensorView& tensor) {
  if (tensor.device == Device::Cpu) return;
  throw InvalidArgument("{} {:?} is read by the host: expected it on the cpu, got it on {}", role,
                        tensor.name, tensor.device);
}

std::span<const std::byte> checked_bytes(std::string_view role, const TensorView& tensor) {
  const int64_t element = size_of(tensor.dtype);
  try {
    const int64_t bytes = checked_mul(checked_product(tensor.dims), element);
    if (tensor.data == nullptr && bytes != 0) {
      throw InvalidArgument("expected {} bytes of data, got a null pointer", bytes);
    }
    if (reinterpret_cast<uintptr_t>(tensor.data) % element != 0 && bytes != 0) {
      throw InvalidArgument("expected data aligned to {} bytes, got the address {}", element,
                            tensor.data);
    }
    return {static_cast<const std::byte*>(tensor.data), static_cast<size_t>(bytes)};
  } catch (Error& error) {
    error.add_context(
        fmt::format("{} {:?} of shape {}", role, tensor.name, to_string(tensor.dims)));
    throw;
  }
}

std::string_view BrokenAssumption::remedy() const {
  switch (kind) {
    case Kind::EqualDimNames: return "--independent-dims";
    case Kind::Initializer: return "--overridable NAME";
    case Kind::Rank:
    case Kind::Size: return "--shape NAME=...";
    case Kind::Value: break;
  }
  return "--value NAME=FILE.npy";
}

Arguments::Arguments(const Module& module)
    : module_(&module),
      is_state_(module.inputs.size()),
      is_given_(module.inputs.size()),
      refs_(module.inputs.size()),
      symbols_(module.symbols.size(), -1),
      setters_(module.symbols.size()) {
  for (size_t i = 0; i < module.inputs.size(); ++i) indices_.emplace(module.inputs[i].name, i);
  for (const StateLink& link : module.states) is_state_[index_of(link.input)] = true;
  for (const Dim& flag : module.size_conditions) size_slots_.push_back(size_program_.add(flag));
}

void Arguments::clear() {
  std::fill(is_given_.begin(), is_given_.end(), false);
  std::ranges::fill(symbols_, -1);
}

std::optional<size_t> Arguments::find(std::string_view name) const {
  const auto found = indices_.find(name);
  return found != indices_.end() ? std::optional(found->second) : std::nullopt;
}

size_t Arguments::index_of(std::string_view name) const {
  if (const std::optional<size_t> index = find(name)) return *index;
  throw InvalidArgument("the model has no input {:?}: its inputs are {}", name,
                        quoted_names(module_->inputs));
}

std::optional<BrokenAssumption> Arguments::add_input(const TensorView& tensor) {
  const std::optional<size_t> found = find(tensor.name);
  if (!found && std::ranges::contains(module_->frozen_inputs, tensor.name, &Port::name)) {
    return BrokenAssumption{
        Kind::Initializer,
        fmt::format("input {:?} has an initializer, and was compiled as a constant", tensor.name)};
  }
  const size_t index = found ? *found : index_of(tensor.name);
  if (module_->inputs[index].binding == Port::Binding::Weight) {
    throw InvalidArgument("{:?} is a weight: bind it to the model instead", tensor.name);
  }
  if (is_state_[index]) {
    throw InvalidArgument("{:?} is a state: set it in the context instead", tensor.name);
  }
  return add("input", index, tensor);
}

std::optional<BrokenAssumption> Arguments::add(std::string_view role, const TensorView& tensor) {
  return add(role, index_of(tensor.name), tensor);
}

std::optional<BrokenAssumption> Arguments::add(std::string_view role, size_t index,
                                               const TensorView& tensor) {
  const Port& port = module_->inputs[index];
  if (is_given_[index]) throw InvalidArgument("{} {:?} is given twice", role, port.name);
  if (tensor.dtype != port.dtype) {
    throw InvalidArgument("{} {:?}: expected {}, got {}", role, port.name, port.dtype,
                          tensor.dtype);
  }
  refs_[index] = {checked_bytes(role, tensor).data(), tensor.dims, tensor.device};
  is_given_[index] = true;
  if (port.binding == Port::Binding::Fixed) require_on_host(role, tensor);
  if (port.binding == Port::Binding::Fixed && !holds(tensor, port.value)) {
    return BrokenAssumption{
        Kind::Value, fmt::format("{} {:?} differs from the value compiled in", role, port.name)};
  }
  return match_dims(role, index, tensor.dims);
}

size_t Arguments::add_dims(std::string_view name, std::span<const int64_t> dims) {
  const size_t index = index_of(name);
  if (const auto broken = match_dims("input", index, dims)) {
    throw InvalidArgument("{}", broken->problem);
  }
  return index;
}

std::optional<BrokenAssumption> Arguments::match_dims(std::string_view role, size_t index,
                                                      std::span<const int64_t> dims) {
  const Port& port = module_->inputs[index];
  const Shape& shape = module_->graph.type(module_->graph.inputs[index]).shape;
  const auto problem = [&](std::string_view detail) {
    return fmt::format("{} {:?}: expected shape {}, got {}: {}", role, port.name, to_string(shape),
                       to_string(dims), detail);
  };
  if (dims.size() != shape.size()) {
    std::string text = problem(fmt::format("the rank is {}, not {}", dims.size(), shape.size()));
    if (!port.has_declared_shape) return BrokenAssumption{Kind::Rank, std::move(text)};
    throw InvalidArgument("{}", text);
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t size = dims[axis];
    if (shape[axis].is_constant()) {
      if (size == shape[axis].constant_term()) continue;
      throw InvalidArgument("{}",
                            problem(fmt::format("axis {} is {}, not {}", axis, size, shape[axis])));
    }
    const Symbol& symbol = *shape[axis].as_symbol();
    if (size < 0 || !symbol.range.contains(size)) {
      throw InvalidArgument("{}", problem(fmt::format("{} is {}, outside its range {}", symbol.name,
                                                      size, symbol.range)));
    }
    int64_t& value = symbols_[symbol.id];
    if (value < 0) {
      value = size;
      setters_[symbol.id] = index;
    } else if (value != size) {
      std::string text = problem(fmt::format("{} is {} here and {} in {:?}", symbol.name, size,
                                             value, module_->inputs[setters_[symbol.id]].name));
      if (module_->shares_dim_names) return BrokenAssumption{Kind::EqualDimNames, std::move(text)};
      throw InvalidArgument("{}", text);
    }
  }
  return std::nullopt;
}

std::optional<BrokenAssumption> Arguments::finish() {
  for (size_t index = 0; index < refs_.size(); ++index) {
    if (is_given_[index]) continue;
    const Port& port = module_->inputs[index];
    if (port.binding == Port::Binding::Weight) {
      throw InvalidArgument("weight {:?} is not bound", port.name);
    }
    if (port.binding != Port::Binding::Default) {
      std::string text = fmt::format("input {:?} is missing: the model's inputs are {}", port.name,
                                     quoted_names(module_->inputs));
      // A fixed input may stand for an initializer that another compilation keeps.
      if (port.binding == Port::Binding::Fixed) return BrokenAssumption{Kind::Value, text};
      throw InvalidArgument("{}", text);
    }
    if (auto broken = add("input", index, view_of(port.name, port.value))) return broken;
  }
  size_program_.evaluate(symbols_, 0, size_program_.size());
  for (size_t i = 0; i < size_slots_.size(); ++i) {
    if (size_program_[size_slots_[i]] != 0) continue;
    std::set<std::string> sizes;
    module_->size_conditions[i].for_each_symbol([&](const Symbol& symbol) {
      sizes.insert(fmt::format("{} is {}", symbol.name, symbols_[symbol.id]));
    });
    return BrokenAssumption{
        Kind::Size,
        fmt::format("{}, but the model was compiled for other sizes", fmt::join(sizes, " and "))};
  }
  return std::nullopt;
}

void Arguments::least_dims(size_t index, Ints& dims) const {
  dims.clear();
  for (const Dim& dim : module_->graph.type(module_->graph.inputs[index]).shape) {
    const Symbol* symbol = dim.as_symbol();
    dims.push_back(symbol == nullptr
                       ? dim.value()
                       : std::max({symbols_[symbol->id], symbol->range.lo, int64_t{0}}));
  }
}

std::string quoted_names(std::span<const Port> ports) {
  constexpr size_t kMostNames = 20;
  std::string text;
  for (const Port& port : ports.first(std::min(ports.size(), kMostNames))) {
    text += fmt::format("{}{:?}", text.empty() ? "" : ", ", port.name);
  }
  if (ports.size() > kMostNames) text += fmt::format(" and {} more", ports.size() - kMostNames);
  return text.empty() ? "none" : text;
}

std::string format_as(const Interval& range) {
  const auto end = [](int64_t at) {
    return at == kUnbounded || at == -kUnbounded ? std::string() : std::to_string(at);
  };
  return end(range.lo) + ".." + end(range.hi);
}

}  // namespace ingot
