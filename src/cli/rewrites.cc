#include "cli/commands.h"
#include "engine/engine.h"

namespace ingot::cli {

void rewrites(const Request& request) {
  CompileOptions options;
  for (const auto& [key, value] : request.options) options.set(key, value);
  std::vector<std::vector<std::string>> rows;
  for (auto& [name, summary] : list_rewrites(options)) rows.push_back({name, summary});
  print_table(rows, "<<");
}

}  // namespace ingot::cli
