#include "cpu/simd/cells.h"

#include <algorithm>
#include <cmath>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/cells.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

using Activation = Recurrent::Activation;

// The functions that trained models hardly use.
float activate_rare(const Activation& f, float x) {
  switch (f.kind) {
    case Activation::Kind::Affine: return (f.alpha * x) + f.beta;
    case Activation::Kind::LeakyRelu: return x < 0 ? f.alpha * x : x;
    case Activation::Kind::ThresholdedRelu: return x <= f.alpha ? 0 : x;
    case Activation::Kind::ScaledTanh: return f.alpha * std::tanh(f.beta * x);
    case Activation::Kind::Elu: return x < 0 ? f.alpha * std::expm1(x) : x;
    case Activation::Kind::Softsign: return x / (1 + std::abs(x));
    default: return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
  }
}

// The row is padded to whole vectors.
template <class Function>
HWY_INLINE void transform_row(float* row, int64_t size, const Function& function) {
  int64_t i = 0;
  for (; i + (kGroupSize * kLanes) <= size; i += kGroupSize * kLanes) {
    store_group(function(load_group<kGroupSize>(row + i)), row + i);
  }
  for (; i < size; i += kLanes) store(function(load(row + i)), row + i);
}

void activate(const Activation& f, float* row, int64_t size) {
  if (f.kind == Activation::Kind::Sigmoid) {
    transform_row(row, size, [](auto x) INLINED { return sigmoid(x); });
  } else if (f.kind == Activation::Kind::Tanh) {
    transform_row(row, size, [](auto x) INLINED { return tanh(x); });
  } else if (f.kind == Activation::Kind::Relu) {
    transform_row(row, size, [](auto x) INLINED { return clamped(x, 0, INFINITY); });
  } else if (f.kind == Activation::Kind::HardSigmoid) {
    transform_row(row, size, [alpha = f.alpha, beta = f.beta](auto x) INLINED {
      return clamped(mul_add(x, alpha, beta), 0, 1);
    });
  } else {
    for (float& x : std::span(row, size)) x = activate_rare(f, x);
  }
}

// Each gate is computed whole, in the place of its part from the state.
class Gates {
 public:
  Gates(const Recurrent& op, const CellStep& step) : clip_(op.clip), step_(step) {}

  float* operator[](int gate) const { return step_.recurrent + (gate * step_.pitch); }

  // Those from `first` up to `last`, which share an activation.
  void compute(int first, int last, int activation) const {
    for (int gate = first; gate < last; ++gate) {
      float* row = (*this)[gate];
      const float* projected = step_.projected + (gate * step_.hidden);
      for_each_vector(step_.hidden, [&](int64_t i, int64_t lanes) INLINED {
        store(load(row + i) + load(projected + i, lanes), row + i);
      });
    }
    float* rows = (*this)[first];
    const int64_t size = ((last - first - 1) * step_.pitch) + step_.hidden;
    for (int64_t i = 0; clip_ > 0 && i < size; i += kLanes) {
      store(clamped(load(rows + i), -clip_, clip_), rows + i);
    }
    activate(step_.activations[activation], rows, size);
  }

  // One of an LSTM's, which looks at the cell.
  void compute_with_peephole(int gate) const {
    float* row = (*this)[gate];
    for (int64_t i = 0; i < step_.hidden; i += kLanes) {
      const int64_t lanes = step_.hidden - i;
      const Vector peephole = load(step_.extra + (gate * step_.hidden) + i, lanes);
      store(hn::MulAdd(peephole, load(step_.cell + i, lanes), load(row + i)), row + i);
    }
    compute(gate, gate + 1, 0);
  }

 private:
  float clip_;
  CellStep step_;
};

void multiply_rows(const float* a, const float* b, float* to, int64_t size) {
  for_each_vector(size, [&](int64_t i, int64_t lanes) INLINED {
    store(load(a + i, lanes) * load(b + i, lanes), to + i, lanes);
  });
}

void advance_lstm(const Recurrent& op, const CellStep& step) {
  const Gates gates(op, step);
  const bool has_peepholes = step.extra != nullptr;
  if (has_peepholes) {
    for (const int gate : {0, 2}) gates.compute_with_peephole(gate);
  } else {
    gates.compute(0, 3, 0);
  }
  gates.compute(3, 4, 1);
  const float* input = gates[0];
  const float* forget = op.cell == Recurrent::Cell::LstmCoupled ? nullptr : gates[2];
  float* candidate = gates[3];
  float* cell = step.cell;
  for_each_vector(step.hidden, [&](int64_t i, int64_t lanes) INLINED {
    const Vector kept = forget != nullptr ? load(forget + i) : splat(1) - load(input + i);
    const Vector after =
        hn::MulAdd(kept, load(cell + i, lanes), load(input + i) * load(candidate + i));
    store(after, cell + i, lanes);
    store(after, candidate + i);
  });
  activate(step.activations[2], candidate, step.hidden);
  if (has_peepholes) gates.compute_with_peephole(1);
  multiply_rows(gates[1], candidate, step.state, step.hidden);
}

void advance_gru(const Recurrent& op, const CellStep& step) {
  const Gates gates(op, step);
  if (op.cell == Recurrent::Cell::GruResetAfter) {
    gates.compute(0, 2, 0);
    const float* resets = gates[1];
    for_each_vector(step.hidden, [&, last = gates[2]](int64_t i, int64_t lanes) INLINED {
      store(load(resets + i) * (load(last + i) + load(step.extra + i, lanes)), last + i);
    });
  }
  gates.compute(2, 3, 1);
  const float* update = gates[0];
  const float* candidate = gates[2];
  for_each_vector(step.hidden, [&, state = step.state](int64_t i, int64_t lanes) INLINED {
    const Vector fresh = load(candidate + i);
    store(hn::MulAdd(load(update + i), load(state + i, lanes) - fresh, fresh), state + i, lanes);
  });
}

void reset(const Recurrent& op, const CellStep& step, float* to) {
  const Gates gates(op, step);
  gates.compute(0, 2, 0);
  multiply_rows(gates[1], step.state, to, step.hidden);
}

void advance(const Recurrent& op, const CellStep& step) {
  if (op.is_lstm()) return advance_lstm(op, step);
  if (op.cell != Recurrent::Cell::Plain) return advance_gru(op, step);
  Gates(op, step).compute(0, 1, 0);
  std::copy_n(step.recurrent, step.hidden, step.state);
}

Cells pick_cells() { return {reset, advance}; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_cells);

Cells cells() { return HWY_DYNAMIC_DISPATCH(pick_cells)(); }

}  // namespace ingot::cpu
#endif
