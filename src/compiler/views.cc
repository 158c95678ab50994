// Rewrites that remove views, or the work that a view would multiply.
#include "graph/ops/views.h"

#include <algorithm>
#include <map>

#include "compiler/rules.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"

namespace ingot::rules {

// transpose(transpose(x, p), q) => transpose(x, p[q]); reshape(reshape(x)) => reshape(x); and a
// view or Concat that changes nothing => x
Replacement merge_views(Site& s) {
  const ValueId x = s.operand(0);
  const Shape& shape = s.shape(s.result());
  if (const auto* outer = s.op<Transpose>()) {
    if (outer->permutation == identity_permutation(s.rank(x))) return x;
    const auto inner = s.producer<Transpose>(x);
    if (!inner) return std::nullopt;
    return s.transpose(inner->input(0), permuted(inner->op.permutation, outer->permutation));
  }
  if (s.op<Reshape>() != nullptr) {
    if (const auto inner = s.producer<Reshape>(x)) return s.reshape(inner->input(0), shape);
    return x;
  }
  if (const auto* slice = s.op<Slice>()) {
    const bool is_whole =
        slice->starts == Shape(shape.size(), 0) && slice->steps == Shape(shape.size(), 1);
    return is_whole ? Replacement(x) : std::nullopt;
  }
  if (s.op<Concat>() != nullptr) {
    const auto whole =
        std::ranges::find(s.node().inputs, shape, [&](ValueId v) { return s.shape(v); });
    return whole != s.node().inputs.end() ? Replacement(*whole) : std::nullopt;
  }
  if (s.op<Expand>() == nullptr) return std::nullopt;
  if (const auto inner = s.producer<Expand>(x)) return s.expand(inner->input(0), shape);
  return x;
}

// map(expand(x), y) => expand(map(x, y))
Replacement sink_expand(Site& s) {
  if (s.op<Map>() == nullptr) return std::nullopt;
  Values inputs = s.node().inputs;
  for (ValueId& input : inputs) {
    if (const auto expand = s.producer<Expand>(input)) input = expand->input(0);
  }
  if (inputs == s.node().inputs) return std::nullopt;
  return s.expand(s.add(s.node().op, inputs), s.shape(s.result()));
}

// concat(a, b, c) => concat(concat(a, b), c) where concat(a, b) is there already. Each is then made
// inside the next, and a growing list of features is never copied.
Rule nest_concats() {
  return [seen = std::map<std::pair<int64_t, Values>, ValueId>()](Site& s) mutable -> Replacement {
    const auto* concat = s.op<Concat>();
    if (concat == nullptr) return std::nullopt;
    const Values& parts = s.node().inputs;
    const auto prefix = seen.find({concat->axis, {parts.begin(), parts.end() - 1}});
    const bool nests = prefix != seen.end() && s.producer<Concat>(prefix->second);
    const ValueId whole = nests ? s.add(*concat, {prefix->second, parts.back()}) : s.result();
    seen[{concat->axis, parts}] = whole;
    return nests ? Replacement(whole) : std::nullopt;
  };
}

}  // namespace ingot::rules
