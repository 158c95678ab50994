// Keeps the data of a quantised network in bytes between its products. All of this is exact.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "compiler/rules.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/pool.h"
#include "graph/ops/resize.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

// Maps that make a value from one argument and constant numbers.
class Function {
 public:
  // It goes back as far as it can, but not past bytes that others need.
  static std::optional<Function> giving(const Site& s, ValueId result) {
    Function function(s, result);
    if (!function.collect(result, true) || function.steps_.empty()) return std::nullopt;
    return function;
  }

  ValueId argument() const { return *argument_; }
  // Whether nothing else reads the argument or any value on the way.
  bool is_private() const { return is_private_; }
  // Whether one table would be quicker than its steps.
  bool is_slow() const {
    const auto count = [&](Fn fn) {
      return std::ranges::count_if(steps_, [&](const Node* step) {
        return site_->arguments(step->outputs[0], fn) != nullptr;
      });
    };
    const auto takes_floats = [&](const Node* step) {
      return is_float(site_->dtype(step->inputs[0]));
    };
    return std::ranges::any_of(steps_, takes_floats) ||
           (count(Fn::Lookup) != 0 && std::ssize(steps_) - count(Fn::Cast) > 1);
  }

  // For any value of the argument's dtype.
  ValueId operator()(Builder& b, ValueId x) const {
    std::unordered_map<ValueId, ValueId> values{{argument(), x}};
    for (const Node* step : steps_) {
      Values inputs = step->inputs;
      for (ValueId& input : inputs) {
        input = values.contains(input) ? values.at(input) : b.reshape(input, {});
      }
      values[step->outputs[0]] = b.add(step->op, inputs);
    }
    return values.at(result_);
  }

 private:
  Function(const Site& s, ValueId result) : site_(&s), result_(result) {}

  bool is_number(ValueId value) const {
    return site_->known(value) != nullptr && site_->known(value)->size() == 1;
  }

  // Returns false if there are several arguments, or too many steps.
  bool collect(ValueId value, bool is_private_so_far) {
    const Site& s = *site_;
    const Node* node = s.graph().producer(value);
    if (std::ranges::contains(steps_, node)) return true;
    const bool is_private = is_private_so_far && (value == result_ || s.is_private(value));
    is_private_ = is_private_ && is_private;
    const auto suits = [&](ValueId input) {
      return is_number(input) || (s.known(input) == nullptr && s.shape(input) == s.shape(value));
    };
    const bool is_step = s.producer<Map>(value) && std::ranges::all_of(node->inputs, suits);
    const bool stops_at_bytes = value != result_ && is_byte(s.dtype(value)) &&
                                !(is_private && is_step && is_byte(s.dtype(node->inputs[0])));
    if (!is_step || stops_at_bytes) return std::exchange(argument_, value).value_or(value) == value;
    if (++visited_ > kMaxProgramLength) return false;
    for (const ValueId input : node->inputs) {
      if (!is_number(input) && !collect(input, is_private)) return false;
    }
    steps_.push_back(node);
    return argument_.has_value();
  }

  const Site* site_;
  ValueId result_;
  std::optional<ValueId> argument_;
  std::vector<const Node*> steps_;
  int64_t visited_ = 0;
  bool is_private_ = true;
};

// Each byte, in the order of its bits.
ValueId all_bytes(Builder& b, DType dtype) {
  std::vector<uint8_t> bytes(kTableSize);
  std::ranges::iota(bytes, 0);
  return b.cast(b.constant(Tensor::of(bytes)), dtype);
}

std::optional<Ints> table_of(Site& s, ValueId results) {
  const Tensor* known = s.known(s.cast(results, DType::U8));
  if (known == nullptr) return std::nullopt;
  return Ints(known->values<uint8_t>().begin(), known->values<uint8_t>().end());
}

// The node's operation on other data.
ValueId moved(Site& s, const Node& mover, ValueId x) {
  Values inputs = mover.inputs;
  inputs[0] = x;
  return s.add(mover.op, inputs);
}

bool only_picks(const Op& op) {
  const auto* resize = op.as<Resize>();
  return op.as<Reshape>() || op.as<Transpose>() || op.as<Slice>() ||
         (resize != nullptr && resize->is_nearest() && resize->mapping != Resize::Mapping::Crop);
}

// The largest of what `inner` gives must turn into the largest of what `outer` then gives, and a
// window with nothing in it into zero.
bool keeps_maxima(Site& s, const Function& inner, const Function& outer) {
  const ValueId reals = inner(s, all_bytes(s, s.dtype(inner.argument())));
  const Tensor* known = s.known(reals);
  const std::optional<Ints> table = table_of(s, outer(s, reals));
  const std::optional<Ints> empty = table_of(s, outer(s, s.scalar(s.dtype(reals), -INFINITY)));
  if (known == nullptr || !table || empty != Ints{0}) return false;
  std::vector<std::pair<double, int64_t>> points;
  for (int64_t i = 0; i < kTableSize; ++i) {
    if (std::isnan(known->as_double(i))) return false;
    points.emplace_back(known->as_double(i), (*table)[i]);
  }
  std::ranges::sort(points);
  return std::ranges::is_sorted(points, {}, &std::pair<double, int64_t>::second);
}

}  // namespace

// f(x) => table[x], for bytes x and f(x); or x itself, if that is what the table holds
Replacement tabulate_bytes(Site& s) {
  const DType dtype = s.dtype(s.result());
  const auto f = is_byte(dtype) ? Function::giving(s, s.result()) : std::nullopt;
  if (!f || !is_byte(s.dtype(f->argument())) || !f->is_slow()) return std::nullopt;
  const std::optional<Ints> table = table_of(s, (*f)(s, all_bytes(s, s.dtype(f->argument()))));
  if (!table) return std::nullopt;
  if (*table == identity_permutation(kTableSize)) return s.cast(f->argument(), dtype);
  const Program lookup{1, {{Fn::Lookup, DType::U8, {0}, *table}}};
  return s.cast(s.add(Map{lookup}, {s.cast(f->argument(), DType::U8)}), dtype);
}

// For f that gives bytes and g that takes them:
//   f(view(x)) => view(f(x)), for a view that keeps all of x
//   f(concat(a, b)) => concat(f(a), f(b))
//   f(view(g(x))) => f(g(view(x)))
//   f(pick(g(x))) => pick(f(g(x))), for a nearest resize or a max pool
Replacement quantize_early(Site& s) {
  const auto f = is_byte(s.dtype(s.result())) ? Function::giving(s, s.result()) : std::nullopt;
  const Node* mover = f ? s.graph().producer(f->argument()) : nullptr;
  if (mover == nullptr || mover->inputs.empty()) return std::nullopt;
  const ValueId x = mover->inputs[0];
  if (f->is_private() && (mover->op.as<Reshape>() || mover->op.as<Transpose>())) {
    return moved(s, *mover, (*f)(s, x));
  }
  if (!is_float(s.dtype(x))) return std::nullopt;
  if (mover->op.as<Concat>() != nullptr && f->is_private()) {
    Values parts = mover->inputs;
    for (ValueId& part : parts) part = (*f)(s, part);
    return s.add(mover->op, parts);
  }
  const auto* pool = mover->op.as<Pool>();
  const bool is_max = pool != nullptr && pool->kind == Pool::Kind::Max;
  if (!is_max && !only_picks(mover->op)) return std::nullopt;
  const auto turned = is_max ? s.producer<Transpose>(x) : std::nullopt;
  const auto g = Function::giving(s, turned ? turned->input(0) : x);
  if (!g || !is_byte(s.dtype(g->argument()))) return std::nullopt;
  // A resize most often enlarges, so it goes last.
  if (!is_max && mover->op.as<Resize>() == nullptr) {
    return (*f)(s, (*g)(s, moved(s, *mover, g->argument())));
  }
  const bool commutes = !is_max || (s.dtype(s.result()) == DType::U8 && keeps_maxima(s, *g, *f));
  return commutes && f->is_private() ? Replacement(moved(s, *mover, (*f)(s, x))) : std::nullopt;
}

// Makes one Map of uint8(round(x / scale) + zero). A product of floats would otherwise take on all
// but the cast, which alone gives another dtype.
Replacement join_rounding(Site& s) {
  const Map* map = s.op<Map>();
  if (map == nullptr || map->program.code.empty() || !is_byte(s.dtype(s.result())))
    return std::nullopt;
  const ValueId x = s.operand(0);
  const Values* sum = s.arguments(x, Fn::Add);
  const Fn first = map->program.code[0].fn;
  const bool joins = s.arguments(sum != nullptr ? sum->front() : x, Fn::Round) != nullptr ||
                     (first == Fn::Round && s.arguments(x, Fn::Div) != nullptr);
  return joins ? fuse_maps(s) : std::nullopt;
}

}  // namespace ingot::rules
