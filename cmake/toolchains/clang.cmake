# The same environment with Clang, which has libFuzzer and compiles for any processor.
include("${CMAKE_CURRENT_LIST_DIR}/environment.cmake")
set(CMAKE_C_COMPILER "${environment}/bin/clang")
set(CMAKE_CXX_COMPILER "${environment}/bin/clang++")
