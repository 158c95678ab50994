// Carries tensors between two processes that take turns to send.
//
// Each end writes into segments of shared memory that it owns, and tells the other through a
// socket. Segments have no name, so the system frees them however the processes end.
#pragma once

#include <array>
#include <utility>

#include "ingot/flow.hpp"

namespace ingot::flow {

// Owns a file descriptor, or none if that is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

// Throws for the present errno.
void require_success(bool succeeded, std::string_view action);

struct Message {
  RequestId request = 0;
  Tensors tensors;
  std::optional<std::string> failure;  // instead of the tensors
};

class Channel {
 public:
  // The socket is of SOCK_SEQPACKET. `peer` is the process at its other end.
  Channel(Descriptor socket, int peer);

  // False if the peer has gone.
  bool send(const Message& message);
  // Nothing if the peer has gone or hung up. Large tensors stay in its segment, which it leaves
  // alone for as long as one of them lives.
  std::optional<Message> receive();

  void hang_up();
  // These two may be called from any thread. They wait until the peer has gone.
  bool await_exit(std::chrono::milliseconds timeout) const;
  void await_loss() const;

 private:
  class Segment;
  static constexpr int kSlots = 32;
  using Slots = std::array<std::shared_ptr<Segment>, kSlots>;

  uint32_t held_slots() const;
  int free_slot(int64_t bytes) const;

  Descriptor socket_;
  Descriptor peer_;  // the socket alone would stay open in a process that the peer has forked
  Slots own_;
  Slots theirs_;
  uint32_t held_by_peer_ = 0;  // a bit for each of our slots
};

}  // namespace ingot::flow
