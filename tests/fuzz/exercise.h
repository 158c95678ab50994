#pragma once

#include "runtime/model.h"

namespace ingot::fuzz {

// Describes the model and, unless that would be slow, runs it on ordinary, extreme and empty
// inputs. May throw Error.
void exercise(Model& model);

}  // namespace ingot::fuzz
