# The libraries for 64-bit Arm that ./dev aarch64 links with.
name: ingot-aarch64
channels:
  - conda-forge
  - nodefaults
dependencies:
  - sysroot_linux-aarch64=2.34
  - libgcc-devel_linux-aarch64=16
  - libstdcxx-devel_linux-aarch64=16
  - libhwy=1.4
  - fmt=12
