#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "graph/attribute.h"
#include "graph/inference.h"

namespace ingot {

// A primitive is a record with a `kName` and a type rule, `Types infer(Inference&) const`.
// One that sets symbols in mid-run lists them in a field named `defines`. One whose results differ
// from run to run has a true `kVaries`, and is never folded or merged.
template <class T>
concept Primitive = Record<T> && requires(const T op, Inference& in) {
  T::kName;
  op.infer(in);
};

// Any primitive, immutable and cheap to copy.
class Op {
 public:
  Op() = default;
  template <Primitive T>
  Op(T op) : held_(std::make_shared<const Holder<T>>(std::move(op))) {}  // NOLINT(*-explicit-*)

  std::string_view name() const { return held_->name; }
  Types infer(Inference& in) const { return held_->infer(in); }
  Attribute attributes() const { return held_->attributes(); }
  std::span<const Dim> defines() const { return held_->defines(); }
  bool varies() const { return held_->varies; }

  template <Primitive T>
  const T* as() const {
    if (!held_ || held_->name != T::kName) return nullptr;
    return &static_cast<const Holder<T>&>(*held_).op;
  }

 private:
  struct Base {
    Base(std::string_view op_name, bool op_varies) : name(op_name), varies(op_varies) {}
    virtual ~Base() = default;
    virtual Types infer(Inference& in) const = 0;
    virtual Attribute attributes() const = 0;
    virtual std::span<const Dim> defines() const = 0;
    std::string_view name;
    bool varies;
  };

  template <class T>
  struct Holder final : Base {
    explicit Holder(T held) : Base(T::kName, requires { T::kVaries; }), op(std::move(held)) {}
    Types infer(Inference& in) const override { return op.infer(in); }
    Attribute attributes() const override { return to_attribute(op); }
    std::span<const Dim> defines() const override {
      if constexpr (requires { op.defines; }) return op.defines;
      return {};
    }
    T op;
  };

  std::shared_ptr<const Base> held_;
};

// The primitive of that name with those fields. Throws InvalidModel if they do not fit.
Op make_op(std::string_view name, const Attribute& attributes);

}  // namespace ingot
