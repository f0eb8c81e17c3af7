// Entries of the disk cache, saved programs, and the source text that they start from.
//
// No mutation gets past a checksum, so most parsers here seal their input themselves.

#include "client/programs/source/outline.hpp"
#include "client/programs/source/saved_code.hpp"
#include "client/programs/source/text_encoding.hpp"
#include "gpu/compiler/cache/disk_cache.hpp"
#include "messages/codec.hpp"
#include "messages/entry_lookup.hpp"
#include "tests/fuzz/parser.hpp"
#include "tests/fuzz/repository.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::fuzz {

namespace {

constexpr os::file_format entry_format{"code", 1};
constexpr os::file_format program_format{"program", 1};
const std::string id(64, 'a');

void use(const compiled_code& code) {
  // The source's name stands in for what a user asks for.
  messages::is_template_instance(code.name);
  verdict(messages::find_kernel(code, code.name, true));
  verdict(messages::find_variable(code, code.name));
  if (const auto saved = client::saved_form(code)) {
    require(client::load_saved_code(*saved, "saved").has_value(), "saved code loads");
  }
}

result<void> read_entry_file(std::string_view content) {
  static const test::scratch_dir folder;
  static const gpu::compiler::disk_cache cache(folder.path(), 1U << 20U);
  const auto file = folder.write(id + ".code-1.gbcache", content);
  const auto code = cache.find(id);
  if (!code) {
    require(!exists(file), "a damaged entry is dropped");
    return fail(errc::corrupt, "the entry was dropped");
  }
  std::filesystem::remove(file);
  use(*code);
  return {};
}

std::string entry_file(std::string_view value) {
  return os::seal(entry_format, bytes_of(id + std::string(value)));
}

result<void> read_entry(std::string_view input) {
  return read_entry_file(entry_file(input));
}

compiled_code sample() {
  compiled_code code;
  code.name = "sum<float>";
  code.target.architecture = "sm_90";
  code.options.defines = {"N=4"};
  code.ptx = ".version 8.0\n";
  code.kernels = {{"ns::sum<float>", "ns::sum<float>(float*)", "_Z1a"},
                  {"sum<int, 2>", "sum<int, 2>(int*)", "_Z1b", {}, {"textures"}}};
  code.kernels[0].metadata.extended.parameters = {{8, parameter_kind::pointer, dtype::f32}};
  code.variables = {{"ns::total", "_ZN2ns5totalE", 4}};
  code.diagnostics = {{severity::warning, "a.cu", 3, "unused"}};
  return code;
}

std::vector<std::string> entry_seeds() {
  auto cubin_only = sample();
  cubin_only.name = "total";
  cubin_only.ptx.clear();
  cubin_only.binary.resize(8);
  return {text_of(messages::encode(sample())), text_of(messages::encode(cubin_only))};
}

std::vector<std::string> entry_file_seeds() {
  return {entry_file(entry_seeds().front())};
}

result<void> read_program(std::string_view input) {
  verdict(client::load_saved_code(input, "input"));
  return verdict(client::load_saved_code(os::seal(program_format, bytes_of(input)), "input"));
}

std::vector<std::string> program_seeds() {
  const auto saved = client::saved_form(sample()).value();
  return {std::string(os::unseal(program_format, saved).value())};
}

result<void> read_source_text(std::string_view input) {
  const auto text = client::decode_text(input, "input");
  if (text) {
    for (const auto& site : client::outline_of(*text).includes) {
      require(site.offset < text->size(), "an include lies within its file");
    }
  }
  return verdict(text);
}

std::vector<std::string> text_seeds() {
  using namespace std::string_literals;
  return {
      repository_file("tests/fuzz/seeds/kernel.cu"),
      "#include <a/b.h>\r\n#define H \"c.h\"\n#include H\n#if 0\n#else\n#endif\n",
      "#if defined(__CUDACC_RTC__) && __has_include(\"d.h\") \\\n\n#endif /* caf\xe9 */\n",
      "__global__ void k() { k<<<1, 1'0>>>(R\"x(\")x\", '\\''); }\nint main() { k<< <1, 1>> >(); }",
      "\xff\xfei\0n\0t\0\n\0"s,
      "\0\0\xfe\xff\0\0\0x"s};
}

const target registered{{"entry", read_entry, entry_seeds},
                        {"entry_file", read_entry_file, entry_file_seeds},
                        {"program", read_program, program_seeds},
                        {"source_text", read_source_text, text_seeds}};

} // namespace

} // namespace gpubridge::fuzz
