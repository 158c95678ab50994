#include "graph/ops/custom.h"

namespace ingot {
namespace {

template <size_t kKind = 0>
void read_value(int64_t kind, const Attribute& attribute, Setting::Value& value) {
  if constexpr (kKind == std::variant_size_v<Setting::Value>) {
    throw InvalidModel("an attribute is of the unknown kind {}", kind);
  } else if (kind == kKind) {
    from_attribute(attribute, value.emplace<kKind>());
  } else {
    read_value<kKind + 1>(kind, attribute, value);
  }
}

}  // namespace

Attribute to_attribute(const Setting& setting) {
  return {
      Attribute::List{to_attribute(setting.name), to_attribute(setting.value.index()),
                      std::visit([](const auto& x) { return to_attribute(x); }, setting.value)}};
}

void from_attribute(const Attribute& attribute, Setting& setting) {
  const auto& parts = attribute.as<Attribute::List>();
  if (parts.size() != 3) throw InvalidModel("an attribute is malformed");
  from_attribute(parts[0], setting.name);
  read_value(parts[1].as<int64_t>(), parts[2], setting.value);
}

int64_t Signature::bounded_axis_count() const {
  int64_t count = 0;
  for (const Output& output : outputs) count += std::ssize(output.bounded_axes);
  return count;
}

Types Custom::infer(Inference& in) const {
  for (const auto& [relation, a, b, what] : signature.conditions) in.require(relation, a, b, what);
  for (const Dim& bytes : {signature.scratch, signature.thread_scratch}) {
    in.require_at_most(0, bytes, "the size of the scratch is negative");
  }
  if (signature.outputs.empty()) throw InvalidModel("the operator {} gives no output", name);
  Types types;
  for (const Signature::Output& output : signature.outputs) types.push_back(output.type);
  if (const int64_t sizes = signature.bounded_axis_count()) types.push_back({DType::I64, {sizes}});
  return types;
}

}  // namespace ingot
