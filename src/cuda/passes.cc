#include "cuda/passes.h"

#include <algorithm>
#include <map>

#include "cuda/lower.h"

namespace ingot::cuda {
namespace {

using Home = Buffer::Home;

bool is_kind(const Step& step, Command::Kind kind) {
  const Command* command = command_of(step);
  return command != nullptr && command->kind == kind;
}

// Calls `visit(step, operand)`.
template <class Visit>
void for_each_operand(Schedule& schedule, const Visit& visit) {
  for (Stage& stage : schedule.stages) {
    for (Step& step : stage.steps) {
      for (Operand& operand : step.launch.in) visit(step, operand);
      for (Operand& operand : step.launch.out) visit(step, operand);
    }
  }
}

Operand whole(const Schedule& schedule, uint32_t buffer) {
  const TensorType& type = schedule.buffers[buffer].type;
  return {buffer, type.dtype, type.shape, dense_strides(type.shape), 0};
}

// A buffer of the same shape, so that any view of the one is a view of the other.
uint32_t add_twin(Schedule& schedule, uint32_t buffer, Home home) {
  const Buffer& original = schedule.buffers[buffer];
  schedule.buffers.push_back({.home = home, .stage = original.stage, .type = original.type});
  return schedule.buffers.size() - 1;
}

class Caster {
 public:
  explicit Caster(Schedule& schedule) : schedule_(schedule) {}

  // Appends the step, between the casts of those of its operands that are still float32.
  void add(Step step, std::vector<Step>& steps) {
    const auto cast = [&](const Operand& from, const Operand& to) {
      Step copy = copy_step(from, to);
      copy.source = step.source;
      copy.waits = false;  // as it writes elements of its own
      return copy;
    };
    for (Operand& x : step.launch.in) {
      if (x.dtype != DType::F32) continue;
      const Home home = schedule_.buffers[x.buffer].home;
      if (home == Home::Arena || home == Home::Output) {
        const Operand wide = std::exchange(x, narrowed(x));
        steps.push_back(cast(wide, x));
        continue;
      }
      // It never changes, so all its readers share one cast.
      const auto [entry, is_new] = narrow_.try_emplace(x.buffer);
      if (is_new) {
        const Operand wide = whole(schedule_, x.buffer);
        const Operand narrow = narrowed(wide);
        entry->second = narrow.buffer;
        steps.push_back(cast(wide, narrow));
      }
      x.buffer = entry->second;
      x.dtype = DType::F16;
    }
    Operand& y = step.launch.out[0];
    if (y.dtype != DType::F32) return steps.push_back(std::move(step));
    const Operand wide = std::exchange(y, narrowed(y));
    Step back = cast(y, wide);
    steps.push_back(std::move(step));
    steps.push_back(std::move(back));
  }

 private:
  Operand narrowed(Operand x) {
    x.buffer = add_twin(schedule_, x.buffer, Home::Arena);
    x.dtype = schedule_.buffers[x.buffer].type.dtype = DType::F16;
    return x;
  }

  Schedule& schedule_;
  std::map<uint32_t, uint32_t> narrow_;
};

class Placer {
 public:
  explicit Placer(Schedule& schedule) : schedule_(schedule), places_(schedule.buffers.size()) {
    for (uint32_t index = 0; index < places_.size(); ++index) {
      const Home home = schedule.buffers[index].home;
      const bool is_hosts = home == Home::Constant || home == Home::Result;
      Place& own = place(index, is_hosts ? Device::Cpu : Device::Cuda);
      own = {index, home != Home::Arena && home != Home::Output};
    }
  }

  void run() {
    for (Stage& stage : schedule_.stages) {
      steps_ = &stage.steps;
      for (Step& step : std::exchange(stage.steps, {})) add(std::move(step));
    }
    for (uint32_t index = 0; index < places_.size(); ++index) {
      if (schedule_.buffers[index].home == Home::Output) bring(index, Device::Cuda, "");
    }
  }

 private:
  struct Place {
    std::optional<uint32_t> buffer;
    bool is_current = false;
  };

  static Device other(Device side) { return side == Device::Cpu ? Device::Cuda : Device::Cpu; }
  Place& place(uint32_t buffer, Device side) { return places_[buffer][static_cast<size_t>(side)]; }

  void add(Step step) {
    const Device side = step.device = command_of(step) != nullptr ? Device::Cuda : Device::Cpu;
    for (Operand& x : step.launch.in) x.buffer = bring(x.buffer, side, step.source);
    // A step may write only a part, so the rest must be there.
    bool rewrites = false;
    for (Operand& y : step.launch.out) {
      const uint32_t written = std::exchange(y.buffer, bring(y.buffer, side, step.source));
      rewrites = rewrites || place(written, side).is_current;
      place(written, side).is_current = true;
      place(written, other(side)).is_current = false;
    }
    // The planner makes a step wait for its inputs. It cannot tell whether writes overlap.
    step.waits = (step.waits && rewrites) || side == Device::Cpu || steps_->empty() ||
                 steps_->back().device == Device::Cpu ||
                 is_kind(steps_->back(), Command::Kind::Transfer);
    steps_->push_back(std::move(step));
  }

  // The buffer on that side that has what this one holds.
  uint32_t bring(uint32_t buffer, Device side, const std::string& source) {
    Place& here = place(buffer, side);
    if (!here.buffer && schedule_.buffers[buffer].home == Home::Constant) {
      here = {add_twin(schedule_, buffer, Home::Resident), true};
      schedule_.buffers.back().constant = schedule_.buffers[buffer].constant;
    } else if (!here.buffer) {
      here.buffer =
          add_twin(schedule_, buffer, side == Device::Cpu ? Home::HostArena : Home::Arena);
    }
    if (const Place& there = place(buffer, other(side)); there.is_current && !here.is_current) {
      steps_->push_back({.source = source,
                         .launch = {side == Device::Cpu ? "To host" : "To device",
                                    {whole(schedule_, *there.buffer)},
                                    {whole(schedule_, *here.buffer)}},
                         .kernel = std::make_shared<const Command>(Command::Kind::Transfer),
                         .device = Device::Cuda});
      here.is_current = true;
    }
    return *here.buffer;
  }

  Schedule& schedule_;
  std::vector<std::array<Place, 2>> places_;  // by buffer and side
  std::vector<Step>* steps_ = nullptr;
};

}  // namespace

void narrow_products(Schedule& schedule) {
  std::vector<bool> is_wanted(schedule.buffers.size());
  std::vector<bool> is_pinned(schedule.buffers.size());
  for_each_operand(schedule, [&](const Step& step, const Operand& x) {
    const Buffer& buffer = schedule.buffers[x.buffer];
    if (is_kind(step, Command::Kind::Product)) is_wanted[x.buffer] = true;
    if (command_of(step) == nullptr || buffer.home != Home::Arena || x.dtype != DType::F32 ||
        buffer.type.dtype != DType::F32) {
      is_pinned[x.buffer] = true;
    }
  });
  for_each_operand(schedule, [&](const Step& /*step*/, Operand& x) {
    if (is_wanted[x.buffer] && !is_pinned[x.buffer]) {
      x.dtype = schedule.buffers[x.buffer].type.dtype = DType::F16;
    }
  });
  Caster caster(schedule);
  for (Stage& stage : schedule.stages) {
    for (Step& step : std::exchange(stage.steps, {})) {
      if (is_kind(step, Command::Kind::Product)) {
        caster.add(std::move(step), stage.steps);
      } else {
        stage.steps.push_back(std::move(step));
      }
    }
  }
}

std::vector<Step> hoist_constant_copies(Schedule& schedule) {
  std::vector<int> writers(schedule.buffers.size());
  for (const Stage& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      for (const Operand& y : step.launch.out) ++writers[y.buffer];
    }
  }
  const auto is_hoisted = [&](const Step& step) {
    if (!is_kind(step, Command::Kind::Copy)) return false;
    const Operand& x = step.launch.in[0];
    const Operand& y = step.launch.out[0];
    const Buffer& from = schedule.buffers[x.buffer];
    const Buffer& to = schedule.buffers[y.buffer];
    return from.home == Home::Constant && to.home == Home::Arena && writers[y.buffer] == 1 &&
           is_constant(joined(step.launch.values, {x.offset, y.offset})) &&
           always_at_most(element_count(to.type.shape), from.constant.size()) &&
           is_constant(to.type.shape);
  };
  std::vector<Step> hoisted;
  for (Stage& stage : schedule.stages) {
    for (Step& step : std::exchange(stage.steps, {})) {
      if (is_hoisted(step)) {
        schedule.buffers[step.launch.out[0].buffer].home = Home::Resident;
        hoisted.push_back(std::move(step));
      } else {
        stage.steps.push_back(std::move(step));
      }
    }
  }
  return hoisted;
}

void place_steps(Schedule& schedule) { Placer(schedule).run(); }

}  // namespace ingot::cuda
