find_package(Catch2 REQUIRED)
include(Catch)

add_library(autosp_test_support STATIC support/main.cpp)
target_link_libraries(autosp_test_support PUBLIC autosp_internal Catch2::Catch2)
target_compile_definitions(autosp_test_support PUBLIC
  AUTOSP_SOURCE_DIR="${PROJECT_SOURCE_DIR}" AUTOSP_BINARY_DIR="${PROJECT_BINARY_DIR}")

# One test program from the sources under FOLDERS; each of its test cases is a CTest test.
function(autosp_test name)
  cmake_parse_arguments(arg "" "" "FOLDERS;LIBRARIES" ${ARGN})
  autosp_sources(sources ${arg_FOLDERS})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE autosp_test_support ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  catch_discover_tests(${name})
endfunction()

autosp_test(dsl_tests FOLDERS dsl)
