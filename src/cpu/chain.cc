// Finds the chains.
#include "cpu/chain.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/aligned_buffer.h"
#include "core/checked.h"
#include "cpu/blocking.h"

namespace ingot::cpu {
namespace {

constexpr size_t kMostMembers = 8;
constexpr int64_t kCacheBytes = 320 << 10;  // that may be counted on to stay in a core's cache

// An operand as rows that lie evenly in its buffer, from the buffer's first.
struct Rows {
  Dim count;
  int64_t pitch = 0;  // in bytes
  int64_t offset = 0;

  static std::optional<Rows> of(const Operand& operand) {
    constexpr int64_t kMostPitch = int64_t{1} << 32;  // far past any cache, and short of overflow
    const std::optional<Operand> matrix = operand.as_rows();
    if (!matrix || !matrix->dim(1).is_constant() || matrix->dim(0) == 1) return std::nullopt;
    const int64_t pitch = matrix->strides[0].known().value_or(-1);
    const int64_t offset = matrix->offset.known().value_or(-1);
    const int64_t width = matrix->dim(1).value();
    if (width == 0 || offset < 0 || pitch > kMostPitch || offset > pitch - width)
      return std::nullopt;
    return Rows{matrix->dim(0), pitch * size_of(operand.dtype), offset * size_of(operand.dtype)};
  }

  bool lines_up_with(const Rows& other) const {
    return pitch == other.pitch && count == other.count;
  }
};

// What matters about a step that can be in a chain.
struct Link {
  const Step* step = nullptr;
  Rows out;
  std::vector<std::optional<Rows>> in;  // none for an input that is not read row by row
  int64_t weight_bytes = 0;
  double cycles = 0;

  static std::optional<Link> of(const Step& step, const Schedule& schedule) {
    const Launch& launch = step.launch;
    const std::optional<Rows> out = launch.rowwise ? Rows::of(launch.out[0]) : std::nullopt;
    if (!out) return std::nullopt;
    Link link{&step, *out};
    for (size_t i = 0; i < launch.in.size(); ++i) {
      const Operand& in = launch.in[i];
      const bool is_weights = i == 1 && launch.rowwise->has_weights;
      if (is_weights) link.weight_bytes = (element_count(in.shape) * size_of(in.dtype)).typical();
      const bool is_given = schedule.buffers[in.buffer].home == Buffer::Home::Constant;
      link.in.push_back(is_weights || is_given ? std::nullopt : Rows::of(in));
    }
    link.cycles = (static_cast<double>(launch.flops.typical()) / 2 / kMacsPerCycle) +
                  (0.2 * static_cast<double>(element_count(launch.out[0].shape).typical()));
    return link;
  }

  const Launch& launch() const { return step->launch; }
  double rows() const { return std::max<double>(out.count.typical(), 1); }
};

// That of two launches taken as one.
Arithmetic combined(const Launch& a, const Launch& b) {
  const auto first = static_cast<double>(a.flops.typical());
  const auto second = static_cast<double>(b.flops.typical());
  if (second == 0) return a.arithmetic;
  return {(first >= second ? a : b).arithmetic.name,
          (first + second) / ((first / a.arithmetic.speed) + (second / b.arithmetic.speed))};
}

// The steps from the first that touches a buffer to the last, counted through all stages.
std::vector<Range> spans_of_use(const Schedule& schedule) {
  std::vector<Range> spans(schedule.buffers.size(), {kUnbounded, 0});
  int64_t index = 0;
  for (const Stage& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      for (const auto* operands : {&step.launch.in, &step.launch.out}) {
        for (const Operand& operand : *operands) {
          spans[operand.buffer] = {std::min(spans[operand.buffer].begin, index), index + 1};
        }
      }
      ++index;
    }
  }
  return spans;
}

// For each buffer, the one whose memory it takes: most often itself.
using Hosts = std::vector<uint32_t>;

bool are_alike(const Buffer& a, const Buffer& b) {
  return a.home == Buffer::Home::Arena && b.home == a.home && a.stage == b.stage &&
         a.type.dtype == b.type.dtype && element_count(a.type.shape) == element_count(b.type.shape);
}

// A run of steps that may become a chain.
class Candidate {
 public:
  // Returns false if neither this run nor a longer one can be a chain.
  bool add(const Link& link) {
    const size_t index = links_.size();
    bool reads_chain = false;
    for (size_t i = 0; i < link.in.size(); ++i) {
      const auto found = made_.find(link.launch().in[i].buffer);
      if (found == made_.end()) continue;
      Made& made = found->second;
      if (!link.in[i] || !link.in[i]->lines_up_with(made.rows)) return false;
      if (i == 0 && link.launch().rowwise->window) {
        if (pivot_ != 0) return false;
        pivot_ = index;
        pivot_buffer_ = found->first;
      } else if (made.writer < pivot_ || made.rows.count != link.out.count) {
        return false;
      }
      made.last_use = index;
      made.is_read = reads_chain = true;
    }
    if (index != pivot_ && link.out.count != links_.back()->out.count) return false;
    Made& made = made_.try_emplace(link.launch().out[0].buffer, link.out, index).first->second;
    if (made.writer < pivot_ || !made.rows.lines_up_with(link.out)) return false;
    made.last_use = index;
    links_.push_back(&link);
    waits_ += reads_chain ? 1 : 0;
    return true;
  }

  // In cycles, at typical sizes. `steps` are the run's, as in `uses`.
  double gain(const Schedule& schedule, const std::vector<Range>& uses, Range steps) {
    constexpr double kWaitCycles = 1500;
    const int threads = schedule.threads;
    if (!is_symbolic() && rows() < least_rows(threads)) return 0;
    // Each band reads the weights anew, which only a large tensor makes up for.
    const int64_t roomy = kCacheBytes * (keeps_weights_cached() ? 1 : 8);
    double gain = threads == 1 ? 0 : waits_ * kWaitCycles;
    size_t last_band_reader = 0;
    for (auto& [index, made] : made_) {
      const Buffer& buffer = schedule.buffers[index];
      const Dim bytes = made.rows.count * made.rows.pitch;
      made.is_private = buffer.home == Buffer::Home::Arena && uses[index].begin >= steps.begin &&
                        uses[index].end <= steps.end;
      if (!made.is_private && made.writer < pivot_) return 0;
      if (made.is_private) last_band_reader = std::max(last_band_reader, made.last_use);
      // Memory that threads take turns to own is slow to write, however small it is.
      const bool is_costly = threads > 1 || !bytes.is_constant() || bytes.value() > roomy;
      const double saving = made.is_private ? 0.06 : made.is_read ? 0.01 : 0;
      if (is_costly) gain += saving * static_cast<double>(bytes.typical()) / threads;
    }
    // All that a chain touches is live at once, so one with large bands ends where they do.
    if (!keeps_weights_cached() && last_band_reader != 0 && last_band_reader + 1 < links_.size()) {
      return 0;
    }
    for (size_t i = 0; threads > 1 && i < pivot_; ++i) {
      gain -= links_[i]->cycles / links_[i]->rows() * halo_rows() * (threads - 1) / threads;
    }
    return gain;
  }

  // Lets results overwrite the rows of inputs that the chain is done with, which are in the
  // thread's cache. `first` is the run's first step, as in `uses`.
  void reuse_inputs(const Schedule& schedule, const std::vector<Range>& uses, int64_t first,
                    Hosts& hosts) {
    std::vector<uint32_t> spent;
    for (size_t i = 0; pivot_ == 0 && i < links_.size(); ++i) {
      const int64_t step = first + static_cast<int64_t>(i);
      const uint32_t result = links_[i]->launch().out[0].buffer;
      const auto host = std::ranges::find_if(spent, [&](uint32_t buffer) {
        return are_alike(schedule.buffers[buffer], schedule.buffers[result]) &&
               is_read_as(buffer, links_[i]->out);
      });
      if (host != spent.end() && uses[result].begin == step) {
        hosts[result] = hosts[*host];
        made_.at(result).is_private = false;
        std::erase(spent, uint32_t{*host});
      }
      for (const Operand& in : links_[i]->launch().in) {
        const bool is_band = made_.contains(in.buffer) && made_.at(in.buffer).is_private;
        if (uses[in.buffer].end == step + 1 && !is_band) spent.push_back(in.buffer);
      }
    }
  }

  // Appends the chain, and if it may have too few rows to share out, its members too. The buffers
  // that the chain keeps in bands shrink to what the members then need.
  void emit(Schedule& schedule, std::vector<Step>& steps) const {
    Step step = chain_step(schedule.threads);
    const bool has_fallback = is_symbolic() && schedule.threads > 1;
    std::optional<Dim> overflows;
    for (const auto& [index, made] : made_) {
      if (!made.is_private) continue;
      const double share = links_[made.writer]->rows() / rows();
      const int64_t most =
          has_fallback ? static_cast<int64_t>(least_rows(schedule.threads) * share) : 0;
      const Dim flag = is_less(most, made.rows.count);
      overflows = overflows ? max(*overflows, flag) : flag;
      schedule.buffers[index].type = {DType::U8, {min(made.rows.count, most), made.rows.pitch}};
    }
    if (has_fallback) {
      const Dim has_enough = is_less(least_rows(schedule.threads), links_.back()->out.count);
      step.runs = overflows ? max(*overflows, has_enough) : has_enough;
      step.launch.scratch = step.launch.scratch * step.runs;
    }
    const Dim falls_back = 1 - step.runs;
    if (step.runs != 0) steps.push_back(std::move(step));
    for (size_t i = 0; falls_back != 0 && i < links_.size(); ++i) {
      steps.emplace_back(*links_[i]->step).runs = falls_back;
    }
  }

 private:
  // A buffer that the chain writes.
  struct Made {
    Made(Rows written, size_t first_writer) : rows(std::move(written)), writer(first_writer) {}

    Rows rows;
    size_t writer;
    size_t last_use = 0;
    bool is_read = false;
    bool is_private = false;
  };

  // Whether each member that reads the buffer needs only its own rows of it, which lie like these.
  bool is_read_as(uint32_t buffer, const Rows& like) const {
    for (const Link* link : links_) {
      for (size_t i = 0; i < link->in.size(); ++i) {
        if (link->launch().in[i].buffer != buffer) continue;
        const bool is_under_window = i == 0 && link->launch().rowwise->window;
        if (is_under_window || !link->in[i] || !link->in[i]->lines_up_with(like)) return false;
      }
    }
    return true;
  }

  bool is_symbolic() const { return !links_.back()->out.count.is_constant(); }
  double rows() const { return links_.back()->rows(); }
  // Rows before the pivot for each one after it.
  double growth() const { return links_[0]->rows() / rows(); }
  const Rowwise& pivot() const { return *links_[pivot_]->launch().rowwise; }
  int64_t span() const {
    return ((pivot().window->kernel[0] - 1) * pivot().window->dilations[0]) + 1;
  }

  static Dim line_rows(const Shape& image) { return element_count(std::span(image).subspan(1)); }

  // That two neighbouring tasks both compute.
  int64_t halo_rows() const {
    if (pivot_ == 0) return 0;
    constexpr double kMostRows = 1e9;
    const auto lines = static_cast<double>(span() - pivot().window->strides[0]);
    return std::clamp(lines * line_rows(pivot().image).typical(), 0.0, kMostRows);
  }

  bool keeps_weights_cached() const {
    double bytes = 0;
    for (const Link* link : links_) bytes += static_cast<double>(link->weight_bytes);
    return bytes <= kCacheBytes;
  }

  // With fewer, threads do better to share out the columns of each step.
  int64_t least_rows(int threads) const {
    if (threads == 1) return 0;
    return threads * std::max<int64_t>(keeps_weights_cached() ? 8 : 20, 2 * halo_rows() / growth());
  }

  int64_t band_rows() const {
    if (!keeps_weights_cached()) return kMostBlockRows;
    double bytes = 1;
    for (const auto& [index, made] : made_) {
      bytes += made.rows.pitch * (made.writer < pivot_ ? growth() : 1);
    }
    return std::clamp<int64_t>(kCacheBytes / (2 * bytes), 128, 512);
  }

  // Gives the band of each private buffer. Those that are never live together share one.
  std::map<uint32_t, size_t> assign_bands(Chain& chain) const {
    std::map<uint32_t, size_t> bands;
    std::vector<size_t> busy_until;
    for (size_t i = 0; i < links_.size(); ++i) {
      const uint32_t buffer = links_[i]->launch().out[0].buffer;
      const Made& made = made_.at(buffer);
      if (!made.is_private || made.writer != i) continue;
      // The pivot's band keeps rows from one turn to the next.
      const bool is_pivots = pivot_ != 0 && buffer == pivot_buffer_;
      const auto is_free = [&](size_t last) { return last < i && !is_pivots; };
      const size_t band = bands[buffer] =
          std::ranges::find_if(busy_until, is_free) - busy_until.begin();
      if (band == busy_until.size()) busy_until.push_back(0);
      chain.row_bytes.resize(busy_until.size());
      busy_until[band] = is_pivots ? links_.size() : made.last_use;
      chain.row_bytes[band] = std::max(chain.row_bytes[band], made.rows.pitch);
      if (is_pivots) chain.pivot_band = band;
    }
    return bands;
  }

  Step chain_step(int threads) const {
    const int64_t most_rows = band_rows();
    Chain chain{.pivot = pivot_};
    chain.least_rows = std::max<int64_t>(most_rows, 16 * halo_rows() / growth());
    ChainSizes<Dim> sizes{.output_line_rows = 1};
    if (const std::optional<Window>& window = pivot().window) {
      chain.stride = window->strides[0];
      chain.span = span();
      const Dim line = line_rows(pivot().image);
      sizes = {.pivot_band_rows = static_cast<int64_t>(most_rows * growth()) + (chain.span * line),
               .lines = pivot().image[0],
               .line_rows = line,
               .pad = window->pads_before[0],
               .output_lines = window->output[0],
               .output_line_rows = line_rows(window->output)};
    }
    sizes.band_rows =
        min(ceil_div(max(links_[0]->out.count, links_.back()->out.count), threads), most_rows);
    sizes.pivot_band_rows = min(sizes.pivot_band_rows, links_[0]->out.count);
    const std::map<uint32_t, size_t> bands = assign_bands(chain);
    Dim band_bytes = kAlignment;
    for (size_t band = 0; band < chain.row_bytes.size(); ++band) {
      const Dim& rows = chain.is_pivot_band(band) ? sizes.pivot_band_rows : sizes.band_rows;
      band_bytes = band_bytes + kAlignment + (rows * chain.row_bytes[band]);
    }

    Step step{.source = links_[0]->step->source, .waits = threads > 1};
    Launch& whole = step.launch;
    for (const Link* link : links_) {
      const Launch& launch = link->launch();
      Chain::Member member{link->step->kernel, launch.in.size(), launch.values.size()};
      for (size_t i = 0; i <= launch.in.size(); ++i) {
        const bool is_output = i == launch.in.size();
        const auto band = bands.find(is_output ? launch.out[0].buffer : launch.in[i].buffer);
        if (band == bands.end()) continue;
        const Rows& rows = is_output ? link->out : *link->in[i];
        member.redirects.push_back({is_output, i, band->second, rows.offset, rows.pitch});
      }
      chain.members.push_back(std::move(member));
      chain.row_cycles += link->cycles / rows();
      whole.name += (whole.name.empty() ? "" : " > ") + launch.name;
      whole.in.append_range(launch.in);
      whole.out.insert(whole.out.begin(), launch.out[0]);
      whole.values.append_range(launch.values);
      whole.arithmetic = combined(whole, launch);
      whole.flops = whole.flops + launch.flops;
      if (link != links_[0]) step.absorbed.push_back(link->step->source);
      std::ranges::copy(link->step->absorbed, std::back_inserter(step.absorbed));
      sizes.member_scratch = max(sizes.member_scratch, launch.scratch);
    }
    whole.values.insert(whole.values.end(),
                        {sizes.member_scratch, sizes.band_rows, sizes.pivot_band_rows, sizes.lines,
                         sizes.line_rows, sizes.pad, sizes.output_lines, sizes.output_line_rows});
    whole.scratch = sizes.member_scratch + band_bytes;
    step.kernel = chain_kernel(std::move(chain));
    return step;
  }

  std::vector<const Link*> links_;
  std::map<uint32_t, Made> made_;
  size_t pivot_ = 0;
  uint32_t pivot_buffer_ = 0;
  int waits_ = 0;  // that the chain saves
};

// `first` is the stage's first step, as in `uses`.
void chain_stage(Schedule& schedule, Stage& stage, const std::vector<Range>& uses, int64_t first,
                 Hosts& hosts) {
  const size_t count = stage.steps.size();
  std::vector<std::optional<Link>> links;
  links.reserve(count);
  for (const Step& step : stage.steps) links.push_back(Link::of(step, schedule));

  // For each step, the best way to cut those from there on.
  struct Cut {
    double gain = 0;
    size_t next = 0;
    std::optional<Candidate> chain;
  };
  std::vector<Cut> cuts(count + 1);
  for (size_t begin = count; begin-- > 0;) {
    cuts[begin] = {cuts[begin + 1].gain, begin + 1};
    Candidate candidate;
    for (size_t end = begin + 1; end <= std::min(count, begin + kMostMembers); ++end) {
      if (!links[end - 1] || !candidate.add(*links[end - 1])) break;
      if (end == begin + 1) continue;
      const Range steps{first + static_cast<int64_t>(begin), first + static_cast<int64_t>(end)};
      const double gain = candidate.gain(schedule, uses, steps);
      if (gain > 0 && gain + cuts[end].gain > cuts[begin].gain) {
        cuts[begin] = {gain + cuts[end].gain, end, candidate};
      }
    }
  }

  std::vector<Step> steps;
  for (size_t index = 0; index < count; index = cuts[index].next) {
    if (cuts[index].chain) {
      cuts[index].chain->reuse_inputs(schedule, uses, first + static_cast<int64_t>(index), hosts);
      cuts[index].chain->emit(schedule, steps);
    } else {
      steps.push_back(std::move(stage.steps[index]));
    }
  }
  stage.steps = std::move(steps);
}

}  // namespace

void form_chains(Schedule& schedule) {
  const std::vector<Range> uses = spans_of_use(schedule);
  Hosts hosts(uses.size());
  std::ranges::iota(hosts, 0);
  int64_t first = 0;
  for (Stage& stage : schedule.stages) {
    const int64_t count = std::ssize(stage.steps);
    if (count > 1) chain_stage(schedule, stage, uses, first, hosts);
    first += count;
    for (Step& step : stage.steps) {
      for (auto* operands : {&step.launch.in, &step.launch.out}) {
        for (Operand& operand : *operands) operand.buffer = hosts[operand.buffer];
      }
    }
  }
}

}  // namespace ingot::cpu
