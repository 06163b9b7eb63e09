#pragma once

#include <string>

#include <autosp/error.h>

namespace autosp::testing {

/// The message of the InputError that `action` throws. Any other exception would not give exit status 2, and escapes.
template <class Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace autosp::testing
