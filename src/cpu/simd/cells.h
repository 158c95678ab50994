// The elementwise part of one step of a recurrent layer, for one batch item.
#pragma once

#include <cstdint>

#include "graph/ops/recurrent.h"

namespace ingot::cpu {

struct CellStep {
  const Recurrent::Activation* activations = nullptr;  // of its direction
  int64_t hidden = 0;
  const float* projected = nullptr;  // the gates' parts from the input, `hidden` apart
  float* recurrent = nullptr;        // their parts from the state, `pitch` apart, which get spoilt
  int64_t pitch = 0;
  const float* extra = nullptr;  // an LSTM's peepholes, or the bias of GruResetAfter
  float* state = nullptr;
  float* cell = nullptr;
};

struct Cells {
  // Comes first for Gru: writes the state times the reset gate, from which it computes its last
  // gate.
  void (*reset)(const Recurrent& op, const CellStep& step, float* to);
  // Updates the state and the cell.
  void (*advance)(const Recurrent& op, const CellStep& step);
};

Cells cells();

}  // namespace ingot::cpu
