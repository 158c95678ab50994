// An operator whose code lies in a plug-in. Files hold its name and its types, never its code.
#pragma once

#include <variant>

#include "graph/op.h"

namespace ingot {

class Kernel;

// An attribute of an operator, of one of ONNX's kinds.
struct Setting {
  using Value = std::variant<int64_t, float, std::string, Tensor, Ints, std::vector<float>,
                             std::vector<std::string>>;
  std::string name;
  Value value;
};
using Settings = std::vector<Setting>;

Attribute to_attribute(const Setting& setting);
void from_attribute(const Attribute& attribute, Setting& setting);

// What an operator's own type rule makes of one node.
struct Signature {
  struct Output {
    TensorType type;
    Ints bounded_axes;  // where the shape is only a bound, and the data decides the size

    auto fields() { return std::tie(type, bounded_axes); }
  };

  std::vector<Output> outputs;
  std::vector<Condition> conditions;
  Dim scratch;  // bytes
  Dim thread_scratch;

  auto fields() { return std::tie(outputs, conditions, scratch, thread_scratch); }
  int64_t bounded_axis_count() const;
};

// Gives the outputs at their bounds, and then an I64 list of the sizes along the bounded axes if
// there are any. It runs alone, on the caller's thread, and may share its work with the pool.
struct Custom {
  static constexpr std::string_view kName = "Custom";
  static constexpr bool kVaries = true;  // for all that Ingot knows
  std::string name;
  int64_t version = 0;
  Settings settings;
  Signature signature;

  // Set when the node meets its plug-in.
  std::shared_ptr<const Kernel> kernel;
  bool takes_strides = false;

  auto fields() { return std::tie(name, version, settings, signature); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
