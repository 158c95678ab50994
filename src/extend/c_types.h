// Between the types of <ingot/plugin.h> and Ingot's own.
#pragma once

#include <deque>
#include <exception>
#include <unordered_map>

#include "graph/ops/custom.h"
#include "ingot/plugin.h"

namespace ingot {

// Lends dims to C, as extents that are valid for as long as this lives.
class Extents {
 public:
  Extents() = default;
  Extents(const Extents&) = delete;

  ingot_extent lend(const Dim& dim);
  ingot_type lend(const TensorType& type);
  // These also throw what went wrong in earlier arithmetic, which has no way to tell.
  Dim take(ingot_extent extent) const;
  TensorType take(const ingot_type& type) const;

 private:
  struct Formula : ingot_formula {
    Extents* owner = nullptr;
    Dim dim;
    std::string spelling;
  };

  static ingot_extent combine(ingot_extent a, char operation, ingot_extent b) noexcept;

  std::unordered_map<Dim, Formula, DimHash> formulas_;
  std::exception_ptr failure_;
};

// A copy of the settings that C can read.
class LentSettings {
 public:
  explicit LentSettings(Settings settings);
  LentSettings(const LentSettings&) = delete;

  ingot_attributes get() const { return {items_.data(), items_.size()}; }

 private:
  Settings settings_;
  std::vector<ingot_attribute> items_;
  std::deque<std::vector<const char*>> texts_;
  std::deque<ingot_tensor> tensors_;
};

// These copy.
Settings take_settings(ingot_attributes attributes);
Tensor take_tensor(const ingot_tensor& tensor);

inline std::string take_text(const char* text) { return text != nullptr ? text : ""; }

// Calls a plug-in's function, and throws an E if it tells of a problem or throws anything.
template <class E, class Function>
void call_plugin(const Function& function) {
  ingot_problem problem = nullptr;
  try {
    problem = function();
  } catch (const std::exception& error) {
    throw E("{}", error.what());
  } catch (...) {
    throw E("the plug-in threw an exception");
  }
  if (problem != nullptr) throw E("{}", problem);
}

}  // namespace ingot
