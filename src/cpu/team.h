// Lets the tasks of one step share many short rounds of work, as a recurrent layer has.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "cpu/spin.h"

namespace ingot::cpu {

// The first member to arrive leads, and does the parts that nobody else has begun. So it never
// waits for a member to arrive, and the members may as well run one after another.
class Team {
 public:
  static constexpr int64_t kMostMembers = 16;

  Team() = default;
  Team(const Team& /*other*/) {}  // each context has a team of its own
  Team& operator=(const Team&) = delete;

  // Each member calls this once in a run (see Task). One of them calls `lead()`, and the others
  // help until that returns.
  template <class Lead>
  void join(uint64_t run, int64_t member, const Lead& lead) {
    if (led_.exchange(run) == run) return help(run, member);
    leader_ = member;
    try {
      lead();
    } catch (...) {
      ended_ = run;
      throw;
    }
    ended_ = run;
  }

  // For the leader: has `body(part)` called for each part, preferably by that member.
  template <class Body>
  void share(int64_t parts, const Body& body) {
    body_ = &body;
    call_ = [](const void* any, int64_t part) { (*static_cast<const Body*>(any))(part); };
    for (int64_t part = 0; part < parts; ++part) {
      if (part != leader_) parts_[part].state.store(State::Open, std::memory_order_release);
    }
    body(leader_);
    for (int64_t part = 0; part < parts; ++part) try_part(part);
    for (int64_t part = 0; part < parts; ++part) {
      spin_until([&] { return parts_[part].state == State::Done; });
    }
  }

 private:
  enum class State : uint8_t { Done, Open, Begun };
  struct alignas(128) Part {
    std::atomic<State> state = State::Done;
  };

  void try_part(int64_t part) {
    std::atomic<State>& state = parts_[part].state;
    State open = State::Open;
    if (state != open || !state.compare_exchange_strong(open, State::Begun)) return;
    call_(body_, part);
    state.store(State::Done, std::memory_order_release);
  }

  void help(uint64_t run, int64_t member) {
    spin_until([&] {
      try_part(member);
      return ended_ == run;
    });
  }

  std::array<Part, kMostMembers> parts_;
  std::atomic<uint64_t> led_ = 0;
  std::atomic<uint64_t> ended_ = 0;
  int64_t leader_ = 0;
  const void* body_ = nullptr;
  void (*call_)(const void* body, int64_t part) = nullptr;
};

}  // namespace ingot::cpu
