// A saved file is a sealed `source`, so that loading it takes the path of any other compile.

#include "client/programs/source/saved_code.hpp"

#include <gpubridge/code_file.hpp>

#include "messages/codec.hpp"
#include "messages/linked_files.hpp"
#include "os/files.hpp"
#include "os/sealed.hpp"

namespace gpubridge {

namespace {

constexpr os::file_format saved_format{"program", 1};

/// A symbol does not tell how a template instance was spelled, so a comment tells the compiler.
std::string ptx_with_names(const compiled_code& code) {
  auto ptx = code.ptx;
  for (const auto& kernel : code.kernels) {
    const auto note = messages::kernel_note(kernel.symbol, kernel.name);
    if (ptx.find(note) == std::string::npos) {
      ptx += ptx.ends_with('\n') ? note : '\n' + note;
    }
  }
  return ptx;
}

/// The stored form, which is read as the first members of a `source`.
struct saved_program {
  std::string text;
  std::string name;
  language written_in = language::ptx;
  compile_options options;
};

} // namespace

result<std::string> client::saved_form(const compiled_code& code) {
  saved_program portable{.text = {}, .name = code.name, .options = code.options};
  portable.options.headers.clear();
  if (!code.ptx.empty()) {
    portable.text = ptx_with_names(code);
  } else if (!code.target.is_cpu() && !code.target.is_opencl() && !code.binary.empty()) {
    portable.written_in = language::binary;
    portable.text.assign(reinterpret_cast<const char*>(code.binary.data()), code.binary.size());
  } else {
    return fail(errc::invalid_argument, code.name + " has neither PTX nor a cubin to save");
  }
  return os::seal(saved_format, messages::encode(portable));
}

result<void> save(const compiled_code& code, const std::filesystem::path& file) {
  return client::saved_form(code).and_then([&](const std::string& content) {
    return os::write_file(file, std::as_bytes(std::span(content)));
  });
}

bool client::is_saved_code(std::string_view content) {
  return os::is_sealed(saved_format, content);
}

result<source> client::load_saved_code(std::string_view content, const std::string& file_name) {
  const auto payload = os::unseal(saved_format, content);
  if (!payload) {
    return fail(payload.error().code, file_name + " " + payload.error().message);
  }
  auto code = messages::decode<source>({nullptr, std::as_bytes(std::span(*payload))});
  if (!code) {
    return fail(errc::corrupt, file_name + " is damaged: it holds no program");
  }
  return code;
}

} // namespace gpubridge
