// The commands that measure: bench and report.
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "cli/commands.h"
#include "cli/progress.h"
#include "cpu/backend.h"
#include "inspect/report.h"
#include "inspect/trace.h"
#include "runtime/context.h"
#include "runtime/views.h"

namespace ingot::cli {
namespace {

using Row = std::vector<std::string>;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A model with inputs, to run again and again.
struct Trial {
  Trial(const Request& request, const Opened& opened)
      : model(*opened.model), context(model), inputs(read_inputs(request, model, context)) {
    make_up_the_rest(model, opened.shapes, inputs);
    views = views_of(inputs);
  }

  void run(RunProfile* profile = nullptr) {
    context.reset_state();  // or a cache would grow from run to run
    context.run(views, {}, profile);
  }

  Costs costs(double seconds) {
    const Progress progress("profiling", seconds);
    return measure_costs([&](RunProfile& profile) { run(&profile); }, seconds, model.threads());
  }

  // From the shortest to the longest.
  std::vector<double> times(double seconds) {
    const Progress progress("measuring", seconds);
    std::vector<double> all;
    double spent = 0;
    while (spent < seconds || all.size() < 3) spent += all.emplace_back(seconds_of([&] { run(); }));
    std::ranges::sort(all);
    return all;
  }

  Model& model;
  Context context;
  NamedTensors inputs;
  std::vector<TensorView> views;
};

void print_profile(const Costs& costs) {
  const auto row = [&](const Cost& cost, const Row& rest) {
    Row cells{fmt::format("{:.1f}", cost.seconds * 1e6),
              fmt::format("{:.1f}%", 100 * costs.share_of_time(cost)), cost.rate(),
              fmt::format("{:.0f}%", 100 * cost.share_of_limit())};
    cells.append_range(rest);
    return cells;
  };

  std::vector<Row> rows{
      {"us", "share", "rate", "of limit", "limit", "tasks", "kernel", "dims", "nodes"}};
  for (const StepCost& step : costs.steps) {
    const std::string tasks = std::to_string(step.first_call.tasks.size());
    rows.push_back(row(
        step.cost,
        {std::string(step.bound()),
         step.calls == 1 ? tasks : fmt::format("{} x {}", step.calls, tasks), step.launch().name,
         to_string(step.first_call.dims), fmt::format("{}", fmt::join(step.sources(), " + "))}));
  }
  print_table(rows, ">>>><><<<");

  rows = {{}, {"us", "share", "rate", "of limit", "steps", "kernel"}};
  for (const auto& [name, steps, cost] : costs.kernels) {
    rows.push_back(row(cost, {std::to_string(steps), std::string(name)}));
  }
  rows.push_back(row(costs.total, {std::to_string(costs.steps.size()), "all"}));
  rows.emplace_back();
  print_table(rows, ">>>>><");
}

}  // namespace

void bench(const Request& request) {
  Opened opened;
  const double load = seconds_of([&] { opened = open(request); });
  Trial trial(request, opened);
  const double first = seconds_of([&] { trial.run(); });

  const bool looks_inside = request.profile || !request.trace.empty();
  const double seconds = request.seconds / (looks_inside ? 2 : 1);
  const std::vector<double> times = trial.times(seconds);
  if (looks_inside) {
    const Costs costs = trial.costs(seconds);
    if (request.profile) print_profile(costs);
    if (!request.trace.empty()) {
      write_text(request.trace, trace_json(costs.fastest_run, trial.model.threads()), request);
    }
  }

  const auto ms = [](double time) { return fmt::format("{:.4g} ms", time * 1e3); };
  std::vector<Row> rows;
  for (const auto& [name, tensor] : trial.inputs) {
    rows.push_back({"input", fmt::format("{} {}", name, tensor.type())});
  }
  rows.push_back(
      {"threads", fmt::format("{} ({})", trial.model.threads(), cpu::instruction_set())});
  rows.push_back({"load", ms(load)});
  rows.push_back({"first run", ms(first)});
  rows.push_back({"fastest", ms(times.front())});
  rows.push_back(
      {"median", fmt::format("{}, of {} runs", ms(times[times.size() / 2]), times.size())});
  print_table(rows, "<<");
}

void report(const Request& request) {
  const Opened opened = open(request);
  Trial trial(request, opened);
  const Costs costs = trial.costs(request.seconds);
  const auto executable = trial.model.snapshot()->variants.back().executable;
  InputShapes shapes;
  for (const auto& [name, tensor] : trial.inputs) shapes[name] = tensor.dims();
  const std::string title = std::filesystem::path(request.model).filename();
  write_text(request.output, report_html(title, *executable, shapes, costs), request);
}

}  // namespace ingot::cli
