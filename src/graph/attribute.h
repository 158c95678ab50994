// An operator's typed fields as a plain tree, from which files, printing and comparison all work.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "core/dim.h"
#include "core/error.h"
#include "core/tensor.h"

namespace ingot {

struct Graph;
using GraphPtr = std::shared_ptr<const Graph>;

struct Attribute {
  using List = std::vector<Attribute>;
  std::variant<int64_t, double, Dim, std::string, Tensor, GraphPtr, List> value;

  template <class T>
  const T& as() const {
    const T* held = std::get_if<T>(&value);
    if (held == nullptr) throw InvalidModel("an operator's field has the wrong type");
    return *held;
  }
};

// A record lists its fields as `auto fields() { return std::tie(...); }`. Files store them by
// position: add a field at the end, and older files give it its default.
template <class T>
concept Record = requires(T record) { record.fields(); };

template <class T>
concept FieldList = std::is_same_v<T, std::vector<typename T::value_type>>;

template <class T>
Attribute to_attribute(const T& field) {
  if constexpr (Record<T>) {
    const auto convert = [](const auto&... parts) {
      return Attribute{Attribute::List{to_attribute(parts)...}};
    };
    return std::apply(convert, const_cast<T&>(field).fields());
  } else if constexpr (FieldList<T>) {
    Attribute::List list;
    list.reserve(field.size());
    for (const auto& item : field) list.push_back(to_attribute(item));
    return {std::move(list)};
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return {static_cast<int64_t>(field)};
  } else if constexpr (std::is_floating_point_v<T>) {
    return {static_cast<double>(field)};
  } else {
    return {field};
  }
}

// An enum field needs an overload of `last_value`, so that a number out of range is refused.
template <class T>
void from_attribute(const Attribute& attribute, T& field) {
  if constexpr (Record<T>) {
    const auto& list = attribute.as<Attribute::List>();
    size_t next = 0;
    const auto read = [&](auto&... parts) {
      ((next < list.size() ? from_attribute(list[next++], parts) : void()), ...);
    };
    std::apply(read, field.fields());
    if (next < list.size()) throw InvalidModel("an operator has too many fields");
  } else if constexpr (FieldList<T>) {
    field.clear();
    for (const Attribute& item : attribute.as<Attribute::List>()) {
      from_attribute(item, field.emplace_back());
    }
  } else if constexpr (std::is_enum_v<T>) {
    const int64_t number = attribute.as<int64_t>();
    if (number < 0 || number > static_cast<int64_t>(last_value(T{}))) {
      throw InvalidModel("an operator's field has the unknown value {}", number);
    }
    field = static_cast<T>(number);
  } else if constexpr (std::is_integral_v<T>) {
    field = static_cast<T>(attribute.as<int64_t>());
  } else if constexpr (std::is_floating_point_v<T>) {
    field = static_cast<T>(attribute.as<double>());
  } else {
    field = attribute.as<T>();
  }
}

// Large tensors and subgraphs compare by identity.
bool operator==(const Attribute& a, const Attribute& b);
size_t hash_of(const Attribute& attribute);

// Calls `visit` for everything in the tree but its lists.
template <class Visit>
void for_each_leaf(const Attribute& attribute, const Visit& visit) {
  if (const auto* list = std::get_if<Attribute::List>(&attribute.value)) {
    for (const Attribute& item : *list) for_each_leaf(item, visit);
  } else {
    visit(attribute);
  }
}

}  // namespace ingot
