#include "compiler/quantize.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/rules.h"
#include "compiler/threads.h"
#include "cpu/block_weights.h"
#include "graph/ops/movement.h"
#include "graph/subgraphs.h"

namespace ingot {
namespace {

bool is_finite(const Tensor& tensor) {
  int64_t others = 0;
  for (const float x : tensor.values<float>()) others += std::isfinite(x) ? 0 : 1;
  return others == 0;
}

// The node's weights, if it is a product with one constant matrix that is worth quantising.
const Tensor* weights_of(const Graph& graph, const Node& node) {
  constexpr Interval kSizes{32, int64_t{1} << 28};
  const Tensor* weights = is_bare(node.op.as<MatMul>()) ? graph.constant(node.inputs[1]) : nullptr;
  if (weights == nullptr || weights->dtype() != DType::F32) return nullptr;
  const int64_t depth = weights->dims().end()[-2];
  const int64_t columns = weights->dims().back();
  const bool suits =
      kSizes.contains(depth) && kSizes.contains(columns) && weights->size() == depth * columns;
  return suits ? weights : nullptr;
}

bool is_transpose(const Tensor& weights, const Tensor& table) {
  constexpr int64_t kRows = 64;  // at a time, so that both are read nearly in order
  const int64_t rows = table.dims()[0];
  const int64_t width = table.dims()[1];
  if (weights.size() != table.size() || weights.dims().back() != rows) return false;
  const float* a = weights.values<float>().data();
  const float* b = table.values<float>().data();
  for (int64_t first = 0; first < rows; first += kRows) {
    for (int64_t k = 0; k < width; ++k) {
      for (int64_t n = first; n < std::min(first + kRows, rows); ++n) {
        if (a[(k * rows) + n] != b[(n * width) + k]) return false;
      }
    }
  }
  return true;
}

class Quantizer {
 public:
  Quantizer(int64_t bits, int threads) : bits_(bits), spread_(spread_over(threads)) {}

  Replacement operator()(Site& s) {
    if (const auto* gather = s.op<Gather>(); gather != nullptr && gather->axis == 0) {
      const cpu::BlockWeights* table = embedding(s);
      if (table == nullptr) return std::nullopt;
      return s.add(BlockGather{table->layout}, {s.operand(1), s.constant(table->data)});
    }
    const cpu::BlockWeights* weights = product_weights(s.graph(), s.node());
    if (weights == nullptr) return std::nullopt;
    // One byte for the left operand would add twice the error of 8-bit weights.
    const int64_t digits = bits_ == 8 ? 2 : 1;
    return s.add(BlockMatMul{weights->layout, digits}, {s.operand(0), s.constant(weights->data)});
  }

 private:
  const cpu::BlockWeights* product_weights(const Graph& graph, const Node& node) {
    const Tensor* weights = weights_of(graph, node);
    if (weights == nullptr) return nullptr;
    const int64_t columns = weights->dims().back();
    return quantized(node.inputs[1], *weights, {weights->size() / columns, columns, bits_}, false);
  }

  const cpu::BlockWeights* embedding(const Site& s) {
    // Tables of rotary angles and other numbers that must stay exact are no wider than a head.
    constexpr int64_t kWidestHead = 256;
    constexpr int64_t kLeastRows = 1024;
    const Tensor* table = s.known(s.operand(0));
    if (table == nullptr || table->dtype() != DType::F32 || table->dims().size() != 2) {
      return nullptr;
    }
    for (const Node& node : s.graph().nodes) {
      const Tensor* weights = weights_of(s.graph(), node);
      if (weights != nullptr && is_transpose(*weights, *table)) {
        return product_weights(s.graph(), node);
      }
    }
    const BlockLayout layout{table->dims()[1], table->dims()[0], 8};
    const bool suits =
        layout.depth > kWidestHead && layout.columns >= kLeastRows && layout.is_valid();
    return suits ? quantized(s.operand(0), *table, layout, true) : nullptr;
  }

  const cpu::BlockWeights* quantized(ValueId value, const Tensor& tensor, const BlockLayout& layout,
                                     bool is_table) {
    const auto [entry, is_new] = done_.try_emplace({value, is_table});
    if (is_new && is_finite(tensor)) {
      const float* data = tensor.values<float>().data();
      entry->second = cpu::quantize_weights(
          layout,
          is_table ? cpu::block_at(data, 1, layout.depth) : cpu::block_at(data, layout.columns),
          spread_);
    }
    return entry->second ? &*entry->second : nullptr;
  }

  int64_t bits_;
  cpu::Spread spread_;
  std::map<std::pair<ValueId, bool>, std::optional<cpu::BlockWeights>> done_;
};

}  // namespace

// A product or a look-up with weights in blocks => one with the same weights in F32
Replacement rules::expand_blocks(Site& s) {
  const auto* product = s.op<BlockMatMul>();
  const auto* gather = s.op<BlockGather>();
  const Tensor* blocks = product != nullptr || gather != nullptr ? s.known(s.operand(1)) : nullptr;
  if (blocks == nullptr) return std::nullopt;
  if (gather != nullptr) {
    const ValueId table = s.constant(cpu::expand_weights(gather->layout, blocks->data()));
    return s.add(Gather{0}, {table, s.operand(0)});
  }
  if (!product->epilogue.code.empty()) return std::nullopt;
  const Tensor columns = cpu::expand_weights(product->layout, blocks->data());
  const ValueId a = s.with_rank(s.operand(0), std::max<int64_t>(s.rank(s.operand(0)), 2));
  const ValueId weights = s.transpose(s.constant(columns), {1, 0});
  return s.reshape(s.add(MatMul(), {a, weights}), s.shape(s.result()));
}

void quantize_weights(Graph& graph, int64_t bits, int threads) {
  graph = pruned(graph);
  edit_subgraphs(graph, [&](Graph& body) { quantize_weights(body, bits, threads); });
  rewrite(graph, std::vector<Rule>{Quantizer(bits, threads)});
}

}  // namespace ingot
