// The graph builder and custom rewrites for C++20: a header-only wrapper over <ingot/plugin.h>.
// A mistake throws ingot::Error from the call that makes it.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <source_location>
#include <string_view>
#include <vector>

#include "ingot/ingot.hpp"
#include "ingot/plugin.h"

namespace ingot::inline v1 {

using Where = std::source_location;

inline void check(ingot_problem problem) {
  if (problem != nullptr) throw Error(INGOT_INVALID_MODEL, problem);
}

// A number, or a formula over the dims of one graph.
struct Size {
  Size(std::integral auto size) : extent{static_cast<int64_t>(size), nullptr} {}
  Size(ingot_extent given) : extent(given) {}

  std::optional<int64_t> known() const {
    return extent.formula == nullptr ? std::optional(extent.size) : std::nullopt;
  }

  friend Size operator+(Size a, Size b) { return ingot_combine(a.extent, '+', b.extent); }
  friend Size operator-(Size a, Size b) { return ingot_combine(a.extent, '-', b.extent); }
  friend Size operator*(Size a, Size b) { return ingot_combine(a.extent, '*', b.extent); }
  friend Size operator/(Size a, Size b) { return ingot_combine(a.extent, '/', b.extent); }
  // Whether they are known to be equal.
  friend bool operator==(Size a, Size b) {
    return a.extent.formula == b.extent.formula && a.extent.size == b.extent.size;
  }

  ingot_extent extent;
};
using Shape = std::vector<Size>;

// Such as {"axis", 1}, {"alpha", 0.1}, {"mode", "reflect"} or {"pads", {1, 1, 1, 1}}. It refers to
// its arguments, so write it within the call that takes it.
class Attribute {
 public:
  Attribute(const char* name, std::integral auto value)
      : raw_{.name = name, .count = 1}, integer_(value) {}
  Attribute(const char* name, std::floating_point auto value)
      : raw_{.name = name, .count = 1}, real_(static_cast<float>(value)) {}
  Attribute(const char* name, const char* text) : raw_{.name = name, .count = 1}, text_(text) {}
  Attribute(const char* name, std::initializer_list<int64_t> list)
      : Attribute(name, std::span(list.begin(), list.size())) {}
  Attribute(const char* name, std::span<const int64_t> list)
      : raw_{.name = name, .integers = list.data(), .count = list.size(), .is_list = 1} {
    if (list.empty()) integer_ = 0;
  }
  Attribute(const char* name, std::span<const float> list)
      : raw_{.name = name, .reals = list.data(), .count = list.size(), .is_list = 1} {
    if (list.empty()) real_ = 0;
  }
  Attribute(const char* name, const ingot_tensor& tensor)
      : raw_{.name = name, .tensor = &tensor, .count = 1} {}
  Attribute(const ingot_attribute& raw) : raw_(raw) {}

  ingot_attribute get() const {
    ingot_attribute raw = raw_;
    if (integer_) raw.integers = &*integer_;
    if (real_) raw.reals = &*real_;
    if (text_ != nullptr) raw.texts = &text_;
    return raw;
  }

 private:
  ingot_attribute raw_;
  std::optional<int64_t> integer_;
  std::optional<float> real_;
  const char* text_ = nullptr;
};
using Attributes = std::initializer_list<Attribute>;

// A tensor in a graph. One that is default-constructed leaves out an optional input.
class Value {
 public:
  Value() = default;
  Value(ingot_graph* graph, ingot_value id) : graph_(graph), id_(id) {}

  ingot_dtype dtype() const { return info().type.dtype; }
  Shape shape() const { return {info().type.shape, info().type.shape + info().type.rank}; }

  // What makes it: ingot_value_info explains each.
  std::string_view op() const { return info().op; }
  std::span<const double> fields() const { return {info().fields, info().field_count}; }
  size_t input_count() const { return info().input_count; }
  Value input(size_t index) const {
    if (index >= input_count()) check("there is no such input");
    return {graph_, info().inputs[index]};
  }
  bool is_private() const { return info().is_private != 0; }

  // Its elements. Empty unless it is a constant of T.
  template <class T>
  std::span<const T> elements() const {
    if (info().constant == nullptr || dtype() != dtype_of<T>()) return {};
    size_t count = 1;
    for (const Size size : shape()) count *= size.extent.size;
    return {static_cast<const T*>(info().constant), count};
  }

  bool operator==(const Value&) const = default;
  ingot_graph* graph() const { return graph_; }
  ingot_value id() const { return id_; }

 private:
  const ingot_value_info& info() const {
    if (graph_ == nullptr) check("the value is empty");
    const ingot_value_info* found = nullptr;
    check(graph_->describe(graph_, id_, &found));
    return *found;
  }

  ingot_graph* graph_ = nullptr;
  ingot_value id_ = INGOT_NO_VALUE;
};

// Adds to a graph that it does not own.
class Builder {
 public:
  explicit Builder(ingot_graph* graph) : graph_(graph) {}

  // Copies `values`, which is any contiguous range of numbers.
  template <class Values>
  Value constant(const Values& values, const std::vector<int64_t>& dims) const {
    const ingot_tensor given = tensor("", values, dims);
    return make(graph_->constant, &given);
  }

  // A list of int64, such as Reshape takes.
  Value sizes(const Shape& shape) const {
    std::vector<ingot_extent> extents;
    for (const Size size : shape) extents.push_back(size.extent);
    return make(graph_->sizes, extents.data(), extents.size());
  }

  // An operator of ONNX's newest opset, or a custom one. The node is named after the caller's line.
  Value op(const char* name, const std::vector<Value>& inputs, Attributes attributes = {},
           Where where = Where::current()) const {
    return op(name, 1, inputs, attributes, where)[0];
  }

  std::vector<Value> op(const char* name, size_t outputs, const std::vector<Value>& inputs,
                        Attributes attributes = {}, Where where = Where::current()) const {
    std::vector<ingot_value> ids;
    ids.reserve(inputs.size());
    for (const Value& input : inputs) ids.push_back(id_of(input));
    std::vector<ingot_attribute> items;
    for (const Attribute& attribute : attributes) items.push_back(attribute.get());
    const std::string_view file = where.file_name();
    const std::string line =
        std::string(file.substr(file.rfind('/') + 1)) + ":" + std::to_string(where.line());
    const ingot_node node{
        name, line.c_str(), ids.data(), ids.size(), {items.data(), items.size()}, outputs};
    std::vector<ingot_value> made(outputs);
    check(graph_->add(graph_, &node, made.data()));
    std::vector<Value> results;
    results.reserve(outputs);
    for (const ingot_value id : made) results.emplace_back(graph_, id);
    return results;
  }

  ingot_value id_of(const Value& value) const {
    if (value != Value() && value.graph() != graph_) check("a value belongs to another graph");
    return value.id();
  }
  ingot_graph* get() const { return graph_; }

 protected:
  template <class Function, class... Args>
  Value make(Function function, Args... args) const {
    ingot_value id = INGOT_NO_VALUE;
    check(function(graph_, args..., &id));
    return {graph_, id};
  }

 private:
  ingot_graph* graph_;
};

// Either side of an arithmetic operator. A number takes the dtype of the other side.
class Operand {
 public:
  Operand(Value value, Where where = Where::current()) : value_(value), where_(where) {}
  Operand(std::integral auto number) : integer_(number) {}
  Operand(std::floating_point auto number) : real_(number) {}

  static Value apply(const char* op, const Operand& a, const Operand& b) {
    const Operand& tensor = a.value_ != Value() ? a : b;
    return Builder(tensor.value_.graph())
        .op(op, {a.beside(tensor.value_), b.beside(tensor.value_)}, {}, tensor.where_);
  }

 private:
  Value beside(const Value& other) const {
    if (!integer_ && !real_) return value_;
    const ingot_dtype dtype = other.dtype();
    if (real_ && dtype >= INGOT_INT8 && dtype <= INGOT_BOOL) {
      check("a tensor of integers cannot meet a floating-point number");
    }
    const Builder b(other.graph());
    const Value number =
        real_ ? b.constant(std::span(&*real_, 1), {}) : b.constant(std::span(&*integer_, 1), {});
    return b.op("CastLike", {number, other});
  }

  Value value_;
  std::optional<int64_t> integer_;
  std::optional<double> real_;
  Where where_;
};

inline Value operator+(const Operand& a, const Operand& b) { return Operand::apply("Add", a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return Operand::apply("Sub", a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return Operand::apply("Mul", a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return Operand::apply("Div", a, b); }
inline Value operator-(const Operand& a) { return Operand::apply("Mul", a, -1); }

// A model that is built by hand. It takes the full library. Its sizes and values end with it.
class Graph : public Builder {
 public:
  explicit Graph(std::span<const ingot_option> options = {})
      : Builder(create(options)), owner_(get()) {}

  // A size that an input will set.
  Size dim(const char* name, int64_t least = 0, int64_t most = INGOT_UNKNOWN) {
    ingot_extent made{};
    check(get()->dim(get(), name, least, most, &made));
    return made;
  }

  Value input(const char* name, ingot_dtype dtype, const Shape& shape) {
    ingot_type type{dtype, static_cast<int32_t>(shape.size()), {}, 0};
    for (size_t i = 0; i < shape.size() && i < INGOT_MAX_RANK; ++i) type.shape[i] = shape[i].extent;
    return make(get()->input, name, &type);
  }

  void output(const char* name, const Value& value) {
    check(get()->output(get(), name, id_of(value)));
  }

  Model compile(int threads = 0) const {
    ingot_model* model = nullptr;
    check(ingot_graph_compile(get(), threads, &model));
    return Model(model);
  }

 private:
  static ingot_graph* create(std::span<const ingot_option> options) {
    ingot_graph* graph = nullptr;
    check(ingot_graph_create(options.data(), options.size(), &graph));
    return graph;
  }

  std::unique_ptr<ingot_graph, Free<ingot_graph_free>> owner_;
};

// Looks back from a value, and gives none or another to take its place.
using Rule = std::optional<Value>(const Builder& builder, Value value);

// An entry for a plug-in's list of rewrites.
template <Rule* kRule>
constexpr ingot_rewrite rewrite(const char* name, const char* summary) {
  const auto apply = [](ingot_graph* graph, ingot_value id, ingot_value* made) -> ingot_problem {
    thread_local std::string problem;
    try {
      const Builder builder(graph);
      *made = builder.id_of(kRule(builder, {graph, id}).value_or(Value()));
      return nullptr;
    } catch (const std::exception& error) {
      return (problem = error.what()).c_str();
    }
  };
  return {name, summary, apply};
}

}  // namespace ingot::inline v1
