#include "runtime/machine.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace ingot::test {
namespace {

namespace fs = std::filesystem;

TEST(Machine, ACgroupQuotaCapsTheThreads) {
  const fs::path root = testing::TempDir() + "ingot-cgroup-" + std::to_string(getpid());
  const auto write = [&](const char* name, const char* text) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  const int cores = default_threads(root);
  write("proc/self/cgroup", "0::/pods/one");
  write("sys/fs/cgroup/pods/one/cpu.max", "max 100000");
  EXPECT_EQ(default_threads(root), cores);
  write("sys/fs/cgroup/pods/cpu.max", "50000 100000");
  EXPECT_EQ(default_threads(root), 1);

  fs::remove_all(root);
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(default_threads(root), cores);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000");
  EXPECT_EQ(default_threads(root), 1);
  fs::remove_all(root);
}

}  // namespace
}  // namespace ingot::test
