// JSON, with errors that name the file, the line and the column.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "runtime/formats/file.h"

namespace autosp {

using Json = nlohmann::json;

/// Parses `text`, which starts at `first_line` of `file`. A key that occurs twice in one object is an error too.
Json parse_json(std::string_view text, const Path& file, int64_t first_line = 1);

/// A file that holds one JSON object.
Json read_json(const Path& file);

/// For messages: a short value as it is written, or "a list" and the like.
std::string describe(const Json& value);

}  // namespace autosp
