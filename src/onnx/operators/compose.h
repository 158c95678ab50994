// Small compositions of primitives that several families of operators use.
#pragma once

#include "graph/builder.h"
#include "graph/ops/reduce.h"

namespace ingot::importer {

// A value with its builder, so that elementwise formulas read as they do in the standard. A plain
// number takes the dtype of the term that it meets.
class Term {
 public:
  Term(Builder& builder, ValueId value) : builder_(&builder), value_(value) {}
  operator ValueId() const { return value_; }  // NOLINT(google-explicit-constructor)

  Term number(double value) const { return with(builder_->scalar(builder_->dtype(value_), value)); }
  Term cast(DType to) const { return with(builder_->cast(value_, to)); }
  Term operator()(Fn fn) const { return with(builder_->map(fn, {value_})); }
  Term operator()(Fn fn, ValueId b) const { return with(builder_->map(fn, {value_, b})); }
  Term operator()(Fn fn, double b) const { return (*this)(fn, number(b)); }
  Term operator()(Fn fn, ValueId b, ValueId c) const {
    return with(builder_->map(fn, {value_, b, c}));
  }
  Term select(ValueId if_true, ValueId if_false) const {
    return (*this)(Fn::Select, if_true, if_false);
  }

  Term operator+(auto b) const { return (*this)(Fn::Add, b); }
  Term operator-(auto b) const { return (*this)(Fn::Sub, b); }
  Term operator*(auto b) const { return (*this)(Fn::Mul, b); }
  Term operator/(auto b) const { return (*this)(Fn::Div, b); }
  Term operator<(auto b) const { return (*this)(Fn::Less, b); }
  Term operator<=(auto b) const { return (*this)(Fn::LessEqual, b); }

 private:
  Term with(ValueId value) const { return {*builder_, value}; }

  Builder* builder_;
  ValueId value_;
};

// An I64 scalar.
Term size_term(Builder& b, const Dim& size);
// 0, 1, 2 and so on as I64, along the first of `1 + trailing` axes.
Term iota(Builder& b, const Dim& length, int64_t trailing = 0);
ValueId filled(Builder& b, DType dtype, double value, Shape shape);

// Leaves out parts that are known to be empty.
ValueId concat(Builder& b, Values parts, int64_t axis);
// The sizes must add up to that of the axis.
Values split_into(Builder& b, ValueId x, int64_t axis, const Shape& sizes);
ValueId gather(Builder& b, ValueId x, ValueId indices, int64_t axis = 0);
// Inserts axes of size 1 before `axis`.
ValueId unsqueeze(Builder& b, ValueId x, int64_t axis, int64_t count = 1);
// Joins the axes from `first` up to `last` into one.
ValueId merge_axes(Builder& b, ValueId x, int64_t first, int64_t last);
// Replaces one axis by several.
ValueId split_axis(Builder& b, ValueId x, int64_t axis, const Shape& sizes);
// Swaps the last two axes.
ValueId transpose_matrices(Builder& b, ValueId x);

// The axes, in any order, keep a size of 1.
Term reduce(Builder& b, Reduce::Kind kind, ValueId x, Ints axes);
// As numpy's matmul.
Term matmul(Builder& b, ValueId x, ValueId y);

// Along the last axis, in F32 or F64.
Term softmax(Builder& b, ValueId x, bool log = false);
// Along one axis, or if it `flattens`, over that axis and all after it.
ValueId softmax_along(Builder& b, ValueId x, int64_t axis, bool flattens, bool log = false);
// Over the axes from `first` on, in F32 or F64.
Term normalize(Builder& b, ValueId x, int64_t first, float epsilon, bool centred = true);

}  // namespace ingot::importer
