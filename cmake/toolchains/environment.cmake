# The compiler and libraries of environment.yml, where ./dev puts them.
file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.dev/env" environment)
set(CMAKE_C_COMPILER "${environment}/bin/gcc")
set(CMAKE_CXX_COMPILER "${environment}/bin/g++")
set(CMAKE_LINKER_TYPE LLD)
list(PREPEND CMAKE_PREFIX_PATH "${environment}")
set(Python_EXECUTABLE "${environment}/bin/python" CACHE FILEPATH "")
set(INGOT_PRECOMPILE_HEADERS ON CACHE BOOL "")
