// The only two things in which the full library and the runtime-only one differ.
#pragma once

#include <memory>
#include <span>

#include "ingot/ingot.h"
#include "runtime/model.h"
#include "runtime/source.h"

namespace ingot::capi {

std::shared_ptr<Model> load(Source source, int threads);
std::shared_ptr<Model> compile(const char* path, std::span<const ingot_option> options,
                               int threads);

}  // namespace ingot::capi
