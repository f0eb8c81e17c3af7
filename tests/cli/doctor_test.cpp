#include "tests/cli/program.hpp"

namespace gpubridge::test {

namespace {

/// Checks the exit status, that each trouble has its remedy, and that `subject` has such a finding.
void check_finding(const std::string& flags, int status, const std::string& subject,
                   const std::string& state, const std::string& text) {
  CAPTURE(flags);
  const auto ended = program_run(split("doctor --json --devices cpu " + flags)).finish();
  CHECK(ended.status.code == status);
  check_json(ended.out, "subject, state, text = '" + subject + "', '" + state + "', '" + text + R"('
assert all(bool(each['remedy']) == (each['state'] in ('warning', 'failed')) for each in found['checks'])
assert any((each['subject'], each['state']) == (subject, state) and text in each['message']
           for each in found['checks']), found)");
}

TEST_CASE_FIXTURE(workspace, "doctor finds a sound machine and cluster sound") {
  output_of({"certs", "tls"});
  const served_node node(split("--tls-dir tls"));
  write("node.json",
        R"({"tls_dir": "tls", "cache_dir": "cache", "join": ")" + node.address() + "\"}");
  const auto before = file_names();
  check_json(output_of(split("doctor --json --config node.json")), R"(
    states = {each['subject']: each['state'] for each in found['checks']}
    assert found['healthy'] and states.pop('driver') in ('ok', 'skipped')
    assert states == dict.fromkeys(
        ('toolkit', 'devices', 'cache', 'certificates', 'cluster', 'bulk data'), 'ok'))");
  CHECK(file_names() == before);
}

TEST_CASE_FIXTURE(workspace, "doctor names each trouble of the machine") {
  write("file", "");
  check_finding("--cache-dir file/below", 1, "cache", "failed", "Not a directory");
  check_finding("--devices cuda:99", 1, "devices", "failed", "cuda:99");
  output_of(split("certs tls --days 3 --host elsewhere"));
  check_finding("--tls-dir tls --advertise elsewhere", 0, "certificates", "warning", "2 more days");
  check_finding("--tls-dir tls", 1, "certificates", "failed", "not made out to 127.0.0.1");
  const scoped_variable nowhere("GPUBRIDGE_CUDA_ROOT", path());
  check_finding("", 1, "toolkit", "failed", "holds no CUDA Toolkit");
  const auto text = program_run(split("doctor --devices cpu")).finish().out;
  check_holds(text, "To mend it: install the CUDA Toolkit");
}

TEST_CASE_FIXTURE(workspace, "doctor tries every member, and etcd") {
  const held_port nobody;
  const served_node first;
  const served_node hidden(split("--join " + first.address() + " --advertise " + nobody.address()));
  check_finding("--cluster " + first.address(), 1, "cluster", "failed", nobody.address());
  check_finding("--etcd http://" + nobody.address(), 1, "etcd", "failed", nobody.address());
}

} // namespace

} // namespace gpubridge::test
