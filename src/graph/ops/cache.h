// The key-value cache of a batch whose items differ in length.
#pragma once

#include "graph/op.h"

namespace ingot {

// Inputs: rows [B, G, P, D] whose last `fresh` positions are new, and I64 [B]: how many of the
// others each item keeps. Gives [B, G, length, D]: those that are kept, the new ones, and zeros.
// It cannot fail.
struct CompactCache {
  static constexpr std::string_view kName = "CompactCache";
  Dim fresh;
  Dim length;

  auto fields() { return std::tie(fresh, length); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
