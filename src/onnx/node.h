// What the import function of one operator sees.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace ingot::importer {

struct GraphDef;
struct Item;
struct NodeDef;
struct TypeDef;
class Scope;

inline constexpr Interval kAnySize{0, kUnbounded};
inline constexpr Interval kAnyInteger{-kUnbounded, kUnbounded};
// Past any size that fits in memory: exporters write such numbers for "to the end".
inline constexpr int64_t kFar = int64_t{1} << 48;

// Whatever is missing or of the wrong kind throws InvalidModel; the importer adds the node's name.
//
// Half types compute in F32: `input` widens them, and an F32 result counts as a half again if the
// node's first float input is one. It is rounded only where it leaves the model.
class OnnxNode {
 public:
  OnnxNode(const NodeDef& def, Scope& scope);

  const NodeDef& def() const { return *def_; }
  Scope& scope() const { return *scope_; }
  Builder& builder() const;
  SymbolTable& symbols() const;
  std::string_view op_type() const;
  // The version of the node's domain that the model imports.
  int64_t opset() const;

  // Counts include optional inputs and outputs that are left out in the middle.
  int64_t input_count() const;
  int64_t output_count() const;
  bool has_input(int64_t index) const;
  bool has_output(int64_t index) const;

  // F16 and BF16 arrive as F32.
  ValueId input(int64_t index) const;
  std::optional<ValueId> optional_input(int64_t index) const;
  Values inputs() const;
  // A half as whichever of its own dtype and F32 it happens to have, for operators that only move.
  ValueId moved_input(int64_t index) const;
  // In the dtype that ONNX gives it, for operators that look at bits.
  ValueId exact_input(int64_t index) const;
  // The dtype that ONNX gives it.
  DType dtype(int64_t index) const;
  const Shape& shape(int64_t index) const;
  int64_t rank(int64_t index) const { return std::ssize(shape(index)); }
  void require_rank(int64_t index, int64_t least, int64_t most = kMaxRank) const;
  // A tensor, a sequence or an optional.
  const Item& item(int64_t index) const;

  // Null unless the input's value is known now.
  const Tensor* known(int64_t index) const;
  // For inputs that must be known now. If the value depends only on inputs of the model, the model
  // gets compiled for their values (see NeedsInputs); otherwise this throws Unsupported.
  const Tensor& constant(int64_t index) const;
  Ints constant_ints(int64_t index) const;
  std::vector<double> constant_floats(int64_t index) const;
  // Of an input with one element.
  int64_t constant_int(int64_t index) const;
  double constant_float(int64_t index) const;
  // The elements of an integer input as expressions; any that only a run can tell become symbols,
  // which the run holds to `range`. Prefer this to `constant_ints` wherever a Dim will do.
  Shape dims(int64_t index, Interval range = kAnyInteger) const;
  // Of an input with one element.
  Dim dim(int64_t index, Interval range = kAnyInteger) const;

  // Attributes. One with no fallback is required.
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  float real(std::string_view name, std::optional<float> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  // The position of the attribute's text among `choices`, or 0 if it is absent.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  // An attribute that holds one of ONNX's numbers for a dtype.
  DType element_type(std::string_view name, std::optional<DType> fallback = {}) const;
  // Counted from the front, and checked against `rank`.
  int64_t axis(std::string_view name, int64_t rank, std::optional<int64_t> fallback = {}) const;
  const Tensor& tensor(std::string_view name) const;
  const GraphDef& graph(std::string_view name) const;
  const TypeDef& type(std::string_view name) const;
  // Lists give the fallback if they are absent.
  Ints integers(std::string_view name, Ints fallback = {}) const;
  std::vector<float> reals(std::string_view name, std::vector<float> fallback = {}) const;
  std::vector<std::string> texts(std::string_view name) const;
  // A list that was an attribute in early opsets and is a constant input now. None if it is
  // neither.
  std::optional<Ints> integers_or_input(std::string_view name, int64_t index) const;

  // Says that F32 results are F32 whatever the inputs are, as for an operator with a `dtype`.
  void results_are_exact() { exact_results_ = true; }
  bool has_exact_results() const { return exact_results_; }

 private:
  const NodeDef* def_;
  Scope* scope_;
  bool exact_results_ = false;
};

// Counts a negative axis from the end. Throws InvalidModel if it is out of range.
int64_t resolve_axis(int64_t axis, int64_t rank);
// The same for each, in their order, and none may repeat.
Ints resolve_axes(Ints axes, int64_t rank);

}  // namespace ingot::importer
