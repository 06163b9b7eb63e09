// Where the tests find the project's files, and where they put their own.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace autosp::testing {

/// The checkout and the build folder. Only files.cpp is compiled with these paths, so that ccache can serve every
/// other file to a checkout in another place.
std::filesystem::path source_dir();
std::filesystem::path binary_dir();

/// The file's bytes as they are.
std::string contents_of(const std::filesystem::path& file);

/// An empty folder that is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  /// Writes a file, making the folders in `name`, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace autosp::testing
