#include "runtime/overlaps.h"

#include <algorithm>

namespace ingot {

void Overlaps::add(Access access, std::string_view role, std::string_view name,
                   std::span<const std::byte> bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  if (!bytes.empty()) stretches_.push_back({access, role, name, start, start + bytes.size()});
}

void Overlaps::require_none() {
  const auto text = [](const Stretch& x) {
    return fmt::format("{}{} at {:#x}..{:#x}", x.role,
                       x.name.empty() ? "" : fmt::format(" {:?}", x.name), x.start, x.end);
  };
  std::ranges::sort(stretches_, {}, &Stretch::start);
  const Stretch none;
  // Of those that start earlier, the ones that reach furthest.
  const Stretch* written = &none;
  const Stretch* read = &none;
  for (const Stretch& next : stretches_) {
    if (next.start < written->end) {
      throw InvalidArgument("{} overlaps {}", text(*written), text(next));
    }
    if (next.access == Access::Read) {
      if (next.end > read->end) read = &next;
    } else if (next.start < read->end) {
      throw InvalidArgument("{} overlaps {}", text(next), text(*read));
    } else {
      written = &next;
    }
  }
}

}  // namespace ingot
