// Winograd's convolution. A task takes a block of tiles through all three stages while it is in
// cache: transform the input, multiply each plane by its weights, transform back.
#include "cpu/simd/winograd.h"

#include <algorithm>
#include <array>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/items.h"
#include "cpu/products.h"

namespace ingot::cpu {
namespace {

// Enough tiles that the weights arrive as quickly as they are used.
constexpr int64_t kBlockTiles = 32;
// The results of so many tiles and columns stay in the nearest cache for the epilogue.
constexpr int64_t kStagedColumns = 384;

// A tile's planes lie together, so the transforms go through memory in order. The products of each
// plane take the place of the inputs before it, which are still in the nearest cache.
struct Planes {
  float* first = nullptr;
  int64_t stride = 0;
  int64_t tile_stride = 0;

  float* operator[](int64_t plane) const { return first + (plane * stride); }
};

// Fetches rows of a matrix into the cache, a few at a time.
struct Lookahead {
  const float* next = nullptr;
  int64_t stride = 0;
  int64_t width = 0;
  int64_t rows = 0;

  void fetch() {
    for (int64_t row = 0; row < rows; ++row, next += stride) {
      for (int64_t i = 0; i < width; i += kPanelWidth) __builtin_prefetch(next + i, 0, 2);
    }
  }
};

// The tiles along a spatial axis. The results of one lie `step` apart, as its taps do, so that many
// tiles share each stretch of the output.
struct Axis {
  int64_t size = 1;  // of a tile
  int64_t step = 1;

  int64_t first_result(int64_t tile) const {
    return step == 1 ? tile * size : (tile / step * step * size) + (tile % step);
  }

  // Calls `body` for the runs of results that these tiles give. Some may be past the end.
  template <class Body>
  void for_each_run(Range tiles, const Body& body) const {
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
      const int64_t first = first_result(tile);
      const bool fills = tile % step == 0 && tiles.end - tile >= step;
      count = fills ? (tiles.end - tile) / step * step
                    : std::min(tiles.end - tile, step - (tile % step));
      for (int64_t i = 0; i < (fills ? 1 : size); ++i) {
        body(Range{first + (i * step), first + (i * step) + (count * (fills ? size : 1))});
      }
    }
  }
};

std::vector<Axis> axes_of(const Window& window, const Tiling& tiling) {
  std::vector<Axis> axes(window.rank());
  for (const int64_t axis : tiling.axes) axes[axis] = {tiling.size, window.dilations[axis]};
  return axes;
}

// The floats of a tile's plane, with room for a whole vector of the last piece.
template <class Size>
Size plane_pitch(const Size& channels, int64_t pieces, const Size& columns) {
  using std::max;
  const Size inputs = (channels * (pieces - 1)) + (ceil_div(channels, kPanelWidth) * kPanelWidth);
  return ceil_div(max(inputs, columns), kPanelWidth) * kPanelWidth;
}

// An odd number of cache lines puts the same place in neighbouring rows into different sets.
int64_t spread_out(int64_t floats) { return round_up(floats, kPanelWidth) | kPanelWidth; }

// What a task does for each of its tiles: some filters of one group, or all those of several.
struct Share {
  Range groups;
  Range channels;
  Range columns;
};

// Inputs: x [batch, spatial..., C], the weights and for bytes the padding. Values, for each spatial
// axis: the pads before, the results, and the tiles.
class WinogradKernel {
 public:
  WinogradKernel(const Conv& op, bool is_exact, Epilogue epilogue)
      : window_(op.window),
        tiling_(op.window, op.encoding),
        planes_(tiling_.planes()),
        pieces_(tiling_.piece_count()),
        axes_(axes_of(window_, tiling_)),
        groups_(op.groups),
        scaling_(op.scaling),
        is_exact_(is_exact),
        epilogue_(std::move(epilogue)),
        tiles_(window_.rank() + 1),
        row_strides_(window_.rank() + 1) {}

  int64_t prepare(const Call& call) {
    const int64_t rank = window_.rank();
    tile_count_ = tiles_[0] = call.in[0].dim(0);
    row_strides_[rank] = 1;
    for (int64_t axis = rank - 1; axis >= 0; --axis) {
      tile_count_ *= tiles_[axis + 1] = call.values[(2 * rank) + axis];
      row_strides_[axis] = row_strides_[axis + 1] * results(call, axis);
    }
    block_tiles_ = std::min(tile_count_, kBlockTiles);
    channels_ = call.in[0].dim(-1) / groups_;
    filters_ = call.out[0].dim(1) / groups_;
    // To the grid, a group is one panel.
    const int64_t columns = groups_ == 1 ? filters_ : groups_ * kPanelWidth;
    const int64_t panels = groups_ == 1 ? 1 : ceil_div(filters_, kPanelWidth);
    const auto cost = static_cast<double>(planes_ * ((words(channels_) * pieces_) + 32) * panels);
    grid_ = Grid(1, tile_count_, columns, cost, call.threads, kBlockTiles, columns);
    return grid_.tasks();
  }

  void run(const Call& call, Task task) const {
    const Grid::Piece piece = grid_[task.index];
    const Share share = share_of(piece.columns);
    const int64_t pitch = plane_pitch(words(share.channels.size()), pieces_, share.columns.size());
    const Planes products{epilogue_.own_scratch<float>(task), pitch,
                          spread_out(pitch * (planes_ + 1))};
    const Planes inputs{products[1], pitch, products.tile_stride};
    for_each_block(piece.rows, block_tiles_, [&](Range tiles) {
      transform_inputs(call, tiles, share.channels, inputs);
      multiply(call, tiles.size(), share, products, next_rows(call, tiles, share));
      transform_outputs(call, tiles, share.columns, products, task);
    });
  }

 private:
  int64_t results(const Call& call, int64_t axis) const {
    return call.values[window_.rank() + axis];
  }

  // Of a plane, that so many channels take.
  int64_t words(int64_t channels) const { return is_exact_ ? channels / 2 : channels; }
  // What follows the planes in the scratch: scaled rows, and later staged results.
  float* spare(const Planes& planes) const {
    return planes.first + (block_tiles_ * planes.tile_stride);
  }

  Share share_of(Range columns) const {
    if (groups_ == 1) return {{0, 1}, {0, channels_}, columns};
    const auto times = [&](int64_t size) {
      return Range{columns.begin / kPanelWidth * size, columns.end / kPanelWidth * size};
    };
    return {times(1), times(channels_), times(filters_)};
  }

  void transform_inputs(const Call& call, Range tiles, Range channels, const Planes& planes) const {
    const TensorRef& x = call.in[0];
    const int64_t down = tiling_.axes.front();
    const int64_t across = tiling_.axes.back();
    WinogradInput in{.channels = channels.size(),
                     .line_stride = x.strides[down + 1] * axes_[down].step,
                     .pixel_stride = x.strides[across + 1] * axes_[across].step,
                     .padding = is_exact_ ? *call.in[2].as<uint8_t>() : uint8_t{0},
                     .plane_stride = planes.stride};
    const int64_t element_size = size_of(x.dtype);
    const int64_t piece_words = words(in.channels);
    Odometer tile(tiles.begin, tiles_);
    Odometer piece(0, tiling_.pieces);
    for (int64_t index = 0; index < tiles.size(); ++index, tile.advance()) {
      in.planes = planes.first + (index * planes.tile_stride);
      for (int64_t left = pieces_; left != 0; --left, piece.advance(), in.planes += piece_words) {
        int64_t offset = (tile[0] * x.strides[0]) + channels.begin;
        bool is_inside = true;
        in.lines = {0, 1};
        for (int64_t a = 0; a < window_.rank(); ++a) {
          const Axis& axis = axes_[a];
          const int64_t start = (axis.first_result(tile[a + 1]) * window_.strides[a]) -
                                call.values[a] +
                                (piece[a] * (axis.size == 1 ? 1 : 3) * window_.dilations[a]);
          offset +=
              std::clamp(start, -(axis.size + 2) * axis.step, x.dims[a + 1]) * x.strides[a + 1];
          if (axis.size == 1) {
            is_inside = is_inside && start >= 0 && start < x.dims[a + 1];
          } else {
            (a == across ? in.pixels : in.lines) =
                steps_within({0, x.dims[a + 1]}, start, axis.step, axis.size + 2);
          }
        }
        if (!is_inside) in.lines = {};
        in.corner = x.data + (offset * element_size);
        transform_.input(in);
      }
    }
  }

  // The transforms do too little to hide the wait for a large tensor, so the products fetch about
  // what they will touch next: of the input, the output and its addend.
  std::array<Lookahead, 3> next_rows(const Call& call, Range tiles, const Share& part) const {
    if (is_exact_) return {};
    const Range columns = part.columns;
    constexpr int64_t kCachedElements = 256 << 10;
    const TensorRef& x = call.in[0];
    const TensorRef& y = call.out[0];
    const int64_t lead = tiling_.axes.size() == 2 ? tiles_.back() : 0;
    const auto rows_of = [&](const float* data, int64_t rows, int64_t stride, int64_t width,
                             int64_t tile) {
      if (data == nullptr || rows * width <= kCachedElements || tile >= tile_count_) {
        return Lookahead();
      }
      const double share = static_cast<double>(rows) / tile_count_;
      return Lookahead{data + (static_cast<int64_t>(tile * share) * stride), stride, width,
                       static_cast<int64_t>(tiles.size() * share / planes_) + 1};
    };
    const Finish finish = epilogue_.finish(call).from(0, columns.begin);
    return {
        rows_of(x.as<float>() + part.channels.begin, x.size(0, x.rank() - 1), x.stride(-2),
                part.channels.size(), tiles.end + (lead * 3 / 2)),
        rows_of(y.as<float>() + columns.begin, y.dim(0), y.stride(0), columns.size(),
                tiles.begin + lead),
        rows_of(finish.addend, y.dim(0), finish.addend_stride, columns.size(), tiles.begin + lead)};
  }

  // The inputs are one plane further on. A plane has several groups or several blocks, never both.
  void multiply(const Call& call, int64_t tiles, const Share& share, const Planes& planes,
                std::array<Lookahead, 3> ahead) const {
    const TensorRef& w = call.in[1];
    const bool is_scaled = scaling_ != Scaling::None;
    const int64_t depth = channels_ * pieces_;
    const ScaledLayout layout(scaling_, is_scaled ? depth : 1, filters_, planes_);
    const int64_t block_stride = is_scaled ? layout.block_stride() : depth * kPanelWidth;
    const int64_t parts = layout.plane_blocks * share.groups.size();
    const int64_t part_stride = is_scaled ? block_stride : w.stride(0);
    float* scaled = spare(planes);
    Product p{.rows = tiles,
              .columns = share.columns.size() / share.groups.size(),
              .depth = is_scaled ? layout.block_words : depth,
              .a_row_stride = is_scaled ? spread_out(layout.block_words) : planes.tile_stride,
              .b_panel_stride = layout.blocks * block_stride,
              .is_exact = is_exact_,
              .c_row_stride = planes.tile_stride};
    auto* scales = reinterpret_cast<RowScale*>(scaled + (tiles * p.a_row_stride));
    const float* weights = w.as<float>() + (share.groups.begin * part_stride) +
                           strip_at(share.columns.begin % filters_, p.b_panel_stride);
    const float* factors = w.as<float>() + (is_scaled ? layout.factors(0) : 0);
    const int64_t factor_stride = layout.factors(1) - layout.factors(0);
    p.next_b = weights;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      for (Lookahead& rows : ahead) rows.fetch();
      const float* next_plane =
          weights + ((plane + 1 < planes_ ? plane + 1 : 0) * layout.plane_blocks * block_stride);
      for (int64_t part = 0; part < parts; ++part) {
        if (is_scaled) {
          const int64_t first = part * layout.block_depth;
          functions_.rows({planes[plane + 1] + words(first), planes.tile_stride, tiles,
                           std::clamp<int64_t>(depth - first, 0, layout.block_depth), p.depth,
                           factors, scaled, p.a_row_stride, scales});
          factors += factor_stride;
          for (int64_t k = 0; k < factor_stride; k += kPanelWidth) __builtin_prefetch(factors + k);
          p.a = scaled;
          p.scales = scales;
          p.c = planes[plane];
          p.accumulates = part != 0;
        } else {
          p.a = planes[plane + 1] + (part * channels_);
          p.c = planes[plane] + (part * filters_);
        }
        p.b = p.next_b;
        p.next_b = part + 1 < parts ? p.b + part_stride : next_plane;
        functions_.multiply(p);
      }
    }
  }

  void transform_outputs(const Call& call, Range tiles, Range columns, const Planes& planes,
                         const Task& task) const {
    const TensorRef& y = call.out[0];
    const int64_t last = window_.rank() - 1;
    const int64_t down = tiling_.axes.front();
    const int64_t across = tiling_.axes.back();
    const auto rows_between = [&](int64_t axis) {
      return row_strides_[axis + 1] * axes_[axis].step;
    };
    const Finish finish = epilogue_.finish(call);
    WinogradOutput out{.planes = planes.first,
                       .plane_stride = planes.stride,
                       .channels = columns.size(),
                       .lines = 1,
                       .line_stride = rows_between(down) * y.stride(0),
                       .pixel_stride = rows_between(across) * y.stride(0),
                       .addend_line_stride = rows_between(down) * finish.addend_stride};
    // The epilogue of integers may give a narrower dtype.
    const bool is_staged = is_exact_ && epilogue_.has_rest();
    const int64_t most_tiles =
        is_staged ? std::max<int64_t>(kStagedColumns / columns.size(), 1) : kBlockTiles;
    if (is_staged) {
      out.pixel_stride = columns.size();
      out.line_stride = most_tiles * tiling_.size * out.pixel_stride;
    }
    Odometer tile(tiles.begin, tiles_);
    // These tiles differ only along the last axis.
    const auto transform_line = [&](Range line) {
      int64_t top = 0;
      for (int64_t index = 0; index < line.size();
           ++index, tile.advance(), out.planes += planes.tile_stride) {
        int64_t row = tile[0] * row_strides_[0];
        for (int64_t a = 0; a <= last; ++a) {
          const Axis& axis = axes_[a];
          const int64_t first = axis.first_result(tile[a + 1]);
          top = row;
          row += first * row_strides_[a + 1];
          if (axis.size == 1) continue;
          (a == across ? out.pixels : out.lines) =
              steps_within({0, results(call, a)}, first, axis.step, axis.size).end;
        }
        out.corner = is_staged ? spare(planes) + (index * tiling_.size * out.pixel_stride)
                               : y.as<float>() + (row * y.stride(0)) + columns.begin;
        out.finish = finish.from(row, columns.begin);
        out.finish.addend_stride *= rows_between(across);
        transform_.output(out);
      }
      for (int64_t i = 0; epilogue_.has_rest() && i < out.lines; ++i) {
        const Block staged =
            is_staged ? block_at(spare(planes) + (i * out.line_stride), out.pixel_stride) : Block();
        for (int64_t j = 0; j < (across == last ? 1 : out.pixels); ++j) {
          const int64_t start = top + (i * rows_between(down)) + (j * rows_between(across));
          axes_[last].for_each_run(line, [&](Range run) {
            run.end = std::min(run.end, results(call, last));
            if (run.size() <= 0) return;
            epilogue_.complete(call, {start + run.begin, start + run.end}, columns, task, staged);
          });
        }
      }
    };
    for_each_row(tiles, tiles_.back(), [&](int64_t /*index*/, Range line) {
      for_each_block(line, most_tiles, transform_line);
    });
  }

  Window window_;
  Tiling tiling_;
  int64_t planes_;
  int64_t pieces_;
  std::vector<Axis> axes_;
  int64_t groups_;
  Scaling scaling_;
  bool is_exact_;
  Epilogue epilogue_;
  WinogradFunctions transform_ = winograd_functions(tiling_, is_exact_);
  ScalingFunctions functions_ = is_exact_ ? exact_functions() : scaling_functions(scaling_);

  // For the batch, and then each spatial axis.
  Ints tiles_;
  Ints row_strides_;
  int64_t channels_ = 0;  // of one group
  int64_t filters_ = 0;
  int64_t tile_count_ = 0;
  int64_t block_tiles_ = 0;
  Grid grid_;
};

}  // namespace

void lower_winograd(const Conv& op, const Operand& weights, Lowering& l) {
  const Tiling tiling(op.window, op.encoding);
  const Operand x = l.dense_rows(l.input(0));
  const bool is_exact = x.dtype == DType::U8;
  const Dim tiles = x.dim(0) * element_count(tiling.tiles);
  const Dim block_tiles = min(tiles, kBlockTiles);
  const Dim depth = floor_div(x.dim(-1), op.groups) * tiling.piece_count();
  const Dim pitch =
      plane_pitch<Dim>(floor_div(x.dim(-1), is_exact ? 2 : 1), tiling.piece_count(), op.columns);
  Dim spare = 0;
  if (op.scaling != Scaling::None) {
    spare = block_tiles * (spread_out(ScaledLayout(op.scaling, depth.value(), 1).block_words) +
                           (sizeof(RowScale) / sizeof(float)));
  }
  if (is_exact)
    spare = max(spare, std::max(op.columns, kStagedColumns) * tiling.size * tiling.size);
  Launch launch{
      .name = fmt::format("Conv Winograd{}", tiling.size),
      .in = {x, weights},
      .values = op.window.pads_before,
      .scratch =
          ((block_tiles * ((pitch * (tiling.planes() + 1)) + kPanelWidth)) + spare) * sizeof(float),
      .flops = 2 * tiles * tiling.planes() * depth * op.columns};
  for (const Shape* more : {&op.window.output, &tiling.tiles}) {
    launch.values.append_range(*more);
  }
  if (is_exact) launch.in.push_back(l.input(2));
  describe_product(launch, storage_of(op));
  const Epilogue epilogue(op.epilogue, std::ssize(launch.in), l, launch,
                          is_exact ? Epilogue::Sums::Integers : Epilogue::Sums::Floats);
  epilogue.emit(WinogradKernel(op, is_exact, epilogue), std::move(launch), l);
}

}  // namespace ingot::cpu
