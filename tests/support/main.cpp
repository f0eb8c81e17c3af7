#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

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

} // namespace

int main(int argc, char** argv) {
  // Tests neither read nor fill the user's kernel cache.
  const gpubridge::test::scratch_dir cache;
  const gpubridge::test::scoped_variable cache_dir("GPUBRIDGE_CACHE_DIR", cache.path());
  // Nor do their nodes speak for a service that runs them.
  const gpubridge::test::scoped_variable no_manager("NOTIFY_SOCKET", "");
  doctest::registerReporter<fresh_state_home>("fresh state home", 0, /*isReporter=*/false);
  return doctest::Context(argc, argv).run();
}
