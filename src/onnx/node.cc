#include "onnx/node.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "onnx/import.h"
#include "onnx/scope.h"
#include "onnx/tensor_data.h"

namespace ingot::importer {
namespace {

// Null if the node lacks the attribute.
template <class T>
const T* attribute(const NodeDef& def, std::string_view name) {
  const AttributeDef* found = find_attribute(def.attributes, name);
  if (found == nullptr) return nullptr;
  const T* value = std::get_if<T>(&found->value);
  if (value == nullptr) throw InvalidModel("the attribute {:?} has the wrong type", name);
  return value;
}

template <class T>
const T& required(const NodeDef& def, std::string_view name) {
  const T* value = attribute<T>(def, name);
  if (value == nullptr) throw InvalidModel("the attribute {:?} is missing", name);
  return *value;
}

template <class T>
T attribute_or(const NodeDef& def, std::string_view name, T fallback) {
  const T* value = attribute<T>(def, name);
  if (value != nullptr) return *value;
  return fallback;
}

template <class T>
T only(const std::vector<T>& elements, int64_t index) {
  if (elements.size() != 1) {
    throw InvalidModel("input {} must have one element, but has {}", index, elements.size());
  }
  return elements[0];
}

}  // namespace

OnnxNode::OnnxNode(const NodeDef& def, Scope& scope) : def_(&def), scope_(&scope) {}

Builder& OnnxNode::builder() const { return scope_->builder(); }
SymbolTable& OnnxNode::symbols() const { return scope_->region().symbols(); }
std::string_view OnnxNode::op_type() const { return def_->op_type; }
int64_t OnnxNode::opset() const { return scope_->opset(def_->domain); }
int64_t OnnxNode::input_count() const { return std::ssize(def_->inputs); }
int64_t OnnxNode::output_count() const { return std::ssize(def_->outputs); }

bool OnnxNode::has_input(int64_t index) const {
  return index < input_count() && scope_->has(def_->inputs[index]);
}

bool OnnxNode::has_output(int64_t index) const {
  return index < output_count() && !def_->outputs[index].empty();
}

const Item& OnnxNode::item(int64_t index) const {
  if (!has_input(index)) throw InvalidModel("input {} is missing", index);
  return (*scope_)[def_->inputs[index]];
}

ValueId OnnxNode::moved_input(int64_t index) const { return tensor_of(item(index)); }
DType OnnxNode::dtype(int64_t index) const { return item(index).dtype; }
const Shape& OnnxNode::shape(int64_t index) const { return builder().shape(moved_input(index)); }

ValueId OnnxNode::input(int64_t index) const {
  return scope_->region().widened(moved_input(index));
}

ValueId OnnxNode::exact_input(int64_t index) const {
  return builder().cast(moved_input(index), dtype(index));
}

std::optional<ValueId> OnnxNode::optional_input(int64_t index) const {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

Values OnnxNode::inputs() const {
  Values values{input(0)};
  for (int64_t i = 1; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

const Tensor* OnnxNode::known(int64_t index) const {
  if (!has_input(index)) return nullptr;
  const ValueId value = input(index);
  const TensorType& type = builder().type(value);
  const bool is_empty = is_constant(type.shape) && element_count(type.shape) == 0;
  return builder().graph().constant(
      is_empty ? builder().constant(Tensor(type.dtype, to_ints(type.shape))) : value);
}

const Tensor& OnnxNode::constant(int64_t index) const {
  if (const Tensor* tensor = known(index)) return *tensor;
  const auto names = scope_->region().deciding_inputs(input(index));
  if (!names || names->empty()) {
    throw Unsupported("input {} ({:?}) must be known when compiling, but is computed from {}",
                      index, def_->inputs[index], names ? "sizes that are not fixed" : "data");
  }
  throw NeedsInputs(fmt::format("compiling needs the value of the input {}", *names),
                    NeedsInputs::Kind::Values, *names);
}

Ints OnnxNode::constant_ints(int64_t index) const {
  const Tensor& tensor = constant(index);
  Ints values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.as_int(i);
  return values;
}

std::vector<double> OnnxNode::constant_floats(int64_t index) const {
  const Tensor& tensor = constant(index);
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.as_double(i);
  return values;
}

int64_t OnnxNode::constant_int(int64_t index) const { return only(constant_ints(index), index); }

double OnnxNode::constant_float(int64_t index) const { return only(constant_floats(index), index); }

Shape OnnxNode::dims(int64_t index, Interval range) const {
  if (!is_constant(shape(index))) return to_shape(constant_ints(index));
  return scope_->region().sizes(input(index), range);
}

Dim OnnxNode::dim(int64_t index, Interval range) const {
  if (is_constant(shape(index))) return only(dims(index, range), index);
  return scope_->region().sizes(builder().reshape(input(index), {}), range)[0];
}

bool OnnxNode::has(std::string_view name) const {
  return find_attribute(def_->attributes, name) != nullptr;
}

int64_t OnnxNode::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback ? attribute_or(*def_, name, *fallback) : required<int64_t>(*def_, name);
}

bool OnnxNode::flag(std::string_view name, bool fallback) const {
  return integer(name, static_cast<int64_t>(fallback)) != 0;
}

float OnnxNode::real(std::string_view name, std::optional<float> fallback) const {
  return fallback ? attribute_or(*def_, name, *fallback) : required<float>(*def_, name);
}

std::string OnnxNode::text(std::string_view name, std::optional<std::string_view> fallback) const {
  return fallback ? attribute_or(*def_, name, std::string(*fallback))
                  : required<std::string>(*def_, name);
}

size_t OnnxNode::choice(std::string_view name,
                        std::initializer_list<std::string_view> choices) const {
  const std::string chosen = text(name, *choices.begin());
  const auto* found = std::ranges::find(choices, chosen);
  if (found == choices.end()) {
    throw InvalidModel("the attribute {:?} is {:?}, not one of {}", name, chosen,
                       fmt::join(choices.begin(), choices.end(), ", "));
  }
  return found - choices.begin();
}

DType OnnxNode::element_type(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  const std::optional<DType> dtype = dtype_numbered(integer(name));
  if (!dtype) throw Unsupported("{} tensors are not supported", onnx_type_name(integer(name)));
  return *dtype;
}

int64_t OnnxNode::axis(std::string_view name, int64_t rank, std::optional<int64_t> fallback) const {
  return resolve_axis(integer(name, fallback), rank);
}

const Tensor& OnnxNode::tensor(std::string_view name) const {
  return required<Tensor>(*def_, name);
}

const GraphDef& OnnxNode::graph(std::string_view name) const {
  return *required<std::shared_ptr<const GraphDef>>(*def_, name);
}

const TypeDef& OnnxNode::type(std::string_view name) const {
  return required<TypeDef>(*def_, name);
}

Ints OnnxNode::integers(std::string_view name, Ints fallback) const {
  return attribute_or(*def_, name, std::move(fallback));
}

std::vector<float> OnnxNode::reals(std::string_view name, std::vector<float> fallback) const {
  return attribute_or(*def_, name, std::move(fallback));
}

std::vector<std::string> OnnxNode::texts(std::string_view name) const {
  return attribute_or(*def_, name, std::vector<std::string>());
}

std::optional<Ints> OnnxNode::integers_or_input(std::string_view name, int64_t index) const {
  if (has(name)) return integers(name);
  return has_input(index) ? std::optional(constant_ints(index)) : std::nullopt;
}

void OnnxNode::require_rank(int64_t index, int64_t least, int64_t most) const {
  if (rank(index) >= least && rank(index) <= most) return;
  const bool is_low = rank(index) < least;
  throw InvalidModel("input {} must have a rank of at {} {}, but has the shape {}", index,
                     is_low ? "least" : "most", is_low ? least : most, to_string(shape(index)));
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw InvalidModel("axis {} is out of range for rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Ints resolve_axes(Ints axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (seen[axis]) throw InvalidModel("axis {} is listed twice", axis);
    seen[axis] = true;
  }
  return axes;
}

}  // namespace ingot::importer
