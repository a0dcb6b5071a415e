# One program holds every target. Without libFuzzer it mutates blindly, which keeps the targets in working order.
add_executable(sheave_fuzz exports.cpp inert_driver.cpp kernels.cpp parsers.cpp programs.cpp)
target_link_libraries(sheave_fuzz PRIVATE sheave_cli_parts sheave_warnings)
target_include_directories(sheave_fuzz PRIVATE .. ${PROJECT_SOURCE_DIR}/examples)
if(SHEAVE_SANITIZE STREQUAL fuzzer)
  target_sources(sheave_fuzz PRIVATE guided.cpp)
  target_link_options(sheave_fuzz PRIVATE -fsanitize=fuzzer)
  # Coverage of these would only reward odd choices.
  set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
else()
  target_sources(sheave_fuzz PRIVATE blind.cpp)
  target_compile_options(sheave_fuzz PRIVATE -O0)
endif()
