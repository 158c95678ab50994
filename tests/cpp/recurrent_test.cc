#include "graph/ops/recurrent.h"

#include <cmath>

#include "graph/ops/products.h"
#include "harness.h"

namespace ingot::test {
namespace {

using Cell = Recurrent::Cell;
using Row = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// One step for one batch item. `x` has its gates' inputs, and `w` is [gates, hidden, hidden].
void advance(Cell cell, const double* x, const Array& w, const Array& extra, Row& h, Row& c) {
  const int64_t hidden = w.dims[1];
  const auto product = [&](const Row& state, int64_t gate, int64_t j) {
    double sum = 0;
    for (int64_t k = 0; k < hidden; ++k) {
      sum += state[k] * w.values[(((gate * hidden) + k) * hidden) + j];
    }
    return sum;
  };
  const Row before = h;
  const auto sum = [&](int64_t gate, int64_t j) {
    return x[(gate * hidden) + j] + product(before, gate, j);
  };
  Row reset = before;
  for (int64_t j = 0; j < hidden && cell == Cell::Gru; ++j) reset[j] *= logistic(sum(1, j));
  for (int64_t j = 0; j < hidden; ++j) {
    if (cell == Cell::Plain) {
      h[j] = std::tanh(sum(0, j));
    } else if (cell == Cell::Lstm) {
      const auto gate = [&](int64_t n) {
        return logistic(sum(n, j) + (extra.values[(n * hidden) + j] * c[j]));
      };
      c[j] = (gate(2) * c[j]) + (gate(0) * std::tanh(sum(3, j)));
      h[j] = gate(1) * std::tanh(c[j]);
    } else {
      double last = product(reset, 2, j);
      if (cell == Cell::GruResetAfter) last = logistic(sum(1, j)) * (last + extra.values[j]);
      h[j] = std::lerp(std::tanh(x[(2 * hidden) + j] + last), before[j], logistic(sum(0, j)));
    }
  }
}

// Part `index` of `count` equal ones along the first axis.
Array part_of(const Array& whole, int64_t count, int64_t index) {
  Array part = whole;
  part.dims[0] /= count;
  const int64_t size = std::ssize(whole.values) / count;
  part.values.assign_range(std::span(whole.values).subspan(index * size, size));
  return part;
}

void check_layer(Generator& g, int64_t batch, int64_t hidden, double most_weight) {
  using Kind = Recurrent::Activation::Kind;
  Recurrent op{static_cast<Cell>(g.integer(0, 3)),
               static_cast<Recurrent::Direction>(g.integer(0, 2))};
  const int64_t directions = op.directions();
  for (int64_t d = 0; d < directions; ++d) {
    if (op.cell != Cell::Plain) op.activations.push_back({Kind::Sigmoid});
    op.activations.resize(op.activations.size() + (op.is_lstm() ? 2 : 1), {Kind::Tanh});
  }
  const int64_t steps = g.integer(1, 5);
  const int64_t gates = directions * op.gates();
  const Array x = g.array({steps, batch, gates * hidden});
  const Array w = g.array({gates, hidden, hidden}, -most_weight, most_weight);
  const Array lengths = g.array({batch}, 0, steps, DType::I32);
  const Array first = g.array({directions, batch, hidden});
  const Array extra = g.array({directions, op.is_lstm() ? 3 * hidden : hidden});

  Array y = tabulate({steps, batch, directions, hidden}, [](Index) { return 0; });
  for (int64_t d = 0; d < directions; ++d) {
    const bool is_reversed = d == 1 || op.direction == Recurrent::Direction::Reverse;
    const Array own_weights = part_of(w, directions, d);
    const Array own_extra = part_of(extra, directions, d);
    for (int64_t item = 0; item < batch; ++item) {
      Row h = tabulate({hidden}, [&](Index j) { return first[{d, item, j[0]}]; }).values;
      Row c = h;
      const auto length = static_cast<int64_t>(lengths.values[item]);
      for (int64_t step = 0; step < length; ++step) {
        const int64_t t = is_reversed ? length - 1 - step : step;
        const int64_t row = (((t * batch) + item) * directions) + d;
        advance(op.cell, &x.values[row * op.gates() * hidden], own_weights, own_extra, h, c);
        std::ranges::copy(h, &y.values[row * hidden]);
      }
    }
  }
  const auto packed = [&](Index i) {
    const int64_t column = (i[1] * kPanelWidth) + i[3];
    return column < hidden ? w[{i[0], i[2], column}] : 0;
  };
  const int64_t panels = (hidden + kPanelWidth - 1) / kPanelWidth;
  std::vector inputs{x, tabulate({gates, panels, hidden, kPanelWidth}, packed), lengths, first};
  if (op.is_lstm()) inputs.push_back(first);
  if (op.cell >= Cell::GruResetAfter) inputs.push_back(extra);
  expect_result(inputs, op, y, 5e-6);
}

TEST(Recurrent, AllCellsWithUnevenLengths) {
  for_each_seed(30, [](Generator& g) {
    const int64_t batch = g.size(g.pick({3, 60}));
    check_layer(g, batch, g.size(50), 0.3);
  });
}

TEST(Recurrent, ThreadsShareALoneItemWithLargeWeights) {
  for_each_seed(8, [](Generator& g) { check_layer(g, 1, g.integer(260, 460), 0.05); });
}

}  // namespace
}  // namespace ingot::test
