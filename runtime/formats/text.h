// Every text file that we read comes through here, so that how an editor saved it makes no difference.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/formats/file.h"

namespace autosp {

/// The file as UTF-8 with "\n" line ends and no byte-order mark. UTF-16 with a byte-order mark is converted; any other
/// encoding, and binary data, is an InputError that names the line.
std::string read_text(const Path& path);

/// The line, from 1, that holds `text[offset]`.
int64_t line_at(std::string_view text, size_t offset);

}  // namespace autosp
