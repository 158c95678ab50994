#include "engine/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/checked.h"
#include "extend/plugin.h"

namespace ingot {
namespace {

bool starts_like_number(std::string_view text) {
  return text.empty() || std::string_view("0123456789+-. ").contains(text[0]);
}

int64_t parse_size(std::string_view text) {
  int64_t size = -1;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (problem != std::errc() || end != text.data() + text.size() || size < 0) {
    throw InvalidArgument("expected a size of 0 or more, got {:?}", text);
  }
  return size;
}

// "4", "1..32", "1.." or "..32".
Interval parse_range(std::string_view text) {
  const size_t dots = text.find("..");
  if (dots == std::string_view::npos) return {parse_size(text), parse_size(text)};
  const std::string_view lo = text.substr(0, dots);
  const std::string_view hi = text.substr(dots + 2);
  const Interval range{lo.empty() ? 0 : parse_size(lo), hi.empty() ? kUnbounded : parse_size(hi)};
  if (range.lo > range.hi) throw InvalidArgument("the range {} is empty", text);
  return range;
}

std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

DimOption parse_dim_option(std::string_view text) {
  if (!starts_like_number(text)) return std::string(text);
  if (text.contains("..")) return parse_range(text);
  return parse_size(text);
}

std::vector<double> parse_numbers(std::string_view text) {
  std::vector<double> numbers;
  for (const std::string_view part : split_at_commas(text)) {
    double& number = numbers.emplace_back();
    const auto [end, problem] = std::from_chars(part.data(), part.data() + part.size(), number);
    if (problem != std::errc() || end != part.data() + part.size() || !std::isfinite(number)) {
      throw InvalidArgument("expected a number, got {:?}", part);
    }
  }
  if (numbers.empty()) throw InvalidArgument("expected a number, got none");
  return numbers;
}

// INPUT[:mean=R,G,B][:std=R,G,B][:scale=X][:swap]. Names may hold colons, so this starts at the
// end.
void add_image(ImportOptions& import, std::string_view text) {
  ImageOption image;
  for (size_t colon = 0; (colon = text.rfind(':')) != std::string_view::npos;) {
    const std::string_view field = text.substr(colon + 1);
    const std::string_view value = field.substr(field.find('=') + 1);
    if (field.starts_with("mean=")) {
      image.mean = parse_numbers(value);
    } else if (field.starts_with("std=")) {
      image.deviation = parse_numbers(value);
    } else if (field.starts_with("scale=") && parse_numbers(value).size() == 1) {
      image.scale = parse_numbers(value)[0];
    } else if (field == "swap") {
      image.swap = true;
    } else {
      break;
    }
    text = text.substr(0, colon);
  }
  if (std::ranges::contains(image.deviation, 0.0)) throw InvalidArgument("a std cannot be 0");
  import.images[std::string(text)] = image;
}

void apply(CompileOptions& options, std::string_view key, std::string_view value) {
  ImportOptions& import = options.import;
  if (key == "dim") {
    const auto [name, range] = split_assignment(value, "NAME=LOW..HIGH");
    import.dims[name] = parse_range(range);
  } else if (key == "shape") {
    const auto [name, dims] = split_assignment(value, "INPUT=DIM,DIM,...");
    std::vector<DimOption>& shape = import.shapes[name] = {};
    for (const std::string_view dim : split_at_commas(dims)) shape.push_back(parse_dim_option(dim));
  } else if (key == "precision") {
    if (value != "f32" && value != "fast") {
      throw InvalidArgument("expected f32 or fast, got {:?}", value);
    }
    options.precision = value == "fast" ? Precision::Fast : Precision::F32;
  } else if (key == "weights") {
    if (value != "f32" && value != "int8" && value != "int4") {
      throw InvalidArgument("expected f32, int8 or int4, got {:?}", value);
    }
    options.weight_bits = value == "int8" ? 8 : value == "int4" ? 4 : 0;
  } else if (key == "device") {
    if (value != "cpu" && value != "cuda") {
      throw InvalidArgument("expected cpu or cuda, got {:?}", value);
    }
    options.device = value == "cuda" ? Device::Cuda : Device::Cpu;
  } else if (key == "opt") {
    if (value != "all" && value != "none") {
      throw InvalidArgument("expected all or none, got {:?}", value);
    }
    options.optimize = value == "all";
  } else if (key == "disable") {
    options.disabled_rewrites.emplace(value);
  } else if (key == "plugin") {
    import.plugins.push_back(load_plugin(std::string(value)));
  } else if (key == "image") {
    add_image(import, value);
  } else if (key == "independent-dims") {
    import.share_dim_names = false;
  } else if (key == "overridable") {
    import.overridable.emplace(value);
  } else if (key == "unbound") {
    import.unbound.emplace(value);
  } else if (key == "keep") {
    import.keep.emplace(value);
  } else if (key == "state") {
    const auto [input, output] = split_assignment(value, "INPUT=OUTPUT");
    import.states.push_back({input, std::string(output)});
  } else if (key == "max-workspace") {
    options.max_workspace = parse_bytes(value);
  } else {
    throw InvalidArgument("there is no such option");
  }
}

}  // namespace

void CompileOptions::set(std::string_view key, std::string_view value) {
  with_context(fmt::format("option {}", key), [&] { apply(*this, key, value); });
}

std::string fingerprint(const CompileOptions& options) {
  const ImportOptions& import = options.import;
  std::string text = fmt::format("{} {} {} {} {} {} {}", options.optimize, options.max_workspace,
                                 import.share_dim_names, import.overridable, import.unbound,
                                 import.ranks, import.examples);
  if (import.assumes_sizes) text += " assumed";
  if (options.precision == Precision::Fast) text += " fast";
  if (options.weight_bits != 0) text += fmt::format(" int{}", options.weight_bits);
  if (options.device == Device::Cuda) text += " cuda";
  const auto spell = []<class T>(const T& dim) {
    if constexpr (std::is_same_v<T, Interval>) {
      return fmt::format(" {}..{}", dim.lo, dim.hi);
    } else {
      return fmt::format(" {}", std::tuple(dim));
    }
  };
  for (const std::string& name : options.disabled_rewrites) text += fmt::format(" no {:?}", name);
  for (const auto& [name, image] : import.images) {
    text += fmt::format(" image {:?} {} {} {} {}", name, image.mean, image.deviation, image.scale,
                        image.swap);
  }
  for (const auto& [name, range] : import.dims) {
    text += fmt::format(" dim {:?}", name) + spell(range);
  }
  for (const auto& [name, shape] : import.shapes) {
    text += fmt::format(" shape {:?}", name);
    for (const DimOption& dim : shape) text += std::visit(spell, dim);
  }
  for (const auto& [name, value] : import.values) {
    text += fmt::format(" value {:?} {} ", name, value.type());
    text.append(reinterpret_cast<const char*>(value.data()), value.nbytes());
  }
  for (const std::string& name : import.keep) text += fmt::format(" keep {:?}", name);
  for (const StateLink& link : import.states) {
    text += fmt::format(" state {:?} {:?}", link.input, link.output);
  }
  return text;
}

std::pair<std::string, std::string_view> split_assignment(std::string_view text,
                                                          std::string_view form) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) throw InvalidArgument("expected {}, got {:?}", form, text);
  return {std::string(text.substr(0, equals)), text.substr(equals + 1)};
}

Ints parse_dims(std::string_view text) {
  Ints dims;
  for (const std::string_view dim : split_at_commas(text)) dims.push_back(parse_size(dim));
  return dims;
}

int64_t parse_bytes(std::string_view text) {
  using Unit = std::pair<std::string_view, int64_t>;
  constexpr auto kUnits = std::to_array<Unit>({{"", 1},
                                               {"B", 1},
                                               {"KiB", 1 << 10},
                                               {"MiB", 1 << 20},
                                               {"GiB", 1 << 30},
                                               {"kB", 1000},
                                               {"KB", 1000},
                                               {"MB", 1000'000},
                                               {"GB", 1000'000'000}});
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  for (const auto& [unit, bytes] : kUnits) {
    if (digits != 0 && text.substr(digits) == unit) {
      return checked_mul(parse_size(text.substr(0, digits)), bytes);
    }
  }
  throw InvalidArgument("expected a number of bytes such as 4096, 64MiB or 1GB, got {:?}", text);
}

}  // namespace ingot
