// Reduce, Softmax and Normalize. Sums have a fixed order, so results repeat from run to run.
#include <algorithm>
#include <bit>

#include "cuda/lower.h"

namespace ingot::cuda {
namespace {

// A few elements for each thread.
int threads_for(const Dim& length) {
  return static_cast<int>(
      std::bit_ceil<uint64_t>(std::clamp<int64_t>(length.typical() / 4, 32, 1024)));
}

std::string identity_of(Fn fn, DType dtype) {
  if (fn == Fn::Add || fn == Fn::Mul) return fn == Fn::Add ? "0" : "1";
  if (dtype == DType::Bool) return fn == Fn::Min ? "1" : "0";
  return fmt::format("{}<{}>()", fn == Fn::Min ? "highest" : "lowest", type_name(dtype));
}

// Combines what `element` gives at each position of the shape, and gives the variable that has it.
template <class Element>
std::string fold(Writer& w, Fn fn, DType dtype, const Shape& shape, const Element& element) {
  const std::string total = w.let(type_name(dtype), "{}", identity_of(fn, dtype));
  const std::string next = element(w.loop_in_block(shape));
  w.line("{} = {};", total, combined(fn, dtype, total, next));
  w.close();
  w.line("{} = {};", total, w.across_block(fn, {total, dtype}));
  return total;
}

// Starts a kernel with a block for each row along the last axis.
Index for_each_row(Writer& w, const Operand& x) {
  return w.for_each_in_block(part(x.shape, 0, x.rank() - 1), threads_for(x.dim(-1)));
}

}  // namespace

bool lower(const Reduce& op, Lowering& l) {
  const Operand data = l.input(0);
  const Fn fn = fn_of(op.kind);
  if (!accepts(fn, data.dtype)) return false;
  Writer w("Reduce");
  const Pointer x = w.input(data);
  const Pointer y = w.output(l.output(0));
  const Shape reduced = permuted(data.shape, op.axes);
  const Dim count = element_count(reduced);

  // One thread does for a result if it has few elements, or its neighbours read beside it and
  // there are enough of them to fill the device.
  const bool is_across = op.axes.empty() || data.strides[op.axes.back()] != 1;
  const bool are_many = element_count(y.operand.shape).typical() >= 16384;
  const Index index = count.typical() <= (is_across ? 64 : 8) || (is_across && are_many)
                          ? w.for_each(y.operand.shape)
                          : w.for_each_in_block(y.operand.shape, threads_for(count));
  std::string total = fold(w, fn, data.dtype, reduced, [&](const Index& along) {
    Index from = index;
    for (size_t i = 0; i < along.size(); ++i) from[op.axes[i]] = along[i];
    return w.load(x, from).text;
  });
  if (op.kind == Reduce::Kind::Mean) {
    total = is_float(data.dtype)
                ? fmt::format("{} / {}", total, w.size(count))
                : fmt::format("{1} == 0 ? 0 : {0} / int64_t({1})", total, w.size(count));
  }
  w.loop_in_block({});  // which only one thread enters
  w.line("{} = {};", w.at(y, index), total);
  w.emit(l);
  return true;
}

void lower_softmax(const Operand& x, const Operand& y, const SoftmaxOptions& options, Lowering& l) {
  Writer w("Softmax");
  const Pointer data = w.input(x);
  const Pointer mask = options.mask ? w.input(options.mask->expanded(x.shape)) : Pointer();
  const Pointer result = w.output(y);
  const Index row = for_each_row(w, x);
  const auto score = [&](const Index& along) {
    const Index index = joined(row, along);
    return w.load(data, index).text + (options.mask ? " + " + w.load(mask, index).text : "");
  };
  const std::string most = fold(w, Fn::Max, DType::F32, {x.dim(-1)}, score);
  const auto shifted = [&](const Index& along) { return score(along) + " - " + most; };
  const std::string total = fold(w, Fn::Add, DType::F32, {x.dim(-1)}, [&](const Index& along) {
    return fmt::format("exp({})", shifted(along));
  });
  const Index along = w.loop_in_block({x.dim(-1)});
  w.line("{} = {}{};", w.at(result, joined(row, along)),
         options.zero_nan_rows ? fmt::format("std::isnan({}) ? 0.0F : ", total) : "",
         options.log ? fmt::format("{} - log({})", shifted(along), total)
                     : fmt::format("exp({}) / {}", shifted(along), total));
  w.emit(l);
}

bool lower(const Softmax& op, Lowering& l) {
  lower_softmax(l.input(0), l.output_rows(0), {.log = op.log}, l);
  return true;
}

bool lower(const Normalize& op, Lowering& l) {
  if (!is_supported(op.epilogue, l, {DType::F32})) return false;
  Writer w("Normalize");
  const Pointer x = w.input(l.input(0));
  const Epilogue epilogue(op.epilogue, l, w);
  const Pointer y = w.output(l.output_rows(0));
  const Dim& length = x.operand.dim(-1);
  const Index row = for_each_row(w, x.operand);

  std::string centre;
  const auto deviation = [&](const Index& along) {
    return w.let("const float", "{}{}", w.load(x, joined(row, along)).text, centre);
  };
  // The second round makes up for the rounding of a large mean.
  for (int round = 0; op.centred && round < 2; ++round) {
    const std::string sum = fold(w, Fn::Add, DType::F32, {length}, deviation);
    centre += " - " + w.let("const float", "{} / {}", sum, w.size(length));
  }
  const std::string squares = fold(w, Fn::Add, DType::F32, {length}, [&](const Index& along) {
    return fmt::format("{0} * {0}", deviation(along));
  });
  const std::string scale =
      w.let("const float", "1 / sqrt({} / {} + {})", squares, w.size(length), literal(op.epsilon));
  const Index along = w.loop_in_block({length});
  const Index index = joined(row, along);
  w.line("{} = {};", w.at(y, index), epilogue(deviation(along) + " * " + scale, index));
  w.emit(l);
  return true;
}

}  // namespace ingot::cuda
