#include <gpubridge/source.hpp>

#include <sstream>

#include <fmt/ranges.h>
#include <nvrtc.h>

#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

template <>
struct doctest::StringMaker<std::vector<std::string>> {
  static String convert(const std::vector<std::string>& texts) {
    return fmt::format("{}", texts).c_str();
  }
};

namespace gpubridge {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::check_error;
using test::must;
using strings = std::vector<std::string>;

constexpr const char* empty_kernel = "__global__ void k() {}\n";

template <class Char>
std::string units_of(std::basic_string_view<Char> text, bool big_endian) {
  std::string content;
  for (const Char unit : text) {
    for (std::size_t index = 0; index < sizeof(Char); ++index) {
      content += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Char) - 1 - index : index)));
    }
  }
  return content;
}

result<source> read_content(std::string_view content, const fs::path& name = "k.cu") {
  const test::scratch_dir dir;
  return read_source(dir.write(name, content));
}

strings header_names(const source& code) {
  strings names;
  for (const auto& each : code.options.headers) {
    names.push_back(each.name);
  }
  return names;
}

/// The "file(line)" of each warning and error that NVRTC has for a source, when it is given nothing
/// else but the toolkit. Sources state what must hold in `static_assert`.
strings complaints_about(const source& code) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& each : code.options.headers) {
    names.push_back(each.name.c_str());
    texts.push_back(each.text.c_str());
  }
  std::vector flags{"-I" TOOLKIT_HEADERS, "-I" TOOLKIT_HEADERS "/cccl"};
  for (const auto& define : code.options.defines) {
    flags.insert(flags.end(), {"-D", define.c_str()});
  }
  nvrtcProgram program = nullptr;
  REQUIRE(nvrtcCreateProgram(&program, code.text.c_str(), code.name.c_str(),
                             static_cast<int>(names.size()), texts.data(),
                             names.data()) == NVRTC_SUCCESS);
  const auto status = nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  std::size_t log_bytes = 0;
  nvrtcGetProgramLogSize(program, &log_bytes);
  std::string log(log_bytes, '\0');
  nvrtcGetProgramLog(program, log.data());
  nvrtcDestroyProgram(&program);

  strings places;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (const auto end = line.find("): "); end != std::string::npos) {
      places.push_back(line.substr(0, end + 1));
    }
  }
  INFO(log);
  REQUIRE((status == NVRTC_SUCCESS || !places.empty()));
  return places;
}

TEST_CASE("a file reads the same however it was saved") {
  const std::string plain = "// é𝜋\nint a;\n\nint b;\n";
  strings forms{plain, "\xef\xbb\xbf" + plain, "// é𝜋\r\nint a;\r\n\r\nint b;\r\n",
                "// é𝜋\rint a;\r\rint b;", plain + '\0'};
  for (const bool big_endian : {false, true}) {
    const std::u16string_view marked = u"\ufeff// é𝜋\r\nint a;\r\n\r\nint b;";
    forms.push_back(units_of(marked, big_endian));
    forms.push_back(units_of<char32_t>(U"\ufeff// é𝜋\nint a;\n\nint b;\n", big_endian));
  }
  for (const auto& form : forms) {
    CAPTURE(form);
    CHECK(must(read_content(form, "my kernels/ké 1.cu")) == source{plain, "ké 1.cu"});
  }
}

TEST_CASE("without a byte order mark, bytes stay as they are") {
  const std::string text = "// \xe9\xff é\nchar s[] = \"\x82\xa0\";\n";
  CHECK(must(read_content(text)).text == text);
  check_error(read_content(units_of<char16_t>(u"int a;", false)), errc::invalid_argument,
              "If it is UTF-16, save it as UTF-8");
}

TEST_CASE("each file of a program has its own headers") {
  const test::scratch_dir dir;
  dir.write("a/own.h", "first");
  dir.write("b/own.h", "second");
  const std::vector files{dir.write("a/k.cu", "#include \"own.h\""),
                          dir.write("b/k.cu", "#include \"own.h\""), dir.write("c.ptx", "ptx")};
  const auto code = must(read_sources(files, {.headers = {{"given.h", ""}}}));
  CHECK(code.name == files[0]);
  CHECK(code.options.headers == std::vector<header>{{"given.h", ""}, {"./own.h", "first\n"}});
  REQUIRE(code.linked.size() == 2);
  CHECK(code.linked[0].headers == std::vector<header>{{"./own.h", "second\n"}});
  CHECK(code.linked[1] == source_file{"ptx\n", "c.ptx", language::ptx});
  check_error(read_sources({}), errc::empty_source);
  check_error(read_sources({files[0], dir.path() / "no.cu"}), errc::io, "no.cu");
}

TEST_CASE("what cannot be read is named, with the cause") {
  const test::scratch_dir dir;
  check_error(read_source(dir.path() / "no.cu"), errc::io, "no.cu: No such file");
  check_error(read_source(dir.path()), errc::io, dir.path().string() + ": Is a directory");
  check_error(read_content(""), errc::empty_source, "k.cu is empty");
  check_error(read_content("\xef\xbb\xbf \r\n"), errc::empty_source);
  check_error(read_content("\x93NUMPY\1\0v\0{'descr': '<f4', 'shape': (3,)}"s),
              errc::invalid_argument, "k.cu is not source text");
  check_error(read_content("\xff\xfei\0n\0t"s), errc::invalid_argument, "UTF-16LE");
  dir.write("bad.h", "some text, \0 and more"s);
  check_error(read_source(dir.write("k.cu", "#include \"bad.h\"")), errc::invalid_argument,
              "bad.h");
}

TEST_CASE("the language follows from content and extension") {
  CHECK(must(read_content(empty_kernel, "k.txt")).written_in == language::cuda);
  CHECK(must(read_content("__kernel void k() {}", "K.CL")).written_in == language::opencl);
  CHECK(must(read_content("// cut off", "k.ptx")).written_in == language::ptx);
  CHECK(must(read_content("//\r\n/**/\r\n.version 8.0")).written_in == language::ptx);
  for (const auto& content : {"\177ELF\r\n\xe9\0"s, "\x50\xed\x55\xba\r\0"s}) {
    CHECK(must(read_content(content, "k.ptx")) == source{content, "k.ptx", language::binary});
  }
}

TEST_CASE("one spelling may mean many files, and one file have many spellings") {
  const test::scratch_dir dir;
  dir.write("src/a/first.h", "#include \"value.h\"\n#include \"../../common/once.h\"");
  dir.write("src/a/value.h", "constexpr int a = 1;");
  dir.write("src/b c/second.h", "#include \"value.h\"\r\n#include <once.h>");
  dir.write("src/b c/value.h",
            units_of<char16_t>(u"\ufeffconstexpr int b = 2;\r\n#warning b", false));
  dir.write("src/value.h", "constexpr int beside = 3;");
  dir.write("common/value.h", "constexpr int searched = 4;");
  dir.write("later/value.h", "#error the first folder wins");
  dir.write("common/once.h", "#pragma once\nstruct once {};\n#include \"../src/a/cycle.h\"");
  dir.write("src/a/cycle.h", "#pragma once\n#include \"once.h\"\n#warning cycle");
  fs::create_symlink("../common/once.h", dir.path() / "src/link.h");
  const auto file = dir.write("src/k.cu", R"(#include "a/first.h"
    # /* */ include \
      "b c\second.h" // as on Windows
    #include "./value.h"
    #include<value.h>
    #include "link.h"
    #warning main
    static_assert(a == 1 && b == 2 && beside == 3 && searched == 4);
    __global__ void k() {})");
  const auto code = must(
      read_source(file, {}, {dir.path() / "absent", dir.path() / "common", dir.path() / "later"}));
  CHECK(code.options.headers.size() == 8);
  CHECK(complaints_about(code) == strings{"../src/a/cycle.h(3)", "b c/value.h(2)", "k.cu(7)"});
}

TEST_CASE("the main file's folder is the last resort of a quoted include") {
  const test::scratch_dir dir;
  dir.write("sub/a.h", "#include \"top.h\"");
  dir.write("top.h", "");
  CHECK(header_names(must(read_source(dir.write("k.cu", "#include \"sub/a.h\"")))) ==
        strings{"sub/a.h", "./top.h"});
}

TEST_CASE("a local header does not hide the toolkit's header of that name") {
  const test::scratch_dir dir;
  dir.write("library_types.h", "#include <library_types.h>\nconstexpr int type = CUDA_R_32F;");
  // Cooperative groups include files of these names from their own folder.
  dir.write("helpers.h", "constexpr int helper = 1;");
  dir.write("lib/info.h", "constexpr int info = 2;");
  const auto file = dir.write("k.cu", R"(#include "library_types.h"
    #include "helpers.h"
    #include <info.h>
    #include <cooperative_groups.h>
    static_assert(type == CUDA_R_32F && helper == 1 && info == 2);
    __global__ void k() { cooperative_groups::this_thread_block().sync(); })");
  CHECK(complaints_about(must(read_source(file, {}, {dir.path() / "lib"}))).empty());
}

TEST_CASE("headers are found through macros and __has_include, and given ones come first") {
  const test::scratch_dir dir;
  dir.write("sub/names.h", "#define INNER \"inner.h\"\n#define ALIAS INNER\n#include \"use.h\"");
  dir.write("sub/use.h",
            "#include ALIAS\n#if __has_include(\"optional.h\")\n#define FOUND 1\n#endif");
  dir.write("sub/inner.h", "constexpr int inner = 1;");
  dir.write("sub/optional.h", "");
  dir.write("chosen.h", "constexpr int chosen = 2;");
  dir.write("given.h", "#error the caller's text wins");
  const auto file = dir.write("k.cu", R"(#include "sub/names.h"
    #include CONFIG
    #include <given.h>
    static_assert(FOUND && inner == 1 && chosen == 2 && given == 3);
    __global__ void k() {})");
  const compile_options options{.defines = {"CONFIG=\"chosen.h\""},
                                .headers = {{"given.h", "constexpr int given = 3;\n"}}};
  CHECK(complaints_about(must(read_source(file, options))).empty());
}

TEST_CASE("only what may be included is gathered") {
  const test::scratch_dir dir;
  for (const char* name :
       {"no.h", "1.h", "2.h", "3.h", "folder.h/inside", "toolkit/cuda_runtime.h"}) {
    dir.write(name, "");
  }
  const std::string text = R"cu(// #include "no.h" \
#include "no.h"
/*
#include "no.h"
*/
const char* raw = R"x()"
#include "no.h"
)x";
const char* opener = "\"/*";
#include "1.h"
char quote = '"'; int big = 1'000; /*
#include "no.h" */
#if 0 // off
don't
#  ifdef NESTED
#  else
#    include "no.h"
#  endif
#include "no.h"
#else
#include "2.h"
#endif
#if 0 || ON
#include "3.h"
#include "absent.h"
#include "folder.h"
#include <cuda_runtime.h>
#include <no.h>
#include
#endif
)cu";
  const auto code = must(read_source(dir.write("k.cu", text), {}, {dir.path() / "toolkit"}));
  CHECK(header_names(code) == strings{"./1.h", "./2.h", "./3.h"});
  auto as_written = code.text;
  for (const auto& name : header_names(code)) {
    as_written.erase(as_written.find(name), 2);
  }
  CHECK(as_written == text);

  for (std::size_t length = 1; length < text.size(); length += 3) {
    CHECK(must(read_source(dir.write("cut.cu", text.substr(0, length)))).options.headers.size() <=
          3);
  }
}

TEST_CASE("a missing header is the compiler's error, at the user's line") {
  const test::scratch_dir dir;
  dir.write("sub/a.h", "\n#include \"absent.h\"");
  const auto code = must(read_source(dir.write("k.cu", "#include \"sub/a.h\"")));
  CHECK(complaints_about(code) == strings{"sub/a.h(2)"});
}

TEST_CASE("a source does not depend on where its checkout lies") {
  const test::scratch_dir dir;
  const auto library = dir.write("library/lib/x.h", "#include \"y.h\"").parent_path().parent_path();
  dir.write("library/lib/y.h", "");
  const auto read_checkout = [&](const fs::path& root) {
    dir.write(root / "up.h", "");
    const auto file = dir.write(root / "src/k.cu", "#include \"../up.h\"\n#include <lib/x.h>");
    return must(read_source(file, {}, {library}));
  };
  const auto first = read_checkout("one");
  CHECK(header_names(first) == strings{"../up.h", "lib/x.h", "lib/y.h"});
  CHECK(first == read_checkout("some/other place"));
  CHECK(first == must(read_source(fs::relative(dir.path() / "one/src/k.cu"), {}, {library})));
}

} // namespace
} // namespace gpubridge
