// What a type rule sees: the types of its inputs, and a place to put its demands on their sizes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/shape.h"

namespace ingot {

// A demand on sizes that only a run can settle.
struct Condition {
  enum class Relation : uint8_t { Equal, AtMost, BroadcastsTo };

  Relation relation = Relation::Equal;
  Dim a;
  Dim b;
  std::string what;  // names the two sizes, such as "the inner sizes"

  auto fields() { return std::tie(relation, a, b, what); }

  // True only if it holds for every value of the symbols.
  bool always_holds() const;
  bool holds(int64_t a_value, int64_t b_value) const;
  std::string violation(const Dim& a_value, const Dim& b_value) const;
};
constexpr Condition::Relation last_value(Condition::Relation /*tag*/) {
  return Condition::Relation::BroadcastsTo;
}

using Types = std::vector<TensorType>;

// Type rules also verify files, so a rule checks everything that its kernels rely on. Each
// `require` throws InvalidModel if it can never hold, and is left to the run if it may.
class Inference {
 public:
  explicit Inference(std::vector<const TensorType*> inputs) : inputs_(std::move(inputs)) {}

  int64_t size() const { return std::ssize(inputs_); }
  // Throws if there is no such input.
  const TensorType& operator[](int64_t index) const;

  void require_count(int64_t least, int64_t most) const;
  void require_count(int64_t count) const { require_count(count, count); }
  void require_dtype(int64_t index, DType dtype) const;
  void require_rank(int64_t index, int64_t least, int64_t most = kMaxRank) const;
  // 0 <= axis < rank: the importer resolves negative axes.
  void require_axis(int64_t index, int64_t axis) const;

  void require(Condition::Relation relation, const Dim& a, const Dim& b, std::string_view what);
  // Leaves the condition to the run even if it can never hold.
  void defer(Condition condition) { conditions_.push_back(std::move(condition)); }
  // Returns the simpler of the two.
  Dim require_equal(const Dim& a, const Dim& b, std::string_view what);
  void require_at_most(const Dim& a, const Dim& b, std::string_view what);
  // `from` has the rank of `to`, or rank 0.
  void require_broadcasts_to(const Shape& from, const Shape& to);
  // The shapes have one rank, or rank 0.
  Shape broadcast(const Shape& a, const Shape& b);

  std::vector<Condition> take_conditions() { return std::move(conditions_); }

 private:
  std::vector<const TensorType*> inputs_;
  std::vector<Condition> conditions_;
};

}  // namespace ingot
