#include "inspect/report.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "cpu/backend.h"
#include "inspect/html.h"
#include "inspect/text.h"

namespace ingot {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --faint: #8883; --dim: light-dark(#5c6570, #9aa3ad) }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }
h1, td { overflow-wrap: anywhere }
h1 { margin-bottom: 0 }
h2 { margin: 1.8em 0 .3em }
p, th, dt, li { color: var(--dim) }
p { margin: .3em 0 .8em }
dl { display: flex; flex-wrap: wrap; gap: .8em; margin: 1.2em 0 }
dl div { flex: 1; padding: .6em 1em; border: 1px solid var(--faint); border-radius: 6px }
dd { margin: 0; font-size: 1.5em; white-space: nowrap }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: left; vertical-align: top }
th { position: sticky; top: 0; background: Canvas; font-weight: normal; white-space: nowrap }
td { border-top: 1px solid var(--faint) }
tr { scroll-margin-top: 30vh }
tr:target { background: #fc03 }
.number { text-align: right }
.number, .short { white-space: nowrap }
ul { margin: 0; padding-left: 1.3em; list-style: none; font-size: 13px }
.kernel::before { content: "\25a0\a0"; color: var(--colour) }
.bar { height: 1em; margin-top: .2em; background: var(--colour) }
svg { width: 100%; display: block; margin-bottom: .8em }
rect { fill: var(--colour); stroke: Canvas; stroke-width: .4 }
rect:hover { stroke: CanvasText; stroke-width: 1.5 }
line { stroke: var(--faint) }
text { font-size: 11px; fill: var(--dim) }
.k0 { --colour: #4477aa } .k1 { --colour: #ee7733 } .k2 { --colour: #228833 }
.k3 { --colour: #aa3377 } .k4 { --colour: #66bbdd } .k5 { --colour: #ccbb44 }
.k6 { --colour: #ee6677 } .k7 { --colour: #999 } .scratch { --colour: #8884 }
)";

constexpr double kWidth = 1200;  // of drawings

// A buffer of the workspace, and the steps from the first that uses it to the last.
struct Block {
  BufferUse use;
  size_t first = 0;
  size_t last = 0;
  bool is_scratch = false;
};

std::vector<Block> workspace_blocks(const Schedule& schedule, std::span<const StepCost> steps) {
  const std::less<> is_before;
  const Buffer* buffers = schedule.buffers.data();
  std::map<std::tuple<const Buffer*, int64_t, int64_t>, Block> found;
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const BufferUse& use : steps[index].first_call.buffers) {
      const bool is_in_subgraph = is_before(use.buffer, buffers) ||
                                  !is_before(use.buffer, buffers + schedule.buffers.size());
      if (is_in_subgraph || use.buffer->stage != 0 || use.bytes == 0) continue;
      const Block block{use, index, index,
                        use.buffer == buffers + steps[index].first_call.step->scratch};
      found.try_emplace({use.buffer, use.offset, use.bytes}, block).first->second.last = index;
    }
  }
  std::vector<Block> blocks;
  blocks.reserve(found.size());
  for (const auto& [key, block] : found) blocks.push_back(block);
  return blocks;
}

// The height, from 0 to 1, of each address at which a block starts or ends. Those that only scratch
// uses get at most a third of the drawing, or they would hide the tensors of a small model.
std::map<int64_t, double> heights_of(std::span<const Block> blocks) {
  std::map<int64_t, int> changes{{0, 0}};  // in the number of tensors
  for (const Block& block : blocks) {
    changes[block.use.offset] += block.is_scratch ? 0 : 1;
    changes[block.use.offset + block.use.bytes] -= block.is_scratch ? 0 : 1;
  }
  std::map<int64_t, double> heights;  // at first, the bytes below that tensors use
  double used = 0;
  int64_t before = 0;
  int tensors = 0;
  for (const auto& [address, change] : changes) {
    if (tensors != 0) used += static_cast<double>(address - before);
    heights[address] = used;
    tensors += change;
    before = address;
  }
  const double rest = static_cast<double>(before) - used;
  const double squeeze = used != 0 && rest > used / 2 ? used / 2 / rest : 1;
  for (auto& [address, height] : heights) {
    height =
        (height + (squeeze * (static_cast<double>(address) - height))) / (used + (squeeze * rest));
  }
  return heights;
}

class Page {
 public:
  Page(const Executable& executable, const InputShapes& shapes, const Costs& costs)
      : schedule_(executable.schedule()),
        costs_(costs),
        declared_(memory_report(executable)),
        memory_(memory_report(executable, shapes)) {
    constexpr size_t kGrey = 7;
    for (const KernelCost& kernel : costs.kernels) {
      colours_.emplace(kernel.name, std::min(colours_.size(), kGrey));
    }
  }

  Html body(std::string_view title) const {
    return html(R"(<h1>{}</h1><p>Measured on {} thread{} ({}).</p>{}
<h2>Inputs and outputs</h2>{}
<h2>Where the time goes</h2>
<p>One run from left to right. Each block is a step: point at it for details, or click it.</p>{}{}
<h2>Memory plan</h2>{}
<h2>Steps</h2>
<p>The limit is the time that this machine needs for the step's arithmetic or for its memory
traffic, whichever is longer.</p>{})",
                title, schedule_.threads, schedule_.threads == 1 ? "" : "s", cpu::instruction_set(),
                summary(), tensors(), timeline(), kernels(), memory_plan(), steps());
  }

 private:
  Html summary() const {
    const auto fact = [](std::string_view name, const std::string& value) {
      return html("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
    };
    return html(
        "<dl>{}{}{}{}{}</dl>", fact("Run", readable_time(costs_.total.seconds)),
        fact("Share of the limit", fmt::format("{:.0f}%", 100 * costs_.total.share_of_limit())),
        fact("Steps", std::to_string(costs_.steps.size())),
        fact("Weights", readable_bytes(memory_.weights.size)),
        fact("Workspace", readable_bytes(memory_.workspace.size)));
  }

  Html tensors() const {
    Html rows;
    const auto add = [&](std::string_view role, std::vector<TensorDesc> MemoryReport::* list) {
      for (size_t i = 0; i < (memory_.*list).size(); ++i) {
        const TensorDesc& here = (memory_.*list)[i];
        rows += html("<tr><td class=short>{}<td>{}<td>{}<td>{}<td class=number>{}\n", role,
                     here.port.name, readable_type((declared_.*list)[i]), readable_type(here),
                     readable_bytes(here.size));
      }
    };
    add("input", &MemoryReport::inputs);
    add("weight", &MemoryReport::unbound_weights);
    add("state", &MemoryReport::states);
    add("output", &MemoryReport::outputs);
    return html(
        "<table id=tensors><tr><th><th>Name<th>Type<th>As measured<th "
        "class=number>Size\n{}</table>",
        rows);
  }

  // A rectangle in the colour of a step, which leads to its row.
  Html step_box(size_t index, const Html& place, const std::string& details) const {
    const StepCost& step = costs_.steps[index];
    return html(
        "<a href='#step{0}'><rect class=k{1} {2}><title>{3}\nstep {0}: "
        "{4}\n{5}</title></rect></a>\n",
        index, colours_.at(step.launch().name), place, details, step.launch().name,
        step.first_call.step->source);
  }

  static Html place(double x, double y, double width, double height) {
    return html("x='{:.2f}' y='{:.2f}' width='{:.2f}' height='{:.2f}'", x, y, width, height);
  }

  Html timeline() const {
    constexpr double kHeight = 40;
    Html boxes;
    double x = 0;
    for (size_t index = 0; index < costs_.steps.size(); ++index) {
      const Cost& cost = costs_.steps[index].cost;
      const double width = kWidth * costs_.share_of_time(cost);
      boxes += step_box(index, place(x, 0, width, kHeight), readable_time(cost.seconds));
      x += width;
    }
    return html("<svg id=timeline viewBox='0 0 {} {}'>{}</svg>", kWidth, kHeight, boxes);
  }

  static constexpr std::string_view kCostHeads =
      "<th class=number>Time<th class=number>Share<th class=number>Rate<th class=number>Of limit";
  Html cost_cells(const Cost& cost) const {
    return html(
        "<td class=number>{}<td class=number>{:.1f}%<td class=number>{}<td class=number>{:.0f}%",
        readable_time(cost.seconds), 100 * costs_.share_of_time(cost), cost.rate(),
        100 * cost.share_of_limit());
  }

  Html kernels() const {
    Html rows;
    for (const auto& [name, steps, cost] : costs_.kernels) {
      rows += html(
          "<tr class=k{}><td class=kernel style='width:40%'>{}<td class=number>{}{}"
          "<td style='width:25%'><div class=bar style='width:{:.1f}%'></div>\n",
          colours_.at(name), name, steps, cost_cells(cost), 100 * costs_.share_of_time(cost));
    }
    return html("<table id=kernels><tr><th>Kernel<th class=number>Steps{}<th>\n{}</table>",
                Html{std::string(kCostHeads)}, rows);
  }

  Html memory_plan() const {
    constexpr double kLeft = 70;
    constexpr double kTop = 10;
    constexpr double kHeight = 320;
    constexpr double kLeastTickGap = 50;
    const std::vector<Block> blocks = workspace_blocks(schedule_, costs_.steps);
    if (blocks.empty()) return html("<p>This run needs no workspace.</p>");
    const std::map<int64_t, double> heights = heights_of(blocks);
    const auto y = [&](int64_t address) { return kTop + (kHeight * (1 - heights.at(address))); };
    const double across = (kWidth - kLeft) / static_cast<double>(costs_.steps.size());

    Html shapes;
    double free_from = 0;
    for (auto tick = heights.rbegin(); tick != heights.rend(); ++tick) {
      if (y(tick->first) < free_from) continue;
      free_from = y(tick->first) + kLeastTickGap;
      shapes += html(R"(<line x1='{0}' x2='{1}' y1='{2:.2f}' y2='{2:.2f}'/>
<text x='{3}' y='{2:.2f}' dy='4' text-anchor='end'>{4}</text>)",
                     kLeft, kWidth, y(tick->first), kLeft - 6, readable_bytes(tick->first));
    }
    for (size_t step = 0; step < costs_.steps.size(); step += 1 + (costs_.steps.size() / 12)) {
      shapes += html("<text x='{:.1f}' y='{}'>step {}</text>", kLeft + (across * step),
                     kTop + kHeight + 16, step);
    }
    for (const auto& [use, first, last, is_scratch] : blocks) {
      const double top = y(use.offset + use.bytes);
      const Html where =
          place(kLeft + (across * first), top, across * (last + 1 - first), y(use.offset) - top);
      const std::string size = readable_bytes(use.bytes);
      shapes += is_scratch ? html("<rect class=scratch {}><title>{} of scratch</title></rect>",
                                  where, size)
                           : step_box(first, where, fmt::format("{}, until step {}", size, last));
    }
    return html(R"(<p>Each block is a buffer at its address in the workspace. It lasts from the step
that first writes it, whose colour it has, to the last that reads it. Pale blocks are scratch for
kernels, and may be drawn smaller. For the whole batch, at most {} is live at once, and the buffers
add up to {}.</p>
<svg id=memory viewBox='0 0 {} {}'>{}</svg>)",
                readable_bytes(memory_.lower_bound), readable_bytes(memory_.without_reuse), kWidth,
                kTop + kHeight + 24, shapes);
  }

  Html steps() const {
    Html rows;
    for (size_t index = 0; index < costs_.steps.size(); ++index) {
      const StepCost& step = costs_.steps[index];
      Html sources;
      for (const std::string_view source : step.sources()) sources += html("<li>{}", source);
      rows += html(R"(<tr id=step{0} class=k{1}><td class=number>{0}
<td class=kernel>{2}{3}<ul>{4}</ul><td class=short>{5}{6}<td class=short>{7}
)",
                   index, colours_.at(step.launch().name), step.launch().name,
                   step.calls == 1 ? "" : fmt::format(", {} times", step.calls), sources,
                   to_string(step.first_call.dims), cost_cells(step.cost), step.bound());
    }
    return html(R"(<table id=steps>
<tr><th><th>Kernel, and the nodes fused into it<th>Result{}<th>Limit
{}</table>)",
                Html{std::string(kCostHeads)}, rows);
  }

  const Schedule& schedule_;
  const Costs& costs_;
  MemoryReport declared_;
  MemoryReport memory_;                         // for the shapes that were measured
  std::map<std::string_view, size_t> colours_;  // by kernel
};

}  // namespace

std::string report_html(std::string_view title, const Executable& executable,
                        const InputShapes& shapes, const Costs& costs) {
  return html(R"(<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'">
<meta name=viewport content="width=device-width, initial-scale=1">
<title>{}</title>
<style>{}</style>
{}
)",
              title, Html{std::string(kStyle)}, Page(executable, shapes, costs).body(title))
      .markup;
}

}  // namespace ingot
