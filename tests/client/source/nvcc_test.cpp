#include "client/programs/source/nvcc.hpp"

#include "client/programs/source/original.hpp"
#include "client/programs/source/second_attempt.hpp"
#include "os/file_cache.hpp"
#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::client {
namespace {

namespace fs = std::filesystem;
using test::check_error;
using test::must;

constexpr const char* with_main = "__global__ void k() {}\nint main() {}\n";

bool holds(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

/// A toolkit whose nvcc is a shell script that counts its runs, with a cache of its own.
struct scripted_toolkit {
  test::scratch_dir dir;
  test::scoped_variable root{"GPUBRIDGE_CUDA_ROOT", dir.path()};
  test::scoped_variable cache{"GPUBRIDGE_CACHE_DIR", dir.path() / "cache"};

  fs::path install(const std::string& body) const {
    auto nvcc =
        dir.write("bin/nvcc", "#!/bin/sh\ncd \"$GPUBRIDGE_CUDA_ROOT\"; echo >>runs\n" + body);
    fs::permissions(nvcc, fs::perms::owner_all);
    return nvcc;
  }

  /// The "PTX" is the command line.
  void install_working() const {
    install(R"(all="$*"; while [ "$1" != -MF ]; do shift; done
               printf 'out.ptx : %s \\\n    %s/system\\ header.h\n' "$5" "$PWD" >"$2"
               echo "$all" >"$4")");
  }

  std::uintmax_t runs() const { return fs::file_size(dir.path() / "runs"); }

  result<source> read(std::string_view text, compile_options options = {}) const {
    return read_source(dir.write("k.cu", text), std::move(options));
  }
};

TEST_CASE_FIXTURE(scripted_toolkit, "without nvcc, host code is named as the cause") {
  check_error(read(with_main), errc::compile_failed, "k.cu(2): main() is host code");
  check_error(read("void f() { k << <1, 1 >> >(); }"), errc::compile_failed, "launch is host code");
  check_error(read("auto\nmain() -> int {}"), errc::compile_failed, "k.cu(2): main() is host code");
  check_error(read("__global__ void k() { {} }\n\nvoid f() { k<<<1, 1>>>(); }"),
              errc::compile_failed, "k.cu(3): a <<<...>>> launch is host code");
}

TEST_CASE_FIXTURE(scripted_toolkit, "what may be host code goes to nvcc only if there is one") {
  dir.write("launch.h", "void f() { k<<<1, 1>>>(); }");
  for (const auto expected : {language::cuda, language::ptx}) {
    for (const char* text : {"#ifdef DEMO\nint main() {}\n#endif", "#include <iostream>",
                             "void f(void* x) { cudaFree(x); }", "#define LAUNCH(k) k<<<1, 1>>>()",
                             "#include \"launch.h\""}) {
      CAPTURE(text);
      CHECK(must(read(text)).written_in == expected);
    }
    install_working();
  }
}

TEST_CASE_FIXTURE(scripted_toolkit, "device code never goes to nvcc") {
  install_working();
  for (const char* text :
       {"// int main() { k<<<1, 1>>>(); }", "const char* usage = \"int main() k<<<1, 1>>>\";",
        "#if 0\nint main() {}\n#endif", "#ifndef __CUDACC_RTC__\nint main() {}\n#endif",
        "__global__ void parent() { if (1) { } child<<<1, 1>>>(); }",
        "__device__ void f(void* x) { cudaFree(x); }", "s& operator<< <int>(s&, int);",
        "struct s { friend s operator<<<>(s, int); };", "__global__ void k() { int main(0); }"}) {
    CAPTURE(text);
    CHECK(must(read(text)).written_in == language::cuda);
  }
}

TEST_CASE_FIXTURE(scripted_toolkit,
                  "nvcc runs again only when something that it read has changed") {
  install_working();
  dir.write("a.h", "one");
  dir.write("system header.h", "one");
  const auto text = std::string("#include \"a.h\"\n") + with_main;
  std::uintmax_t expected_runs = 0;
  const auto check_runs_once = [&](const compile_options& options = {}) {
    const auto first = must(read(text, options));
    CHECK(must(read(text, options)) == first);
    CHECK(runs() == ++expected_runs);
  };
  check_runs_once();
  check_runs_once({.defines = {"A"}});
  check_runs_once({.fast_math = true});
  dir.write("a.h", "two");
  check_runs_once();
  dir.write("system header.h", "another");
  check_runs_once();
  dir.write("nvvm/bin/cicc", "a new release");
  check_runs_once();
  const test::scoped_variable flags("NVCC_APPEND_FLAGS", "-w");
  check_runs_once();
  must(os::file_cache(os::default_cache_dir(), {"code", 1}, 0).clear());
  check_runs_once();
}

TEST_CASE_FIXTURE(scripted_toolkit, "only known flags reach nvcc's command line") {
  install_working();
  const compile_options options{
      .debug_info = true,
      .fast_math = true,
      .defines = {"MARK=1"},
      .flags = {"--std=c++20", "-fmad=false", "--std=$(MARK)", "-ccbin=MARK", "MARK"}};
  const auto code = must(read(with_main, options));
  CHECK(holds(code.text, "--device-debug --use_fast_math --std=c++20 -fmad=false"));
  CHECK_FALSE(holds(code.text, "MARK"));
  CHECK(code.options == options);
  check_error(read(with_main, {.defines = {"A\n#error"}}), errc::invalid_argument, "one line");
}

TEST_CASE_FIXTURE(scripted_toolkit,
                  "nvcc compiles for the target, or for its oldest if that is too new") {
  install_working();
  const auto command_for = [](std::string architecture) {
    return second_attempt({{with_main}, {}, {std::move(architecture)}}, {}, {}).value().code.text;
  };
  CHECK(holds(command_for("sm_90a"), " -arch=compute_90a "));
  CHECK(holds(command_for("cpu"), " -arch=compute_80 "));
  CHECK_FALSE(holds(command_for("sm_90;MARK"), "MARK"));
  install(R"(case "$*" in *-arch=*) echo "nvcc fatal : Unsupported gpu architecture"; exit 1;; esac
             while [ "$1" != -MF ]; do shift; done; : >"$2"; echo oldest >"$4")");
  CHECK(holds(command_for("sm_120"), "oldest"));
}

TEST_CASE_FIXTURE(scripted_toolkit, "nvcc is advised only where there is none") {
  const messages::compile_failure by_nvrtc{
      {errc::compile_failed, "k.cu did not compile, because f at k.cu(1) is host code:\nk.cu(1)"},
      {{severity::error, "k.cu", 1, "f is undefined"}}};
  const auto message = [&] {
    return second_attempt({{"f();"}, {}, {"cpu"}}, by_nvrtc, {}).error().cause.message;
  };
  CHECK(holds(message(), "is host code. Only nvcc compiles that, and no nvcc was found"));
  install("echo 'gcc: No such file or directory'; exit 1");
  CHECK(holds(message(), "nvcc was tried too"));
  CHECK(holds(message(), "gcc: No such file"));
  CHECK_FALSE(holds(message(), "no nvcc"));
}

TEST_CASE_FIXTURE(scripted_toolkit, "PTX from nvcc stands for its file until it is changed") {
  install_working();
  auto code = must(read(with_main));
  CHECK(original_of(code) == source{with_main, "k.cu"});
  code.text.insert(0, "// patched\n");
  CHECK_FALSE(original_of(code));
}

TEST_CASE_FIXTURE(scripted_toolkit, "an nvcc that hangs or dies leaves nothing behind") {
  fs::create_directory(dir.path() / "tmp");
  const test::scoped_variable temporary("TMPDIR", dir.path() / "tmp");
  const auto hanging = install("exec sleep 600");
  const auto compile = [](const nvcc_terms& terms) {
    return compile_with_nvcc({{with_main}, {}, {}}, terms).map_error([](const auto& failure) {
      return failure.cause;
    });
  };
  check_error(compile({.program = hanging, .patience = std::chrono::milliseconds(50)}),
              errc::timed_out, "limit of 50 ms");
  std::stop_source stop;
  stop.request_stop();
  check_error(compile({.program = hanging, .stop = stop.get_token()}), errc::cancelled);
  install("touch \"$TMPDIR/litter\"; kill -KILL $$");
  check_error(read(with_main), errc::compiler_crashed, "signal 9");
  CHECK(fs::is_empty(dir.path() / "tmp"));
}

TEST_CASE_FIXTURE(scripted_toolkit, "nvcc is looked for on PATH and then under CUDA_HOME") {
  const auto at_home = install("");
  const auto on_path = dir.path() / "nvcc";
  const test::scoped_variable no_root("GPUBRIDGE_CUDA_ROOT", "");
  const test::scoped_variable path("PATH", "/absent:" + dir.path().string());
  const test::scoped_variable home("CUDA_HOME", dir.path());
  CHECK(find_nvcc() == at_home);
  fs::copy_file(at_home, on_path);
  CHECK(find_nvcc() == on_path);
}

TEST_SUITE("with the real nvcc" * doctest::skip(!find_nvcc())) {
  TEST_CASE("an ordinary program gives its kernels") {
    const test::scratch_dir dir;
    fs::create_directory(dir.path() / "t m p");
    const test::scoped_variable temporary("TMPDIR", dir.path() / "t m p");
    dir.write("value.h", "#pragma once\nconstexpr int above = 1;");
    dir.write("my src/value.h", "constexpr int beside = 2;");
    dir.write("my src/sub/value.h", "constexpr int below = 3; // \xe9\r\n");
    dir.write("my src/sub/all.h", "#include \"value.h\"\n#include \"../value.h\"\n"
                                  "#include \"../../value.h\"");
    dir.write("my src/time.h", "constexpr int local_time = 4;");
    dir.write("lib/config.h", "constexpr int configured = 5;");
    const auto file = dir.write("my src/it's $a.cu", R"cu(#include <cstdio>
      #include <ctime>
      #include "time.h"
      #define CONFIG <config.h>
      #include CONFIG
      static_assert(local_time == 4 && configured == 5 && sizeof(std::tm) > 0);
      #include "sub/all.h"
      #include "../value.h"
      static_assert(above + beside + below == N && sizeof(TEXT) == sizeof("`a`, $(b)"));
      template <class T> __global__ void fill(T* x) { *x = N; }
      extern "C" __global__ void plain(double*) {}
      int main() { fill<<<1, 1>>>((float*)nullptr); std::puts("done"); })cu");
    const auto code = must(read_source(
        file, {.line_info = true, .defines = {"N=6", "TEXT=\"`a`, $(b)\""}}, {dir.path() / "lib"}));
    CHECK(code.written_in == language::ptx);
    CHECK(holds(code.text, "\"it's $a.cu\""));
    CHECK_FALSE(holds(code.text, dir.path().string()));
    CHECK(holds(code.text, ".entry _Z4fillIfEvPT_("));
    CHECK(holds(code.text, "// gpubridge signature _Z5plainPd\n"));
  }

  TEST_CASE("nvcc leaves nothing in the working folder") {
    const test::scratch_dir dir;
    const test::scratch_dir working;
    const test::scoped_variable cache("GPUBRIDGE_CACHE_DIR", dir.path() / "cache");
    const auto before = fs::current_path();
    fs::current_path(working.path());
    const auto read = read_source(dir.write("k.cu", with_main));
    fs::current_path(before);
    CHECK(must(read).written_in == language::ptx);
    CHECK(fs::is_empty(working.path()));
  }

  TEST_CASE("errors show the user's file and line") {
    const test::scratch_dir dir;
    dir.write("sub/a.h", "\n\n__global__ void k() { typo = 1; }");
    check_error(read_source(dir.write("k.cu", "#include \"sub/a.h\"\nint main() {}")),
                errc::compile_failed, "\nsub/a.h(3): error: identifier \"typo\"");
  }

  TEST_CASE("code that needs a newer architecture gets it, and a system header's change is seen") {
    const test::scratch_dir dir;
    const test::scoped_variable system_headers("CPATH", dir.path() / "sys tem");
    const auto file = dir.write("k.cu", R"(#include <name.h>
      extern "C" __global__ void NAME(int* x) { *x = __reduce_add_sync(~0U, *x); }
      int main() {})");
    for (const std::string name : {"first", "second"}) {
      dir.write("sys tem/name.h", "#define NAME " + name + "\n");
      const auto ptx = must(read_source(file)).text;
      CHECK(holds(ptx, ".target sm_80"));
      CHECK(holds(ptx, ".entry " + name));
    }
  }

  TEST_CASE("a new system header that hides another is seen") {
    const test::scratch_dir dir;
    const test::scoped_variable system_headers("CPATH", (dir.path() / "first").string() + ":" +
                                                            (dir.path() / "second").string());
    const auto file = dir.write("k.cu", R"(#include <lib/name.h>
      extern "C" __global__ void NAME() {}
      int main() {})");
    for (const std::string name : {"second", "first"}) {
      dir.write(name + "/lib/name.h", "#define NAME " + name + "\n");
      CHECK(holds(must(read_source(file)).text, ".entry " + name));
    }
  }
}

} // namespace
} // namespace gpubridge::client
