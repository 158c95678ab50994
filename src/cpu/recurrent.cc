// Batch items are independent, so a thread takes some through all steps and never waits.
#include "graph/ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "cpu/blocking.h"
#include "cpu/items.h"
#include "cpu/simd/blocks.h"
#include "cpu/simd/cells.h"

namespace ingot::cpu {
namespace {

// The most batch items that share one pass over the weights.
constexpr int64_t kRows = 48;

// States, rounded to bytes, times weights that are in blocks.
class BlockWeighing {
 public:
  explicit BlockWeighing(const BlockLayout& layout)
      : layout_(layout), functions_(block_functions(layout.bits, 1)) {}

  int64_t row_bytes() const { return functions_.rounded_row_size(layout_); }

  // A row that cannot be rounded loses its tiny numbers, or else makes all its results NaN. `spare`
  // has room for one.
  void round(const float* a, int64_t rows, std::byte* rounded, float* spare) const {
    for (; rows != 0; --rows, a += layout_.depth, rounded += row_bytes()) {
      if (functions_.round_row(layout_, a, rounded)) continue;
      std::transform(a, a + layout_.depth, spare,
                     [](float x) { return std::abs(x) <= kTooTinyToRound ? 0 : x; });
      if (functions_.round_row(layout_, spare, rounded)) continue;
      std::fill_n(rounded, row_bytes(), std::byte{0});
      reinterpret_cast<RoundedBlock*>(rounded)->scale = NAN;
    }
  }

  void multiply(const std::byte* rounded, const std::byte* weights, int64_t first_column,
                const Product& p) const {
    functions_.multiply(layout_, {p.rows, p.columns, rounded,
                                  weights + (first_column / kPanelWidth * layout_.panel_size()),
                                  p.c, p.c_row_stride});
  }

 private:
  BlockLayout layout_;
  BlockFunctions functions_;
};

class Layer {
 public:
  explicit Layer(Recurrent op) : op_(std::move(op)) {
    if (op_.has_blocks()) blocks_.emplace(op_.blocks);
  }

  // For each row: the recurrent part of the gates, then Gru's reset state, and the rounded state.
  Dim scratch_bytes(const Dim& batch, const Dim& hidden) const {
    const Dim floats = (op_.gates() + 1) * ceil_div(hidden, kPanelWidth) * kPanelWidth;
    return min(batch, kRows) * ((floats * sizeof(float)) + (blocks_ ? blocks_->row_bytes() : 0));
  }

  int64_t prepare(const Call& call) {
    // Each further task reads all the weights again, so there is at most one a thread.
    const int64_t batch = call.in[0].dim(1);
    const auto cycles = static_cast<double>(call.in[0].size() * call.out[0].dim(2)) / 16;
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

  void run_rows(const Call& call, Range rows, float* scratch) const {
    const TensorRef& x = call.in[0];
    const TensorRef& y = call.out[0];
    const int64_t hidden = y.dim(2);
    const int64_t pitch = round_up(hidden, kPanelWidth);
    const int64_t width = op_.gates() * pitch;
    const bool has_extra = call.in.size() == (op_.is_lstm() ? 6 : 5);
    float* states = call.out[1].as<float>();
    float* resets = scratch + (rows.size() * width);
    auto* rounded = reinterpret_cast<std::byte*>(resets + (rows.size() * pitch));

    // Every other step goes backwards, and so starts with the weights that are still in the cache.
    const auto multiply = [&](const float* a, int64_t first_gate, int64_t gates, int64_t step) {
      const int64_t piece_weights = blocks_ ? 128 << 10 : 32 << 10;
      const int64_t piece =
          round_up(ceil_div(piece_weights, std::max<int64_t>(hidden, 1)), kColumnBlock);
      const int64_t pieces = ceil_div(gates * pitch, piece);
      if (blocks_) blocks_->round(a, rows.size(), rounded, scratch + (first_gate * pitch));
      for (int64_t i = 0; i < pieces; ++i) {
        const int64_t first = (first_gate * pitch) + ((step % 2 == 0 ? i : pieces - 1 - i) * piece);
        Product p{.rows = rows.size(),
                  .columns = std::min(piece, ((first_gate + gates) * pitch) - first),
                  .depth = hidden,
                  .a = a,
                  .a_row_stride = hidden,
                  .b_panel_stride = hidden * kPanelWidth,
                  .c = scratch + first,
                  .c_row_stride = width};
        if (blocks_) {
          blocks_->multiply(rounded, call.in[1].data, first, p);
        } else {
          p.b = call.in[1].as<float>() + (first * hidden);
          multiply_(p);
        }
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
  std::optional<BlockWeighing> blocks_;
  Cells cells_ = cells();
  int64_t tasks_ = 0;
};

}  // namespace

template <>
void lower(const Recurrent& op, Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  const Dim& hidden = l.output_type(0).dim(2);
  const Layer layer(op);
  Launch launch{
      .name = op.has_blocks() ? fmt::format("Recurrent int{}", op.blocks.bits) : "Recurrent",
      .in = {x, l.dense_input(1), l.input(2), l.input(3)},
      .out = {l.output(0), l.output(1)},
      .scratch = layer.scratch_bytes(x.dim(1), hidden),
      .flops = 2 * element_count(x.shape) * hidden};
  if (op.is_lstm()) {
    launch.in.push_back(l.input(4));
    launch.out.push_back(l.output(2));
  }
  if (std::ssize(launch.in) < l.input_count()) {
    launch.in.push_back(l.dense_input(l.input_count() - 1));
  }
  l.emit(layer, std::move(launch));
}

}  // namespace ingot::cpu
