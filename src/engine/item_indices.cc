#include "engine/item_indices.h"

#include <algorithm>

#include "graph/ops/indexing.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/sources.h"
#include "graph/ops/views.h"

namespace ingot {

bool ItemIndices::follow(const Node& node) {
  const auto is_numbered = [&](ValueId value) { return depends_on_numbering(value); };
  if (node.outputs.size() == 1 && graph_->type(node.outputs[0]).dtype == DType::I64) {
    try {
      if (Forms forms = result_of(node); !forms.empty()) {
        forms_[node.outputs[0]] = std::move(forms);
        return true;
      }
    } catch (const Error&) {
      return std::ranges::none_of(node.inputs, is_numbered);  // a bound overflowed
    }
  }
  return std::ranges::none_of(node.inputs, is_numbered) || picks_own_item(node);
}

bool ItemIndices::depends_on_numbering(ValueId value) const {
  return std::ranges::any_of(forms_of(value), [](const Form& form) { return form.stride != 0; });
}

ItemIndices::Forms ItemIndices::forms_of(ValueId value) const {
  const auto found = forms_.find(value);
  return found != forms_.end() ? found->second : Forms();
}

std::optional<ItemIndices::Form> ItemIndices::form_of(ValueId value) const {
  const Forms forms = forms_of(value);
  return forms.size() == 1 ? std::optional(forms[0]) : std::nullopt;
}

ItemIndices::Forms ItemIndices::result_of(const Node& node) const {
  const Op& op = node.op;
  if (const auto* iota = op.as<Iota>()) {
    return {iota->length == batch_ ? Form{1, 0, 0} : Form{0, 0, iota->length - 1}};
  }
  if (const auto* dims = op.as<Dims>(); dims != nullptr && dims->elements.size() == 1) {
    return {{0, dims->elements[0], dims->elements[0]}};
  }
  if (const auto* constant = op.as<Constant>();
      constant != nullptr && constant->value.size() != 0) {
    const auto [least, most] = std::ranges::minmax(constant->value.values<int64_t>());
    return {{0, least, most}};
  }
  if (op.as<Reshape>() != nullptr || op.as<Expand>() != nullptr || op.as<Transpose>() != nullptr) {
    return form_of(node.inputs[0]) ? forms_of(node.inputs[0]) : Forms();
  }
  if (const auto* concat = op.as<Concat>()) {
    Forms columns;
    for (const ValueId input : node.inputs) {
      const TensorType& type = graph_->type(input);
      if (concat->axis != type.rank() - 1 || type.dim(-1) != 1 || !form_of(input)) return {};
      columns.push_back(*form_of(input));
    }
    return columns;
  }
  if (op.as<Map>() != nullptr) return of_program(node);
  return op.as<FlatIndex>() != nullptr ? of_coordinates(node) : Forms();
}

ItemIndices::Forms ItemIndices::of_program(const Node& node) const {
  Forms registers;
  for (const ValueId input : node.inputs) {
    if (!form_of(input)) return {};
    registers.push_back(*form_of(input));
  }
  const auto is_factor = [](const Form& form) {
    return form.stride == 0 && form.least == form.most && always_at_most(0, form.least);
  };
  const Program& program = node.op.as<Map>()->program;
  for (const Instruction& instruction : program.code) {
    Form a = registers[instruction.args.front()];
    Form b = registers[instruction.args.back()];
    if (is_factor(a)) std::swap(a, b);
    if (instruction.fn == Fn::Add) {
      registers.push_back({a.stride + b.stride, a.least + b.least, a.most + b.most});
    } else if (instruction.fn == Fn::Mul && is_factor(b)) {
      registers.push_back({a.stride * b.least, a.least * b.least, a.most * b.least});
    } else {
      return {};
    }
  }
  return {registers[program.result()]};
}

ItemIndices::Forms ItemIndices::of_coordinates(const Node& node) const {
  const Shape& extents = node.op.as<FlatIndex>()->extents;
  const Forms columns = forms_of(node.inputs[0]);
  if (columns.empty() || columns.size() != extents.size() || extents[0] != batch_ ||
      columns[0].stride != 1 || columns[0].least != 0 || columns[0].most != 0 ||
      std::ranges::count(columns, Dim(0), &Form::stride) != std::ssize(columns) - 1) {
    return {};
  }
  // The primitive itself holds the other coordinates within their extents.
  const Dim stride = element_count(std::span(extents).subspan(1));
  return {{stride, 0, stride - 1}};
}

bool ItemIndices::picks_own_item(const Node& node) const {
  const auto* gather = node.op.as<Gather>();
  if (gather == nullptr || depends_on_numbering(node.inputs[0])) return false;
  const std::optional<Form> index = form_of(node.inputs[1]);
  return index && graph_->type(node.inputs[0]).dim(gather->axis) == batch_ * index->stride &&
         always_at_most(0, index->least) && always_at_most(index->most + 1, index->stride);
}

}  // namespace ingot
