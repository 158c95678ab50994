# The command line, the Python package and the C libraries.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(version_macro "INGOT_VERSION=\"${PROJECT_VERSION}\"")

set(layers core graph format plan cpu runtime extend compiler onnx engine)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_FILE:ingot_\\0>")
add_custom_command(OUTPUT "${generated}/fingerprint.cc"
  COMMAND "${CMAKE_COMMAND}" "-DINPUTS=${layers}" "-DVERSION=${PROJECT_VERSION}"
    "-DOUTPUT=${generated}/fingerprint.cc" -P "${CMAKE_CURRENT_LIST_DIR}/Fingerprint.cmake"
  DEPENDS ${layers}
  VERBATIM)
add_library(ingot_fingerprint OBJECT "${generated}/fingerprint.cc")

# All of Ingot, for the fronts.
add_library(ingot_full INTERFACE)
target_sources(ingot_full INTERFACE $<TARGET_OBJECTS:ingot_fingerprint>)
target_link_libraries(ingot_full INTERFACE ingot_engine ingot_flow)

# A wheel's host may have a libstdc++ that is older than the compiler's.
set(self_contained -static-libstdc++ LINKER:--exclude-libs,ALL,--gc-sections)

find_package(CLI11 REQUIRED)
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(ingot_cli ${cli_sources})
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot RUNTIME_OUTPUT_DIRECTORY bin)
target_compile_definitions(ingot_cli PRIVATE ${version_macro})
# None of its own code is hot, and its libraries are slow to optimise.
target_compile_options(ingot_cli PRIVATE -O0)
target_include_directories(ingot_cli PRIVATE src)
target_link_libraries(ingot_cli PRIVATE ingot_full ingot_serve CLI11::CLI11)
target_link_options(ingot_cli PRIVATE ${self_contained})
ingot_precompile_headers(ingot_cli)

# The build folder's package is the module beside links to the sources.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
if(NOT nanobind_DIR)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind 3.1 CONFIG REQUIRED)
set(package "${PROJECT_BINARY_DIR}/python/ingot")
file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${native_sources})
# Debian's Python.h includes a file from the folder above it, where conda's compiler does not look.
target_compile_options(nanobind-static PUBLIC "-idirafter${Python_INCLUDE_DIRS}/..")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
target_compile_definitions(_native PRIVATE ${version_macro})
target_link_libraries(_native PRIVATE ingot_full Python::NumPy)
target_link_options(_native PRIVATE ${self_contained})
file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/python/ingot"
  python/ingot/*.py python/ingot/*.pyi python/ingot/py.typed)
file(MAKE_DIRECTORY "${package}")
foreach(name IN LISTS python_sources)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/ingot/${name}" "${package}/${name}" SYMBOLIC)
endforeach()

# As an installed package has, so that torch.compile finds the back end.
set(metadata "${PROJECT_BINARY_DIR}/python/ingot_engine-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA"
  "Metadata-Version: 2.1\nName: ingot-engine\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt" "[torch_dynamo_backends]\ningot = ingot._torch:backend\n")

add_custom_target(product DEPENDS ingot_cli _native)
if(SKBUILD)
  install(TARGETS _native DESTINATION ingot COMPONENT wheel EXCLUDE_FROM_ALL)
  install(TARGETS ingot_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel EXCLUDE_FROM_ALL)

  file(GLOB licence "${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE")
  install(FILES ${licence}
    DESTINATION "${SKBUILD_METADATA_DIR}/licenses/nanobind" COMPONENT wheel EXCLUDE_FROM_ALL)
  # The wheel holds code of these packages, and so their licences, as conda-forge ships them.
  foreach(package cli11 cpp-httplib flatbuffers fmt libabseil libhwy libonnx libprotobuf
      nlohmann_json simdjson xxhash)
    file(GLOB record "${XXHASH_INCLUDE}/../conda-meta/${package}-[0-9]*.json")
    if(NOT record)
      continue()
    endif()
    file(READ "${record}" record)
    string(JSON folder GET "${record}" extracted_package_dir)
    install(DIRECTORY "${folder}/info/licenses/"
      DESTINATION "${SKBUILD_METADATA_DIR}/licenses/${package}" COMPONENT wheel EXCLUDE_FROM_ALL)
  endforeach()
endif()

add_executable(ingot_flow_messages bench/flow_messages.cc)
set_target_properties(ingot_flow_messages PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
target_link_libraries(ingot_flow_messages PRIVATE ingot_flow)

add_library(ingot_capi OBJECT src/capi/capi.cc)
target_compile_definitions(ingot_capi PRIVATE ${version_macro})
target_include_directories(ingot_capi PUBLIC include)
target_link_libraries(ingot_capi PUBLIC ingot_flow)

# Builds libFILE.so, which users know as Ingot::NAME and to pkg-config as FILE.
function(ingot_c_library name file source layer)
  set(target ingot_shared_${name})
  add_library(${target} SHARED ${source})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY lib
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:ingot_flow>)
  target_link_libraries(${target} PRIVATE ingot_capi ${layer})
  # Threads of the pool outlive every model, so the library must never be unloaded.
  target_link_options(${target} PRIVATE LINKER:--no-undefined,--gc-sections,-z,nodelete
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/capi/exports.map")
  install(TARGETS ${target} EXPORT IngotTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

  file(RELATIVE_PATH headers
    "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/ingot.pc.in ${file}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${file}.pc" DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

ingot_c_library(ingot ingot src/capi/open_full.cc ingot_full)
ingot_c_library(runtime ingot-runtime src/capi/open_runtime.cc ingot_extend)

install(TARGETS ingot_cli)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT IngotTargets NAMESPACE Ingot:: FILE IngotConfig.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Ingot)
write_basic_package_version_file(IngotConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/IngotConfigVersion.cmake"
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Ingot)
