// The .ingot files that each release wrote, which every later one must run.
//
// Beside NAME.ingot lies NAME.npz, with its inputs, its right outputs and a `tolerance`.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <set>

#include "cli/npy.h"
#include "cpu/backend.h"
#include "extend/plugin.h"
#include "graph/ops/all.h"
#include "runtime/context.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

using Primitives = decltype(std::tuple_cat(StructuralOps(), KernelOps()));

std::set<fs::path> files() {
  std::set<fs::path> paths;
  for (const fs::path& path : fs::recursive_directory_iterator(FILES)) {
    if (path.extension() == ".ingot") paths.insert(path);
  }
  return paths;
}

StoredModule open(const fs::path& path) {
  StoredModule stored = read_module(map_file(path), path);
  link_operators(stored.module, {load_plugin(PLUGIN)});
  return stored;
}

// Floats may be off by a share of the largest one.
void expect_close(const TensorView& output, const Tensor& expected, double tolerance) {
  Tensor actual(output.dtype, Ints(output.dims.begin(), output.dims.end()));
  ASSERT_EQ(fmt::to_string(actual.type()), fmt::to_string(expected.type())) << output.name;
  std::ranges::copy(checked_bytes("output", output), actual.mutable_data());
  double bound = 0;
  for (int64_t i = 0; is_float(output.dtype) && i < expected.size(); ++i) {
    bound = std::max(bound, tolerance * std::abs(expected.as_double(i)));
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(actual.as_double(i), expected.as_double(i), bound) << output.name << " at " << i;
  }
}

void expect_right_results(fs::path path) {
  Model model(open(path), 2);
  const NamedTensors arrays = cli::read_npz(path.replace_extension(".npz"));
  std::vector<TensorView> inputs;
  for (const Port& port : model.module().inputs) {
    if (arrays.contains(port.name)) inputs.push_back(view_of(port.name, arrays.at(port.name)));
  }
  Context context(model);
  context.run(inputs);
  ASSERT_EQ(inputs.size() + context.outputs().size() + 1, arrays.size());
  for (const Context::Output& output : context.outputs()) {
    expect_close(output.tensor, arrays.at(std::string(output.tensor.name)),
                 arrays.at("tolerance").as_double(0));
  }
}

TEST(Files, GiveTheirResultsOnEveryInstructionSet) {
  for (const std::string& name : cpu::instruction_sets()) {
    cpu::use_instruction_set(name);
    for (const fs::path& path : files()) {
      SCOPED_TRACE(fmt::format("{} on {}", path.string(), name));
      EXPECT_NO_THROW(expect_right_results(path));
    }
  }
}

// What the files may hold, and what they do.
class Coverage {
 public:
  Coverage() {
    std::apply([&](const auto&... op) { (possible_.insert(std::string(op.kName)), ...); },
               Primitives());
  }

  void add(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      seen_.insert(std::string(node.op.name()));
      visit_op_named<Primitives>(node.op.name(), [&]<class T>() { add(*node.op.as<T>()); });
    }
  }

  std::set<std::string> missing() const {
    std::set<std::string> result = possible_;
    for (const std::string& name : seen_) result.erase(name);
    return result;
  }

 private:
  void add(const GraphPtr& graph) { add(*graph); }
  // Only the relation Equal is ever stored.
  void add(const Condition& /*condition*/) {}

  void add(const BlockLayout& layout) {
    add_choice("eight bits in blocks", layout.bits == 8, true);
    add_choice("zeros in blocks", layout.has_zeros, true);
    add_choice("halves in blocks", layout.has_halves, true);
  }

  template <class T>
  void add(const T& field) {
    if constexpr (Record<T>) {
      std::apply([&](const auto&... parts) { (add(parts), ...); }, const_cast<T&>(field).fields());
    } else if constexpr (FieldList<T>) {
      for (const auto& item : field) add(item);
    } else if constexpr (std::is_enum_v<T>) {
      add_choice(testing::internal::GetTypeName<T>(), field, last_value(field));
    }
  }

  template <class T>
  void add_choice(std::string_view name, T value, T last) {
    const auto text = [&](int number) { return fmt::format("{} = {}", name, number); };
    seen_.insert(text(static_cast<int>(value)));
    for (int number = 0; number <= static_cast<int>(last); ++number) possible_.insert(text(number));
  }

  std::set<std::string> possible_;
  std::set<std::string> seen_;
};

TEST(Files, HoldEveryPrimitiveAndEachValueOfItsEnums) {
  Coverage coverage;
  for (const fs::path& path : files()) coverage.add(open(path).module.graph);
  EXPECT_TRUE(coverage.missing().empty())
      << fmt::format("No file holds {}. Add a case to write.py, and run ./dev files.",
                     fmt::join(coverage.missing(), ", "));
}

}  // namespace
}  // namespace ingot
