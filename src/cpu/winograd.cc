// Winograd's convolution. A task takes a block of tiles through all three stages while it is in
// cache: transform the input, multiply each plane by its weights, transform back.
#include "cpu/simd/winograd.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/products.h"

namespace ingot::cpu {
namespace {

int64_t tile_size(Encoding encoding) { return encoding == Encoding::Winograd2 ? 2 : 4; }
int64_t plane_count(int64_t m) { return (m + 2) * (m + 2); }

// Enough tiles that the weights arrive as quickly as they are used.
constexpr int64_t kBlockTiles = 30;

// One cache line more, so that the planes of a tile fall into different cache sets.
template <class Size>
Size plane_stride(const Size& row) {
  return (row * kBlockTiles) + kPanelWidth;
}

// Inputs: x [batch, height, width, C] and the weights. Values: two pads, two sizes of the output.
class WinogradKernel {
 public:
  WinogradKernel(int64_t m, Epilogue epilogue)
      : m_(m), epilogue_(std::move(epilogue)), transform_(winograd_functions(m)) {}

  int64_t prepare(const Call& call) {
    down_ = ceil_div(call.values[2], m_);
    across_ = ceil_div(call.values[3], m_);
    const auto depth = static_cast<double>(plane_count(m_) * (call.in[0].dim(3) + 32));
    grid_ = Grid(1, call.in[0].dim(0) * down_ * across_, call.out[0].dim(1), depth, call.threads,
                 kBlockTiles);
    return grid_.tasks();
  }

  void run(const Call& call, Task task) const {
    const TensorRef& w = call.in[1];
    const int64_t channels = call.in[0].dim(3);
    const int64_t planes = plane_count(m_);
    const int64_t row = round_up(channels, kPanelWidth);
    auto* inputs = epilogue_.own_scratch<float>(task);
    float* products = inputs + (planes * plane_stride(row));
    const Grid::Piece piece = grid_[task.index];
    const auto weights_at = [&](int64_t column) {
      return w.as<float>() + (column / kPanelWidth * w.stride(1));
    };

    for_each_block(piece.rows, kBlockTiles, [&](Range tiles) {
      transform_inputs(call, tiles, inputs, row);
      Product p{.rows = tiles.size(),
                .depth = channels,
                .a_row_stride = row,
                .b_panel_stride = w.stride(1),
                .c_row_stride = kColumnBlock};
      for (int64_t column = piece.columns.begin; column < piece.columns.end; column += p.columns) {
        p.columns = std::min(kColumnBlock, piece.columns.end - column);
        const int64_t end = column + p.columns;
        const float* after = weights_at(end < piece.columns.end ? end : piece.columns.begin);
        for (int64_t plane = 0; plane < planes; ++plane) {
          p.a = inputs + (plane * plane_stride(row));
          p.b = weights_at(column) + (plane * channels * kPanelWidth);
          p.next_b = plane + 1 < planes ? p.b + (channels * kPanelWidth) : after;
          p.c = products + (plane * plane_stride(kColumnBlock));
          multiply_(p);
        }
        transform_outputs(call, tiles, {column, end}, products, task);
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
                     .plane_stride = plane_stride(row)};
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, in.planes += row) {
      const Place place = place_of(tile);
      in.image = x.as<float>() + (place.image * x.stride(0));
      in.top = place.top - call.values[0];
      in.left = place.left - call.values[1];
      transform_.input(in);
    }
  }

  void transform_outputs(const Call& call, Range tiles, Range columns, const float* planes,
                         const Task& task) const {
    const TensorRef& y = call.out[0];
    const int64_t height = call.values[2];
    WinogradOutput out{.planes = planes,
                       .plane_stride = plane_stride(kColumnBlock),
                       .channels = columns.size(),
                       .y = y.as<float>() + columns.begin,
                       .y_stride = y.stride(0),
                       .width = call.values[3],
                       .finish = epilogue_.finish(call).from(0, columns.begin)};
    int64_t waiting = 0;  // pixels of this line of tiles that lack the rest of their epilogue
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, out.planes += kColumnBlock) {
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
  Epilogue epilogue_;
  WinogradFunctions transform_;
  ProductFunction multiply_ = product_function();
  int64_t down_ = 0;  // tiles
  int64_t across_ = 0;
  Grid grid_;
};

}  // namespace

void lower_winograd(const Conv& op, Lowering& l) {
  const Window& window = op.window;
  const Operand x = l.dense_rows(l.input(0));
  const int64_t m = tile_size(op.encoding);
  const Dim tiles = x.dim(0) * ceil_div(window.output[0], m) * ceil_div(window.output[1], m);
  const Dim row = ceil_div(x.dim(3), kPanelWidth) * kPanelWidth;
  Launch launch{
      .name = fmt::format("Conv Winograd{}", m),
      .in = {x, l.dense_input(1)},
      .values = {window.pads_before[0], window.pads_before[1], window.output[0], window.output[1]},
      .scratch = (plane_stride(row) + plane_stride(kColumnBlock)) * plane_count(m) * sizeof(float),
      .flops = 2 * tiles * plane_count(m) * x.dim(3) * op.columns};
  const Epilogue epilogue(op.epilogue, 2, l, launch);
  epilogue.emit(WinogradKernel(m, epilogue), std::move(launch), l);
}

Tensor pack_winograd(const Tensor& panels, Encoding encoding) {
  const int64_t m = tile_size(encoding);
  const int64_t count = panels.dims()[1];
  const int64_t channels = panels.dims()[2] / 9;
  const int64_t plane = channels * kPanelWidth;
  Tensor packed(DType::F32, {1, count, plane_count(m) * channels, kPanelWidth});
  const WinogradFunctions transform = winograd_functions(m);
  for (int64_t panel = 0; panel < count; ++panel) {
    transform.weights(panels.values<float>().data() + (panel * 9 * plane), plane,
                      packed.mutable_values<float>().data() + (panel * plane_count(m) * plane),
                      plane, plane);
  }
  return packed;
}

}  // namespace ingot::cpu
