#include "graph/inference.h"

namespace ingot {

using Relation = Condition::Relation;

bool Condition::always_holds() const {
  switch (relation) {
    case Relation::Equal: return a == b;
    case Relation::AtMost: return always_at_most(a, b);
    default: return a == b || a == 1;
  }
}

bool Condition::holds(int64_t a_value, int64_t b_value) const {
  switch (relation) {
    case Relation::Equal: return a_value == b_value;
    case Relation::AtMost: return a_value <= b_value;
    default: return a_value == b_value || a_value == 1;
  }
}

std::string Condition::violation(const Dim& a_value, const Dim& b_value) const {
  switch (relation) {
    case Relation::Equal: return fmt::format("{} differ: {} and {}", what, a_value, b_value);
    case Relation::AtMost: return fmt::format("{}: {} is more than {}", what, a_value, b_value);
    default: return fmt::format("{}: {} does not broadcast to {}", what, a_value, b_value);
  }
}

const TensorType& Inference::operator[](int64_t index) const {
  if (index < 0 || index >= size()) throw InvalidModel("input {} is missing", index);
  return *inputs_[index];
}

void Inference::require_count(int64_t least, int64_t most) const {
  if (size() < least) throw InvalidModel("needs {} inputs, but has {}", least, size());
  if (size() > most) throw InvalidModel("takes at most {} inputs, but has {}", most, size());
}

void Inference::require_dtype(int64_t index, DType dtype) const {
  if ((*this)[index].dtype != dtype) {
    throw InvalidModel("input {} must be {}, but is {}", index, dtype, (*this)[index]);
  }
}

void Inference::require_rank(int64_t index, int64_t least, int64_t most) const {
  const TensorType& type = (*this)[index];
  if (type.rank() < least || type.rank() > most) {
    throw InvalidModel("input {} must have a rank of at {} {}, but is {}", index,
                       type.rank() < least ? "least" : "most", type.rank() < least ? least : most,
                       type);
  }
}

void Inference::require_axis(int64_t index, int64_t axis) const {
  if (axis < 0 || axis >= (*this)[index].rank()) {
    throw InvalidModel("{} has no axis {}", (*this)[index], axis);
  }
}

void Inference::require(Relation relation, const Dim& a, const Dim& b, std::string_view what) {
  Condition condition{relation, a, b};
  if (condition.always_holds()) return;
  condition.what = what;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  const bool may_equal = x.lo <= y.hi && y.lo <= x.hi && !(a.is_constant() && b.is_constant());
  const bool may_hold = may_equal || (relation == Relation::AtMost && x.lo < y.hi) ||
                        (relation == Relation::BroadcastsTo && x.contains(1));
  if (!may_hold) throw InvalidModel("{}", condition.violation(a, b));
  defer(std::move(condition));
}

Dim Inference::require_equal(const Dim& a, const Dim& b, std::string_view what) {
  require(Relation::Equal, a, b, what);
  const auto simplicity = [](const Dim& dim) {
    return dim.is_constant() ? 2 : static_cast<int>(dim.as_symbol() != nullptr);
  };
  return simplicity(b) > simplicity(a) ? b : a;
}

void Inference::require_at_most(const Dim& a, const Dim& b, std::string_view what) {
  require(Relation::AtMost, a, b, what);
}

void Inference::require_broadcasts_to(const Shape& from, const Shape& to) {
  if (!from.empty() && from.size() != to.size()) {
    throw InvalidModel("{} does not broadcast to {}", to_string(from), to_string(to));
  }
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == to[axis] || from[axis] == 1) continue;
    require(Relation::BroadcastsTo, from[axis], to[axis],
            fmt::format("axis {} of {} and {}", axis, to_string(from), to_string(to)));
  }
}

Shape Inference::broadcast(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  Shape result = a;
  for (size_t axis = 0; axis < std::min(a.size(), b.size()); ++axis) {
    const bool b_decides =
        !b[axis].bounds().contains(1) && (a[axis] == 1 || !a[axis].is_constant());
    result[axis] = b_decides ? b[axis] : ingot::broadcast(a[axis], b[axis]);
  }
  require_broadcasts_to(a, result);
  require_broadcasts_to(b, result);
  return result;
}

}  // namespace ingot
