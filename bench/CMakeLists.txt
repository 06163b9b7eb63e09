find_package(benchmark REQUIRED)

add_executable(autosp-bench autosp_bench.cpp kernel_cases.cpp)
target_link_libraries(autosp-bench PRIVATE autosp_runtime benchmark::benchmark CLI11::CLI11)

add_test(NAME "autosp-bench reports a rate for one shape"
  COMMAND autosp-bench attention --seq 100 --heads 2 --kv-heads 1 --head-dim 16 --device cpu --benchmark_min_time=0.01)
set_tests_properties("autosp-bench reports a rate for one shape" PROPERTIES
  PASS_REGULAR_EXPRESSION "attention_backward/f32/seq:100/.*FLOP=[0-9.]+[kMG]/s")
