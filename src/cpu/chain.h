// A chain is a run of Rowwise steps that a thread carries out band by band, on its own share of the
// rows. What passes between the steps stays in that thread's scratch and cache, and no thread waits
// for another. One step, the pivot, may read its predecessors through a window: those then make the
// rows under it as they are needed, and a few twice where two threads' shares meet.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "plan/schedule.h"

namespace ingot::cpu {

// Replaces runs of steps by chains, where a cost model says that this gains.
void form_chains(Schedule& schedule);

// The call of a chain has the operands and values of its members one after the other, the outputs
// in reverse. Then come the values of ChainSizes.
struct Chain {
  // An operand that lies in a band instead of in its buffer.
  struct Redirect {
    bool is_output = false;
    size_t operand = 0;
    size_t band = 0;
    int64_t offset = 0;  // bytes into a row
    int64_t pitch = 0;
  };
  struct Member {
    std::shared_ptr<const Kernel> kernel;
    size_t inputs = 0;
    size_t values = 0;

    std::vector<Redirect> redirects;
  };

  std::vector<Member> members;
  Ints row_bytes;         // the most of each band
  size_t pivot = 0;       // 0 if there is none
  size_t pivot_band = 0;  // which its window reads
  int64_t stride = 1;     // of that window, and its extent, along the first spatial axis
  int64_t span = 1;

  int64_t least_rows = 0;  // for a task beyond one a thread
  double row_cycles = 0;

  bool is_pivot_band(size_t band) const { return pivot != 0 && band == pivot_band; }
};

// A line is the rows with one position along the first spatial axis.
template <class Size>
struct ChainSizes {
  Size member_scratch{};
  Size band_rows{};  // that each band holds, but for the pivot's
  Size pivot_band_rows{};
  Size lines{};  // of one image that the pivot reads
  Size line_rows{};
  Size pad{};
  Size output_lines{};
  Size output_line_rows{};
};

std::shared_ptr<const Kernel> chain_kernel(Chain chain);

}  // namespace ingot::cpu
