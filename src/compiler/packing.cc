// Puts constant weights in the encoding that the kernels read fastest.
#include <algorithm>
#include <map>

#include "compiler/rules.h"
#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/products.h"

namespace ingot::rules {
namespace {

// Core cycles for a 3x3 convolution of typical size. It must not depend on the machine or on the
// number of threads, as the choice of encoding decides how results round.
double cycles_of(Encoding encoding, const Shape& result, int64_t channels) {
  constexpr double kBytesPerCycle = 8;  // at which a core reads weights from memory
  constexpr double kTransformCycles = 0.2;
  const int64_t m = encoding == Encoding::Panels ? 1 : encoding == Encoding::Winograd2 ? 2 : 4;
  const double planes = m == 1 ? 9 : (m + 2) * (m + 2);
  const auto count = [&](int axis, int64_t unit) {
    return static_cast<double>(ceil_div(std::max<int64_t>(result[axis].typical(), 1), unit));
  };
  const double tiles = count(0, 1) * count(1, m) * count(2, m);
  const double filters = count(3, kPanelWidth) * kPanelWidth;
  const double arithmetic = tiles * planes * (channels + 4) * filters / cpu::kMacsPerCycle;
  const double reading = planes * channels * filters * sizeof(float) / kBytesPerCycle;
  const double transforms =
      m == 1 ? 0 : tiles * planes * (round_up(channels, kPanelWidth) + filters) * kTransformCycles;
  return std::max(arithmetic, reading) + (0.1 * std::min(arithmetic, reading)) + transforms;
}

Encoding best_encoding(const Conv& conv, const Shape& result, int64_t channels) {
  if (!conv.suits_winograd()) return Encoding::Panels;
  return std::ranges::min({Encoding::Panels, Encoding::Winograd2, Encoding::Winograd4}, {},
                          [&](Encoding encoding) { return cycles_of(encoding, result, channels); });
}

class Packer {
 public:
  Replacement operator()(Site& s) {
    const bool is_product = s.op<MatMul>() || s.op<Conv>();
    const Tensor* weights = is_product ? s.known(s.operand(1)) : nullptr;
    if (weights == nullptr || weights->dtype() != DType::F32 || weights->size() == 0)
      return std::nullopt;
    const Ints& dims = weights->dims();
    const int64_t columns = dims.back();
    const int64_t channels = dims[dims.size() - 2];
    Values inputs = s.node().inputs;

    if (s.op<MatMul>() != nullptr) {
      MatMul op = *s.op<MatMul>();
      if (op.encoding != Encoding::Plain || weights->size() != channels * columns)
        return std::nullopt;
      op.columns = columns;
      inputs[1] = packed(s, 1, op.encoding = Encoding::Panels);
      return s.add(op, inputs);
    }
    Conv op = *s.op<Conv>();
    if (op.encoding != Encoding::Plain) return std::nullopt;
    op.columns = columns;
    op.encoding = best_encoding(op, s.shape(s.result()), channels);
    inputs[1] =
        packed(s, op.is_depthwise(channels * op.groups, columns) ? 1 : op.groups, op.encoding);
    return s.add(op, inputs);
  }

 private:
  ValueId packed(Site& s, int64_t groups, Encoding encoding) {
    const auto [entry, is_new] = done_.try_emplace({s.operand(1), groups, encoding});
    if (!is_new && s.known(entry->second)->size() != 0) return entry->second;
    const Tensor& weights = *s.known(s.operand(1));
    const int64_t columns = weights.dims().back();
    Tensor panels =
        cpu::pack_panels(weights.values<float>().data(), groups, weights.size() / columns,
                         columns / groups, columns / groups, columns, 1);
    if (encoding != Encoding::Panels) panels = cpu::pack_winograd(panels, encoding);
    return entry->second = s.constant(std::move(panels));
  }

  std::map<std::tuple<ValueId, int64_t, Encoding>, ValueId> done_;
};

}  // namespace

Rule pack_weights() { return Packer(); }

}  // namespace ingot::rules
