# The back end's own objects, linked with a stand-in for NVIDIA's libraries. Python's tests load it.
if(NOT TARGET ingot_cuda)
  return()
endif()

add_library(ingot_standin SHARED cublas.cc cudnn.cc kernels.cc runtime.cc)
target_include_directories(ingot_standin SYSTEM PRIVATE ${cuda_headers})
target_compile_options(ingot_standin PRIVATE -fopenmp-simd)
target_link_libraries(ingot_standin PRIVATE ${CMAKE_DL_LIBS})
target_link_options(ingot_standin PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set(compile "'${CMAKE_CXX_COMPILER}' -std=c++20 -w -ffp-contract=off -I'${CMAKE_CURRENT_SOURCE_DIR}'")
string(APPEND compile " -fsanitize=undefined -fsanitize-trap=all -fPIC -shared -nostdlib")
target_compile_definitions(ingot_standin PRIVATE "STANDIN_COMPILE=\"${compile}\"")

ingot_cuda_library(ingot_cuda_on_standin "${CMAKE_CURRENT_BINARY_DIR}" ingot_standin)
