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
  Gates(const Recurrent& op, const CellStep& step) : op_(&op), step_(step) {}

  float* operator[](int gate) const { return step_.recurrent + (gate * step_.pitch); }

  const float* compute(int gate, int activation) const {
    float* row = (*this)[gate];
    const float* projected = step_.projected + (gate * step_.hidden);
    for_each_vector(step_.hidden, [&](int64_t i, int64_t lanes) INLINED {
      store(load(row + i) + load(projected + i, lanes), row + i);
    });
    for (int64_t i = 0; op_->clip > 0 && i < step_.hidden; i += kLanes) {
      store(clamped(load(row + i), -op_->clip, op_->clip), row + i);
    }
    activate(step_.activations[activation], row, step_.hidden);
    return row;
  }

  // An LSTM's, which may look at the cell.
  const float* compute_with_peephole(int gate) const {
    float* row = (*this)[gate];
    for (int64_t i = 0; step_.extra != nullptr && i < step_.hidden; i += kLanes) {
      const int64_t lanes = step_.hidden - i;
      const Vector peephole = load(step_.extra + (gate * step_.hidden) + i, lanes);
      store(hn::MulAdd(peephole, load(step_.cell + i, lanes), load(row + i)), row + i);
    }
    return compute(gate, 0);
  }

 private:
  const Recurrent* op_;
  CellStep step_;
};

void multiply_rows(const float* a, const float* b, float* to, int64_t size) {
  for_each_vector(size, [&](int64_t i, int64_t lanes) INLINED {
    store(load(a + i, lanes) * load(b + i, lanes), to + i, lanes);
  });
}

void advance_lstm(const Recurrent& op, const CellStep& step) {
  const Gates gates(op, step);
  const float* input = gates.compute_with_peephole(0);
  const float* forget =
      op.cell == Recurrent::Cell::LstmCoupled ? nullptr : gates.compute_with_peephole(2);
  gates.compute(3, 1);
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
  multiply_rows(gates.compute_with_peephole(1), candidate, step.state, step.hidden);
}

void advance_gru(const Recurrent& op, const CellStep& step) {
  const Gates gates(op, step);
  if (op.cell == Recurrent::Cell::GruResetAfter) {
    const float* resets = gates.compute(1, 0);
    for_each_vector(step.hidden, [&, last = gates[2]](int64_t i, int64_t lanes) INLINED {
      store(load(resets + i) * (load(last + i) + load(step.extra + i, lanes)), last + i);
    });
  }
  const float* update = gates.compute(0, 0);
  const float* candidate = gates.compute(2, 1);
  for_each_vector(step.hidden, [&, state = step.state](int64_t i, int64_t lanes) INLINED {
    const Vector fresh = load(candidate + i);
    store(hn::MulAdd(load(update + i), load(state + i, lanes) - fresh, fresh), state + i, lanes);
  });
}

void reset(const Recurrent& op, const CellStep& step, float* to) {
  multiply_rows(Gates(op, step).compute(1, 0), step.state, to, step.hidden);
}

void advance(const Recurrent& op, const CellStep& step) {
  if (op.is_lstm()) return advance_lstm(op, step);
  if (op.cell != Recurrent::Cell::Plain) return advance_gru(op, step);
  std::copy_n(Gates(op, step).compute(0, 0), step.hidden, step.state);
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
