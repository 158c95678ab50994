#include "extend/c_types.h"

#include <algorithm>

#include "runtime/views.h"

namespace ingot {
namespace {

static_assert(INGOT_MAX_RANK == kMaxRank);

void check_type(ingot_dtype dtype, int32_t rank) {
  if (dtype < 0 || dtype > static_cast<int>(last_value(DType{}))) {
    throw InvalidArgument("{} is not a dtype", dtype);
  }
  if (rank < 0 || rank > kMaxRank) {
    throw InvalidArgument("expected a rank of 0 to {}, got {}", kMaxRank, rank);
  }
}

Dim combined(const Dim& a, char operation, const Dim& b) {
  switch (operation) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '/': return floor_div(a, b);
    case '<': return min(a, b);
    case '>': return max(a, b);
    default: throw InvalidArgument("sizes have no operation {:?}", operation);
  }
}

template <class Item, class From>
Setting::Value value_of(const ingot_attribute& attribute, const From* items) {
  if (attribute.is_list == 0) return Item(*items);
  return std::vector<Item>(items, items + attribute.count);
}

Setting::Value value_of(const ingot_attribute& attribute) {
  if (attribute.integers != nullptr) return value_of<int64_t>(attribute, attribute.integers);
  if (attribute.reals != nullptr) return value_of<float>(attribute, attribute.reals);
  if (attribute.texts != nullptr) return value_of<std::string>(attribute, attribute.texts);
  if (attribute.tensor != nullptr) return take_tensor(*attribute.tensor);
  throw InvalidArgument("the attribute {:?} has no value", take_text(attribute.name));
}

// Never null, as the pointer tells the kind of an empty list too.
template <class T>
const T* first_of(const std::vector<T>& items) {
  static constexpr T kNothing{};
  return items.empty() ? &kNothing : items.data();
}

}  // namespace

ingot_extent Extents::lend(const Dim& dim) {
  if (dim.is_constant()) return {dim.value(), nullptr};
  const auto [entry, is_new] = formulas_.try_emplace(dim);
  Formula& formula = entry->second;
  if (is_new) {
    formula = {{nullptr, combine}, this, dim, format_as(dim)};
    formula.text = formula.spelling.c_str();
  }
  return {INGOT_UNKNOWN, &formula};
}

ingot_type Extents::lend(const TensorType& type) {
  ingot_type result{static_cast<ingot_dtype>(type.dtype), static_cast<int32_t>(type.rank())};
  std::ranges::transform(type.shape, result.shape, [&](const Dim& dim) { return lend(dim); });
  return result;
}

Dim Extents::take(ingot_extent extent) const {
  if (failure_) std::rethrow_exception(failure_);
  if (extent.formula == nullptr) return extent.size;
  const auto& formula = static_cast<const Formula&>(*extent.formula);
  if (formula.owner != this) {
    throw InvalidArgument("the size {} belongs to another graph", formula.text);
  }
  return formula.dim;
}

TensorType Extents::take(const ingot_type& type) const {
  check_type(type.dtype, type.rank);
  TensorType result{static_cast<DType>(type.dtype)};
  for (const ingot_extent& dim : std::span(type.shape, type.rank)) {
    result.shape.push_back(take(dim));
  }
  return result;
}

ingot_extent Extents::combine(ingot_extent a, char operation, ingot_extent b) noexcept {
  Extents& owner =
      *static_cast<const Formula*>(a.formula != nullptr ? a.formula : b.formula)->owner;
  try {
    return owner.lend(combined(owner.take(a), operation, owner.take(b)));
  } catch (...) {
    owner.failure_ = std::current_exception();
    return {};
  }
}

LentSettings::LentSettings(Settings settings) : settings_(std::move(settings)) {
  for (const auto& [name, value] : settings_) {
    ingot_attribute& item = items_.emplace_back(ingot_attribute{.name = name.c_str(), .count = 1});
    const auto lend = [&]<class T>(const T& held) {
      if constexpr (FieldList<T>) {
        item.count = held.size();
        item.is_list = 1;
      }
      if constexpr (std::is_same_v<T, int64_t>) {
        item.integers = &held;
      } else if constexpr (std::is_same_v<T, Ints>) {
        item.integers = first_of(held);
      } else if constexpr (std::is_same_v<T, float>) {
        item.reals = &held;
      } else if constexpr (std::is_same_v<T, std::vector<float>>) {
        item.reals = first_of(held);
      } else if constexpr (std::is_same_v<T, std::string>) {
        item.texts = texts_.emplace_back(1, held.c_str()).data();
      } else if constexpr (std::is_same_v<T, Tensor>) {
        item.tensor = &tensors_.emplace_back(ingot_tensor{
            item.name, static_cast<ingot_dtype>(held.dtype()),
            static_cast<int32_t>(held.dims().size()), held.dims().data(),
            const_cast<std::byte*>(held.data()), static_cast<size_t>(held.nbytes()), INGOT_CPU});
      } else {
        std::vector<const char*>& texts = texts_.emplace_back();
        for (const std::string& text : held) texts.push_back(text.c_str());
        item.texts = first_of(texts);
      }
    };
    std::visit(lend, value);
  }
}

Settings take_settings(ingot_attributes attributes) {
  Settings settings;
  for (const ingot_attribute& attribute : std::span(attributes.items, attributes.count)) {
    settings.push_back({take_text(attribute.name), value_of(attribute)});
  }
  return settings;
}

Tensor take_tensor(const ingot_tensor& tensor) {
  check_type(tensor.dtype, tensor.rank);
  const std::string name = take_text(tensor.name);
  const TensorView view{name, static_cast<DType>(tensor.dtype), std::span(tensor.dims, tensor.rank),
                        tensor.data};
  const size_t needed = checked_bytes("constant", view).size();
  if (tensor.device != INGOT_CPU || tensor.nbytes < needed) {
    throw InvalidArgument("a constant of {}{} takes {} bytes on the CPU, but has {}", view.dtype,
                          to_string(view.dims), needed, tensor.nbytes);
  }
  return copy_of(view);
}

}  // namespace ingot
