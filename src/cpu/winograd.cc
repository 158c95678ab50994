// Winograd's convolution. A task takes a block of tiles through all three stages while it is in
// cache: transform the input, multiply each plane by its weights, transform back.
#include "cpu/simd/winograd.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/products.h"

namespace ingot::cpu {
namespace {

// Enough tiles that the weights arrive as quickly as they are used.
constexpr int64_t kBlockTiles = 28;
constexpr int64_t kColumns = kColumnBlock;

// A tile's planes lie together, so the transforms go through memory in order. One cache line more
// puts the same plane of neighbouring tiles into different cache sets.
template <class Size>
Size tile_stride(const Size& row, int64_t planes) {
  return (row * planes) + kPanelWidth;
}

// Inputs: x [batch, height, width, C] and the weights. Values: two pads, two sizes of the output.
class WinogradKernel {
 public:
  WinogradKernel(const Conv& op, Epilogue epilogue)
      : m_(tile_size(op.encoding)),
        planes_(plane_count(op.encoding)),
        scaling_(op.scaling),
        epilogue_(std::move(epilogue)),
        transform_(winograd_functions(m_)) {}

  int64_t prepare(const Call& call) {
    down_ = ceil_div(call.values[2], m_);
    across_ = ceil_div(call.values[3], m_);
    const auto depth = static_cast<double>(planes_ * (call.in[0].dim(3) + 32));
    const int64_t tiles = call.in[0].dim(0) * down_ * across_;
    block_tiles_ = std::min(tiles, kBlockTiles);
    grid_ = Grid(1, tiles, call.out[0].dim(1), depth, call.threads, kBlockTiles, kColumns);
    return grid_.tasks();
  }

  void run(const Call& call, Task task) const {
    const TensorRef& w = call.in[1];
    const int64_t channels = call.in[0].dim(3);
    const bool is_scaled = scaling_ != Scaling::None;
    const int64_t row = round_up(channels + (is_scaled ? 2 : 0), kPanelWidth);
    auto* inputs = epilogue_.own_scratch<float>(task);
    const int64_t width = std::min(kColumns, round_up(call.out[0].dim(1), kPanelWidth));
    float* products = inputs + (block_tiles_ * tile_stride(row, planes_));
    auto* scales =
        reinterpret_cast<RowScale*>(products + (block_tiles_ * tile_stride(width, planes_)));
    const Grid::Piece piece = grid_[task.index];

    const ScaledLayout layout(scaling_, is_scaled ? channels : 1, call.out[0].dim(1), planes_);
    const int64_t block_stride = is_scaled ? layout.block_stride() : channels * kPanelWidth;
    const auto weights_at = [&](int64_t column) {
      return w.as<float>() + (column / kPanelWidth * planes_ * block_stride);
    };

    for_each_block(piece.rows, block_tiles_, [&](Range tiles) {
      transform_inputs(call, tiles, inputs, row);
      Product p{.rows = tiles.size(),
                .depth = is_scaled ? layout.block_words : channels,
                .a_row_stride = tile_stride(row, planes_),
                .b_panel_stride = planes_ * block_stride,
                .c_row_stride = tile_stride(width, planes_)};
      for (int64_t column = piece.columns.begin; column < piece.columns.end; column += p.columns) {
        p.columns = std::min(kColumns, piece.columns.end - column);
        const int64_t end = column + p.columns;
        const float* after = weights_at(end < piece.columns.end ? end : piece.columns.begin);
        for (int64_t plane = 0; plane < planes_; ++plane) {
          float* a = inputs + (plane * row);
          RowScale* plane_scales = is_scaled ? scales + (plane * block_tiles_) : nullptr;
          if (is_scaled && column == piece.columns.begin) {
            functions_.rows({a, p.a_row_stride, p.rows, channels, p.depth,
                             w.as<float>() + layout.factors(plane), a, p.a_row_stride,
                             plane_scales});
          }
          p.a = a;
          p.scales = plane_scales;
          p.b = weights_at(column) + (plane * block_stride);
          p.next_b = plane + 1 < planes_ ? p.b + block_stride : after;
          p.c = products + (plane * width);
          functions_.multiply(p);
        }
        transform_outputs(call, tiles, {column, end}, products, width, task);
      }
    });
  }

 private:
  struct Place {
    int64_t image = 0;
    int64_t top = 0;
    int64_t left = 0;
  };

  Place place_of(int64_t tile) const {
    const int64_t line = tile / across_;
    return {line / down_, line % down_ * m_, tile % across_ * m_};
  }

  void transform_inputs(const Call& call, Range tiles, float* planes, int64_t row) const {
    const TensorRef& x = call.in[0];
    WinogradInput in{.height = x.dim(1),
                     .width = x.dim(2),
                     .channels = x.dim(3),
                     .line_stride = x.stride(1),
                     .pixel_stride = x.stride(2),
                     .planes = planes,
                     .plane_stride = row};
    for (int64_t tile = tiles.begin; tile < tiles.end;
         ++tile, in.planes += tile_stride(row, planes_)) {
      const Place place = place_of(tile);
      in.image = x.as<float>() + (place.image * x.stride(0));
      in.top = place.top - call.values[0];
      in.left = place.left - call.values[1];
      transform_.input(in);
    }
  }

  void transform_outputs(const Call& call, Range tiles, Range columns, const float* planes,
                         int64_t width, const Task& task) const {
    const TensorRef& y = call.out[0];
    const int64_t height = call.values[2];
    WinogradOutput out{.planes = planes,
                       .plane_stride = width,
                       .channels = columns.size(),
                       .y = y.as<float>() + columns.begin,
                       .y_stride = y.stride(0),
                       .width = call.values[3],
                       .finish = epilogue_.finish(call).from(0, columns.begin)};
    int64_t waiting = 0;  // pixels of this line of tiles that lack the rest of their epilogue
    for (int64_t tile = tiles.begin; tile < tiles.end;
         ++tile, out.planes += tile_stride(width, planes_)) {
      const Place place = place_of(tile);
      out.lines = std::min(m_, height - place.top);
      out.pixels = std::min(m_, out.width - place.left);
      out.row = (((place.image * height) + place.top) * out.width) + place.left;
      transform_.output(out);
      waiting += out.pixels;
      if (place.left + m_ < out.width && tile + 1 < tiles.end) continue;
      for (int64_t line = 0; line < out.lines; ++line) {
        const int64_t end = out.row + (line * out.width) + out.pixels;
        epilogue_.complete(call, {end - waiting, end}, columns, task);
      }
      waiting = 0;
    }
  }

  int64_t m_;
  int64_t planes_;
  Scaling scaling_;
  Epilogue epilogue_;
  WinogradFunctions transform_;
  ScalingFunctions functions_ = scaling_functions(scaling_);
  int64_t down_ = 0;  // tiles
  int64_t across_ = 0;
  int64_t block_tiles_ = 0;
  Grid grid_;
};

}  // namespace

void lower_winograd(const Conv& op, const Operand& weights, Lowering& l) {
  const Window& window = op.window;
  const Operand x = l.dense_rows(l.input(0));
  const int64_t m = tile_size(op.encoding);
  const Dim tiles = x.dim(0) * ceil_div(window.output[0], m) * ceil_div(window.output[1], m);
  const Dim row = ceil_div(x.dim(3) + 2, kPanelWidth) * kPanelWidth;
  const int64_t planes = plane_count(op.encoding);
  Launch launch{
      .name = fmt::format("Conv Winograd{}", m),
      .in = {x, weights},
      .values = {window.pads_before[0], window.pads_before[1], window.output[0], window.output[1]},
      .scratch = (tile_stride(row, planes) +
                  tile_stride(std::min(kColumns, round_up(op.columns, kPanelWidth)), planes) +
                  (2 * planes)) *
                 min(tiles, kBlockTiles) * sizeof(float),
      .flops = 2 * tiles * planes * x.dim(3) * op.columns};
  describe_product(launch, storage_of(op));
  const Epilogue epilogue(op.epilogue, 2, l, launch);
  epilogue.emit(WinogradKernel(op, epilogue), std::move(launch), l);
}

}  // namespace ingot::cpu
