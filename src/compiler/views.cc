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

// concat(slice(x, 0:a), slice(x, a:), y) => concat(x, y), so that x can be made in its place
Replacement join_slices(Site& s) {
  const auto* concat = s.op<Concat>();
  if (concat == nullptr) return std::nullopt;
  const int64_t axis = concat->axis;
  const Values& parts = s.node().inputs;
  Values joined;
  size_t first = 0;  // in `joined`, of the slices that so far reach `end` of `whole`
  ValueId whole{};
  Dim end = -1;
  for (const ValueId part : parts) {
    joined.push_back(part);
    const auto slice = s.producer<Slice>(part);
    if (slice && slice->op.starts[axis] == 0) {
      first = joined.size() - 1;
      whole = slice->input(0);
      end = 0;
    }
    Shape starts(s.rank(part), 0);
    starts[axis] = end;
    if (!slice || slice->input(0) != whole || slice->op.starts != starts ||
        slice->op.steps != Shape(starts.size(), 1)) {
      end = -1;
      continue;
    }
    Shape covered = s.shape(part);
    covered[axis] = end = end + covered[axis];
    if (covered != s.shape(whole)) continue;
    joined.resize(first);
    joined.push_back(whole);
    end = -1;
  }
  return joined.size() < parts.size() ? Replacement(s.add(*concat, joined)) : std::nullopt;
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
