#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace ingot {

enum class Failure : uint8_t {
  InvalidModel,      // the model breaks ONNX's rules or is ill-typed
  Unsupported,       // the model is valid, but needs something that Ingot lacks
  InvalidArgument,   // the caller passed a wrong option, input or buffer
  InvalidFile,       // a .ingot file is damaged or from a newer release
  Io,                // the system refused to read or write a file
  AssumptionFailed,  // the inputs contradict something that the compiler assumed
  Run,               // the data made a step fail, such as an index out of range
};

class Error : public std::exception {
 public:
  Error(Failure failure, std::string message) : failure_(failure), message_(std::move(message)) {}

  Failure failure() const { return failure_; }
  const char* what() const noexcept override { return message_.c_str(); }

  // Callers say where they were on the way up, so the thrower need not know.
  void add_context(std::string_view where) {
    if (!where.empty()) message_ = fmt::format("{}: {}", where, message_);
  }

 private:
  Failure failure_;
  std::string message_;
};

template <Failure kFailure>
class ErrorOf : public Error {
 public:
  template <class... Args>
  explicit ErrorOf(fmt::format_string<Args...> format, Args&&... args)
      : Error(kFailure, fmt::format(format, std::forward<Args>(args)...)) {}
};

using InvalidModel = ErrorOf<Failure::InvalidModel>;
using Unsupported = ErrorOf<Failure::Unsupported>;
using InvalidArgument = ErrorOf<Failure::InvalidArgument>;
using InvalidFile = ErrorOf<Failure::InvalidFile>;
using IoError = ErrorOf<Failure::Io>;
using AssumptionFailed = ErrorOf<Failure::AssumptionFailed>;
using RunError = ErrorOf<Failure::Run>;

template <class Body>
decltype(auto) with_context(std::string_view where, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error.add_context(where);
    throw;
  }
}

}  // namespace ingot
