#include "compiler/optimize.h"

namespace ingot {

void optimize(Module& module) { module.graph = pruned(module.graph); }

}  // namespace ingot
