#include "runtime/data/glob.h"

#include <set>
#include <span>

#include <fnmatch.h>

#include "dsl/support/check.h"

namespace autosp {
namespace {

namespace fs = std::filesystem;

void match(const Path& path, std::span<const Path> parts, std::set<Path>& files) {
  std::error_code error;
  const Path place = path.empty() ? "." : path;
  const bool is_folder = fs::is_directory(place, error);
  if (parts.empty()) {
    // What cannot be read, such as a broken link, is kept for the reader to report.
    if (!is_folder) files.insert(path);
    return;
  }
  if (!is_folder) return;

  const Path& part = parts.front();
  const bool is_recursive = part == "**";
  // A name that exists is meant as it is, brackets and all.
  if (!is_recursive && fs::exists(fs::symlink_status(path / part, error))) {
    match(path / part, parts.subspan(1), files);
    return;
  }
  if (is_recursive) match(path, parts.subspan(1), files);
  const fs::directory_iterator entries(place, error);
  if (error) input_error("{}: cannot list this folder: {}", place.string(), error.message());
  for (const fs::directory_entry& entry : entries) {
    const Path name = entry.path().filename();
    if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) != 0 || (is_recursive && entry.is_symlink())) continue;
    match(path / name, is_recursive ? parts : parts.subspan(1), files);
  }
}

}  // namespace

std::vector<Path> match_files(const Path& folder, const std::string& pattern) {
  const Path whole(pattern);
  std::vector<Path> parts(whole.begin(), whole.end());
  if (whole.filename() == "**") parts.emplace_back("*");
  std::set<Path> files;
  match(whole.is_absolute() ? Path() : folder, parts, files);
  return {files.begin(), files.end()};
}

}  // namespace autosp
