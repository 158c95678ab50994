#include "cpu/blocking.h"

#include <algorithm>
#include <numeric>

#include "core/checked.h"
#include "cpu/backend.h"

namespace ingot::cpu {
namespace {

// A block of weights and the next one stay in the second-level cache while rows stream past.
constexpr int64_t kDepthBlock = BalancedLayout::kMostDepth;
constexpr int64_t kPlainDepthBlock = 256;

// Of balanced rows: an odd number of cache lines, so that they spread over the cache's sets.
int64_t row_pitch(int64_t depth) { return (ceil_div(depth, kPanelWidth) | 1) * kPanelWidth; }

// As many rows as stay in the second-level cache beside the weights.
int64_t cached_rows(int64_t depth) {
  constexpr int64_t kElements = 150 << 10;
  return std::min(kElements / std::clamp<int64_t>(depth, 1, kDepthBlock) / 8 * 8, kMostBlockRows);
}

}  // namespace

Grid::Grid(int64_t batches, int64_t rows, int64_t columns, double depth, int threads,
           int64_t least_rows, int64_t least_columns)
    : batches_(batches), rows_(rows), columns_(columns) {
  const int64_t panels = ceil_div(columns, kPanelWidth);
  const double cycles = (depth + 8) * kPanelWidth / kMacsPerCycle * static_cast<double>(batches) *
                        static_cast<double>(rows * panels);
  const int64_t wanted = tasks_worth(cycles, threads);
  const int64_t all_lanes = std::min<int64_t>(wanted, threads);
  const int64_t lanes = batches >= 8 * all_lanes ? 1 : all_lanes / std::gcd(batches, all_lanes);

  // Threads that share rows each fetch them from the core that made them. Threads that share
  // columns each read the weights, which is free while arithmetic hides it.
  double least = 0;
  for (int64_t down = 1; down <= lanes; ++down) {
    const int64_t across = std::min(lanes / down, panels);
    const auto height = static_cast<double>(ceil_div(rows, down));
    const auto width = static_cast<double>(ceil_div(panels, across) * kPanelWidth);
    const double cost =
        (std::max(height / kMacsPerCycle, 0.6) * width) + (across > 1 ? height * 0.8 : 0);
    if (down > rows || (down > 1 && cost >= least)) continue;
    least = cost;
    row_lanes_ = down;
    column_lanes_ = across;
  }

  // Smaller tasks let a quick thread help a slow one.
  const int64_t spare = ceil_div(wanted, batches * row_lanes_ * column_lanes_);
  const int64_t row_cuts = std::clamp<int64_t>(rows / row_lanes_ / least_rows, 1, spare);
  const int64_t blocks = ceil_div(columns, kColumnBlock);
  if (least_columns == kColumnBlock &&
      (blocks % column_lanes_ == 0 || blocks >= 16 * column_lanes_)) {
    unit_ = kColumnBlock;
  }
  const int64_t column_cuts =
      std::clamp<int64_t>(columns / least_columns / column_lanes_, 1, spare / row_cuts);
  row_parts_ = row_lanes_ * row_cuts;
  column_parts_ = column_lanes_ * column_cuts;
}

Grid::Piece Grid::operator[](int64_t task) const {
  if (tasks() == 1) return {0, {0, rows_}, {0, columns_}};
  const auto next_digit = [&](int64_t base) { return std::exchange(task, task / base) % base; };
  const auto nested = [](int64_t count, int64_t lanes, int64_t lane, int64_t cuts, int64_t cut) {
    const Range outer = part_of(count, lanes, lane);
    const Range inner = part_of(outer.size(), cuts, cut);
    return Range{outer.begin + inner.begin, outer.begin + inner.end};
  };
  const int64_t column_cuts = column_parts_ / column_lanes_;
  const int64_t row_cuts = row_parts_ / row_lanes_;
  const int64_t column_cut = next_digit(column_cuts);
  const int64_t row_cut = next_digit(row_cuts);
  const Range units = nested(ceil_div(columns_, unit_), column_lanes_, next_digit(column_lanes_),
                             column_cuts, column_cut);
  const Range rows = nested(rows_, row_lanes_, next_digit(row_lanes_), row_cuts, row_cut);
  return {task, rows, {units.begin * unit_, std::min(units.end * unit_, columns_)}};
}

Arithmetic arithmetic_of(Storage storage) {
  if (storage == Storage::Balanced && pairing() != Pairing::None) return {"f32 in pairs", 1.5};
  return {};
}

Dim Multiplier::scratch_bytes(Storage storage, const Dim& rows, const Dim& columns,
                              const Dim& depth) {
  if (storage == Storage::Panels) {
    return columns.value() > kMostNarrowColumns
               ? 0
               : ceil_div(depth * columns, kPanelWidth) * kPanelWidth * sizeof(float);
  }
  if (storage == Storage::Plain) {
    return kPlainDepthBlock * (kColumnBlock + (2 * kPanelWidth)) * sizeof(float);
  }
  const int64_t pitch = row_pitch(BalancedLayout(depth.value(), 1).block_depth);
  return (min(rows, cached_rows(depth.value())) * pitch * sizeof(float)) +
         (kMostBlockRows * sizeof(RowScale));
}

void Multiplier::prepare(int64_t batches, int64_t rows, int64_t columns, int64_t depth,
                         int64_t groups, int threads, int64_t most_rows) {
  constexpr int64_t kResidentWeights = 48 << 10;  // floats that stay in the second-level cache
  constexpr int64_t kLeastBalancedColumns = 384;  // as each task balances its rows anew
  block_rows_ =
      std::min(columns * depth * groups <= kResidentWeights ? 48 : cached_rows(depth), most_rows);
  is_narrow_ = storage_ == Storage::Panels && columns <= kMostNarrowColumns;
  const double cost = (depth + (epilogue_.cycles() * kMacsPerCycle)) * groups;
  grid_ = Grid(batches, rows, columns, cost, threads, block_rows_,
               storage_ == Storage::Balanced ? kLeastBalancedColumns : kColumnBlock);
}

void Multiplier::run_narrow(Product left, const float* panel, Range rows, Range columns,
                            const Call& call, const Task& task) const {
  const TensorRef& result = call.out[0];
  left.rows = rows.size();
  left.columns = columns.size();
  left.b = epilogue_.own_scratch<float>(task);
  left.b_panel_stride = left.segments * left.depth;
  left.c = result.as<float>() + (rows.begin * result.stride(0)) + columns.begin;
  left.c_row_stride = result.stride(0);
  left.finish = epilogue_.finish(call).from(rows.begin, columns.begin);
  const Block turned = block_at(panel, 1, kPanelWidth);
  copy_(&turned, block_at(left.b, left.b_panel_stride), left.columns, left.b_panel_stride);
  multiply_narrow_(left);
  epilogue_.complete(call, rows, columns, task);
}

void Multiplier::run_balanced(const Product& left, const float* weights, Range rows, Range columns,
                              const Call& call, const Task& task) const {
  constexpr int64_t kColumns = 192;
  const TensorRef& result = call.out[0];
  const int64_t depth = left.segments * left.depth;
  const BalancedLayout layout(depth, result.dim(1));
  const int64_t pitch = row_pitch(layout.block_depth);
  auto* scales = epilogue_.own_scratch<RowScale>(task);
  auto* balanced = reinterpret_cast<float*>(scales + kMostBlockRows);
  const auto weights_at = [&](int64_t block, int64_t column) {
    return weights + (column / kPanelWidth * layout.panel_stride()) +
           (block * layout.block_stride());
  };
  Product p{.rows = rows.size(),
            .depth = layout.block_depth,
            .a = balanced,
            .a_row_stride = pitch,
            .b_panel_stride = layout.panel_stride(),
            .scales = scales,
            .c_row_stride = result.stride(0),
            .c_is_cached = task.output_is_cached};
  for (int64_t block = 0; block < layout.blocks; ++block) {
    const int64_t first = block * layout.block_depth;
    const int64_t count = std::clamp<int64_t>(depth - first, 0, layout.block_depth);
    Block from = block_at(balanced, pitch);
    if (left.a_table == nullptr) from = block_at(left.a + first, left.a_row_stride);
    for (int64_t k = 0, size = 0; left.a_table != nullptr && k < count; k += size) {
      const int64_t skip = (first + k) % left.depth;
      size = std::min(left.depth - skip, count - k);
      balance_.gather(left.a_table + ((first + k) / left.depth * p.rows), skip, p.rows, size,
                      balanced + k, pitch);
    }
    balance_.rows({from.row<float>(0), from.row_stride, p.rows, count, p.depth,
                   weights + layout.factors(block), balanced, pitch, scales});

    const bool ends = block + 1 == layout.blocks;
    p.accumulates = block != 0;

    for (int64_t column = columns.begin; column < columns.end; column += p.columns) {
      const bool is_last = columns.end - column <= kColumns + kPanelWidth;
      p.columns = is_last ? columns.end - column : kColumns;
      p.b = weights_at(block, column);
      p.next_b = is_last && !ends
                     ? weights_at(block + 1, columns.begin)
                     : weights_at(is_last ? 0 : block, (column + p.columns) % result.dim(1));
      p.c = result.as<float>() + (rows.begin * p.c_row_stride) + column;
      if (ends) p.finish = epilogue_.finish(call).from(rows.begin, column);
      multiply_(p);
      if (ends) epilogue_.complete(call, rows, {column, column + p.columns}, task);
    }
  }
}

void Multiplier::run(Product left, const Weights& weights, Range rows, Range columns, int64_t shift,
                     const Call& call, const Task& task) const {
  if (storage_ == Storage::Balanced) {
    return run_balanced(left, weights.data, rows, columns, call, task);
  }
  if (is_narrow_ && left.depth >= kPanelWidth) {
    return run_narrow(left, weights.data, rows, {shift, shift + columns.end}, call, task);
  }
  const bool is_packed = storage_ == Storage::Panels;
  const TensorRef& result = call.out[0];
  const Finish finish = epilogue_.finish(call);
  const int64_t segments = left.segments;
  const int64_t depth = left.depth;
  const int64_t most_depth = is_packed ? kDepthBlock : kPlainDepthBlock;
  Product p = left;
  p.rows = rows.size();
  p.c_row_stride = result.stride(0);
  p.c_is_cached = task.output_is_cached;

  for (int64_t column = columns.begin; column < columns.end; column += p.columns) {
    // A sliver at the end joins the block before it.
    const bool is_last = columns.end - column <= kColumnBlock + (2 * kPanelWidth);
    p.columns = is_last ? columns.end - column : kColumnBlock;
    p.c = result.as<float>() + (rows.begin * p.c_row_stride) + shift + column;
    p.accumulates = false;

    const auto multiply_block = [&](Range run, Range part) {
      const int64_t k = (run.begin * depth) + part.begin;
      p.segments = run.size();
      p.depth = part.size();
      const int64_t count = p.segments * p.depth;
      const bool ends = k + count == segments * depth;
      if (left.a_table != nullptr) {
        p.a_table = left.a_table + (run.begin * p.rows);
        p.a_skip = left.a_skip + part.begin;
      } else {
        p.a = left.a + (part.begin * left.a_depth_stride);
      }
      p.b_depth_stride = weights.depth_stride;
      if (is_packed) {
        const float* top = weights.data + (column / kPanelWidth * weights.column_stride);
        p.b = top + (k * kPanelWidth);
        p.b_panel_stride = weights.column_stride;
        p.next_b = ends ? top + (ceil_div(p.columns, kPanelWidth) * weights.column_stride)
                        : p.b + (count * kPanelWidth);
      } else {
        p.b = weights.data + (k * weights.depth_stride) + (column * weights.column_stride);
        p.b_panel_stride = kPanelWidth;
        // Copying pays once several tiles read it.
        if (weights.column_stride != 1 || p.columns % kPanelWidth != 0 || p.rows > 12) {
          const Block from = block_at(p.b, weights.depth_stride, weights.column_stride);
          p.b = epilogue_.own_scratch<float>(task);
          p.b_depth_stride = round_up(p.columns, kPanelWidth);
          copy_(&from, block_at(p.b, p.b_depth_stride), count, p.columns);
        }
      }
      p.finish = ends ? finish.from(rows.begin, shift + column) : Finish();
      multiply_(p);
      p.accumulates = true;
    };
    const int64_t most_segments = std::max<int64_t>(most_depth / std::max<int64_t>(depth, 1), 1);
    for_each_block({0, segments}, most_segments, [&](Range run) {
      for_each_block({0, depth}, most_depth, [&](Range part) { multiply_block(run, part); });
    });
    epilogue_.complete(call, rows, {shift + column, shift + column + p.columns}, task);
  }
}

}  // namespace ingot::cpu
