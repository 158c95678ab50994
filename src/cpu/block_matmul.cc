// Products and look-ups on weights that are quantised in blocks.
#include <algorithm>

#include "core/checked.h"
#include "cpu/block_weights.h"
#include "cpu/blocking.h"
#include "cpu/indices.h"
#include "cpu/items.h"
#include "cpu/simd/blocks.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kRoundedRows = 48;     // at a time
constexpr int64_t kExpandedDepth = 512;  // a multiple of every block

// Integer dot products read the weights as they are. Where many rows make that slower than float32,
// a few panels at a time are expanded for the float32 tile.
class BlockKernel {
 public:
  BlockKernel(const BlockMatMul& op, Epilogue epilogue)
      : layout_(op.layout),
        epilogue_(std::move(epilogue)),
        functions_(block_functions(op.layout.bits, op.digits)),
        row_bytes_(functions_.rounded_row_size(layout_)) {}

  Dim scratch_bytes(const Dim& rows) const {
    const int64_t depth = std::min(layout_.blocks() * layout_.block, kExpandedDepth);
    return max(min(rows, kRoundedRows) * row_bytes_, depth * kColumnBlock * sizeof(float));
  }

  int64_t prepare(const Call& call) {
    constexpr int64_t kFewRows = 4;
    const int64_t rows = call.in[0].dim(0);
    expands_ = rows > kFewRows && !functions_.speed;
    // Reading a weight from memory takes as long as a few multiplications.
    const double cost = layout_.depth * (rows > kFewRows ? 1. : layout_.bits / 2.);
    grid_ = Grid(1, rows, layout_.columns, cost, call.threads,
                 expands_ ? kMostBlockRows : kRoundedRows);
    return grid_.tasks();
  }

  void run(const Call& call, Task task) const {
    const Grid::Piece piece = grid_[task.index];
    const Range rows = piece.rows;
    const Range columns = piece.columns;
    if (expands_) {
      return for_each_block(rows, kMostBlockRows,
                            [&](Range part) { multiply_expanded(call, part, columns, task); });
    }
    const TensorRef& a = call.in[0];
    auto* rounded = epilogue_.own_scratch<std::byte>(task);
    for (int64_t first = rows.begin, end = first; first < rows.end; first = end) {
      while (end < std::min(first + kRoundedRows, rows.end) &&
             functions_.round_row(layout_, a.as<float>() + (end * a.stride(0)),
                                  rounded + ((end - first) * row_bytes_))) {
        ++end;
      }
      end != first ? multiply_rounded(call, {first, end}, columns, task)
                   : multiply_expanded(call, {first, ++end}, columns, task);
    }
  }

 private:
  const std::byte* panel_at(const Call& call, int64_t column) const {
    return call.in[1].data + (column / kPanelWidth * layout_.panel_size());
  }

  void multiply_rounded(const Call& call, Range rows, Range columns, const Task& task) const {
    constexpr int64_t kCachedResults = 4096;
    const TensorRef& c = call.out[0];
    const int64_t width = round_up(kCachedResults / rows.size(), 2 * kPanelWidth);
    for (int64_t first = columns.begin; first < columns.end; first += width) {
      const Range part{first, std::min(first + width, columns.end)};
      functions_.multiply(layout_, {.rows = rows.size(),
                                    .columns = part.size(),
                                    .a = epilogue_.own_scratch<std::byte>(task),
                                    .b = panel_at(call, first),
                                    .c = c.as<float>() + (rows.begin * c.stride(0)) + first,
                                    .c_row_stride = c.stride(0),
                                    .finish = epilogue_.finish(call).from(rows.begin, first)});
      epilogue_.complete(call, rows, part, task);
    }
  }

  void multiply_expanded(const Call& call, Range rows, Range columns, const Task& task) const {
    const TensorRef& a = call.in[0];
    const TensorRef& c = call.out[0];
    auto* panels = epilogue_.own_scratch<float>(task);
    Product p{.rows = rows.size(),
              .a_row_stride = a.stride(0),
              .b = panels,
              .c_row_stride = c.stride(0),
              .c_is_cached = task.output_is_cached};
    for (int64_t first = columns.begin; first < columns.end; first += kColumnBlock) {
      p.columns = std::min(kColumnBlock, columns.end - first);
      p.c = c.as<float>() + (rows.begin * p.c_row_stride) + first;
      for (int64_t k = 0; k < layout_.depth; k += p.depth) {
        p.depth = std::min(kExpandedDepth, layout_.depth - k);
        const int64_t blocks = ceil_div(p.depth, layout_.block);
        p.b_panel_stride = blocks * layout_.block * kPanelWidth;
        for (int64_t n = 0; n < p.columns; n += kPanelWidth) {
          functions_.expand(layout_,
                            panel_at(call, first + n) + (k / layout_.block * layout_.block_size()),
                            blocks, panels + (n / kPanelWidth * p.b_panel_stride));
        }
        p.a = a.as<float>() + (rows.begin * p.a_row_stride) + k;
        p.accumulates = k != 0;
        const bool ends = k + p.depth == layout_.depth;
        p.finish = ends ? epilogue_.finish(call).from(rows.begin, first) : Finish();
        multiply_floats_(p);
      }
      epilogue_.complete(call, rows, {first, first + p.columns}, task);
    }
  }

  BlockLayout layout_;
  Epilogue epilogue_;
  BlockFunctions functions_;
  ProductFunction multiply_floats_ = product_function();
  int64_t row_bytes_;  // once rounded
  bool expands_ = false;
  Grid grid_;
};

}  // namespace

template <>
void lower(const BlockMatMul& op, Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  const Dim rows = size_between(x.shape, 0, x.rank() - 1);
  Launch launch{.name = fmt::format("MatMul int{}", op.layout.bits),
                .in = {l.reshaped(x, {rows, x.dim(-1)}), l.dense_input(1)},
                .flops = 2 * rows * op.layout.depth * op.layout.columns};
  if (const std::optional<double> speed = block_functions(op.layout.bits, op.digits).speed) {
    launch.arithmetic = {"int8", *speed};
  }
  const Epilogue fused(op.epilogue, 2, l, launch);
  const BlockKernel kernel(op, fused);
  launch.scratch = kernel.scratch_bytes(rows);
  fused.emit(kernel, std::move(launch), l);
}

template <>
void lower(const BlockGather& op, Lowering& l) {
  const BlockLayout layout = op.layout;
  const Dim count = element_count(l.input(0).shape);
  Launch launch{.name = fmt::format("Gather int{}", layout.bits),
                .in = {l.dense_input(0), l.dense_input(1)},
                .out = {l.output(0)},
                .traffic = count * layout.depth * sizeof(float)};
  emit_items(l, std::move(launch), count, 4 * layout.depth,
             [layout](const Call& call, Range items, std::byte* /*scratch*/) {
               const Indices indices(call.in[0]);
               for (int64_t i = items.begin; i < items.end; ++i) {
                 read_column(layout, call.in[1].data, resolve_index(indices[i], layout.columns),
                             call.out[0].as<float>() + (i * layout.depth));
               }
             });
}

}  // namespace ingot::cpu
