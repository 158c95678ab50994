// Builds a page in which text can only ever be text.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace ingot {

struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

// Safe between tags and in a quoted attribute.
inline std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_special = std::string_view("&<>\"'").contains(letter);
    is_special ? result += fmt::format("&#{};", int{letter}) : result += letter;
  }
  return result;
}

// As fmt::format, but every argument other than a number or Html is escaped.
template <class... Args>
Html html(std::string_view format, const Args&... args) {
  [[maybe_unused]] const auto safe = []<class T>(const T& arg) {
    if constexpr (std::is_same_v<T, Html>) {
      return std::string_view(arg.markup);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return arg;
    } else {
      return escaped(arg);
    }
  };
  return {fmt::format(fmt::runtime(format), safe(args)...)};
}

}  // namespace ingot
