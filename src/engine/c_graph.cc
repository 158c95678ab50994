#include "engine/c_graph.h"

#include <algorithm>
#include <cmath>

#include "compiler/rewrite.h"
#include "extend/c_types.h"
#include "graph/ops/map.h"

namespace ingot {
namespace {

constexpr ingot_value handle_of(ValueId value) { return static_cast<ingot_value>(value); }

struct Description : ingot_value_info {
  std::string op_name;
  std::vector<ingot_value> operands;
  std::vector<double> numbers;

  void take_in(const Node& node) {
    op_name = node.op.name();
    std::ranges::transform(node.inputs, std::back_inserter(operands), handle_of);
    if (const auto* custom = node.op.as<Custom>()) {
      op_name = custom->name;
    } else if (const auto* map = node.op.as<Map>()) {
      op_name = format_as(map->program);
    } else {
      for_each_leaf(node.op.attributes(), [&](const Attribute& leaf) { add_number(leaf); });
    }
  }

  void add_number(const Attribute& leaf) {
    if (const auto* integer = std::get_if<int64_t>(&leaf.value)) numbers.push_back(*integer);
    if (const auto* real = std::get_if<double>(&leaf.value)) numbers.push_back(*real);
    if (const auto* dim = std::get_if<Dim>(&leaf.value)) {
      numbers.push_back(dim->is_constant() ? static_cast<double>(dim->value()) : std::nan(""));
    }
  }
};

// Each function of the table is the method of the same name with an `on_`.
class CGraph : public ingot_graph {
 public:
  explicit CGraph(CompileOptions options)
      : ingot_graph(table()),
        builder_(std::make_unique<GraphBuilder>(std::move(options))),
        editor_(builder_->editor()) {}
  CGraph(const Site& site, GraphEditor editor)
      : ingot_graph(table()), site_(&site), editor_(editor) {}

  GraphBuilder& builder() const {
    if (!builder_) throw InvalidArgument("a rewrite cannot add dims, inputs or outputs");
    return *builder_;
  }

 private:
  template <auto kMethod, class... Args>
  static ingot_problem guarded(ingot_graph* graph, Args... args) {
    thread_local std::string problem;
    try {
      (static_cast<CGraph*>(graph)->*kMethod)(args...);
      return nullptr;
    } catch (const std::exception& error) {
      return (problem = error.what()).c_str();
    }
  }

  static ingot_graph table() {
    return {guarded<&CGraph::on_dim>,      guarded<&CGraph::on_input>, guarded<&CGraph::on_output>,
            guarded<&CGraph::on_constant>, guarded<&CGraph::on_sizes>, guarded<&CGraph::on_add>,
            guarded<&CGraph::on_describe>};
  }

  void on_dim(const char* name, int64_t least, int64_t most, ingot_extent* made) {
    const Interval range{least, most == INGOT_UNKNOWN ? kUnbounded : most};
    *made = extents_.lend(builder().dim(take_text(name), range));
  }

  void on_input(const char* name, const ingot_type* type, ingot_value* made) {
    *made = handle_of(builder().input(take_text(name), extents_.take(*type)));
  }

  void on_output(const char* name, ingot_value value) const {
    builder().output(take_text(name), ValueId{value});
  }

  void on_constant(const ingot_tensor* tensor, ingot_value* made) {
    *made = handle_of(editor_.constant(take_tensor(*tensor)));
  }

  void on_sizes(const ingot_extent* extents, size_t count, ingot_value* made) {
    Shape shape;
    for (const ingot_extent& extent : std::span(extents, count)) {
      shape.push_back(extents_.take(extent));
    }
    *made = handle_of(editor_.sizes(shape, {std::ssize(shape)}));
  }

  void on_add(const ingot_node* node, ingot_value* made) {
    NodeRequest request{take_text(node->op),
                        take_text(node->name),
                        {},
                        take_settings(node->attributes),
                        static_cast<int64_t>(node->output_count)};
    for (const ingot_value input : std::span(node->inputs, node->input_count)) {
      if (site_ != nullptr && ValueId{input} == site_->result()) {
        throw InvalidArgument("a replacement cannot read the value that it replaces");
      }
      request.inputs.push_back(input == INGOT_NO_VALUE ? std::nullopt
                                                       : std::optional(ValueId{input}));
    }
    std::ranges::transform(editor_.add(request), made, handle_of);
  }

  void on_describe(ingot_value handle, const ingot_value_info** made) {
    const ValueId value{handle};
    const TensorType& type = editor_.type(value);
    const auto [entry, is_new] = descriptions_.try_emplace(handle);
    Description& info = entry->second;
    *made = &info;
    if (!is_new) return;
    if (const Node* node = editor_.graph().producer(value)) info.take_in(*node);
    const Tensor* known = editor_.graph().constant(value);
    static_cast<ingot_value_info&>(info) = {
        extents_.lend(type),  known != nullptr ? known->data() : nullptr,
        info.op_name.c_str(), info.operands.data(),
        info.operands.size(), info.numbers.data(),
        info.numbers.size(),  site_ != nullptr && site_->is_private(value) ? 1 : 0};
  }

  std::unique_ptr<GraphBuilder> builder_;
  const Site* site_ = nullptr;
  GraphEditor editor_;
  Extents extents_;
  std::unordered_map<ingot_value, Description> descriptions_;
};

Replacement apply_rewrite(const ingot_rewrite& rewrite, Site& s, GraphEditor editor) {
  Graph& graph = s.editable_graph();
  const size_t first_new = graph.nodes.size();
  CGraph handle(s, editor);
  ingot_value made = INGOT_NO_VALUE;
  call_plugin<InvalidModel>([&] { return rewrite.apply(&handle, handle_of(s.result()), &made); });
  if (made == INGOT_NO_VALUE || ValueId{made} == s.result()) return std::nullopt;
  if (editor.type(ValueId{made}) != s.type(s.result())) {
    throw InvalidModel("its replacement for {} is {}", s.type(s.result()), s.type(ValueId{made}));
  }
  for (size_t i = first_new; i < graph.nodes.size(); ++i) graph.nodes[i].source = s.node().source;
  return ValueId{made};
}

}  // namespace

std::vector<Rewrite> plugin_rewrites(const Plugins& plugins, SymbolTable& symbols) {
  std::vector<Rewrite> rewrites;
  for (const auto& plugin : plugins) {
    for (const ingot_rewrite* rewrite : plugin->rewrites) {
      const auto rule = [rewrite, &plugins, &symbols](Site& s) {
        return with_context(fmt::format("rewrite {}", rewrite->name), [&] {
          return apply_rewrite(*rewrite, s, {s.editable_graph(), symbols, plugins});
        });
      };
      rewrites.push_back({rewrite->name, take_text(rewrite->summary), rule});
    }
  }
  return rewrites;
}

ingot_graph* new_c_graph(CompileOptions options) { return new CGraph(std::move(options)); }
const GraphBuilder& builder_of(ingot_graph& graph) { return static_cast<CGraph&>(graph).builder(); }
void free_c_graph(ingot_graph* graph) { delete static_cast<CGraph*>(graph); }

}  // namespace ingot
