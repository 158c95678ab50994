#include "cpu/simd/cells.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/cells.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

using Activation = Recurrent::Activation;

float activate_one(const Activation& f, float x) {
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

// The functions that trained models hardly use go lane by lane.
HWY_NOINLINE Vector activate_rare(const Activation& f, Vector x) {
  if (f.kind == Activation::Kind::Relu) return at_least(x, splat(0));
  if (f.kind == Activation::Kind::HardSigmoid) {
    return at_most(at_least(hn::MulAdd(x, splat(f.alpha), splat(f.beta)), splat(0)), splat(1));
  }
  float values[kLanes];
  store(x, values);
  for (float& value : values) value = activate_one(f, value);
  return load(values);
}

HWY_INLINE Vector activate(const Activation& f, Vector x, float clip = 0) {
  if (clip > 0) x = at_most(at_least(x, splat(-clip)), splat(clip));
  if (f.kind == Activation::Kind::Sigmoid) return sigmoid(Floats(), x);
  return f.kind == Activation::Kind::Tanh ? tanh(Floats(), x) : activate_rare(f, x);
}

// `count` neighbouring units of a step, from number `first`.
struct Units {
  const CellStep& step;
  int64_t first;
  int64_t count;

  HWY_INLINE Vector read(const float* from) const { return load(from + first, count); }
  HWY_INLINE void write(Vector v, float* to) const { store(v, to + first, count); }
  HWY_INLINE Vector projected(int gate) const {
    return read(step.projected + (gate * step.hidden));
  }
  HWY_INLINE Vector recurrent(int gate) const { return read(step.recurrent + (gate * step.pitch)); }
  HWY_INLINE Vector sum(int gate) const { return hn::Add(projected(gate), recurrent(gate)); }
};

HWY_INLINE Vector next_lstm(const Recurrent& op, const Units& u) {
  const auto gate = [&](int number, Vector cell) INLINED {
    Vector x = u.sum(number);
    if (u.step.extra != nullptr) {
      x = hn::MulAdd(u.read(u.step.extra + (number * u.step.hidden)), cell, x);
    }
    return activate(op.activations[0], x, op.clip);
  };
  const Vector before = u.read(u.step.cell);
  const Vector input = gate(0, before);
  const Vector forget =
      op.cell == Recurrent::Cell::LstmCoupled ? hn::Sub(splat(1), input) : gate(2, before);
  const Vector candidate = activate(op.activations[1], u.sum(3), op.clip);
  const Vector after = hn::MulAdd(forget, before, hn::Mul(input, candidate));
  u.write(after, u.step.cell);
  return hn::Mul(gate(1, after), activate(op.activations[2], after));
}

HWY_INLINE Vector next_gru(const Recurrent& op, const Units& u) {
  Vector last = u.recurrent(2);
  if (op.cell == Recurrent::Cell::GruResetAfter) {
    last = hn::Mul(activate(op.activations[0], u.sum(1), op.clip),
                   hn::Add(last, u.read(u.step.extra)));
  }
  const Vector candidate = activate(op.activations[1], hn::Add(u.projected(2), last), op.clip);
  const Vector update = activate(op.activations[0], u.sum(0), op.clip);
  return hn::MulAdd(update, hn::Sub(u.read(u.step.state), candidate), candidate);
}

void reset(const Recurrent& op, const CellStep& step, float* to) {
  for (int64_t i = 0; i < step.hidden; i += kLanes) {
    const Units u{step, i, step.hidden - i};
    u.write(hn::Mul(activate(op.activations[0], u.sum(1), op.clip), u.read(step.state)), to);
  }
}

void advance(const Recurrent& op, const CellStep& step) {
  for (int64_t i = 0; i < step.hidden; i += kLanes) {
    const Units u{step, i, step.hidden - i};
    if (op.cell == Recurrent::Cell::Plain) {
      u.write(activate(op.activations[0], u.sum(0), op.clip), step.state);
    } else {
      u.write(op.is_lstm() ? next_lstm(op, u) : next_gru(op, u), step.state);
    }
  }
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
