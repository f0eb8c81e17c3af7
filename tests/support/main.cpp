#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "tests/support/sanitizer.hpp"
#include "tests/support/scratch.hpp"

namespace {

/// Gives each run of a test case an empty folder for what nodes save by default.
class fresh_state_home final : public doctest::IReporter {
public:
  explicit fresh_state_home(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData& /*test*/) override {
    variable_.emplace("XDG_STATE_HOME", folder_.emplace().path());
  }
  void test_case_reenter(const doctest::TestCaseData& test) override { test_case_start(test); }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*totals*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*totals*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*thrown*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*check*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}

private:
  std::optional<gpubridge::test::scratch_dir> folder_;
  std::optional<gpubridge::test::scoped_variable> variable_;
};

/// Collects ThreadSanitizer's reports from the programs that the tests start. Nobody else would see
/// those of a node that is killed.
class child_reports {
public:
  /// Gives whether there were any.
  bool print() const {
    for (const auto& report : std::filesystem::directory_iterator(folder_.path())) {
      std::cerr << "In a program that the tests started:\n" << std::ifstream(report.path()).rdbuf();
    }
    return !std::filesystem::is_empty(folder_.path());
  }

private:
  static std::string own_options() {
    const char* const options = std::getenv("TSAN_OPTIONS");
    return options != nullptr ? options : "";
  }

  gpubridge::test::scratch_dir folder_;
  gpubridge::test::scoped_variable options_{
      "TSAN_OPTIONS", own_options() + ":log_path='" + (folder_.path() / "report").string() + "'"};
};

} // namespace

int main(int argc, char** argv) {
  // Tests neither read nor fill the user's kernel cache.
  const gpubridge::test::scratch_dir cache;
  const gpubridge::test::scoped_variable cache_dir("GPUBRIDGE_CACHE_DIR", cache.path());
  // Nor do their nodes speak for a service that runs them.
  const gpubridge::test::scoped_variable no_manager("NOTIFY_SOCKET", "");
  // Each case then only replaces this. To add it could free the environment, which a thread of the
  // case before may be reading.
  const gpubridge::test::scratch_dir state;
  const gpubridge::test::scoped_variable state_home("XDG_STATE_HOME", state.path());
  doctest::registerReporter<fresh_state_home>("fresh state home", 0, /*isReporter=*/false);
  std::optional<child_reports> reports;
  if (gpubridge::test::is_thread_sanitized) {
    reports.emplace();
  }
  const int status = doctest::Context(argc, argv).run();
  return reports && reports->print() ? EXIT_FAILURE : status;
}
