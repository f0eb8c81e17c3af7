#include "node/process/command_line.hpp"

#include "node/process/resource_settings.hpp"
#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::node {
namespace {

using namespace std::chrono_literals;
using test::check_error;
using test::must;
using words = std::vector<std::string>;

struct run_command {
  run_command() {
    line.positional("FILE", file, "The source").required();
    line.positional("ARG", arguments, "The arguments");
    line.option("--entry NAME", entry, "The kernel");
    line.option("-D,--define N=V", defines, "A macro");
    line.option("--threads N", threads, "Threads");
    line.option("--json", json, "JSON output");
    timeout_setting = &line.setting("--timeout DURATION", timeout, "The deadline");
    line.setting("--insecure", insecure, "No TLS");
    add_resource_settings(line, resources);
  }

  result<command_line::request> parse(const words& given) { return line.parse(given); }

  std::string config(std::string_view text) const { return folder.write("config.json", text); }

  void check_misuse(const words& given, std::string_view text) {
    check_error(parse(given), errc::invalid_argument, text);
  }

  test::scratch_dir folder;
  std::filesystem::path file;
  words arguments;
  std::string entry = "main";
  words defines;
  std::optional<std::uint16_t> threads;
  bool json = false;
  bool insecure = false;
  std::chrono::milliseconds timeout = 10s;
  embedded_options resources;
  command_line line{"tool run", "Runs a kernel."};
  const command_line::parameter* timeout_setting;
};

TEST_CASE_FIXTURE(run_command, "what is not given keeps its default") {
  CHECK(must(parse({"a.cu"})) == command_line::request::run);
  CHECK(file == "a.cu");
  CHECK(arguments.empty());
  CHECK(entry == "main");
  CHECK_FALSE(threads.has_value());
  CHECK_FALSE(json);
  CHECK(timeout == 10s);
  CHECK(timeout_setting->source.empty());
}

TEST_CASE_FIXTURE(run_command, "options and positionals mix in any order") {
  must(parse({"-DA=1", "a.cu", "-D", "B=2", "i32:5", "--json", "f32:1", "--entry=k", "--threads",
              "8", "--define", "C"}));
  CHECK(file == "a.cu");
  CHECK(arguments == words{"i32:5", "f32:1"});
  CHECK(defines == words{"A=1", "B=2", "C"});
  CHECK(entry == "k");
  CHECK(threads == 8);
  CHECK(json);
}

TEST_CASE_FIXTURE(run_command, "values arrive as they were typed") {
  must(parse({"my file.cu", "--entry", "-x * [a,b]", "-D", "[1,2]", "[3,4]", "", "--", "--json"}));
  CHECK(file == "my file.cu");
  CHECK(entry == "-x * [a,b]");
  CHECK(defines == words{"[1,2]"});
  CHECK(arguments == words{"[3,4]", "", "--json"});
  CHECK_FALSE(json);
}

TEST_CASE("misuse on the command line names the parameter") {
  run_command().check_misuse({}, "FILE is required");
  run_command().check_misuse({"a.cu", "--nope"}, "unknown option '--nope'");
  run_command().check_misuse({"a.cu", "--entry"}, "--entry");
  run_command().check_misuse({"a.cu", "--entry=a", "--entry=b"}, "--entry takes one value");
  run_command().check_misuse({"a.cu", "--threads", "65536"}, "--threads: '65536' is not valid");
  run_command().check_misuse({"a.cu", "--threads", "-1"}, "from 0 to 65535");
  run_command().check_misuse({"a.cu", "--devices", "cpu,"}, "--devices: 'cpu,'");
  run_command().check_misuse({"a.cu", "--pending-requests", "0"}, "from 1 to");
  run_command().check_misuse({"a.cu", "--source-bytes", "0"}, "at least 1");

  command_line bare("tool", "Takes nothing.");
  check_error(bare.parse(words{"x"}), errc::invalid_argument, "unexpected argument 'x'");
  check_error(bare.parse(words{"--config", "a"}), errc::invalid_argument, "option '--config'");
}

TEST_CASE_FIXTURE(run_command, "a flag beats the environment, which beats the file") {
  words given{"a.cu", "--config", config(R"({"timeout": "3s", "compilers": 7})")};
  SUBCASE("file") {
    const test::scoped_variable empty("GPUBRIDGE_TIMEOUT", "");
    must(parse(given));
    CHECK(timeout == 3s);
    CHECK(timeout_setting->source == "\"timeout\" in " + given.back());
  }
  SUBCASE("environment") {
    const test::scoped_variable variable("GPUBRIDGE_TIMEOUT", "2s");
    must(parse(given));
    CHECK(timeout == 2s);
    CHECK(timeout_setting->source == "GPUBRIDGE_TIMEOUT");
  }
  SUBCASE("flag") {
    const test::scoped_variable variable("GPUBRIDGE_TIMEOUT", "2s");
    given.emplace_back("--timeout=1s");
    must(parse(given));
    CHECK(timeout == 1s);
    CHECK(timeout_setting->source == "--timeout");
  }
  CHECK(resources.compilers == 7);
}

TEST_CASE_FIXTURE(run_command, "a list or a flag from a higher source replaces the lower one's") {
  const test::scoped_variable devices("GPUBRIDGE_DEVICES", "cuda:1,cuda:2");
  must(parse({"a.cu", "--insecure=false", "--config",
              config(R"({"devices": ["cpu"], "insecure": true})")}));
  CHECK(resources.devices == words{"cuda:1", "cuda:2"});
  CHECK_FALSE(insecure);
}

TEST_CASE_FIXTURE(run_command, "the file takes lists and booleans") {
  must(parse({"a.cu", "--config", config(R"({"devices": ["cpu", "cuda:0"], "insecure": true})")}));
  CHECK(resources.devices == words{"cpu", "cuda:0"});
  CHECK(insecure);
}

TEST_CASE("the file is read as editors save it") {
  const test::scoped_variable unset("GPUBRIDGE_CACHE_DIR", "");
  const std::string text =
      "// Settings\r\n{ /* caf\xe9 */ \"cache_dir\": \"a//b\" // Here\r\n}\r\n";
  std::string wide = "\xff\xfe";
  for (const char c : text) {
    wide += {c, '\0'};
  }
  for (const auto& saved : {text, "\xef\xbb\xbf" + text, wide}) {
    run_command command;
    must(command.parse({"a.cu", "--config", command.config(saved)}));
    CHECK(command.resources.cache_dir == "a//b");
  }
}

TEST_CASE("an unknown flag suggests the nearest one") {
  for (const auto& [typed, meant] : {std::pair{"--timout", "--timeout"},
                                     {"--cache_dir=a", "--cache-dir"},
                                     {"--device", "--devices"},
                                     {"--jsno", "--json"},
                                     {"--conf", "--config"}}) {
    run_command().check_misuse({"a.cu", typed}, std::string("; did you mean '") + meant + "'?");
  }
  CHECK(run_command().parse({"a.cu", "--colour"}).error().message == "unknown option '--colour'");
}

TEST_CASE_FIXTURE(run_command, "a plain option ignores the environment") {
  const test::scoped_variable variable("GPUBRIDGE_ENTRY", "other");
  must(parse({"a.cu"}));
  CHECK(entry == "main");
}

TEST_CASE_FIXTURE(run_command, "a bad variable is named") {
  const test::scoped_variable variable("GPUBRIDGE_INSECURE", "maybe");
  check_misuse({"a.cu"}, "GPUBRIDGE_INSECURE: 'maybe' is not valid");
}

TEST_CASE("a bad file is named, with the key") {
  const auto check = [](std::string_view text, const std::string& before, const char* after) {
    run_command command;
    const auto file = command.config(text);
    command.check_misuse({"a.cu", "--config", file}, before + file + after);
  };
  check(R"({"timeuot": "1s"})", "unknown key \"timeuot\" in ", "; did you mean 'timeout'?");
  check(R"({"cacheDir": "a"})", "unknown key \"cacheDir\" in ", "; did you mean 'cache_dir'?");
  check(R"({"colour": "red"})", "unknown key \"colour\" in ", "; the keys are timeout, insecure");
  check(R"({"timeout": "1s", "timeout": "2s"})", "\"timeout\" in ", " stands twice");
  check("{} /* open", "", " is not valid JSON");
  check(R"({"entry": "k"})", "unknown key \"entry\" in ", "");
  check(R"({"timeout": 5})", "\"timeout\" in ", ": '5' is not valid: expected a duration");
  check(R"({"timeout": ["1s", "2s"]})", "\"timeout\" in ", " takes one value");
  check(R"({"timeout": null})", "\"timeout\" in ", " must be a string");
  check(R"({"devices": {"a": "cpu"}})", "\"devices\" in ", " must be a string");
  check(R"({"devices": )" + std::string(100'000, '[') + std::string(100'000, ']') + "}",
        "\"devices\" in ", " must be a string");
  check(R"({"timeout": )", "", " is not valid JSON: parse error at line 1");
  check("[]", "", " must hold one JSON object");
  check(std::string((1 << 20) + 1, ' '), "", " is larger than the limit of 1048576 bytes");

  const test::scratch_dir folder;
  run_command().check_misuse({"a.cu", "--config", folder.path() / "none"}, "No such file");
  run_command().check_misuse({"a.cu", "--config", folder.path()}, "Is a directory");
}

TEST_CASE_FIXTURE(run_command, "every resource and limit has a setting") {
  must(parse({"a.cu",
              "--devices=cpu,cuda:0",
              "--devices=cuda:1",
              "--cache-dir=/c",
              "--compilers=1",
              "--source-bytes=2",
              "--compile-time=3ms",
              "--compile-memory-bytes=4",
              "--message-bytes=5MiB",
              "--pending-requests=6",
              "--memory-cache-bytes=7",
              "--disk-cache-bytes=0",
              "--loaded-code-bytes=9",
              "--client-memory-bytes=10",
              "--waiting-calls=11",
              "--json-depth=12",
              "--cancel-time=13s",
              "--gpu-stack-bytes=14",
              "--gpu-heap-bytes=15",
              "--gpu-printf-bytes=16"}));
  CHECK(resources.devices == words{"cpu", "cuda:0", "cuda:1"});
  CHECK(resources.cache_dir == "/c");
  CHECK(resources.compilers == 1);
  const auto [source, time, memory, message, pending, cached, disk, loaded, quota, waiting, depth,
              cancel, stack, heap, printed] = resources.limits;
  CHECK(source == 2);
  CHECK(time == 3ms);
  CHECK(memory == 4);
  CHECK(message == 5 << 20);
  CHECK(pending == 6);
  CHECK(cached == 7);
  CHECK(disk == 0);
  CHECK(loaded == 9);
  CHECK(quota == 10);
  CHECK(waiting == 11);
  CHECK(depth == 12);
  CHECK(cancel == 13s);
  CHECK(stack == 14);
  CHECK(heap == 15);
  CHECK(printed == 16);
}

TEST_CASE_FIXTURE(run_command, "help needs no other argument, and shows the defaults") {
  CHECK(must(parse({"--help"})) == command_line::request::help);
  const auto help = line.help();
  for (const char* text : {"Usage: tool run [OPTIONS] FILE [ARG...]", "-D,--define N=V",
                           "(default: 10s)", "(default: 16MiB)", "Limits of a node:", "--config"}) {
    CAPTURE(help);
    CHECK_MESSAGE(help.find(text) != std::string::npos, std::string(text));
  }
}

TEST_CASE("durations") {
  CHECK(must(parse_duration("500ms")) == 500ms);
  CHECK(must(parse_duration("1.5s")) == 1500ms);
  CHECK(must(parse_duration("5m")) == 5min);
  CHECK(must(parse_duration("2h")) == 2h);
  for (const char* text : {"", "10", "s", "0s", "-1s", "1e3s", "nans", "infs", "9000h", "1 s"}) {
    CHECK_MESSAGE(!parse_duration(text), std::string(text));
  }
}

TEST_CASE("byte sizes") {
  CHECK(must(parse_byte_size("0")) == 0);
  CHECK(must(parse_byte_size("4097B")) == 4097);
  CHECK(must(parse_byte_size("64MiB")) == 64 << 20);
  CHECK(must(parse_byte_size("1.5KiB")) == 1536);
  CHECK(must(parse_byte_size("5GB")) == 5'000'000'000);
  for (const char* text : {"", "MiB", "64M", "-1", "nan", "99999999TiB", "0x10"}) {
    CHECK_MESSAGE(!parse_byte_size(text), std::string(text));
  }
}

} // namespace
} // namespace gpubridge::node
