#pragma once

#include <string>

#include <fmt/format.h>

#include <autosp/types.h>

namespace autosp {

/// "file:line", as compilers print it.
inline std::string place_of(const Where& where) { return fmt::format("{}:{}", where.file_name(), where.line()); }

}  // namespace autosp
