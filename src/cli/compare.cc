#include "inspect/compare.h"

#include "cli/commands.h"
#include "cli/progress.h"

namespace ingot::cli {
namespace {

std::string verdict(const Difference& difference, double tolerance) {
  if (difference.type != difference.expected_type) {
    return fmt::format("differs: expected {}", difference.expected_type);
  }
  if (difference.nans != difference.expected_nans) {
    return fmt::format("differs: {} NaN, expected {}", difference.nans, difference.expected_nans);
  }
  if (difference.exceeds(tolerance)) return "differs";
  return difference.nans != 0 ? fmt::format("{} NaN in both", difference.nans) : "ok";
}

void print_finding(std::string_view headline, const Finding& finding, const std::string& details) {
  const auto& [difference, sources] = finding;
  fmt::println("\n{} {:?}, {}\n  {}", headline, difference.name, difference.type, details);
  if (sources.empty()) fmt::println("  an input");
  for (size_t i = 0; i < sources.size(); ++i) {
    fmt::println("  {} {}", i == 0 ? "made by" : "fused with", sources[i]);
  }
}

Comparison comparison_for(const Request& request) {
  Progress progress("compiling");
  int runs = 0;
  const auto make_inputs = [&](Model& model, Context& context) {
    progress.set(++runs <= 2 ? "comparing" : "looking for the first tensor at fault");
    NamedTensors inputs = read_inputs(request, model, context);
    make_up_the_rest(model, {}, inputs);
    return inputs;
  };
  return compare_with_reference(Source::of_file(request.model), options_of(request),
                                resolve_threads(request.threads), request.tolerance, make_inputs);
}

}  // namespace

void compare(const Request& request) {
  const Comparison comparison = comparison_for(request);
  std::vector<std::vector<std::string>> rows{{"output", "type", "largest error", "relative"}};
  for (const Difference& output : comparison.outputs) {
    rows.push_back({output.name, fmt::format("{}", output.type),
                    fmt::format("{:.1e}", output.absolute), fmt::format("{:.1e}", output.relative),
                    verdict(output, request.tolerance)});
  }
  print_table(rows, "<<>><");
  if (const std::optional<Finding>& nan = comparison.first_nan) {
    print_finding("first NaN:", *nan,
                  fmt::format("{} NaN, with no rewrites too", nan->difference.nans));
  }
  if (const std::optional<Finding>& found = comparison.first_divergence) {
    const Difference& difference = found->difference;
    print_finding("first to diverge:", *found,
                  fmt::format("{}; relative error {:.1e}", verdict(difference, request.tolerance),
                              difference.relative));
  }
  std::fflush(stdout);  // ahead of the error
  if (comparison.first_divergence)
    throw RunError("the outputs differ by more than {}", request.tolerance);
  if (comparison.first_nan) throw RunError("the outputs have NaN");
}

}  // namespace ingot::cli
