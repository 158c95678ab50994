// RNN, GRU and LSTM. One product projects the inputs of all steps, and a Recurrent does the rest.
#include "graph/ops/recurrent.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/checked.h"
#include "cpu/block_weights.h"
#include "graph/ops/movement.h"
#include "graph/ops/products.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

using Activation = Recurrent::Activation;
using Cell = Recurrent::Cell;

struct ActivationName {
  std::string_view name;
  int parameters = 0;
  float alpha = 0;
  float beta = 0;
};

// In the order of Activation::Kind.
constexpr auto kActivations = std::to_array<ActivationName>({
    {"sigmoid"},
    {"tanh"},
    {"relu"},
    {"affine", 2, 1, 0},
    {"leakyrelu", 1, 0.01F},
    {"thresholdedrelu", 1, 1},
    {"scaledtanh", 2, 1, 1},
    {"hardsigmoid", 2, 0.2F, 0.5F},
    {"elu", 1, 1},
    {"softsign"},
    {"softplus"},
});

// Those of all directions. Only the functions that have parameters use up an alpha or a beta.
std::vector<Activation> activations_of(const OnnxNode& node, const std::vector<Activation>& usual,
                                       int64_t directions) {
  const std::vector<float> alphas = node.reals("activation_alpha");
  const std::vector<float> betas = node.reals("activation_beta");
  size_t next_alpha = 0;
  size_t next_beta = 0;
  std::vector<Activation> all;
  for (std::string name : node.texts("activations")) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    const auto* found = std::ranges::find(kActivations, name, &ActivationName::name);
    if (found == kActivations.end()) throw InvalidModel("there is no activation {:?}", name);
    all.push_back(
        {static_cast<Activation::Kind>(found - kActivations.begin()),
         found->parameters > 0 && next_alpha < alphas.size() ? alphas[next_alpha++] : found->alpha,
         found->parameters > 1 && next_beta < betas.size() ? betas[next_beta++] : found->beta});
  }
  while (all.size() < directions * usual.size()) all.push_back(usual[all.size() % usual.size()]);
  all.resize(directions * usual.size());  // the standard's default for an RNN has two
  return all;
}

// The inputs of a node, with time before batch and in F32.
class Layer {
 public:
  Layer(OnnxNode& node, int64_t directions)
      : node_(&node),
        b_(&node.builder()),
        directions_(directions),
        is_quantized_(node.op_type() == "DynamicQuantizeLSTM"),
        hidden_(b_->shape(ranked_input(node, 2, 3, 3))[is_quantized_ ? 1 : 2]) {}

  Values add(Recurrent op) const {
    Builder& b = *b_;
    const ValueId x = time_first(input(0, 3));
    const Dim& batch = b.shape(x)[1];
    const Dim width = op.gates() * hidden_;
    const int64_t all_gates = directions_ * op.gates();
    const std::optional<cpu::BlockWeights> first = in_blocks(1, 1);
    ValueId gates = first ? b.add(BlockMatMul{first->layout, 1}, {x, b.constant(first->data)})
                          : b.add(MatMul{}, {x, b.transpose(weights(1), {1, 0})});
    Values extras;
    if (node_->has_input(3)) {
      const ValueId biases = b.reshape(input(3, 2), {directions_, 2 * width});
      ValueId recurrent = b.slice(biases, 1, width, width);
      if (op.cell == Cell::GruResetAfter) {
        extras = {b.slice(recurrent, 1, 2 * hidden_, hidden_)};
        recurrent = zero_extended(b, b.slice(recurrent, 1, 0, 2 * hidden_), 1, width);
      }
      const ValueId both = b.map(Fn::Add, {b.slice(biases, 1, 0, width), recurrent});
      gates = b.map(Fn::Add, {gates, merge_axes(b, both, 0, 2)});
    } else if (op.cell == Cell::GruResetAfter) {
      extras = {filled(b, DType::F32, 0, {directions_, hidden_})};
    }
    if (op.is_lstm()) extras = {state(6, batch)};
    if (op.is_lstm() && node_->has_input(7)) extras.push_back(input(7, 2));

    const std::optional<cpu::BlockWeights> second = in_blocks(2, all_gates);
    if (second) op.blocks = second->layout;
    const ValueId recurrent =
        second ? b.constant(second->data)
               : in_panels(b, b.transpose(b.reshape(weights(2), {all_gates, hidden_, hidden_}),
                                          {0, 2, 1}));
    const ValueId lengths =
        node_->has_input(4) ? node_->input(4) : b.expand(size_term(b, b.shape(x)[0]), {batch});
    Values inputs{gates, recurrent, b.cast(lengths, DType::I32), state(5, batch)};
    inputs.append_range(extras);
    return b.add_node(op, inputs);
  }

 private:
  ValueId input(int64_t index, int64_t rank) const {
    return b_->cast(ranked_input(*node_, index, rank, rank), DType::F32);
  }
  ValueId time_first(ValueId x) const { return node_->flag("layout") ? b_->move_axis(x, 0, 1) : x; }
  ValueId state(int64_t index, const Dim& batch) const {
    if (node_->has_input(index)) return time_first(input(index, 3));
    return filled(*b_, DType::F32, 0, {directions_, batch, hidden_});
  }

  // Weights that are (codes - zeros) * scales, as [columns, depth] and twice [columns, 1].
  struct Quantized {
    Term codes;
    Term scales;
    Term zeros;
  };

  // Codes come as [directions, depth, columns], with parameters for each direction or each column.
  Quantized quantized(int64_t index) const {
    Builder& b = *b_;
    const ValueId codes = b.transpose(input(index, 3), {0, 2, 1});
    const auto parameter = [&](int64_t at) {
      const ValueId numbers = b.cast(ranked_input(*node_, at, 1, 2), DType::F32);
      const ValueId column =
          b.reshape(numbers, {directions_, element_count(tail(b.shape(numbers), 1)), 1});
      return Term(b, merge_axes(b, b.expand(column, {directions_, b.shape(codes)[1], 1}), 0, 2));
    };
    return {Term(b, merge_axes(b, codes, 0, 2)), parameter(6 + (2 * index)),
            parameter(7 + (2 * index))};
  }

  // Input 1 or 2, as [columns, depth], with the columns of one direction after the other.
  ValueId weights(int64_t index) const {
    if (!is_quantized_) return merge_axes(*b_, input(index, 3), 0, 2);
    const auto [codes, scales, zeros] = quantized(index);
    return (codes - zeros) * scales;
  }

  // The same if it is constant bytes. Several `parts` of the columns are each whole panels.
  std::optional<cpu::BlockWeights> in_blocks(int64_t index, int64_t parts) const {
    Builder& b = *b_;
    const DType dtype = node_->dtype(index);
    if (!is_quantized_ || (dtype != DType::I8 && dtype != DType::U8)) return std::nullopt;
    const auto [codes, scales, zeros] = quantized(index);
    if (b.graph().constant(codes) == nullptr) return std::nullopt;
    const int64_t part = b.shape(codes)[0].value() / parts;
    const int64_t pitch = parts == 1 ? part : round_up(part, kPanelWidth);
    const BlockLayout layout{b.shape(codes)[1].value(), parts * pitch, 8};
    if (!layout.is_valid()) return std::nullopt;
    const auto padded = [&](ValueId x, int64_t size) {
      x = b.reshape(x, {parts, part, b.shape(x)[1]});
      return b.graph().constant(zero_extended(b, zero_extended(b, x, 1, pitch), 2, size));
    };
    const auto of_blocks = [&](ValueId x) {
      return padded(b.expand(x, {b.shape(x)[0], layout.blocks()}), layout.blocks());
    };
    const double shift = dtype == DType::I8 ? 128 : 0;
    const std::array tensors{
        padded((codes + shift).cast(DType::U8), layout.blocks() * layout.block), of_blocks(scales),
        of_blocks(zeros + shift)};
    if (std::ranges::contains(tensors, nullptr)) return std::nullopt;
    return cpu::pack_weights(layout, *tensors[0], *tensors[1], tensors[2]);
  }

  OnnxNode* node_;
  Builder* b_;
  int64_t directions_;
  bool is_quantized_;
  Dim hidden_;
};

Values recurrent(OnnxNode& node, Cell cell, const std::vector<Activation>& usual) {
  Builder& b = node.builder();
  Recurrent op{.cell = cell,
               .direction = static_cast<Recurrent::Direction>(
                   node.choice("direction", {"forward", "reverse", "bidirectional"})),
               .clip = node.real("clip", 0)};
  op.activations = activations_of(node, usual, op.directions());
  Values outputs = Layer(node, op.directions()).add(op);
  const bool is_batch_first = node.flag("layout");
  for (ValueId& y : outputs) {
    if (is_batch_first) {
      y = b.move_axis(y, 1, 0);
    } else if (b.rank(y) == 4) {
      y = b.move_axis(y, 2, 1);
    }
    y = b.cast(y, b.dtype(node.input(0)));
  }
  return outputs;
}

constexpr Activation kSigmoid{Activation::Kind::Sigmoid};
constexpr Activation kTanh{Activation::Kind::Tanh};

Values rnn(OnnxNode& node) { return recurrent(node, Cell::Plain, {kTanh}); }

Values gru(OnnxNode& node) {
  const Cell cell = node.flag("linear_before_reset") ? Cell::GruResetAfter : Cell::Gru;
  return recurrent(node, cell, {kSigmoid, kTanh});
}

Values lstm(OnnxNode& node) {
  const Cell cell = node.flag("input_forget") ? Cell::LstmCoupled : Cell::Lstm;
  return recurrent(node, cell, {kSigmoid, kTanh, kTanh});
}

}  // namespace

OperatorTable recurrent_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"GRU", gru},
      {"LSTM", lstm},
      {"RNN", rnn},
      {"DynamicQuantizeLSTM", lstm, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
