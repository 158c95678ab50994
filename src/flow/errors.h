#pragma once

#include <fmt/format.h>

#include "ingot/flow.hpp"

namespace ingot::flow {

// Users of the public header cannot catch the library's own errors by type.
template <class... Args>
Error misuse(fmt::format_string<Args...> format, Args&&... args) {
  return {INGOT_INVALID_ARGUMENT, fmt::format(format, std::forward<Args>(args)...)};
}

// Anything that was thrown, with the status that fits it.
Error public_error(const std::exception_ptr& thrown);

// As a request's caller sees it.
Error stage_error(const std::string& stage, RequestId request, const std::exception_ptr& thrown);

}  // namespace ingot::flow
