// Compares a small graph with a plain reference in every way that the graph can be run.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <vector>

#include "graph/builder.h"

namespace ingot::test {

using Index = const Ints&;

// What references compute in: any dtype's values as doubles.
struct Array {
  Ints dims;
  std::vector<double> values;
  DType dtype = DType::F32;

  int64_t rank() const { return std::ssize(dims); }
  // Broadcasts, as numpy does.
  double operator[](Index index) const;
  Tensor tensor() const;
};

void for_each_index(const Ints& dims, const std::function<void(Index)>& visit);
Array tabulate(const Ints& dims, const std::function<double(Index)>& value,
               DType dtype = DType::F32);

// Seeded, and the same with every standard library.
class Generator {
 public:
  explicit Generator(uint64_t seed) : bits_(seed) {}

  int64_t integer(int64_t least, int64_t most);
  bool coin() { return integer(0, 1) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }
  // Up to `most`, and often beside a multiple of a vector's length.
  int64_t size(int64_t most);
  Ints dims(int64_t rank, int64_t most);
  Ints permutation(int64_t rank);
  // Values that `dtype` holds exactly.
  Array array(const Ints& dims, double least = -1, double most = 1, DType dtype = DType::F32);

 private:
  std::mt19937_64 bits_;
};

using Build = std::function<ValueId(Builder& b, const Values& inputs)>;

// Runs the graph on each instruction set: as it is built, on strided inputs, and optimised. Each
// result must be within `tolerance` of the expected one, relative to the larger of that and 1, and
// have the same bits at 1, 2, 16 and 64 threads.
void expect_result(const std::vector<Array>& inputs, const Build& build, const Array& expected,
                   double tolerance = 0);
void expect_result(const std::vector<Array>& inputs, const Op& op, const Array& expected,
                   double tolerance = 0);

// Calls `body` with a generator for each seed, and stops at the first that fails.
void for_each_seed(int seeds, const std::function<void(Generator&)>& body);

}  // namespace ingot::test
