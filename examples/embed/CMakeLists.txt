cmake_minimum_required(VERSION 4.4)
project(Classify LANGUAGES C CXX)

find_package(Ingot REQUIRED)

add_executable(classify_c classify.c)
target_compile_features(classify_c PRIVATE c_std_23)
target_link_libraries(classify_c PRIVATE Ingot::runtime)

add_executable(classify_cpp classify.cc)
target_compile_features(classify_cpp PRIVATE cxx_std_23)
set_target_properties(classify_cpp PROPERTIES CXX_SCAN_FOR_MODULES OFF)
target_link_libraries(classify_cpp PRIVATE Ingot::runtime)

add_executable(pipeline pipeline.cc)
target_compile_features(pipeline PRIVATE cxx_std_23)
set_target_properties(pipeline PROPERTIES CXX_SCAN_FOR_MODULES OFF)
target_link_libraries(pipeline PRIVATE Ingot::runtime)
