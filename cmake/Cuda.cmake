# libingot-cuda.so, which the runtime loads when a model asks for CUDA. It is plain C++, and is left
# out where the toolkit or cuDNN is missing.
option(INGOT_CUDA "Build the CUDA back end if the toolkit and cuDNN are there" ON)
if(NOT INGOT_CUDA)
  return()
endif()
set(roots ${CUDAToolkit_ROOT} ENV CUDA_HOME /usr/local/cuda)
set(cuda_headers "")
set(cuda_libraries "")
foreach(name IN ITEMS cuda_runtime_api.h cublasLt.h nvrtc.h cudnn_graph.h)
  find_path(folder_of_${name} ${name} HINTS ${roots} PATH_SUFFIXES include)
  list(APPEND cuda_headers "${folder_of_${name}}")
endforeach()
foreach(name IN ITEMS libcudart.so.13 libcublasLt.so.13 libnvrtc.so.13 libcudnn.so.9)
  find_library(path_of_${name} ${name} HINTS ${roots} PATH_SUFFIXES lib64 lib)
  list(APPEND cuda_libraries "${path_of_${name}}")
endforeach()
if("${cuda_headers};${cuda_libraries}" MATCHES "-NOTFOUND")
  message(STATUS "No CUDA 13 with cuDNN 9: building without the CUDA back end")
  return()
endif()

ingot_layer(cuda USES ingot_plan)
target_include_directories(ingot_cuda SYSTEM PUBLIC ${cuda_headers})
target_compile_options(ingot_cuda PRIVATE -O1)  # none of it is hot

# The text that NVRTC compiles in front of the generated kernels.
set(embedded "#pragma once\n")
foreach(entry IN ITEMS Intrinsics=cuda/device/intrinsics.cuh Prelude=cuda/device/prelude.cuh
    Formulas=graph/formulas.h)
  string(REGEX MATCH "(.*)=(.*)" entry "${entry}")
  set(path "${PROJECT_SOURCE_DIR}/src/${CMAKE_MATCH_2}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  file(READ "${path}" text)
  string(APPEND embedded "inline constexpr const char* k${CMAKE_MATCH_1} = R\"cuda(${text})cuda\";\n")
endforeach()
file(CONFIGURE OUTPUT "${generated}/device_sources.h" CONTENT "@embedded@" @ONLY)
target_include_directories(ingot_cuda SYSTEM PRIVATE "${generated}")

# Links the back end, with what implements NVIDIA's interfaces, as FOLDER/libingot-cuda.so.
function(ingot_cuda_library target folder)
  add_library(${target} MODULE)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ingot-cuda LINKER_LANGUAGE CXX
    LIBRARY_OUTPUT_DIRECTORY "${folder}")
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:ingot_cuda>)
  target_link_libraries(${target} PRIVATE ingot_cuda ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--no-undefined,--gc-sections
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/cuda/exports.map")
endfunction()

ingot_cuda_library(ingot_shared_cuda "${PROJECT_BINARY_DIR}/lib" ${cuda_libraries})
add_dependencies(product ingot_shared_cuda)
install(TARGETS ingot_shared_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})

# The fronts find it on their run paths.
foreach(front IN ITEMS ingot_cli _native ingot_shared_ingot ingot_shared_runtime)
  set_property(TARGET ${front} APPEND PROPERTY BUILD_RPATH "${PROJECT_BINARY_DIR}/lib")
  set_property(TARGET ${front} APPEND PROPERTY INSTALL_RPATH
    "$ORIGIN" "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
endforeach()
