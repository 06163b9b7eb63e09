// What NVIDIA's assembler makes of our PTX.
#include "tests/support/ptxas.h"

#include "codegen/gpu/compile.h"
#include "tests/codegen/gpu/library.h"
#include "tests/support/catch.h"
#include "tests/support/random_kernel.h"

namespace autosp::testing {
namespace {

void check_tensor_cores_without_spills(const tile::Kernel& kernel, int arch) {
  const std::string ptx = codegen::compile_ptx(kernel, {.arch = arch}).ptx;
  const Assembled assembled = assemble(ptx, arch);
  CAPTURE(kernel.name, arch, assembled.log);
  CHECK(assembled.spill_bytes == 0);
  CHECK(ptx.find("mma.sync.aligned.m16n8k16") != std::string::npos);
}

TEST_CASE("attention assembles without spills", "[gpu]") {
  const auto [arch, length, head_size] =
      GENERATE(table<int, int, int>({{80, 131072, 128}, {90, 131072, 128}, {80, 131071, 128}, {86, 131072, 64}}));
  for (const tile::Kernel& kernel : attention_kernels(arch, DType::bf16, length, head_size)) {
    if (kernel.name != "attention_delta") check_tensor_cores_without_spills(kernel, arch);
  }
}

TEST_CASE("the matmuls of Llama 3.1 8B assemble without spills", "[gpu]") {
  const int arch = GENERATE(80, 90);
  constexpr int64_t kTokens = 16384;
  const auto forward = [](int64_t in, int64_t out) {
    return kernels::MatmulShape{kTokens, out, in, DType::bf16, false, true};
  };
  const auto backward = [](int64_t in, int64_t out) { return kernels::MatmulShape{kTokens, in, out, DType::bf16}; };
  const auto weights = [](int64_t in, int64_t out) {
    return kernels::MatmulShape{out, in, kTokens, DType::bf16, true};
  };
  for (const auto& [shape, epilogue] : {
           std::pair{forward(4096, 1024), Epilogue::store},
           {forward(4096, 14336), Epilogue::gate},
           {forward(14336, 4096), Epilogue::residual},
           {forward(4096, 128256), Epilogue::store_f32},
           {backward(14336, 4096), Epilogue::gate_gradient},
           {backward(4096, 128256), Epilogue::store},
           {weights(4096, 1024), Epilogue::accumulate_f32},
           {weights(4096, 128256), Epilogue::accumulate_f32},
           {{4096, 4096, 4096, DType::bf16, true, true}, Epilogue::store},
       }) {
    CAPTURE(shape.m, shape.n, shape.k, epilogue);
    check_tensor_cores_without_spills(matmul_kernel(arch, shape, epilogue), arch);
  }
}

TEST_CASE("ptxas accepts random kernels for every architecture", "[gpu]") {
  const int arch = GENERATE(80, 86, 89, 90, 100, 120);
  const tile::Kernel kernel = random_kernel(arch, {2, 8, 16, 32}).routine.kernels[0];
  CHECK(assemble(codegen::compile_ptx(kernel, {.arch = arch}).ptx, arch).registers > 0);
}

}  // namespace
}  // namespace autosp::testing
