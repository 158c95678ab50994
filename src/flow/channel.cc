#include "flow/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <system_error>

#include "flow/errors.h"
#include "flow/tensors.h"
#include "flow/wire.h"

namespace ingot::flow {
namespace {

// A smaller tensor is copied out, since that is quick and frees the segment.
constexpr int64_t kLeastShared = int64_t{64} << 10;

// What goes through the socket, with the descriptor of the segment if that is new.
struct Notice {
  RequestId request = 0;
  uint64_t tensors = 0;
  uint32_t slot = 0;
  uint32_t held_slots = 0;  // of the receiver, which the sender still reads
  uint64_t is_failure = 0;  // and the only tensor's name says why
};

class Packet {
 public:
  Packet() = default;
  Packet(const Packet&) = delete;

  bool send(int socket, int descriptor) {
    if (descriptor >= 0) {
      cmsghdr* rights = CMSG_FIRSTHDR(&header_);
      *rights = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    } else {
      header_.msg_controllen = 0;
    }
    const bool is_sent = TEMP_FAILURE_RETRY(sendmsg(socket, &header_, MSG_NOSIGNAL)) >= 0;
    require_success(is_sent || errno == EPIPE || errno == ECONNRESET, "send a message");
    return is_sent;
  }

  // Nothing if no packet waits.
  std::optional<Descriptor> receive(int socket) {
    const ssize_t bytes = recvmsg(socket, &header_, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (bytes <= 0) return {};
    int number = -1;
    if (cmsghdr* rights = CMSG_FIRSTHDR(&header_))
      std::memcpy(&number, CMSG_DATA(rights), sizeof number);
    Descriptor descriptor(number);
    if (bytes != sizeof notice || (header_.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
      throw misuse("a message is damaged, or this process has too many open files");
    }
    return descriptor;
  }

  Notice notice;

 private:
  iovec part_{&notice, sizeof notice};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr header_{.msg_iov = &part_,
                 .msg_iovlen = 1,
                 .msg_control = control_.data(),
                 .msg_controllen = control_.size()};
};

bool await_any(std::span<pollfd> events, int milliseconds = -1) {
  return TEMP_FAILURE_RETRY(poll(events.data(), events.size(), milliseconds)) > 0;
}

// Sealed, so that the other process cannot shrink it under a reader.
Descriptor new_memory(int64_t bytes) {
  Descriptor file(memfd_create("ingot-flow", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // Pages that are never touched cost nothing.
  const auto size = std::bit_ceil<uint64_t>(std::max(bytes, kLeastShared));
  require_success(file.get() >= 0 && ftruncate(file.get(), size) == 0 &&
                      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0,
                  "make shared memory");
  return file;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void require_success(bool succeeded, std::string_view action) {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  throw Error(INGOT_IO_ERROR, fmt::format("cannot {}: {}", action, reason));
}

class Channel::Segment {
 public:
  explicit Segment(const Descriptor& file) {
    struct stat status{};
    require_success(fstat(file.get(), &status) == 0, "read shared memory");
    void* start = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    require_success(start != MAP_FAILED, "map shared memory");
    bytes = {static_cast<std::byte*>(start), static_cast<size_t>(status.st_size)};
  }
  Segment(const Segment&) = delete;
  ~Segment() { munmap(bytes.data(), bytes.size()); }

  std::span<std::byte> bytes;
};

Channel::Channel(Descriptor socket, int peer)
    : socket_(std::move(socket)), peer_(syscall(SYS_pidfd_open, peer, 0)) {}

uint32_t Channel::held_slots() const {
  uint32_t held = 0;
  for (int i = 0; i < kSlots; ++i) held |= static_cast<uint32_t>(theirs_[i].use_count() > 1) << i;
  std::atomic_thread_fence(std::memory_order_acquire);  // after whoever let go of one
  return held;
}

// One whose segment is large enough, if there is one.
int Channel::free_slot(int64_t bytes) const {
  for (int i = 0; i < kSlots; ++i) {
    const bool is_free = ((held_by_peer_ >> i) & 1) == 0;
    if (is_free && own_[i] && std::ssize(own_[i]->bytes) >= bytes) return i;
  }
  return std::countr_one(held_by_peer_);
}

bool Channel::send(const Message& message) {
  const Tensors failure(message.failure ? 1 : 0,
                        {.name = message.failure.value_or(""), .dims = {0}});
  const Tensors& tensors = message.failure ? failure : message.tensors;
  const int64_t bytes = wire_size(tensors);
  const int slot = free_slot(bytes);
  std::shared_ptr<Segment> segment = own_[slot];
  const bool is_new = !segment || std::ssize(segment->bytes) < bytes;
  const Descriptor file = is_new ? new_memory(bytes) : Descriptor();
  if (is_new) segment = std::make_shared<Segment>(file);
  write_tensors(tensors, message.request, segment->bytes.data());

  Packet packet;
  packet.notice = {message.request, tensors.size(), static_cast<uint32_t>(slot), held_slots(),
                   message.failure.has_value()};
  if (!packet.send(socket_.get(), file.get())) return false;
  own_[slot] = std::move(segment);
  return true;
}

std::optional<Message> Channel::receive() {
  std::array events{pollfd{socket_.get(), POLLIN}, pollfd{peer_.get(), POLLIN}};
  await_any(events);
  Packet packet;
  const std::optional<Descriptor> file = packet.receive(socket_.get());
  if (!file) return {};
  const Notice& notice = packet.notice;
  if (notice.slot >= kSlots || std::popcount(notice.held_slots) == kSlots ||
      (file->get() < 0 && !theirs_[notice.slot]) ||
      (notice.is_failure != 0 && notice.tensors != 1)) {
    throw misuse("a message is damaged");
  }
  held_by_peer_ = notice.held_slots;
  std::shared_ptr<Segment>& segment = theirs_[notice.slot];
  if (file->get() >= 0) segment = std::make_shared<Segment>(*file);

  Message message{notice.request, read_tensors(segment->bytes, notice.tensors, notice.request)};
  if (notice.is_failure != 0) return Message{notice.request, {}, message.tensors[0].name};
  // However many results the caller keeps, the peer always has slots to write to.
  const bool may_hold = std::popcount(held_slots()) < kSlots / 2;
  for (Tensor& tensor : message.tensors) {
    if (may_hold && byte_size(tensor) >= kLeastShared) {
      tensor.data = {segment, tensor.data.get()};
    } else {
      tensor = copied(tensor, tensor.data.get());
    }
  }
  return message;
}

void Channel::hang_up() { shutdown(socket_.get(), SHUT_WR); }

bool Channel::await_exit(std::chrono::milliseconds timeout) const {
  std::array events{pollfd{peer_.get(), POLLIN}};
  return await_any(events, timeout.count());
}

void Channel::await_loss() const {
  std::array events{pollfd{socket_.get(), 0}, pollfd{peer_.get(), POLLIN}};
  await_any(events);
}

}  // namespace ingot::flow
