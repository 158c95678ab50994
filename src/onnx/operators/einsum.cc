// Einsum, as transposes and one matrix product for each further operand.
#include <algorithm>
#include <cctype>

#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

// One for each axis: a letter, or for an axis of the ellipsis its position from the end, -1 or
// less.
using Labels = Ints;

struct Operand {
  ValueId value;
  Labels labels;
};

using std::ranges::contains;

Labels joined(Labels a, const Labels& b) {
  a.append_range(b);
  return a;
}

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  const size_t dots = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t axis = -ellipsis_rank; axis < 0; ++axis) labels.push_back(axis);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      throw InvalidModel("{:?} is not a term of an equation", term);
    }
  }
  return labels;
}

// The operand with its axes in this order. `order` has each of its labels once.
ValueId arranged(Builder& b, const Operand& x, const Labels& order) {
  Ints permutation;
  for (const int64_t label : order) {
    permutation.push_back(std::ranges::find(x.labels, label) - x.labels.begin());
  }
  return b.transpose(x.value, permutation);
}

// Takes the diagonal wherever a label repeats.
Operand without_repeats(Builder& b, Operand x) {
  for (int64_t axis = std::ssize(x.labels) - 1; axis > 0; --axis) {
    const int64_t first = std::ranges::find(x.labels, x.labels[axis]) - x.labels.begin();
    if (first == axis) continue;
    const Dim size = b.shape(x.value)[first];
    const ValueId square = merge_axes(b, b.move_axis(x.value, axis, first + 1), first, first + 2);
    x.value = b.slice(split_axis(b, square, first, {size * size}), first, 0, size, size + 1);
    x.labels.erase(x.labels.begin() + axis);
  }
  return x;
}

// Sums over every label that is not needed.
Operand summed(Builder& b, Operand x, const Labels& needed) {
  Ints axes;
  Operand result;
  Shape shape;
  for (int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
    if (contains(needed, x.labels[axis])) {
      result.labels.push_back(x.labels[axis]);
      shape.push_back(b.shape(x.value)[axis]);
    } else {
      axes.push_back(axis);
    }
  }
  result.value = b.reshape(reduce(b, Reduce::Kind::Sum, x.value, axes), shape);
  return result;
}

Operand contracted(Builder& b, Operand x, Operand y, const Labels& needed) {
  x = summed(b, x, joined(needed, y.labels));
  y = summed(b, y, joined(needed, x.labels));
  Labels batch;
  Labels inner;
  Labels rows;
  Labels columns;
  for (const int64_t label : x.labels) {
    Labels& shared = contains(needed, label) ? batch : inner;
    (contains(y.labels, label) ? shared : rows).push_back(label);
  }
  std::ranges::copy_if(y.labels, std::back_inserter(columns),
                       [&](int64_t label) { return !contains(x.labels, label); });
  const int64_t first = std::ssize(batch);
  const int64_t row_end = first + std::ssize(rows);
  const int64_t inner_end = first + std::ssize(inner);
  const ValueId left = arranged(b, x, joined(joined(batch, rows), inner));
  const ValueId right = arranged(b, y, joined(joined(batch, inner), columns));
  const Labels labels = joined(joined(batch, rows), columns);
  if (inner.empty()) {
    const Term outer(b, unsqueeze(b, left, row_end, std::ssize(columns)));
    return {outer * unsqueeze(b, right, first, std::ssize(rows)), labels};
  }

  Shape left_shape = b.shape(left);
  Shape right_shape = b.shape(right);
  for (int64_t i = 0; i < std::ssize(inner); ++i) {
    Dim& a = left_shape[row_end + i];
    Dim& c = right_shape[first + i];
    if (a == 1 || c == 1) a = c = a * c;
  }
  const auto matrices = [&](ValueId value, const Shape& shape, int64_t middle) {
    value = merge_axes(b, b.expand(value, shape), middle, std::ssize(shape));
    return merge_axes(b, value, first, middle);
  };
  const ValueId a = matrices(left, left_shape, row_end);
  ValueId product = matmul(b, a, matrices(right, right_shape, inner_end));
  product = split_axis(b, product, first + 1, {right_shape.begin() + inner_end, right_shape.end()});
  return {split_axis(b, product, first, {left_shape.begin() + first, left_shape.begin() + row_end}),
          labels};
}

std::vector<Operand> parse_operands(const OnnxNode& node, std::string_view terms) {
  if (std::ranges::count(terms, ',') + 1 != node.input_count()) {
    throw InvalidModel("{:?} does not describe {} inputs", terms, node.input_count());
  }
  std::vector<Operand> operands;
  for (int64_t i = 0; i < node.input_count(); ++i) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    const Labels labels = parse_term(term, node.rank(i) - std::ssize(parse_term(term, 0)));
    if (std::ssize(labels) != node.rank(i)) {
      throw InvalidModel("{:?} does not describe the shape {}", term, to_string(node.shape(i)));
    }
    operands.push_back({node.input(i), labels});
  }
  return operands;
}

// With no term, the output has the ellipsis and then the letters that occur once, in order.
Labels parse_output(std::optional<std::string_view> term, const std::vector<Operand>& operands) {
  Labels all;
  for (const Operand& x : operands) all = joined(all, x.labels);
  std::ranges::sort(all);
  const int64_t ellipsis_rank = all.empty() ? 0 : std::max<int64_t>(-all[0], 0);
  Labels labels = parse_term(term.value_or("..."), ellipsis_rank);
  for (const int64_t label : all) {
    if (!term && label > 0 && std::ranges::count(all, label) == 1) labels.push_back(label);
  }
  for (const int64_t label : labels) {
    if (contains(all, label) && std::ranges::count(labels, label) == 1) continue;
    throw InvalidModel("the output's label {:c} repeats, or is in no input", label);
  }
  return labels;
}

Values einsum(OnnxNode& node) {
  Builder& b = node.builder();
  std::string text = node.text("equation");
  std::erase(text, ' ');
  const std::string_view equation = text;
  const size_t arrow = equation.find("->");
  std::vector<Operand> operands = parse_operands(node, equation.substr(0, arrow));
  const Labels output = parse_output(
      arrow != std::string_view::npos ? std::optional(equation.substr(arrow + 2)) : std::nullopt,
      operands);

  const DType dtype = b.dtype(operands[0].value);
  for (Operand& x : operands) {
    if (size_of(dtype) < 4) x.value = b.cast(x.value, DType::I32);
    x = without_repeats(b, x);
  }
  Operand result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    Labels needed = output;
    for (const Operand& later : std::span(operands).subspan(i + 1)) {
      needed = joined(needed, later.labels);
    }
    result = contracted(b, result, operands[i], needed);
  }
  return {b.cast(arranged(b, summed(b, result, output), output), dtype)};
}

}  // namespace

OperatorTable einsum_operators() {
  static constexpr auto kTable = std::to_array<Operator>({{"Einsum", einsum}});
  return kTable;
}

}  // namespace ingot::importer
