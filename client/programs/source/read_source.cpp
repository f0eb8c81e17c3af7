#include <gpubridge/source.hpp>

#include <algorithm>
#include <cctype>

#include "client/programs/source/gather.hpp"
#include "client/programs/source/nvcc.hpp"
#include "client/programs/source/original.hpp"
#include "client/programs/source/saved_code.hpp"
#include "client/programs/source/text_encoding.hpp"
#include "client/programs/source/tokens.hpp"
#include "os/files.hpp"

namespace gpubridge {

namespace {

namespace fs = std::filesystem;

bool is_binary(std::string_view content) {
  constexpr std::string_view elf_magic = "\177ELF";
  constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";
  return content.starts_with(elf_magic) || content.starts_with(fatbin_magic);
}

bool starts_like_ptx(std::string_view text) {
  client::token_stream tokens(text);
  while (tokens.peek() == "\n") {
    tokens.next();
  }
  return tokens.next() == "." && tokens.next() == "version";
}

language language_of(const fs::path& file, std::string_view text) {
  auto extension = file.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  if (extension == ".ptx" || starts_like_ptx(text)) {
    return language::ptx;
  }
  return extension == ".cl" ? language::opencl : language::cuda;
}

result<void> check_has_compiler(const client::gathered_source& file) {
  if (!file.host || !file.host->certain || client::find_nvcc()) {
    return {};
  }
  return fail(errc::compile_failed, file.code.name + "(" + std::to_string(file.host->line) +
                                        "): " + file.host->what + " is host code. " +
                                        std::string(client::no_nvcc_advice));
}

result<client::gathered_source> read_file(const fs::path& file, compile_options options,
                                          const std::vector<fs::path>& include_dirs) {
  const auto as_it_is = [](source code) { return client::gathered_source{std::move(code), {}}; };
  auto content = os::read_file(file, client::max_source_bytes);
  if (!content) {
    return fail(content.error());
  }
  if (client::is_saved_code(*content)) {
    auto saved = client::load_saved_code(*content, file.string());
    if (saved && options != compile_options{}) {
      saved->options = std::move(options);
    }
    return std::move(saved).map(as_it_is);
  }
  if (is_binary(*content)) {
    return as_it_is({std::move(*content), file.filename(), language::binary, std::move(options)});
  }
  auto text = client::decode_text(*content, file.string());
  if (!text) {
    return fail(text.error());
  }
  if (text->find_first_not_of(" \t\n") == std::string::npos) {
    return fail(errc::empty_source, file.string() + " is empty");
  }
  const auto written_in = language_of(file, *text);
  source code{std::move(*text), file.filename(), written_in, std::move(options)};
  if (written_in == language::ptx) {
    return as_it_is(std::move(code));
  }
  auto gathered = client::gather_headers(std::move(code), file, include_dirs);
  if (gathered && written_in != language::cuda) {
    gathered->host.reset();
  }
  return gathered.and_then(check_has_compiler).map([&] { return std::move(*gathered); });
}

/// Headers that the options gave stay there, for every file.
source_file as_linked(source code, const compile_options& given) {
  auto& own = code.options.headers;
  std::erase_if(own,
                [&](const header& each) { return std::ranges::count(given.headers, each) != 0; });
  return {std::move(code.text), std::move(code.name), code.written_in, std::move(own)};
}

} // namespace

result<source> read_source(const fs::path& file, compile_options options,
                           const std::vector<fs::path>& include_dirs) {
  auto read = read_file(file, std::move(options), include_dirs);
  const auto nvcc = read && read->host ? client::find_nvcc() : std::nullopt;
  if (!nvcc) {
    return std::move(read).map([](client::gathered_source found) { return std::move(found.code); });
  }
  auto& code = read->code;
  auto made = client::compile_with_nvcc({code, {}, {}}, {.program = *nvcc, .is_trusted = true});
  if (made) {
    return client::made_from(std::move(code), std::move(*made));
  }
  // It may be meant for a later GPU than those that were tried.
  if (made.error().cause.code == errc::compile_failed &&
      messages::mentions(code, "__CUDA_ARCH__")) {
    return std::move(code);
  }
  return fail(std::move(made.error().cause));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it takes what read_source does
result<source> read_sources(const std::vector<fs::path>& files, compile_options options,
                            const std::vector<fs::path>& include_dirs) {
  std::optional<source> program;
  for (const auto& file : files) {
    auto read = read_file(file, options, include_dirs);
    if (!read) {
      return fail(std::move(read.error()));
    }
    if (std::ranges::count(files, file.filename(), &fs::path::filename) > 1) {
      read->code.name = file;
    }
    if (program) {
      program->linked.push_back(as_linked(std::move(read->code), options));
    } else {
      program = std::move(read->code);
    }
  }
  if (!program) {
    return fail(errc::empty_source, "a program needs at least one file");
  }
  return std::move(*program);
}

} // namespace gpubridge
