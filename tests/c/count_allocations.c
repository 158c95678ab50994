/* Stands in front of glibc's allocator, for the whole process. */
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

atomic_long allocations;

/* NOLINTBEGIN(readability-identifier-naming) */
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(readability-identifier-naming) */

void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

void* aligned_alloc(size_t alignment, size_t size) {
  ++allocations;
  return __libc_memalign(alignment, size);
}

long mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  ++allocations;
  return syscall(SYS_mmap, address, size, protection, flags, file, offset);
}
