#include "os/files.hpp"

#include <csignal>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "os/child_process.hpp"
#include "tests/os/faults.hpp"
#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::os {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::check_error;
using test::must;
using test::names_in;
using names = std::set<std::string>;

constexpr test::system_fault no_tmpfile{SYS_openat, EOPNOTSUPP, O_TMPFILE};

std::string content_of(const fs::path& file) {
  return must(read_file(file, 1U << 20U));
}

result<void> write_text(const fs::path& file, std::string_view text) {
  return write_file(file, std::as_bytes(std::span(text)));
}

fs::path path_of(const unique_fd& fd) {
  return "/dev/fd/" + std::to_string(fd.get());
}

TEST_CASE("read_file reads up to its limit and no further") {
  const test::scratch_dir dir;
  const auto text = std::string(200'000, 'x') + '\0' + "end";
  const auto file = dir.write("a file", text);
  CHECK(must(read_file(file, text.size())) == text);
  CHECK(must(read_file(dir.write("empty", ""), 0)).empty());
  check_error(read_file(file, text.size() - 1), errc::limit_exceeded, "a file is larger");
  check_error(read_file("/dev/zero", 1000), errc::limit_exceeded, "1000 bytes");
}

TEST_CASE("read_file names the path and the cause") {
  const test::scratch_dir dir;
  check_error(read_file(dir.path() / "absent", 10), errc::io, "absent: No such file");
  check_error(read_file(dir.path(), 10), errc::io, dir.path().string() + ": Is a directory");
}

TEST_CASE("read_file reads a pipe and never hangs on one") {
  const test::scratch_dir dir;
  const auto fifo = dir.path() / "fifo";
  REQUIRE(::mkfifo(fifo.c_str(), S_IRWXU) == 0);
  check_error(read_file(fifo, 10, 10ms), errc::timed_out, "fifo: the pipe has no writer");

  auto pipe = must(make_pipe());
  check_error(read_file(path_of(pipe.read), 10, 10ms), errc::timed_out, "nothing came for 10 ms");
  REQUIRE(::write(pipe.write.get(), "piped", 5) == 5);
  pipe.write.reset();
  CHECK(content_of(path_of(pipe.read)) == "piped");
}

void check_all_or_nothing(std::size_t visible_drafts) {
  const test::scratch_dir dir;
  const auto target = dir.path() / "out";
  for (const std::string text : {"first", "second"}) {
    const auto before = names_in(dir.path());
    auto file = must(atomic_file::create(target));
    must(file.append(text));
    CHECK(names_in(dir.path()).size() == before.size() + visible_drafts);
    auto moved = std::move(file);
    must(moved.commit());
    CHECK(content_of(target) == text);
  }
  {
    auto abandoned = must(atomic_file::create(target));
    must(abandoned.append("third"));
    CHECK(content_of(target) == "second");
    abandoned = must(atomic_file::create(dir.path() / "other"));
  }
  CHECK(content_of(target) == "second");
  CHECK(names_in(dir.path()) == names{"out"});
}

bool has_tmpfile() {
  return !!unique_fd(::open(fs::temp_directory_path().c_str(), O_TMPFILE | O_RDWR, S_IRWXU));
}

TEST_CASE("an atomic file appears at commit or never, with and without O_TMPFILE") {
  check_all_or_nothing(has_tmpfile() ? 0 : 1);
  test::with_fault(no_tmpfile, [] { check_all_or_nothing(1); });
}

TEST_CASE("a killed writer leaves nothing" * doctest::skip(!has_tmpfile())) {
  const test::scratch_dir dir;
  const pid_t writer = ::fork();
  REQUIRE(writer >= 0);
  if (writer == 0) {
    if (auto file = atomic_file::create(dir.path() / "out"); file && file->append("half")) {
      ::raise(SIGKILL);
    }
    ::_exit(1);
  }
  int status = 0;
  REQUIRE(::waitpid(writer, &status, 0) == writer);
  CHECK(WIFSIGNALED(status));
  CHECK(names_in(dir.path()).empty());
}

TEST_CASE("appends follow each other, until the commit") {
  const test::scratch_dir dir;
  auto file = must(atomic_file::create(dir.path() / "out"));
  must(file.append("ab"));
  must(file.append(std::as_bytes(std::span("\0cd", 3))));
  must(file.append("e"));
  must(file.commit());
  CHECK(content_of(dir.path() / "out") == std::string("ab\0cde", 6));
  check_error(file.append("f"), errc::invalid_argument, "already committed");
}

TEST_CASE("a failed write or sync keeps the old file") {
  const test::scratch_dir dir;
  const auto target = dir.write("out", "old");
  auto file = must(atomic_file::create(target));
  test::with_fault({SYS_pwrite64, ENOSPC},
                   [&] { check_error(file.append("new"), errc::io, "out: No space left"); });
  check_error(file.commit(), errc::io, "No space left");
  test::with_fault({SYS_fdatasync, EIO}, [&] {
    test::with_fault(no_tmpfile,
                     [&] { check_error(write_text(target, "new"), errc::io, "Input/output"); });
  });
  CHECK(content_of(target) == "old");
  CHECK(names_in(dir.path()) == names{"out"});
}

TEST_CASE("an impossible target fails before any work is done") {
  const test::scratch_dir dir;
  REQUIRE(::mkfifo((dir.path() / "unread").c_str(), S_IRWXU) == 0);
  fs::create_symlink("loop", dir.path() / "loop");
  check_error(atomic_file::create(dir.path()), errc::io, "Is a directory");
  check_error(atomic_file::create(dir.path() / "no/out"), errc::io, "no/out: No such file");
  check_error(atomic_file::create(dir.path() / "loop"), errc::io, "symbolic links");
  check_error(atomic_file::create(dir.path() / "unread"), errc::io, "unread");
  check_error(atomic_file::create(""), errc::io, "cannot write");
}

TEST_CASE("links and permissions survive a replacement") {
  const test::scratch_dir dir;
  const auto link = dir.path() / "link";
  const auto real = dir.path() / "real";
  fs::create_symlink("real", link);
  must(write_text(link, "through a dangling link"));
  fs::permissions(real, fs::perms::owner_all);
  must(write_text(link, "again"));
  CHECK(fs::is_symlink(link));
  CHECK(content_of(real) == "again");
  CHECK(fs::status(real).permissions() == fs::perms::owner_all);
}

TEST_CASE("a stream gets the data at commit and is not replaced") {
  const test::scratch_dir dir;
  const auto fifo = dir.path() / "fifo";
  REQUIRE(::mkfifo(fifo.c_str(), S_IRWXU) == 0);
  const unique_fd reader(::open(fifo.c_str(), O_RDONLY | O_NONBLOCK));
  must(must(atomic_file::create(fifo)).append("abandoned"));
  must(write_text(fifo, "kept"));
  CHECK(must(read_to_end(reader.get(), "fifo", 100, 60s)) == "kept");
  REQUIRE(fs::is_fifo(fifo));
  must(write_text("/dev/null", "gone"));
  CHECK(fs::is_character_file("/dev/null"));
}

TEST_CASE("a descriptor that is redirected to a file is written through, as >> expects") {
  const test::scratch_dir dir;
  const auto log = dir.write("log", "one ");
  const unique_fd appending(::open(log.c_str(), O_WRONLY | O_APPEND));
  fs::create_symlink(path_of(appending), dir.path() / "stdout");
  must(write_text(dir.path() / "stdout", "two"));
  CHECK(content_of(log) == "one two");
}

} // namespace
} // namespace gpubridge::os
