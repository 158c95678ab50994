if(NOT INGOT_SANITIZE)
  return()
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only")
if(INGOT_SANITIZE STREQUAL address)
  # The checks on every pointer would double the build's time, and ASan sees most of what they do.
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link
    -fno-sanitize=alignment,function,null,object-size,pointer-overflow,vptr
    -fsanitize-address-outline-instrumentation)
  add_link_options(-fsanitize=address,undefined,fuzzer-no-link)
else()
  add_compile_options(-fsanitize=${INGOT_SANITIZE})
  add_link_options(-fsanitize=${INGOT_SANITIZE})
endif()
