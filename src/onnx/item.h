// What a name in an ONNX graph stands for: a tensor, a sequence or an optional.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/builder.h"

namespace ingot::importer {

constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

// The ranks of a packed item that has no one rank.
inline constexpr int64_t kNoTensors = -1;
inline constexpr int64_t kMixedRanks = -2;

// The IR has only tensors, so the other kinds are made of them.
struct Item {
  enum class Form : uint8_t {
    Tensor,  // one value
    List,    // a value for each tensor
    Packed,  // the elements and the shapes of any number of tensors, as Port::Part describes them
  };

  DType dtype = DType::F32;  // as ONNX has it; outside the packed form, a half may be held as F32
  Values values;
  Form form = Form::Tensor;
  bool is_sequence = false;        // if not, a list or a packed item is an optional tensor
  std::optional<ValueId> present;  // a Bool scalar, which only an optional has
  int64_t rank = kNoTensors;       // of each tensor in the packed form

  // All the values, `present` last.
  Values parts() const {
    Values all = values;
    if (present) all.push_back(*present);
    return all;
  }

  // The same item with `replace(part)` for each part, in order.
  template <class Replace>
  Item mapped(const Replace& replace) const {
    Item result = *this;
    for (ValueId& value : result.values) value = replace(value);
    if (present) result.present = replace(*present);
    return result;
  }
};
using Items = std::vector<Item>;

inline Item tensor_item(const Builder& b, ValueId value) { return {b.dtype(value), {value}}; }

// Throws InvalidModel if the item is anything else.
inline ValueId tensor_of(const Item& item) {
  if (item.form != Item::Form::Tensor) throw InvalidModel("a sequence or optional is not a tensor");
  return item.values[0];
}

}  // namespace ingot::importer
