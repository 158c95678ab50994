#include "compiler/optimize.h"

#include <fmt/ranges.h>

#include "compiler/rules.h"
#include "graph/subgraphs.h"

namespace ingot {
namespace {

constexpr std::string_view kCustomPass = "custom";
constexpr std::string_view kViews = "merge-views";

std::vector<Pass> builtin_passes(const Module& module, int threads) {
  using namespace rules;
  const Rewrite views{std::string(kViews), "Joins views, and drops those that change nothing",
                      merge_views};
  std::vector<Rewrite> simplify{
      views,
      {"join-slices", "Joins a whole value in place of its slices", join_slices},
      {"sink-expand", "Computes before a broadcast instead of after it", sink_expand},
      {"drop-neutral", "Drops adding 0 and multiplying by 1", drop_neutral},
      {"expand-power", "Turns small powers into products", expand_power},
      {"sink-transpose", "Moves Transposes on until they cancel", sink_transpose, kViews},
      {"sink-transpose-past-reshape", "The same across a Reshape", sink_transpose_past_reshape,
       kViews},
      {"map-before-shuffle", "Computes before a product's pixels are spread", map_before_shuffle},
      {"fold-into-weights", "Folds scales and shifts into a product", fold_into_weights},
      {"fold-pad", "Folds zero padding into a convolution", fold_pad},
      {"fold-whole-axis", "Makes channels of an axis that a filter spans", fold_whole_axis},
      {"fold-channel-order", "Folds reversed channels into a convolution", fold_channel_order},
      {"find-activation", "Finds spelled-out activations", find_activation},
      {"find-normalize", "Finds spelled-out layer and RMS norms", find_normalize},
      {"find-attention", "Finds spelled-out attention", find_attention},
      {"share-heads", "Lets attention read grouped keys and values without copies", share_heads},
  };
  std::vector<Rewrite> integers{
      {"make-bytes-unsigned", "Quantises to uint8 in place of int8", make_bytes_unsigned},
      {"add-quantized", "Adds dequantised values with one scale each", add_quantized},
      {"multiply-quantized", "Multiplies dequantised values as integers", multiply_quantized},
  };
  std::vector<Rewrite> bytes{
      {"tabulate-bytes", "Makes any function from a byte to a byte a table", tabulate_bytes},
      {"quantize-early", "Joins, pools and moves bytes in place of floats", quantize_early},
      {"join-rounding", "Keeps the steps that make a byte together", join_rounding},
  };
  std::vector<Rewrite> fuse{
      views,
      {"transpose-before-resize", "Transposes an image while it is small", transpose_before_resize},
      {"find-rotation", "Makes a rotary embedding one elementwise step", find_rotation},
      {"fuse-epilogue", "Joins elementwise steps to the product or norm before", fuse_epilogue},
      {"fuse-maps", "Joins elementwise steps to each other", fuse_maps},
  };
  std::vector<Rewrite> encode{
      {"repeat-channels", "Makes a convolution with a channel multiplier depthwise",
       repeat_channels},
      {"nest-concats", "Makes a Concat inside one that extends it", nest_concats()},
      {"pack-weights", "Stores weights as the kernels read them fastest",
       pack_weights(module.precision, threads)},
  };
  if (module.device != Device::Cpu) {
    integers = bytes = encode = {};  // they suit only the CPU's kernels
    simplify.push_back({"expand-blocks", "Turns quantised weights into floats", expand_blocks});
  } else {
    simplify.push_back({"normalize-channels-last", "Spares instance and group norms two Transposes",
                        normalize_channels_last, kViews});
  }
  return {{"simplify", 3, std::move(simplify)},
          {"integers", 1, std::move(integers)},
          {"bytes", 1, std::move(bytes)},
          {"fuse", 3, std::move(fuse)},
          {"encode", 1, std::move(encode)}};
}

void require_known(const std::set<std::string>& disabled, const std::vector<Pass>& passes) {
  std::set<std::string> names;
  for (const Pass& pass : passes) {
    for (const Rewrite& rewrite : pass.rewrites) names.insert(rewrite.name);
  }
  for (const std::string& name : disabled) {
    if (names.contains(name)) continue;
    throw InvalidArgument("there is no rewrite {:?} to disable: the rewrites are {}", name,
                          fmt::join(names, ", "));
  }
}

// Built-in rules are known to come to an end. This sees to it for any other.
Rule only_on_present_nodes(Rule rule, const Graph& graph) {
  return [rule = std::move(rule), count = graph.values.size()](Site& s) {
    return index_of(s.result()) < count ? rule(s) : std::nullopt;
  };
}

void optimize_graph(Graph& graph, const Module& module, const RewriteOptions& options,
                    const PassObserver& observe) {
  graph = pruned(graph);
  edit_subgraphs(graph, [&](Graph& inner) { optimize_graph(inner, module, options, {}); });
  for (const Pass& pass : passes_for(module, options)) {
    const bool is_custom = pass.name == kCustomPass;
    std::vector<Rule> rules;
    for (const auto& [name, summary, rule, needs] : pass.rewrites) {
      if (options.disabled.contains(name) || options.disabled.contains(std::string(needs)))
        continue;
      rules.push_back(is_custom ? only_on_present_nodes(rule, graph) : rule);
    }
    int rounds = 1;
    while (rewrite(graph, rules) && rounds < pass.most_rounds) ++rounds;
    if (is_custom) graph = pruned(graph);  // of sizes that were read for nothing
    if (observe) observe(pass.name, graph);
  }
}

}  // namespace

std::vector<Pass> passes_for(const Module& module, const RewriteOptions& options) {
  std::vector<Pass> passes = builtin_passes(module, options.threads);
  if (!options.custom.empty()) passes.insert(passes.begin(), {kCustomPass, 1, options.custom});
  return passes;
}

void optimize(Module& module, const PassObserver& observe, const RewriteOptions& options) {
  require_known(options.disabled, passes_for(module, options));
  optimize_graph(module.graph, module, options, observe);
}

}  // namespace ingot
