// Directions and batch items are independent, so a thread takes some through all steps and never
// waits. A lone item with large weights has each step's product shared instead.
#include "graph/ops/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "cpu/blocking.h"
#include "cpu/items.h"
#include "cpu/simd/blocks.h"
#include "cpu/simd/cells.h"
#include "cpu/team.h"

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
    constexpr int64_t kLeastShare = 384 << 10;  // bytes of weights that pay for a wait in each step
    const int64_t batch = call.in[0].dim(1);
    const auto cycles = static_cast<double>(call.in[0].size() * call.out[0].dim(3)) / 16;
    // Each further task reads all the weights again, so there is at most one a thread.
    const int64_t threads = std::min<int64_t>(call.threads, tasks_worth(cycles, call.threads));
    const int64_t shares = call.in[1].size() * size_of(call.in[1].dtype) / kLeastShare;
    members_ = batch != 1 ? 1
                          : std::clamp<int64_t>(std::min(shares, threads) / op_.directions(), 1,
                                                Team::kMostMembers);
    tasks_ = std::min(op_.directions() * batch * members_, threads);
    return tasks_;
  }

  void run(const Call& call, Task task) const {
    auto* scratch = reinterpret_cast<float*>(task.scratch);
    if (members_ > 1) {
      const int64_t direction = task.index / members_;
      return teams_[direction].join(task.run, task.index % members_,
                                    [&] { run_rows(call, direction, {0, 1}, scratch); });
    }
    const int64_t batch = call.in[0].dim(1);
    for_each_row(part_of(op_.directions() * batch, tasks_, task.index), batch,
                 [&](int64_t direction, Range rows) {
                   for_each_block(rows, kRows,
                                  [&](Range block) { run_rows(call, direction, block, scratch); });
                 });
  }

 private:
  static float* state_at(const TensorRef& states, int64_t direction, int64_t row) {
    return states.as<float>() + (direction * states.stride(0)) + (row * states.stride(1));
  }
  static float* result_at(const TensorRef& y, int64_t t, int64_t direction, int64_t row) {
    return y.as<float>() + (t * y.stride(0)) + (row * y.stride(1)) + (direction * y.stride(2));
  }

  // Sets the first state and cell, and clears what lies past the lengths. Returns the longest.
  int64_t start(const Call& call, int64_t direction, Range rows) const {
    const TensorRef& y = call.out[0];
    const int64_t hidden = y.dim(3);
    int64_t longest = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t length = call.in[2].as<int32_t>()[row * call.in[2].stride(0)];
      if (length < 0 || length > y.dim(0)) {
        throw RunError("a sequence's length must be from 0 to {}, not {}", y.dim(0), length);
      }
      longest = std::max(longest, length);
      for (int64_t t = length; t < y.dim(0); ++t)
        std::fill_n(result_at(y, t, direction, row), hidden, 0.0F);
      for (int i = 0; i < (op_.is_lstm() ? 2 : 1); ++i) {
        const float* from = state_at(call.in[3 + i], direction, row);
        float* to = state_at(call.out[1 + i], direction, row);
        for (int64_t j = 0; j < hidden; ++j)
          to[j] = length == 0 ? 0 : from[j * call.in[3 + i].stride(2)];
      }
    }
    return longest;
  }

  // Every other step goes backwards, and so starts with the weights that are still in the cache.
  void multiply_columns(const Product& all, const TensorRef& weights, const std::byte* rounded,
                        int64_t shift, Range columns, int64_t step) const {
    const int64_t piece_weights = blocks_ ? 128 << 10 : 32 << 10;
    const int64_t piece =
        round_up(ceil_div(piece_weights, std::max<int64_t>(all.depth, 1)), kColumnBlock);
    const int64_t pieces = ceil_div(columns.size(), piece);
    Product p = all;
    for (int64_t i = 0; i < pieces; ++i) {
      const int64_t first = columns.begin + ((step % 2 == 0 ? i : pieces - 1 - i) * piece);
      p.columns = std::min(piece, columns.end - first);
      p.c = all.c + first;
      if (blocks_) {
        blocks_->multiply(rounded, weights.data, shift + first, p);
      } else {
        p.b = weights.as<float>() + ((shift + first) * all.depth);
        multiply_(p);
      }
    }
  }

  void run_rows(const Call& call, int64_t direction, Range rows, float* scratch) const {
    const TensorRef& x = call.in[0];
    const TensorRef& y = call.out[0];
    const int64_t hidden = y.dim(3);
    const int64_t pitch = round_up(hidden, kPanelWidth);
    const int64_t width = op_.gates() * pitch;
    const bool has_extra = call.in.size() == (op_.is_lstm() ? 6 : 5);
    const bool is_reversed = direction == 1 || op_.direction == Recurrent::Direction::Reverse;
    float* resets = scratch + (rows.size() * width);
    auto* rounded = reinterpret_cast<std::byte*>(resets + (rows.size() * pitch));

    const auto multiply = [&](const float* a, int64_t first_gate, int64_t gates, int64_t step) {
      if (blocks_) blocks_->round(a, rows.size(), rounded, scratch + (first_gate * pitch));
      const Product all{.rows = rows.size(),
                        .depth = hidden,
                        .a = a,
                        .a_row_stride = hidden,
                        .b_panel_stride = hidden * kPanelWidth,
                        .c = scratch,
                        .c_row_stride = width};
      const auto multiply_share = [&](int64_t member) {
        const Range blocks = part_of(ceil_div(gates * pitch, kColumnBlock), members_, member);
        const auto column = [&](int64_t block) {
          return (first_gate * pitch) + std::min(block * kColumnBlock, gates * pitch);
        };
        multiply_columns(all, call.in[1], rounded, direction * width,
                         {column(blocks.begin), column(blocks.end)}, step);
      };
      members_ == 1 ? multiply_share(0) : teams_[direction].share(members_, multiply_share);
    };
    const auto for_each_running = [&](int64_t step, const auto& visit) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t length = call.in[2].as<int32_t>()[row * call.in[2].stride(0)];
        if (step >= length) continue;
        const int64_t t = is_reversed ? length - 1 - step : step;
        visit(row, t,
              CellStep{&op_.activations[direction * std::ssize(op_.activations) / 2], hidden,
                       x.as<float>() + (t * x.stride(0)) + (row * x.stride(1)) +
                           (direction * op_.gates() * hidden),
                       scratch + ((row - rows.begin) * width), pitch,
                       has_extra ? state_at(call.in.back(), direction, 0) : nullptr,
                       state_at(call.out[1], direction, row),
                       op_.is_lstm() ? state_at(call.out[2], direction, row) : nullptr});
      }
    };

    const bool resets_first = op_.cell == Recurrent::Cell::Gru;
    if (resets_first) std::fill_n(resets, rows.size() * hidden, 0.0F);
    for (int64_t step = 0, steps = start(call, direction, rows); step < steps; ++step) {
      multiply(state_at(call.out[1], direction, rows.begin), 0, resets_first ? 2 : op_.gates(),
               step);
      if (resets_first) {
        for_each_running(step, [&](int64_t row, int64_t, const CellStep& cell) {
          cells_.reset(op_, cell, resets + ((row - rows.begin) * hidden));
        });
        multiply(resets, 2, 1, step);
      }
      for_each_running(step, [&](int64_t row, int64_t t, const CellStep& cell) {
        cells_.advance(op_, cell);
        std::copy_n(cell.state, hidden, result_at(y, t, direction, row));
      });
    }
  }

  Recurrent op_;
  ProductFunction multiply_ = product_function();
  std::optional<BlockWeighing> blocks_;
  Cells cells_ = cells();
  int64_t tasks_ = 0;
  int64_t members_ = 1;
  mutable std::array<Team, 2> teams_;  // by direction
};

}  // namespace

template <>
void lower(const Recurrent& op, Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  const Dim& hidden = l.output_type(0).dim(3);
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
