#pragma once

#include <stdexcept>

namespace autosp {

/// A mistake in what the user gave us: a model, a kernel, a run file, data. The message names the file, the place and
/// the cause. Programs exit with status 2; any other exception means that the run failed, and gives status 1.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A broken invariant: a bug in AutoSP.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace autosp
