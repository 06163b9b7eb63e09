// The two ways to stop: the user's mistake, and ours.
#pragma once

#include <utility>

#include <fmt/format.h>

#include <autosp/error.h>

namespace autosp {

template <class... Args>
[[noreturn]] void input_error(fmt::format_string<Args...> text, Args&&... args) {
  throw InputError(fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> text, Args&&... args) {
  throw InternalError(fmt::format(text, std::forward<Args>(args)...));
}

/// Checks an invariant, in every build type.
template <class... Args>
void ensure(bool holds, fmt::format_string<Args...> text, Args&&... args) {
  if (!holds) internal_error(text, std::forward<Args>(args)...);
}

}  // namespace autosp
