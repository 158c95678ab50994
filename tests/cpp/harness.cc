#include "harness.h"

#include <cmath>
#include <cstring>

#include "compiler/optimize.h"
#include "core/checked.h"
#include "cpu/backend.h"
#include "runtime/evaluate.h"

namespace ingot::test {
namespace {

enum class Variant : uint8_t { AsBuilt, Strided, Optimised };

struct Case {
  Module module;
  std::vector<Tensor> inputs;
};

// Stores the array with its axes in another order and with gaps, and gives a view that undoes that.
ValueId strided_input(const Array& array, Generator& g, Builder& b, std::vector<Tensor>& inputs) {
  constexpr double kFiller = 99;
  const Ints order = g.coin() ? g.permutation(array.rank()) : identity_permutation(array.rank());
  const Ints back = inverse_permutation(order);
  const Ints dims = permuted(array.dims, order);
  Ints larger = dims;
  for (int64_t& dim : larger) dim += g.integer(0, 1);
  const auto value = [&](Index i) {
    return std::ranges::equal(i, dims, std::less()) ? array[permuted(i, back)] : kFiller;
  };
  inputs.push_back(tabulate(larger, value, array.dtype).tensor());
  ValueId view = b.input(inputs.back().type());
  for (int64_t axis = 0; axis < array.rank(); ++axis) view = b.slice(view, axis, 0, dims[axis]);
  return b.transpose(view, back);
}

Case make_case(const std::vector<Array>& arrays, const Build& build, Variant variant,
               uint64_t seed) {
  Case made;
  Builder b(made.module.graph);
  Generator g(seed);
  Values values;
  for (const Array& array : arrays) {
    if (variant == Variant::Strided) {
      values.push_back(strided_input(array, g, b, made.inputs));
    } else {
      values.push_back(b.input(made.inputs.emplace_back(array.tensor()).type()));
    }
    made.module.inputs.push_back({.dtype = array.dtype});
  }
  const ValueId result = build(b, values);
  b.output(result);
  made.module.outputs.push_back({.dtype = b.dtype(result)});
  if (variant == Variant::Optimised) optimize(made.module);
  return made;
}

testing::AssertionResult is_close(const Tensor& actual, const Array& expected, double tolerance) {
  const TensorType type{expected.dtype, to_shape(expected.dims)};
  if (actual.type() != type) {
    return testing::AssertionFailure() << fmt::format("got {}, not {}", actual.type(), type);
  }
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double got = actual.as_double(i);
    const double want = expected.values[i];
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(got - want) <= tolerance * std::max(1.0, std::abs(want))) {
      continue;
    }
    return testing::AssertionFailure() << fmt::format("element {} is {}, not {}", i, got, want);
  }
  return testing::AssertionSuccess();
}

void expect_on_all_threads(const Case& c, const Array& expected, double tolerance) {
  const auto run = [&](int threads) {
    return evaluate_graph(c.module.graph, c.inputs, c.module.symbols.size(), threads).at(0);
  };
  const Tensor alone = run(1);
  ASSERT_TRUE(is_close(alone, expected, tolerance)) << to_string(c.module.graph);
  for (const int threads : {2, 16, 64}) {
    ASSERT_TRUE(alone.size() == 0 ||
                std::memcmp(alone.data(), run(threads).data(), alone.nbytes()) == 0)
        << threads << " threads give other bits than one\n"
        << to_string(c.module.graph);
  }
}

}  // namespace

double Array::operator[](Index index) const {
  int64_t offset = 0;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    offset = (offset * dims[axis]) + (dims[axis] == 1 ? 0 : index.end()[axis - rank()]);
  }
  return values.at(offset);
}

Tensor Array::tensor() const {
  Tensor result(dtype, dims);
  visit_dtype(dtype, [&]<class T>() {
    std::ranges::transform(values, result.mutable_values<T>().begin(), convert<T, double>);
  });
  return result;
}

void for_each_index(const Ints& dims, const std::function<void(Index)>& visit) {
  Ints index(dims.size());
  for (int64_t left = checked_product(dims); left > 0; --left) {
    visit(index);
    for (int64_t axis = std::ssize(dims) - 1; axis >= 0; --axis) {
      if (++index[axis] < dims[axis]) break;
      index[axis] = 0;
    }
  }
}

Array tabulate(const Ints& dims, const std::function<double(Index)>& value, DType dtype) {
  Array array{dims, {}, dtype};
  for_each_index(dims, [&](Index index) { array.values.push_back(value(index)); });
  return array;
}

int64_t Generator::integer(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(bits_() % static_cast<uint64_t>(most - least + 1));
}

int64_t Generator::size(int64_t most) {
  const int64_t any = integer(1, most);
  return coin() ? any : std::clamp<int64_t>((any / 16 * 16) + integer(-1, 1), 1, most);
}

Ints Generator::dims(int64_t rank, int64_t most) {
  Ints dims(rank);
  for (int64_t& dim : dims) dim = integer(1, most);
  return dims;
}

Ints Generator::permutation(int64_t rank) {
  Ints order = identity_permutation(rank);
  for (int64_t i = 1; i < rank; ++i) std::swap(order[i], order[integer(0, i)]);
  return order;
}

Array Generator::array(const Ints& dims, double least, double most, DType dtype) {
  const auto value = [&](Index) -> double {
    if (!is_float(dtype)) return integer(static_cast<int64_t>(least), static_cast<int64_t>(most));
    return static_cast<float>(least +
                              ((most - least) * static_cast<double>(bits_() >> 40) * 0x1p-24));
  };
  return tabulate(dims, value, dtype);
}

void expect_result(const std::vector<Array>& inputs, const Build& build, const Array& expected,
                   double tolerance) {
  const std::string usual = cpu::instruction_set();
  for (const Variant variant : {Variant::AsBuilt, Variant::Strided, Variant::Optimised}) {
    const Case c = make_case(inputs, build, variant, expected.values.size());
    for (const std::string& name : cpu::instruction_sets()) {
      if (testing::Test::HasFailure()) break;
      SCOPED_TRACE(name);
      cpu::use_instruction_set(name);
      expect_on_all_threads(c, expected, tolerance);
    }
    cpu::use_instruction_set(usual);
  }
}

void expect_result(const std::vector<Array>& inputs, const Op& op, const Array& expected,
                   double tolerance) {
  expect_result(
      inputs, [&](Builder& b, const Values& x) { return b.add(op, x); }, expected, tolerance);
}

void for_each_seed(int seeds, const std::function<void(Generator&)>& body) {
  // --gtest_repeat=N with --gtest_shuffle moves on to other seeds, for a longer search.
  const int first =
      GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() * seeds : 0;
  for (int seed = first; seed < first + seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Generator g(seed);
    body(g);
  }
}

}  // namespace ingot::test
