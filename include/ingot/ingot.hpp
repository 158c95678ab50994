// A header-only C++20 wrapper over <ingot/ingot.h>, whose comments give the lifetimes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "ingot/ingot.h"

// The inline namespace keeps these names apart from those inside the library.
namespace ingot::inline v1 {

class Error : public std::runtime_error {
 public:
  explicit Error(ingot_status status, const char* message = ingot_last_error())
      : std::runtime_error(message), status_(status) {}
  ingot_status status() const { return status_; }

 private:
  ingot_status status_;
};

inline void check(ingot_status status) {
  if (status != INGOT_OK) throw Error(status);
}

template <class T>
constexpr ingot_dtype dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return INGOT_BOOL;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? INGOT_FLOAT32 : INGOT_FLOAT64;
  } else {
    return (std::is_signed_v<T> ? INGOT_INT8 : INGOT_UINT8) + __builtin_ctz(sizeof(T));
  }
}

// Refers to all three arguments. `values` is any contiguous range of numbers.
template <class Values>
ingot_tensor tensor(const char* name, Values& values, std::span<const int64_t> dims) {
  const std::span items(values);
  using T = typename decltype(items)::value_type;
  return {name,
          dtype_of<T>(),
          static_cast<int32_t>(dims.size()),
          dims.data(),
          const_cast<T*>(items.data()),
          items.size_bytes(),
          INGOT_CPU};
}

template <class T>
std::span<const T> values(const ingot_tensor& tensor) {
  if (tensor.dtype != dtype_of<T>()) {
    throw std::invalid_argument(std::string(tensor.name) + " has another dtype");
  }
  return {static_cast<const T*>(tensor.data), tensor.nbytes / sizeof(T)};
}

using Tensors = std::span<const ingot_tensor>;

template <auto kFree>
struct Free {
  void operator()(auto* handle) const { kFree(handle); }
};

using Report = std::unique_ptr<const ingot_report, Free<ingot_report_free>>;

class Model {
 public:
  explicit Model(ingot_model* adopted) : handle_(adopted) {}

  static Model compile(const std::string& path, std::span<const ingot_option> options = {},
                       int threads = 0) {
    return {ingot_model_compile, path.c_str(), options.data(), options.size(), threads};
  }
  static Model load(const std::string& path, int threads = 0) {
    return {ingot_model_load, path.c_str(), threads};
  }
  static Model load(const std::string& path, std::span<const ingot_option> options,
                    int threads = 0) {
    return {ingot_model_load_with, path.c_str(), options.data(), options.size(), threads};
  }
  static Model load(std::span<const std::byte> memory, int threads = 0) {
    return {ingot_model_load_memory, memory.data(), memory.size(), threads};
  }

  void save(const std::string& path, const char* side_file = nullptr) const {
    check(ingot_model_save(get(), path.c_str(), side_file));
  }
  void bind(Tensors weights, bool pack = false) {
    check(ingot_model_bind(get(), weights.data(), weights.size(), static_cast<int>(pack)));
  }
  Report report(Tensors shapes = {}) const {
    const ingot_report* made = nullptr;
    check(ingot_model_report(get(), shapes.data(), shapes.size(), &made));
    return Report(made);
  }

  ingot_model* get() const { return handle_.get(); }

 private:
  template <class Open, class... Args>
  Model(Open* open, Args... args) {
    ingot_model* made = nullptr;
    check(open(args..., &made));
    handle_.reset(made);
  }

  std::unique_ptr<ingot_model, Free<ingot_model_free>> handle_;
};

class Context {
 public:
  explicit Context(const Model& model) {
    ingot_context* made = nullptr;
    check(ingot_context_create(model.get(), &made));
    handle_.reset(made);
  }

  void set_workspace(std::span<std::byte> memory) {
    check(ingot_context_set_workspace(get(), memory.data(), memory.size()));
  }
  void set_stream(void* stream) { check(ingot_context_set_stream(get(), stream)); }
  void run(Tensors inputs, Tensors out = {}) {
    check(ingot_context_run(get(), inputs.data(), inputs.size(), out.data(), out.size()));
  }
  ingot_tensor output(const char* name) const { return read(ingot_context_output, name); }

  ingot_tensor state(const char* name) const { return read(ingot_context_get_state, name); }
  void set_state(const ingot_tensor& state) { check(ingot_context_set_state(get(), &state)); }
  void reset_state() { check(ingot_context_reset_state(get())); }

  ingot_context* get() const { return handle_.get(); }

 private:
  ingot_tensor read(decltype(&ingot_context_output) getter, const char* name) const {
    ingot_tensor result{};
    check(getter(get(), name, &result));
    return result;
  }

  std::unique_ptr<ingot_context, Free<ingot_context_free>> handle_;
};

}  // namespace ingot::inline v1
