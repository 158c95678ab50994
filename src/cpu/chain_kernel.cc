#include <algorithm>
#include <array>
#include <cstring>

#include "core/aligned_buffer.h"
#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/chain.h"

namespace ingot::cpu {
namespace {

class ChainKernel {
 public:
  explicit ChainKernel(Chain chain)
      : chain_(std::move(chain)), calls_(chain_.members.size()), places_(chain_.row_bytes.size()) {
    for (const Chain::Member& member : chain_.members) kernels_.push_back(member.kernel->clone());
  }
  ChainKernel(const ChainKernel& other) : ChainKernel(other.chain_) {}
  ChainKernel(ChainKernel&&) = default;

  int64_t prepare(const Call& call) {
    std::span in = call.in;
    std::span values = call.values;
    for (size_t i = 0; i < kernels_.size(); ++i) {
      const Chain::Member& member = chain_.members[i];
      calls_[i] = {in.first(member.inputs), call.out.subspan(kernels_.size() - 1 - i, 1),
                   values.first(member.values)};
      if (calls_[i].out[0].size() != 0) kernels_[i]->prepare(calls_[i]);
      in = in.subspan(member.inputs);
      values = values.subspan(member.values);
    }
    sizes_ = {values[0], values[1], values[2], values[3],
              values[4], values[5], values[6], values[7]};
    int64_t place = round_up(sizes_.member_scratch, kAlignment);
    for (size_t band = 0; band < places_.size(); ++band) {
      places_[band] = place;
      const int64_t rows = chain_.is_pivot_band(band) ? sizes_.pivot_band_rows : sizes_.band_rows;
      place += round_up(rows * chain_.row_bytes[band], kAlignment);
    }

    const int64_t rows = call.out[0].size(0, call.out[0].rank() - 1);
    if (rows == 0) return 0;
    const int64_t line = sizes_.output_line_rows;
    unit_ = line <= sizes_.band_rows && rows / line >= 6 * call.threads ? line : 1;
    const int64_t worth = tasks_worth(chain_.row_cycles * static_cast<double>(rows), call.threads);
    const int64_t most =
        std::max<int64_t>(rows / call.threads / chain_.least_rows, 1) * call.threads;
    units_ = rows / unit_;
    return tasks_ = std::min({worth, most, units_});
  }

  void run(const Call& /*call*/, Task task) const {
    Range held;  // in the pivot's band
    for_each_block(part_of(units_, tasks_, task.index), sizes_.band_rows / unit_, [&](Range units) {
      for (Range rows{0, units.begin * unit_}; rows.end < units.end * unit_;) {
        rows = {rows.end, units.end * unit_};
        if (chain_.pivot != 0) {
          while (under_window(rows).size() > sizes_.pivot_band_rows) rows.end -= rows.size() / 2;
          supply(under_window(rows), held, task);
        }
        run_members({static_cast<int64_t>(chain_.pivot), std::ssize(kernels_)}, rows, held, task);
      }
    });
  }

 private:
  // The whole lines of the pivot's input that these rows of its output read.
  Range under_window(Range rows) const {
    const auto edge = [&](int64_t row, int64_t reach) {
      const int64_t line = row / sizes_.output_line_rows;
      const int64_t top = (line % sizes_.output_lines * chain_.stride) - sizes_.pad;
      const int64_t inside = std::clamp<int64_t>(top + reach, 0, sizes_.lines);
      return ((line / sizes_.output_lines * sizes_.lines) + inside) * sizes_.line_rows;
    };
    return {edge(rows.begin, 0), edge(rows.end - 1, chain_.span)};
  }

  void supply(Range needed, Range& held, const Task& task) const {
    if (needed.begin >= held.end) {
      held = {needed.begin, needed.begin};
    } else if (needed.end - held.begin > sizes_.pivot_band_rows) {
      std::byte* band = task.scratch + places_[chain_.pivot_band];
      const int64_t bytes = chain_.row_bytes[chain_.pivot_band];
      std::memmove(band, band + ((needed.begin - held.begin) * bytes),
                   (held.end - needed.begin) * bytes);
      held.begin = needed.begin;
    }
    if (needed.end == held.end) return;
    for_each_block({held.end, needed.end}, sizes_.band_rows, [&](Range rows) {
      run_members({0, static_cast<int64_t>(chain_.pivot)}, rows, held, task);
    });
    held.end = needed.end;
  }

  // A member numbers its rows as in the whole tensor, so a band's address is moved back to row 0.
  void run_members(Range members, Range rows, Range held, Task task) const {
    std::array<TensorRef, kMaxProgramInputs + 2> in;
    for (int64_t i = members.begin; i < members.end; ++i) {
      const Call& whole = calls_[i];
      std::ranges::copy(whole.in, in.begin());
      TensorRef out = whole.out[0];
      for (const auto& [is_output, operand, band, offset, pitch] : chain_.members[i].redirects) {
        const int64_t first = chain_.is_pivot_band(band) ? held.begin : rows.begin;
        (is_output ? out : in[operand]).data =
            task.scratch + (places_[band] + offset - (first * pitch));
      }
      task.output_is_cached = out.data != whole.out[0].data;

      kernels_[i]->run_rows({std::span(in).first(whole.in.size()), {&out, 1}, whole.values}, rows,
                            task);
    }
  }

  Chain chain_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<Call> calls_;
  Ints places_;  // of the bands in the scratch
  ChainSizes<int64_t> sizes_;
  int64_t unit_ = 1;  // rows of which tasks and bands have a multiple
  int64_t units_ = 0;
  int64_t tasks_ = 0;
};

}  // namespace

std::shared_ptr<const Kernel> chain_kernel(Chain chain) {
  return std::make_shared<const KernelOf<ChainKernel>>(ChainKernel(std::move(chain)));
}

}  // namespace ingot::cpu
