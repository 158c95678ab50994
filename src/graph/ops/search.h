// Primitives that find elements, and give their positions as I64. NaN sorts above all numbers.
#pragma once

#include "graph/op.h"

namespace ingot {

// The first of the largest or smallest along an axis, which keeps size 1. A NaN beats both.
struct ArgExtreme {
  static constexpr std::string_view kName = "ArgExtreme";
  int64_t axis = 0;
  bool largest = true;

  auto fields() { return std::tie(axis, largest); }
  Types infer(Inference& in) const;
};

// The k largest or smallest along the last axis, the best first and equals in their order.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  Dim k;
  bool largest = true;

  auto fields() { return std::tie(k, largest); }
  Types infer(Inference& in) const;
};

// How many elements of a Bool tensor are true, as a scalar.
struct CountTrue {
  static constexpr std::string_view kName = "CountTrue";

  static auto fields() { return std::tie(); }
  static Types infer(Inference& in);
};

// The coordinates [rank, count] of the first `count` true elements of a Bool tensor.
struct FindTrue {
  static constexpr std::string_view kName = "FindTrue";
  Dim count;

  auto fields() { return std::tie(count); }
  Types infer(Inference& in) const;
};

// Numbers the distinct rows of a matrix, in ascending order or that of their first appearance.
// Gives each row's number; for each number its first row, and how many rows have it; and how many
// numbers there are. The second and third have a place for each row, and end with zeros.
struct Unique {
  static constexpr std::string_view kName = "Unique";
  bool sorted = true;

  auto fields() { return std::tie(sorted); }
  Types infer(Inference& in) const;
};

// Inputs, in F32: boxes [batch, boxes, 4], scores [batch, classes, boxes], and as scalars the most
// overlap to allow and the score to exceed. Gives the boxes that are kept [batch, classes, limit]
// as I32, the best first and then -1.
struct NonMaxSuppression {
  static constexpr std::string_view kName = "NonMaxSuppression";
  Dim limit;
  bool centred = false;  // a box is its centre and its size, instead of two opposite corners

  auto fields() { return std::tie(limit, centred); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
