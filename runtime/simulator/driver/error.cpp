#include "runtime/simulator/driver/error.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

namespace autosp::sim {
namespace {

thread_local std::optional<Error> last_error;

}  // namespace

void misuse(const std::string& text) {
  std::fprintf(stderr, "autosp-sim: misuse of NCCL: %s\n", text.c_str());
  std::abort();
}

const Error& remember_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return last_error.emplace(error);
  } catch (const std::bad_alloc&) {
    return last_error.emplace(CUDA_ERROR_OUT_OF_MEMORY, ncclSystemError, "the simulator's host is out of memory");
  } catch (const std::exception& error) {
    return last_error.emplace(CUDA_ERROR_UNKNOWN, ncclInternalError, error.what());
  }
}

const char* last_error_text(std::optional<CUresult> code) {
  if (!last_error || code.value_or(last_error->cuda) != last_error->cuda) return nullptr;
  // Callers may keep the pointer, as the real strings are static.
  static std::mutex mutex;
  static auto& texts = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return texts.emplace(last_error->what()).first->c_str();
}

}  // namespace autosp::sim
