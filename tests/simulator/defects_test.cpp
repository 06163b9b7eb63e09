// Kernels that go wrong on one driver or GPU: planted defects, and too few registers.

#include "tests/simulator/gpu.h"
#include "tests/simulator/process.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using Floats = std::vector<float>;

std::string trading_kernel() {
  return ".version 8.0 .target sm_90a .address_size 64 .entry kernel(.param .u64 unused) .maxnreg 168 {"
         "setmaxnreg.inc.sync.aligned.u32 168; }";
}

/// Whether a launch of 128 threads ends.
std::string outcome_on(const std::map<std::string, std::string>& settings, const std::string& ptx) {
  const auto body = [&] {
    static const auto& machine = *new Machine(settings);  // Never released, which would hang too.
    machine.use(0);
    CUstream stream = new_stream();
    launch(load(ptx), 128, 0, stream);
    return outcome_of([=] { cuStreamSynchronize(stream); });
  };
  return ForkedProcess(body).result();
}

TEST_CASE("defects: a wrong kernel stores and adds with the other sign, if its name and text match") {
  const auto result = [](const char* defect) {
    const Machine machine({{"DEFECT", defect}}, 1);
    const std::string body =
        "st.shared::cta.f32 [%slot], 2.0; ld.shared.b32 %r0, [%slot];"
        "st.global.b32 [%data], %r0; red.global.add.f32 [%data+4], %r0;";
    return transformed(module_around(body), 1, Floats{0, 0});
  };
  for (const char* defect : {"wrong::", "hang:other:,wrong:ern:shared::cta"}) {
    for (const float value : result(defect)) CHECK((value <= -2 && value > -2.1));
  }
  CHECK(result("wrong:other:,wrong:kernel:wgmma") == Floats{2, 2});
}

TEST_CASE("defects: a kernel can hang, fault or fail to load") {
  CHECK(outcome_on({{"DEFECT", "hang::"}}, module_around("")) == "hangs");

  const Machine machine({{"DEFECT", "fault::ret;,load:kernel:exit;"}}, 1);
  char log[100] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_ERROR_LOG_BUFFER};
  void* values[] = {reinterpret_cast<void*>(sizeof log), log};
  CUmodule module = nullptr;
  CHECK(cuModuleLoadDataEx(&module, module_around("exit;").c_str(), 2, options, values) == CUDA_ERROR_INVALID_PTX);
  CHECK_THAT(log, mentions("kernel kernel cannot be assembled"));

  launch(load(module_around("ret;")), 1, 0);
  CHECK(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
  CUcontext context = nullptr;
  ok(cuDevicePrimaryCtxRelease(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_CASE("defects: with fewer registers than .maxnreg, a kernel with setmaxnreg hangs") {
  const auto registers = [](const char* most, const std::string& ptx) {
    const Machine machine({{"ARCH", "sm_90"}, {"REGISTERS", most}});
    int count = 0;
    ok(cuFuncGetAttribute(&count, CU_FUNC_ATTRIBUTE_NUM_REGS, load(ptx)));
    return count;
  };
  CHECK(registers("", trading_kernel()) == 168);
  CHECK(registers("128", trading_kernel()) == 128);
  CHECK(registers("", module_around("")) >= 16);
  CHECK(outcome_on({{"ARCH", "sm_90"}, {"REGISTERS", "160"}}, trading_kernel()) == "hangs");

  const Machine machine({{"ARCH", "sm_90"}, {"REGISTERS", "168"}});
  launch(load(trading_kernel()), 384, 0);
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
  CHECK_THROWS_WITH(launch(load(trading_kernel()), 512, 0), mentions("512 threads of 168 registers"));
}

}  // namespace
}  // namespace autosp::testing
