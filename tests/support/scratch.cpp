#include "tests/support/scratch.hpp"

#include <cstdlib>
#include <fstream>

namespace gpubridge::test {

scratch_dir::scratch_dir() : folder_(os::temporary_folder::make("test").value()) {}

std::filesystem::path scratch_dir::write(const std::filesystem::path& name,
                                         std::string_view content) const {
  auto file = path() / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

scoped_variable::scoped_variable(std::string name, const std::string& value)
    : name_(std::move(name)) {
  if (const char* previous = std::getenv(name_.c_str())) {
    previous_ = previous;
  }
  ::setenv(name_.c_str(), value.c_str(), 1);
}

scoped_variable::~scoped_variable() {
  if (previous_) {
    ::setenv(name_.c_str(), previous_->c_str(), 1);
  } else {
    ::unsetenv(name_.c_str());
  }
}

} // namespace gpubridge::test
