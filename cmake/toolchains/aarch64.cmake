# Clang for 64-bit Arm, with the libraries of aarch64.yml. Programs run under QEMU.
include("${CMAKE_CURRENT_LIST_DIR}/clang.cmake")
file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.dev/aarch64-env" libraries)
set(triple aarch64-conda-linux-gnu)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_SYSROOT "${libraries}/${triple}/sysroot")
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET ${triple})
  set(CMAKE_${language}_COMPILER_EXTERNAL_TOOLCHAIN "${libraries}")
endforeach()
list(PREPEND CMAKE_PREFIX_PATH "${libraries}")
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L "${CMAKE_SYSROOT}" -cpu cortex-a72)
