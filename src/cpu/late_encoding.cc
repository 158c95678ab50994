// Encodes the weights of a convolution in each run, where the caller owns them.
#include <algorithm>

#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/products.h"
#include "cpu/simd/winograd.h"

namespace ingot::cpu {
namespace {

// Input: [filters, channels * taps], as ONNX has it. An item is one panel, of which a few channels
// at a time are transposed into the scratch and then sorted by tap or transformed.
struct PanelEncoder {
  void operator()(const Call& call, Range panels, std::byte* scratch) const {
    const TensorRef& w = call.in[0];
    const int64_t channels = w.dim(1) / taps;
    const int64_t plane_stride = channels * kPanelWidth;
    auto* tile = reinterpret_cast<float*>(scratch);
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t filter = panel * kPanelWidth;
      for (int64_t first = 0; first < channels; first += tile_channels) {
        const int64_t count = std::min(tile_channels, channels - first);
        const float* from = w.as<float>() + (filter * w.stride(0)) + (first * taps * w.stride(1));
        copy_to_panels(block_at(from, w.stride(1), w.stride(0)), count * taps,
                       std::min(kPanelWidth, w.dim(0) - filter), tile, 0);
        float* to =
            call.out[0].as<float>() + (panel * call.out[0].stride(1)) + (first * kPanelWidth);
        for (int64_t c = 0; transform != nullptr && c < count; ++c) {
          transform(tile + (c * taps * kPanelWidth), kPanelWidth, to + (c * kPanelWidth),
                    plane_stride, kPanelWidth);
        }
        for (int64_t tap = 0; transform == nullptr && tap < taps; ++tap) {
          const Block rows = block_at(tile + (tap * kPanelWidth), taps * kPanelWidth);
          copy(&rows, block_at(to + (tap * plane_stride), kPanelWidth), count, kPanelWidth);
        }
      }
    }
  }

  int64_t taps = 1;
  int64_t tile_channels = 1;
  decltype(WinogradFunctions::weights) transform = nullptr;
  BlockFunction copy = copy_function(sizeof(float));
};

}  // namespace

Operand encode_late(const Conv& op, Lowering& l) {
  const Operand w = l.input(1);
  const Tiling tiling(op.window, op.late_encoding);
  const int64_t taps = op.window.taps();
  const PanelEncoder encoder{taps, ceil_div(9 * kPanelWidth, taps),
                             tiling.axes.empty() ? nullptr : winograd_functions(tiling).weights};
  Ints order = identity_permutation(op.window.rank());
  order.insert(order.begin(), {w.rank() - 1, w.rank() - 2});
  const Operand filters = l.reshaped(w.transposed(order), {w.dim(-1), w.dim(-2) * taps});
  const Dim panels = ceil_div(w.dim(-1), kPanelWidth);
  const Dim depth = w.dim(-2) * tiling.piece_count() * tiling.planes();
  Operand encoded = l.temporary({DType::F32, {1, panels, depth, kPanelWidth}});
  // Naming x makes this wait for the layer before, so that their encoded weights share memory.
  emit_items(l,
             {.name = "Encode weights",
              .in = {filters, l.input(0)},
              .out = {encoded},
              .scratch = Dim(encoder.tile_channels) * taps * kPanelWidth * sizeof(float)},
             panels, depth * 4, encoder);
  return encoded;
}

}  // namespace ingot::cpu
