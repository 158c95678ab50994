#include <algorithm>
#include <chrono>
#include <map>
#include <random>

#include "cli/commands.h"
#include "cpu/backend.h"
#include "runtime/context.h"

namespace ingot::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Floats are random. Integers are 1, which is a valid index, token and mask in most models.
Tensor made_up(DType dtype, const Ints& dims) {
  Tensor tensor = Tensor::zeros(dtype, dims);
  if (is_storage_only(dtype)) return tensor;
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  visit_dtype(dtype, [&]<class T>() {
    for (T& value : tensor.mutable_values<T>()) {
      value = std::is_floating_point_v<T> ? convert<T>(uniform(random)) : T{1};
    }
  });
  return tensor;
}

void make_up_the_rest(const Opened& opened, NamedTensors& inputs) {
  const Module& module = opened.model->module();
  const auto is_needed = [&](const TensorDesc& desc) {
    return !inputs.contains(desc.port.name) && desc.port.binding != Port::Binding::Default;
  };
  InputShapes shapes = opened.shapes;
  for (const auto& [name, tensor] : inputs) shapes.erase(name);
  const std::vector<TensorDesc> all = opened.model->tensors().inputs;
  if (std::ranges::none_of(all, is_needed) && shapes.empty()) return;
  for (const Port& port : module.inputs) {
    if (inputs.contains(port.name)) shapes[port.name] = inputs[port.name].dims();
  }
  for (const TensorDesc& desc : opened.model->memory(shapes).inputs) {
    if (!is_needed(desc)) continue;
    const Port& port = desc.port;
    const Shape& shape =
        module.graph.type(module.graph.inputs[port_index(module.inputs, port.name)]).shape;
    Ints dims;
    for (const DimDesc& dim : *desc.shape) {
      dims.push_back(dim.name.empty() ? dim.range.lo : shape[dims.size()].typical());
    }
    inputs[port.name] =
        port.binding == Port::Binding::Fixed ? port.value : made_up(port.dtype, dims);
  }
}

std::string rate_of(const StepProfile& step) {
  if (step.seconds == 0) return "";
  return step.flops != 0 ? fmt::format("{:.0f} GFLOP/s", step.flops / step.seconds / 1e9)
                         : fmt::format("{:.0f} GB/s", step.bytes / step.seconds / 1e9);
}

void print_profile(const std::vector<StepProfile>& steps) {
  double total = 0;
  std::map<std::string, StepProfile> by_kernel;  // whose `tasks` count steps
  for (const StepProfile& step : steps) {
    total += step.seconds;
    StepProfile& sum = by_kernel[step.step->launch.name];
    sum.step = step.step;
    sum.seconds += step.seconds;
    sum.flops += step.flops;
    sum.bytes += step.bytes;
    sum.tasks.emplace_back();
  }
  const auto cells = [&](const StepProfile& step) -> std::vector<std::string> {
    return {fmt::format("{:.1f}", step.seconds * 1e6),
            fmt::format("{:.1f}%", 100 * step.seconds / total), rate_of(step),
            std::to_string(step.tasks.size()), step.step->launch.name};
  };

  Rows rows{{"us", "share", "rate", "tasks", "kernel", "dims", "source"}};
  for (const StepProfile& step : steps) {
    rows.push_back(cells(step));
    rows.back().insert(rows.back().end(), {to_string(step.dims), step.step->source});
  }
  print_table(rows, ">>>><<<");

  std::multimap<double, const StepProfile*, std::greater<>> slowest_first;
  for (const auto& [kernel, sum] : by_kernel) slowest_first.emplace(sum.seconds, &sum);
  rows = {{}, {"us", "share", "rate", "steps", "kernel"}};
  for (const auto& [seconds, sum] : slowest_first) rows.push_back(cells(*sum));
  rows.push_back({fmt::format("{:.1f}", total * 1e6), "", "", std::to_string(steps.size()), "all"});
  rows.emplace_back();
  print_table(rows, ">>>><");
}

// Each step's least time. Runs that take other steps than the first did are left out.
template <class Run>
std::vector<StepProfile> profile_of(const Run& run, double seconds) {
  std::vector<StepProfile> best;
  for (double spent = seconds_of([&] { run(&best); }); spent < seconds;) {
    std::vector<StepProfile> next;
    spent += seconds_of([&] { run(&next); });
    for (size_t i = 0; next.size() == best.size() && i < best.size(); ++i) {
      best[i].seconds = std::min(best[i].seconds, next[i].seconds);
    }
  }
  return best;
}

}  // namespace

void bench(const Request& request) {
  Opened opened;
  const double load = seconds_of([&] { opened = open(request); });
  Context context(*opened.model);
  NamedTensors inputs = read_inputs(request, *opened.model, context);
  make_up_the_rest(opened, inputs);
  const std::vector<TensorView> views = views_of(inputs);
  const auto run = [&](std::vector<StepProfile>* profile = nullptr) {
    context.reset_state();  // or a cache would grow from run to run
    context.run(views, {}, profile);
  };

  const double first = seconds_of(run);
  const double seconds = request.seconds / (request.profile ? 2 : 1);
  if (request.profile) print_profile(profile_of(run, seconds));
  std::vector<double> times;
  double spent = 0;
  while (spent < seconds || times.size() < 3) spent += times.emplace_back(seconds_of(run));
  std::ranges::sort(times);

  const auto ms = [](double time) { return fmt::format("{:.4g} ms", time * 1e3); };
  Rows rows;
  for (const auto& [name, tensor] : inputs) {
    rows.push_back({"input", fmt::format("{} {}", name, tensor.type())});
  }
  rows.push_back(
      {"threads", fmt::format("{} ({})", opened.model->threads(), cpu::instruction_set())});
  rows.push_back({"load", ms(load)});
  rows.push_back({"first run", ms(first)});
  rows.push_back({"fastest", ms(times.front())});
  rows.push_back(
      {"median", fmt::format("{}, of {} runs", ms(times[times.size() / 2]), times.size())});
  print_table(rows, "<<");
}

}  // namespace ingot::cli
