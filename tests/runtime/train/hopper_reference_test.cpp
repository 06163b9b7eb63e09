// The recorded training runs, with the kernels that Hopper gets.
#include "tests/support/catch.h"
#include "tests/support/reference.h"

#ifdef AUTOSP_CUDA
TEST_CASE("reference: bfloat16 and tf32 on two simulated Hopper GPUs") {
  const auto [name, dtype] = GENERATE(table<std::string, std::string>({{"llama", "bfloat16"},
                                                                       {"llama-packed", "bfloat16"},
                                                                       {"mistral", "bfloat16"},
                                                                       {"llama-prime-length", "float32"}}));
  autosp::testing::check_reference(name, {"--hardware.device=cuda-sim", "--hardware.arch=sm_90", "--hardware.ranks=2",
                                          "--plan.sequence=2", "--training.dtype=" + dtype});
}

TEST_CASE("reference: a ring of two simulated Hopper GPUs") {
  autosp::testing::check_reference(
      "llama-packed", {"--hardware.device=cuda-sim", "--hardware.arch=sm_90", "--hardware.ranks=2", "--plan.sequence=2",
                       "--plan.ring=2", "--training.dtype=bfloat16"});
}
#endif
