#include "cpu/blocking.h"

#include <algorithm>
#include <numeric>

#include "core/checked.h"
#include "cpu/backend.h"

namespace ingot::cpu {
namespace {

// A block of weights and the next one stay in the second-level cache while rows stream past.
constexpr int64_t kDepthBlock = ScaledLayout::kMostDepth;
constexpr int64_t kPlainDepthBlock = 256;

// So few rows read each panel straight through, which the hardware fetches ahead better than
// instructions do. Scaled weights, with their shorter blocks, were measured to be no quicker so.
constexpr int64_t kStreamingRows = 4;

constexpr int64_t kMostColumns = kColumnBlock + (2 * kPanelWidth);  // with a sliver at the end

// Rows are scaled for a pass: as many blocks as make kDepthBlock words.
struct Pass {
  explicit Pass(const ScaledLayout& layout)
      : blocks(std::min(layout.blocks, kDepthBlock / layout.block_words)),
        block_pitch(round_up(layout.block_words, kPanelWidth)),
        // A block is gathered where it will lie, as floats. An odd number of cache lines spreads
        // the rows over the cache's sets.
        row_pitch((ceil_div(((blocks - 1) * block_pitch) + layout.block_depth, kPanelWidth) | 1) *
                  kPanelWidth) {}

  int64_t blocks;
  int64_t block_pitch;
  int64_t row_pitch;
};

// As many rows as stay in the second-level cache beside the weights.
int64_t cached_rows(Storage storage, int64_t depth) {
  constexpr int64_t kElements = 150 << 10;
  if (storage == Storage::Int16) depth /= 2;
  return std::min(kElements / std::clamp<int64_t>(depth, 1, kDepthBlock) / 8 * 8, kMostBlockRows);
}

// The scratch of a product of bytes starts with these, and goes on with its staged sums.
int64_t widening_words() {
  return widens_bytes() ? Widened::scratch_words(kMostColumns / kPanelWidth) : 0;
}

// Leaves out runs of scaled rows that are zero, as where a wide window lies in the padding.
void add_past_zeros(ProductFunction multiply, const Product& p) {
  constexpr int64_t kLeastRun = 8;  // as it breaks the tiles up
  const RowScale* end = p.scales + p.rows;
  for (const RowScale* first = p.scales; first != end;) {
    const auto zeros = std::ranges::search_n(first, end, kLeastRun, 0.F, {}, &RowScale::inverse);
    if (zeros.begin() != first) multiply(p.with_rows(first - p.scales, zeros.begin() - first));
    first = std::find_if(zeros.end(), end, [](RowScale scale) { return scale.inverse != 0; });
  }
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

void describe_product(Launch& launch, Storage storage) {
  const bool pairs = multiplies_in_pairs();
  const double speed = 1 / multiply_add_cost(scaling_of(storage));
  if (storage == Storage::Balanced) {
    launch.name += " balanced";
    if (pairs) launch.arithmetic = {"f32 in pairs", speed};
  } else if (storage == Storage::Int16) {
    launch.name += " int16";
    launch.arithmetic = {pairs ? "int16 in pairs" : "int16", speed};
  } else if (storage == Storage::Bytes) {
    launch.name += " int8";
    launch.flops = launch.flops * kBytesPerWord;
    launch.arithmetic = {"int8", 1 / byte_multiply_add_cost()};
  } else if (is_in_halves(storage)) {
    launch.name += " halves";
  }
}

Multiplier::Multiplier(Storage storage, Epilogue epilogue)
    : storage_(storage),
      epilogue_(std::move(epilogue)),
      scaling_(scaling_functions(scaling_of(storage))),
      multiply_(storage == Storage::Bytes ? integer_product_function(Word::Bytes)
                                          : scaling_.multiply),
      halves_(half_functions(storage == Storage::F16 ? DType::F16 : DType::BF16)),
      staging_place_(widening_words()) {}

Dim Multiplier::scratch_bytes(Storage storage, const Dim& rows, const Dim& columns,
                              const Dim& depth) {
  if (storage == Storage::Panels) {
    return columns.value() > kMostNarrowColumns
               ? 0
               : ceil_div(depth * columns, kPanelWidth) * kPanelWidth * sizeof(float);
  }
  if (storage == Storage::Plain || is_in_halves(storage))
    return kPlainDepthBlock * kMostColumns * sizeof(float);
  if (storage == Storage::Bytes) {
    return (widening_words() + (min(rows, kMostBlockRows) * kMostColumns)) * sizeof(float);
  }
  const Pass pass(ScaledLayout(scaling_of(storage), depth.value(), 1));
  return ceil_div(min(rows, cached_rows(storage, depth.value())), 8) * 8 *
         ((pass.row_pitch * sizeof(float)) + (pass.blocks * sizeof(RowScale)));
}

void Multiplier::prepare(int64_t batches, int64_t rows, int64_t columns, int64_t depth,
                         int64_t groups, int threads, int64_t most_rows) {
  constexpr int64_t kResidentWeights = 48 << 10;  // words that stay in the second-level cache
  constexpr int64_t kLeastScaledColumns = 384;    // as each task scales its rows anew
  const int64_t words = storage_ == Storage::Int16 ? depth / 2 : depth;
  block_rows_ = std::min(cached_rows(storage_, depth), most_rows);
  if (columns * words * groups <= kResidentWeights) {
    // Fewer rows then stay closer, as long as they pay for the call.
    constexpr int64_t kNearElements = 24'000;
    block_rows_ = std::min(block_rows_,
                           std::max<int64_t>(kNearElements / (depth + columns + 1) / 24, 2) * 24);
  }
  is_narrow_ = storage_ == Storage::Panels && columns <= kMostNarrowColumns &&
               depth >= columns * kPanelWidth;  // to pay for each sum across a vector
  const double cost = (words + (epilogue_.cycles() * kMacsPerCycle)) * groups;
  grid_ = Grid(batches, rows, columns, cost, threads, block_rows_,
               scaling_of(storage_) != Scaling::None ? kLeastScaledColumns : kColumnBlock);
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

void Multiplier::run_scaled(const Product& left, const float* weights, Range rows, Range columns,
                            const Call& call, const Task& task) const {
  constexpr int64_t kColumns = 192;
  const TensorRef& result = call.out[0];
  const int64_t depth = left.segments * left.depth;
  const ScaledLayout layout(scaling_of(storage_), depth, result.dim(1));
  const Pass pass(layout);
  auto* scaled = epilogue_.own_scratch<float>(task);
  auto* scales = reinterpret_cast<RowScale*>(scaled + (rows.size() * pass.row_pitch));
  const auto weights_at = [&](int64_t block, int64_t column) {
    return weights + (column % result.dim(1) / kPanelWidth * layout.panel_stride()) +
           (block * layout.block_stride());
  };
  Product p{.rows = rows.size(),
            .depth = layout.block_words,
            .a_row_stride = pass.row_pitch,
            .b_panel_stride = layout.panel_stride(),
            .c_row_stride = result.stride(0),
            .c_is_cached = task.output_is_cached};
  const auto scale_block = [&](int64_t block, int64_t place) {
    const int64_t first = block * layout.block_depth;
    const int64_t count = std::clamp<int64_t>(depth - first, 0, layout.block_depth);
    float* to = scaled + (place * pass.block_pitch);
    Block from = block_at(to, pass.row_pitch);
    if (left.a_table == nullptr) from = block_at(left.a + first, left.a_row_stride);
    for (int64_t k = 0, size = 0; left.a_table != nullptr && k < count; k += size) {
      const int64_t skip = (first + k) % left.depth;
      size = std::min(left.depth - skip, count - k);
      gather_(left.a_table + ((first + k) / left.depth * p.rows), skip, p.rows, size, to + k,
              pass.row_pitch);
    }
    scaling_.rows({from.row<float>(0), from.row_stride, p.rows, count, p.depth,
                   weights + layout.factors(block), to, pass.row_pitch, scales + (place * p.rows)});
  };

  for_each_block({0, layout.blocks}, pass.blocks, [&](Range blocks) {
    for (int64_t i = 0; i < blocks.size(); ++i) scale_block(blocks.begin + i, i);
    const bool ends = blocks.end == layout.blocks;
    for (int64_t column = columns.begin; column < columns.end; column += p.columns) {
      const bool is_last = columns.end - column <= kColumns + kPanelWidth;
      p.columns = is_last ? columns.end - column : kColumns;
      p.c = result.as<float>() + (rows.begin * p.c_row_stride) + column;
      const float* after = is_last && !ends
                               ? weights_at(blocks.end, columns.begin)
                               : weights_at(is_last ? 0 : blocks.begin, column + p.columns);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        p.a = scaled + ((block - blocks.begin) * pass.block_pitch);
        p.scales = scales + ((block - blocks.begin) * p.rows);
        p.b = weights_at(block, column);
        p.next_b = block + 1 < blocks.end ? p.b + layout.block_stride() : after;
        p.accumulates = block != 0;
        const bool finishes = block + 1 == layout.blocks;
        p.finish = finishes ? epilogue_.finish(call).from(rows.begin, column) : Finish();
        p.accumulates && !finishes ? add_past_zeros(multiply_, p) : multiply_(p);
      }
      if (ends) epilogue_.complete(call, rows, {column, column + p.columns}, task);
    }
  });
}

void Multiplier::widen_weights(const float* first, const Weights& weights, Product& p) const {
  const int64_t depth = p.segments * p.depth;
  p.b = p.scratch;
  p.b_panel_stride = depth * kPanelWidth;
  for (int64_t n = 0; n < p.columns; n += kPanelWidth) {
    halves_.widen(first + strip_at(n, weights.column_stride), depth, p.scratch + (n * depth));
  }
}

void Multiplier::take_plain(const float* first, const Weights& weights, Product& p) const {
  constexpr int64_t kMostRowsInPlace = 12;  // copying pays once several tiles read it
  const bool stays =
      weights.column_stride == 1 && p.columns % kPanelWidth == 0 && p.rows <= kMostRowsInPlace;
  p.b = stays ? first : p.scratch;
  p.b_depth_stride = stays ? weights.depth_stride : round_up(p.columns, kPanelWidth);
  p.b_panel_stride = kPanelWidth;
  if (stays) return;
  const Block from = block_at(first, weights.depth_stride, weights.column_stride);
  copy_(&from, block_at(p.b, p.b_depth_stride), p.segments * p.depth, p.columns);
}

void Multiplier::run(Product left, const Weights& weights, Range rows, Range columns, int64_t shift,
                     const Call& call, const Task& task) const {
  if (scaling_of(storage_) != Scaling::None) {
    return run_scaled(left, weights.data, rows, columns, call, task);
  }
  if (is_narrow_ && left.depth >= kPanelWidth) {
    return run_narrow(left, weights.data, rows, {shift, shift + columns.end}, call, task);
  }
  const bool is_packed = is_in_panels(storage_);
  const TensorRef& result = call.out[0];
  const Finish finish = epilogue_.finish(call);
  const int64_t segments = left.segments;
  const int64_t depth = left.depth;
  const bool streams = is_packed && rows.size() <= kStreamingRows;
  const bool widens = is_in_halves(storage_) && !streams;
  // Sums of bytes stay in registers to the end. The epilogue may then give a narrower dtype.
  const int64_t most_depth = storage_ == Storage::Bytes || streams ? segments * depth
                             : is_packed && !widens                ? kDepthBlock
                                                                   : kPlainDepthBlock;
  const bool is_staged = storage_ == Storage::Bytes && epilogue_.has_rest();
  Product p = left;
  p.rows = rows.size();
  p.scratch = epilogue_.own_scratch<float>(task);
  p.c_is_cached = is_staged || task.output_is_cached;
  // Back to the start at the end, as each fetch from an unmapped page walks the page tables.
  const int64_t next_column =
      shift + columns.end < result.dim(1) ? round_up(columns.end, kPanelWidth) : columns.begin;

  // All the columns for one part of the depth, so that only that part of the rows must stay cached.
  const auto multiply_part = [&](Range run, Range part) {
    const int64_t k = (run.begin * depth) + part.begin;
    p.segments = run.size();
    p.depth = part.size();
    const int64_t count = p.segments * p.depth;
    const bool ends = k + count == segments * depth;
    p.accumulates = k != 0;
    if (left.a_table != nullptr) {
      p.a_table = left.a_table + (run.begin * p.rows);
      p.a_skip = left.a_skip + part.begin;
    } else {
      p.a = left.a + (part.begin * left.a_depth_stride);
    }
    const auto panel_at = [&](int64_t column, int64_t row) {
      return weights.data + (column / kPanelWidth * weights.column_stride) +
             (row * weights.depth_stride);
    };

    for (int64_t column = columns.begin; column < columns.end; column += p.columns) {
      // A sliver at the end joins the block before it.
      const bool is_last = columns.end - column <= kMostColumns;
      p.columns = is_last ? columns.end - column : kColumnBlock;
      p.c_row_stride = is_staged ? p.columns : result.stride(0);
      p.c = is_staged ? p.scratch + staging_place_
                      : result.as<float>() + (rows.begin * p.c_row_stride) + shift + column;
      if (widens) {
        widen_weights(panel_at(column, k), weights, p);
      } else if (is_packed) {
        p.b = panel_at(column, k);
        p.b_depth_stride = weights.depth_stride;
        p.b_panel_stride = weights.column_stride;
        p.next_b = streams    ? nullptr
                   : !is_last ? panel_at(column + p.columns, k)
                   : ends     ? panel_at(next_column, 0)
                              : panel_at(columns.begin, k + count);
      } else {
        take_plain(weights.data + (k * weights.depth_stride) + (column * weights.column_stride),
                   weights, p);
      }
      p.finish = ends ? finish.from(rows.begin, shift + column) : Finish();
      (is_in_halves(storage_) && streams ? halves_.multiply : multiply_)(p);
      if (!ends) continue;
      epilogue_.complete(call, rows, {shift + column, shift + column + p.columns}, task,
                         block_at(p.c, p.c_row_stride));
    }
  };
  const int64_t most_segments = std::max<int64_t>(most_depth / std::max<int64_t>(depth, 1), 1);
  for_each_block({0, segments}, most_segments, [&](Range run) {
    for_each_block({0, depth}, most_depth, [&](Range part) { multiply_part(run, part); });
  });
}

}  // namespace ingot::cpu
