// The commands that tell without running: info and rewrites.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "engine/engine.h"
#include "inspect/text.h"

namespace ingot::cli {
namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

struct Section {
  std::string_view key;
  std::string_view role;
  std::vector<TensorDesc> MemoryReport::* tensors;
};
constexpr auto kSections = std::to_array<Section>({
    {"inputs", "input", &MemoryReport::inputs},
    {"outputs", "output", &MemoryReport::outputs},
    {"unbound_weights", "weight", &MemoryReport::unbound_weights},
    {"states", "state", &MemoryReport::states},
});

Json json_of(std::optional<int64_t> number) { return number ? Json(*number) : Json(); }

Json json_of(const TensorDesc& desc) {
  Json shape = desc.shape ? Json::array() : Json();
  Json range = shape;
  for (const auto& [name, sizes] : desc.shape.value_or(std::vector<DimDesc>())) {
    shape.push_back(name.empty() ? Json(sizes.lo) : Json(name));
    range.push_back(Json::array({sizes.lo, sizes.hi == kUnbounded ? Json() : Json(sizes.hi)}));
  }
  return {{"name", desc.port.name},
          {"dtype", format_as(desc.port.dtype)},
          {"shape", shape},
          {"range", range},
          {"layout", kLayout},
          {"nbytes", json_of(desc.size.nbytes)},
          {"unbounded", desc.size.unbounded}};
}

void print_json(const MemoryReport& report, int threads) {
  Json all;
  for (const Section& section : kSections) {
    Json& list = all[section.key] = Json::array();
    for (const TensorDesc& desc : report.*section.tensors) list.push_back(json_of(desc));
  }
  Json& memory = all["memory"];
  for (const Region& region : report.regions()) {
    memory[region.name] = {{"device", format_as(region.device)},
                           {"nbytes", json_of(region.size.nbytes)},
                           {"unbounded", region.size.unbounded},
                           {"alignment", region.alignment},
                           {"movable", region.is_movable}};
  }
  memory["lower_bound"] = json_of(report.lower_bound.nbytes);
  memory["without_reuse"] = json_of(report.without_reuse.nbytes);
  all["on_cpu"] = report.on_cpu;
  all["threads"] = threads;
  fmt::println("{}", all.dump(2, ' ', false, Json::error_handler_t::replace));
}

std::string blame(const ByteSize& size) {
  return size.unbounded.empty() ? ""
                                : fmt::format("grows with {}", fmt::join(size.unbounded, ", "));
}

void print_text(const MemoryReport& report, int threads) {
  Rows tensors;
  for (const Section& section : kSections) {
    for (const TensorDesc& desc : report.*section.tensors) {
      tensors.push_back({std::string(section.role), desc.port.name, readable_type(desc),
                         std::string(kLayout), readable_bytes(desc.size)});
    }
  }
  print_table(tensors, "<<<<>");

  fmt::println("\nmemory on the {}, for {} thread{}",
               report.workspace.device == Device::Cpu ? "cpu" : "GPU", threads,
               threads == 1 ? "" : "s");
  Rows regions;
  for (const Region& region : report.regions()) {
    regions.push_back({std::string(region.name), readable_bytes(region.size),
                       fmt::format("aligned to {}", region.alignment),
                       region.is_movable ? "may move" : "fixed", blame(region.size)});
    if (region.name != report.workspace.name) continue;
    regions.push_back({"  lower bound", readable_bytes(report.lower_bound)});
    regions.push_back({"  without reuse", readable_bytes(report.without_reuse)});
  }
  print_table(regions, "<><<<");
  if (!report.on_cpu.empty()) fmt::println("\non the cpu\n{}", fmt::join(report.on_cpu, "\n"));
}

void print_passes(const Request& request) {
  CompileOptions options = options_of(request);
  options.observe = [](std::string_view pass, const Graph& graph) {
    fmt::println("== after {}: {} nodes\n{}", pass, graph.nodes.size(), to_string(graph));
  };
  // A model that has to wait for its inputs says so.
  compile_model(Source::of_file(request.model), options, resolve_threads(request.threads))
      ->executable();
}

}  // namespace

void info(const Request& request) {
  if (request.passes) return print_passes(request);
  const auto [model, shapes] = open(request);
  if (request.graph) return fmt::print("{}", to_string(model->executable()->module().graph));
  (request.json ? print_json : print_text)(model->memory(shapes), model->threads());
}

void rewrites(const Request& request) {
  Rows rows;
  for (auto& [name, summary] : list_rewrites(options_of(request))) rows.push_back({name, summary});
  print_table(rows, "<<");
}

}  // namespace ingot::cli
