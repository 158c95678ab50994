// Batch items are independent, so a thread takes some through all steps and never waits.
#include "graph/ops/recurrent.h"

#include "cpu/blocking.h"
#include "cpu/items.h"
#include "cpu/simd/cells.h"

namespace ingot::cpu {
namespace {

// The most batch items that share one pass over the weights.
constexpr int64_t kRows = 48;

class Layer {
 public:
  explicit Layer(Recurrent op) : op_(std::move(op)) {}

  int64_t prepare(const Call& call) {
    // Each further task reads all the weights again, so there is at most one a thread.
    const int64_t batch = call.in[0].dim(1);
    const auto cycles = static_cast<double>(call.in[0].size(0, 2) * call.in[1].size()) / 16;
    tasks_ = std::min({batch, int64_t{call.threads}, tasks_worth(cycles, call.threads)});
    return tasks_;
  }

  void run(const Call& call, Task task) const {
    const Range rows = part_of(call.in[0].dim(1), tasks_, task.index);
    for (int64_t first = rows.begin; first < rows.end; first += kRows) {
      run_rows(call, {first, std::min(first + kRows, rows.end)},
               reinterpret_cast<float*>(task.scratch));
    }
  }

 private:
  // Sets the first state and cell, and clears what lies past the lengths. Returns the longest.
  int64_t start(const Call& call, Range rows) const {
    const TensorRef& y = call.out[0];
    const int64_t hidden = y.dim(2);
    int64_t longest = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t length = call.in[2].as<int32_t>()[row * call.in[2].stride(0)];
      if (length < 0 || length > y.dim(0)) {
        throw RunError("a sequence's length must be from 0 to {}, not {}", y.dim(0), length);
      }
      longest = std::max(longest, length);
      for (int64_t t = length; t < y.dim(0); ++t) {
        std::fill_n(y.as<float>() + (t * y.stride(0)) + (row * hidden), hidden, 0.0F);
      }
      for (int i = 0; i < (op_.is_lstm() ? 2 : 1); ++i) {
        const TensorRef& from = call.in[3 + i];
        float* to = call.out[1 + i].as<float>() + (row * hidden);
        for (int64_t j = 0; j < hidden; ++j) {
          to[j] = length == 0 ? 0 : from.as<float>()[(row * from.stride(0)) + (j * from.stride(1))];
        }
      }
    }
    return longest;
  }

  // The scratch holds the recurrent part of the gates for each row, and then Gru's reset states.
  void run_rows(const Call& call, Range rows, float* scratch) const {
    const TensorRef& x = call.in[0];
    const TensorRef& y = call.out[0];
    const int64_t hidden = y.dim(2);
    const int64_t pitch = call.in[1].dim(1) * kPanelWidth;
    const int64_t width = op_.gates() * pitch;
    const bool has_extra = call.in.size() == (op_.is_lstm() ? 6 : 5);
    float* states = call.out[1].as<float>();
    float* resets = scratch + (rows.size() * width);

    // Every other step goes backwards, and so starts with the weights that are still in the cache.
    const auto multiply = [&](const float* a, int64_t first_gate, int64_t gates, int64_t step) {
      constexpr int64_t kPieceWeights = 32 << 10;
      const int64_t piece =
          round_up(ceil_div(kPieceWeights, std::max<int64_t>(hidden, 1)), kColumnBlock);
      const int64_t pieces = ceil_div(gates * pitch, piece);
      for (int64_t i = 0; i < pieces; ++i) {
        const int64_t first = (first_gate * pitch) + ((step % 2 == 0 ? i : pieces - 1 - i) * piece);
        multiply_({.rows = rows.size(),
                   .columns = std::min(piece, ((first_gate + gates) * pitch) - first),
                   .depth = hidden,
                   .a = a,
                   .a_row_stride = hidden,
                   .b = call.in[1].as<float>() + (first * hidden),
                   .b_panel_stride = hidden * kPanelWidth,
                   .c = scratch + first,
                   .c_row_stride = width});
      }
    };
    const auto for_each_running = [&](int64_t step, const auto& visit) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t length = call.in[2].as<int32_t>()[row * call.in[2].stride(0)];
        if (step >= length) continue;
        const int64_t t = op_.reverse ? length - 1 - step : step;
        visit(row, t,
              CellStep{hidden, x.as<float>() + (t * x.stride(0)) + (row * x.stride(1)),
                       scratch + ((row - rows.begin) * width), pitch,
                       has_extra ? call.in.back().as<float>() : nullptr, states + (row * hidden),
                       op_.is_lstm() ? call.out[2].as<float>() + (row * hidden) : nullptr});
      }
    };

    const bool resets_first = op_.cell == Recurrent::Cell::Gru;
    if (resets_first) std::fill_n(resets, rows.size() * hidden, 0.0F);
    for (int64_t step = 0, steps = start(call, rows); step < steps; ++step) {
      multiply(states + (rows.begin * hidden), 0, resets_first ? 2 : op_.gates(), step);
      if (resets_first) {
        for_each_running(step, [&](int64_t row, int64_t, const CellStep& cell) {
          cells_.reset(op_, cell, resets + ((row - rows.begin) * hidden));
        });
        multiply(resets, 2, 1, step);
      }
      for_each_running(step, [&](int64_t row, int64_t t, const CellStep& cell) {
        cells_.advance(op_, cell);
        std::copy_n(cell.state, hidden, y.as<float>() + (t * y.stride(0)) + (row * hidden));
      });
    }
  }

  Recurrent op_;
  ProductFunction multiply_ = product_function();
  Cells cells_ = cells();
  int64_t tasks_ = 0;
};

}  // namespace

template <>
void lower(const Recurrent& op, Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  const Operand weights = l.dense_input(1);
  Launch launch{.name = "Recurrent",
                .in = {x, weights, l.input(2), l.input(3)},
                .out = {l.output(0), l.output(1)},
                .scratch = min(x.dim(1), kRows) * (op.gates() + 1) * weights.dim(1) * kPanelWidth *
                           sizeof(float),
                .flops = 2 * element_count(x.shape) * weights.dim(2)};
  if (op.is_lstm()) {
    launch.in.push_back(l.input(4));
    launch.out.push_back(l.output(2));
  }
  if (std::ssize(launch.in) < l.input_count()) {
    launch.in.push_back(l.dense_input(l.input_count() - 1));
  }
  l.emit(Layer(op), std::move(launch));
}

}  // namespace ingot::cpu
