#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace ingot {

// Follows integers that are made from the numbers of a batch's items, as exporters write for
// `mask[arange(batch), positions]`. Slicing a batch renumbers its items, which is harmless only
// while such integers do nothing but pick from the item's own data.
class ItemIndices {
 public:
  ItemIndices(const Graph& graph, Dim batch) : graph_(&graph), batch_(std::move(batch)) {}

  // Takes the graph's nodes in order. False if this one uses the numbers in any other way.
  bool follow(const Node& node);

  bool depends_on_numbering(ValueId value) const;

 private:
  // Each element is stride * (its item's number) + something from `least` to `most`.
  struct Form {
    Dim stride;
    Dim least;
    Dim most;
  };
  // One for all elements, or one for each index of the last axis.
  using Forms = std::vector<Form>;

  Forms forms_of(ValueId value) const;
  std::optional<Form> form_of(ValueId value) const;
  Forms result_of(const Node& node) const;
  Forms of_program(const Node& node) const;
  Forms of_coordinates(const Node& node) const;
  bool picks_own_item(const Node& node) const;

  const Graph* graph_;
  Dim batch_;
  std::map<ValueId, Forms> forms_;
};

}  // namespace ingot
