find_package(doctest CONFIG REQUIRED)

add_library(sheave_test_main OBJECT main.cpp)
target_link_libraries(sheave_test_main PUBLIC sheave::sheave doctest::doctest sheave_warnings)
target_include_directories(sheave_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/examples)

# One program for each file, named after it. Each may link the kernels that the command has compiled.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sheave_test_main sheave_cli_parts)
  # Only tests of kernels gain from optimization.
  if(NOT source MATCHES "/tests/kernels/")
    target_compile_options(${name} PRIVATE -O0)
  endif()
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(SHEAVE_SANITIZE)
  target_compile_definitions(runtime_test PRIVATE SHEAVE_SANITIZED)
endif()

# Driven from Python, which has PyTorch's answers.
add_executable(preserve_sets partition/preserve_sets.cpp)
target_link_libraries(preserve_sets PRIVATE sheave_cli_parts sheave_warnings)
target_include_directories(preserve_sets PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/examples)
target_compile_options(preserve_sets PRIVATE -O0)

add_subdirectory(fuzz)
