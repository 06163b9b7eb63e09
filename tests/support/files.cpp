#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stdexcept>

namespace autosp::testing {

namespace fs = std::filesystem;

fs::path source_dir() {
  const char* moved = std::getenv("AUTOSP_SOURCE_DIR");  // by a bundle, which carries its own fixtures
  return moved ? moved : AUTOSP_SOURCE_DIR;
}

fs::path binary_dir() {
  const char* moved = std::getenv("AUTOSP_BINARY_DIR");  // by a bundle, for the tests' cache
  return moved ? moved : AUTOSP_BINARY_DIR;
}

std::string contents_of(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  return {std::istreambuf_iterator<char>(stream), {}};
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "autosp-test-XXXXXX";
  if (!mkdtemp(name.data())) throw std::runtime_error("cannot create " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TemporaryFolder::write(const fs::path& name, std::string_view bytes) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  if (!(std::ofstream(file, std::ios::binary) << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + file.string());
  }
  return file;
}

}  // namespace autosp::testing
