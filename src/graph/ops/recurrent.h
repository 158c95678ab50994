#pragma once

#include <vector>

#include "graph/ops/blocks.h"

namespace ingot {

// The recurrence of an RNN, GRU or LSTM in D directions, in F32, with the gates in ONNX's order.
// Inputs: the part of the gates that comes from the input, biases included [steps, batch, D * gates
//         * H]; the recurrent weights of each gate in panels [D * gates, panels, H, kPanelWidth];
//         the I32 lengths [batch]; the first state [D, batch, H]; for Lstm, the first cell [D,
//         batch, H] and optional peepholes [D, 3 * H]; for GruResetAfter, the bias inside the reset
//         [D, H].
// Gives the states [steps, batch, D, H], the last state, and for Lstm the last cell. States past a
// length are zero, and so are the last ones of an empty sequence.
struct Recurrent {
  enum class Cell : uint8_t { Plain, Gru, GruResetAfter, Lstm, LstmCoupled };
  enum class Direction : uint8_t { Forward, Reverse, Both };

  struct Activation {
    enum class Kind : uint8_t {
      Sigmoid,
      Tanh,
      Relu,
      Affine,
      LeakyRelu,
      ThresholdedRelu,
      ScaledTanh,
      HardSigmoid,
      Elu,
      Softsign,
      Softplus,
    };
    Kind kind = Kind::Tanh;
    float alpha = 0;
    float beta = 0;

    auto fields() { return std::tie(kind, alpha, beta); }
  };

  static constexpr std::string_view kName = "Recurrent";
  Cell cell = Cell::Plain;
  Direction direction = Direction::Forward;
  // For each direction: one for Plain, two for a GRU and three for an LSTM.
  std::vector<Activation> activations;
  float clip = 0;  // if positive, bounds what the gates' activations take
  // Unless it is empty, the weights are in this layout, with each gate in whole panels, and each
  // block of a state is rounded to a scale times bytes.
  BlockLayout blocks;

  auto fields() { return std::tie(cell, direction, activations, clip, blocks); }
  Types infer(Inference& in) const;

  bool has_blocks() const { return blocks.depth != 0; }
  int64_t directions() const { return direction == Direction::Both ? 2 : 1; }
  bool is_lstm() const { return cell >= Cell::Lstm; }
  int64_t gates() const { return is_lstm() ? 4 : (cell == Cell::Plain ? 1 : 3); }
};
constexpr Recurrent::Cell last_value(Recurrent::Cell /*tag*/) {
  return Recurrent::Cell::LstmCoupled;
}
constexpr Recurrent::Direction last_value(Recurrent::Direction /*tag*/) {
  return Recurrent::Direction::Both;
}
constexpr Recurrent::Activation::Kind last_value(Recurrent::Activation::Kind /*tag*/) {
  return Recurrent::Activation::Kind::Softplus;
}

}  // namespace ingot
