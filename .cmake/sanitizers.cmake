# Builds every program of this project under sanitizers, whose first finding ends it. See docs/testing.md.

set(SHEAVE_SANITIZE "" CACHE STRING "address (with undefined behaviour), fuzzer (the same, with libFuzzer) or thread")
set_property(CACHE SHEAVE_SANITIZE PROPERTY STRINGS "" address fuzzer thread)
if(NOT SHEAVE_SANITIZE)
  return()
endif()

if(SHEAVE_SANITIZE STREQUAL thread)
  set(sanitizers thread)
elseif(SHEAVE_SANITIZE STREQUAL address)
  set(sanitizers address,undefined)
elseif(SHEAVE_SANITIZE STREQUAL fuzzer AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
  set(sanitizers address,undefined,fuzzer-no-link)
else()
  message(FATAL_ERROR "SHEAVE_SANITIZE is address, thread, or with Clang fuzzer")
endif()

# Assertions stay on, and the standard library's are added: they see an overrun that stays inside an arena.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=${sanitizers})
