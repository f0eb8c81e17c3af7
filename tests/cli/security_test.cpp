// Certificates, and nodes on a network where not everyone is a friend.

#include <algorithm>

#include "tests/cli/program.hpp"

namespace gpubridge::test {

namespace {

struct secured : workspace {
  secured() { output_of({"certs", "tls"}); }

  const words tls{"--tls-dir", "tls"};
};

/// What a script needs to speak to the node whose address is its first argument.
const std::string preamble = R"(
    import os, resource, socket, ssl, struct, sys, time
    host, port = sys.argv[1].rsplit(':', 1)
    def connect():
        return socket.create_connection((host, int(port)), timeout=60)
    def rest_of(link):
        text = b''
        try:
            while part := link.recv(4096):
                text += part
        except ConnectionResetError:
            pass
        return text
    def secure(holder=None, newest=ssl.TLSVersion.TLSv1_3, ciphers='DEFAULT'):
        context = ssl.create_default_context(cafile='tls/ca.pem')
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.maximum_version = newest
        context.set_ciphers(ciphers)
        if holder:
            context.load_cert_chain(f'tls/{holder}.pem', f'tls/{holder}.key')
        link = context.wrap_socket(connect(), server_hostname='any-node.gpubridge.invalid')
        try:
            link.sendall(b'gpubrdg\2')
        except OSError:
            pass
        return link.recv(8)
    def refusal(**how):
        try:
            secure(**how)
        except ssl.SSLError as failure:
            return failure.reason
)";

TEST_CASE_FIXTURE(secured, "certs makes private keys, replaces nothing, and renews on request") {
  python(R"(
    import os
    assert sorted(os.listdir('tls')) == [f'{a}.{b}' for a in ('ca', 'client', 'node') for b in ('key', 'pem')]
    assert all(os.stat(f'tls/{name}.key').st_mode & 0o777 == 0o600 for name in ('ca', 'client', 'node')))");
  const auto authority = read("tls/ca.pem");
  const auto node = read("tls/node.pem");
  check_failure({"certs", "tls"}, 1, "has its certificates already");
  std::filesystem::remove("tls/node.pem");
  std::filesystem::remove("tls/node.key");
  check_json(output_of(split("certs tls --days 5 --json")),
             "assert found['written'] == ['tls/node.pem', 'tls/node.key']");
  CHECK(read("tls/ca.pem") == authority);
  CHECK(read("tls/node.pem") != node);
  check_failure(split("certs tls/ca.pem/below"), 1, "Not a directory");
  check_failure(split("certs other --host a:7400"), 1, "'a:7400' is not a host");
}

TEST_CASE_FIXTURE(secured, "a cluster works over TLS, for those who have a certificate") {
  const served_node first(tls);
  const served_node second(tls + words{"--join", first.address()});
  python("np.save('a.npy', np.arange(3_000_000))");
  std::filesystem::create_directory("laptop");
  for (const std::string file : {"ca.pem", "client.pem", "client.key"}) {
    std::filesystem::copy("tls/" + file, "laptop");
  }
  check_json(output_of(split("reduce a.npy --op sum --json --tls-dir laptop") + second.flag()), R"(
    assert found['value'] == 3_000_000 * 2_999_999 // 2
    assert len([each for each in found['devices'] if each['elements']]) == 2)");

  output_of({"certs", "foreign"});
  const auto join = split("node --listen 127.0.0.1:0 --devices cpu --join " + first.address());
  for (const auto& command : {words{"status"} + first.flag(), join}) {
    check_failure(command, 1, "only connections with a certificate");
    check_failure(command + split("--tls-dir foreign"), 1, "foreign authority");
    check_failure(command + split("--tls-dir nowhere"), 1, "nowhere/ca.pem: No such file");
  }
  check_failure(join + split("--tls-dir laptop"), 1, "laptop/node.pem: No such file");
}

TEST_CASE_FIXTURE(secured, "another TLS library gets in with a certificate, and in no other way") {
  running_program node(words{built_program("gpubridge")} +
                       split("node --listen 127.0.0.1:0 --devices cpu") + tls);
  python(preamble + R"(
    assert secure('client') == b'gpubrdg\2'
    assert refusal() == 'TLSV13_ALERT_CERTIFICATE_REQUIRED'
    for ciphers in ('DEFAULT', 'aNULL:@SECLEVEL=0'):
        assert refusal(holder='client', newest=ssl.TLSVersion.TLSv1_2, ciphers=ciphers) == 'TLSV1_ALERT_PROTOCOL_VERSION')",
         {node.address()});
  node.stop();
  check_holds(node.errors(), "it shows no certificate");
  check_holds(node.errors(), "it does not speak TLS 1.3");
}

TEST_CASE_FIXTURE(workspace, "a node is known by the address that it advertises") {
  output_of(split("certs tls --host localhost"));
  check_failure(split("node --listen 127.0.0.1:0 --tls-dir tls"), 1, "not made out to 127.0.0.1");
  const served_node node(split("--tls-dir tls --advertise localhost"));
  REQUIRE(node.address().starts_with("127.0.0.1:"));
  const auto known = "localhost" + node.address().substr(node.address().find(':'));
  check_json(output_of(split("status --json --tls-dir tls --cluster " + known)),
             "assert found['nodes'][0]['address'] == '" + known + "'");
  const held_port gateway;
  const served_node behind({"--advertise", gateway.address()});
  check_holds(output_of(words{"status"} + behind.flag()), gateway.address());
}

TEST_CASE_FIXTURE(workspace,
                  "the frames that would end or alter a plain CAF node are garbage here") {
  const served_node node;
  python(preamble + R"(
    def basp(operation, flags, payload, size=None):
        return struct.pack('>BBBBIQQQ', operation, 0, 0, flags, size or len(payload), 0, 1, 1) + payload
    for frame in (basp(1, 0, b'', 0xffffffff), basp(2, 1, b'SpawnServ'), basp(2, 1, b'ConfigServ'),
                  basp(2, 0, b'@exit\0kill')):
        for start in (b'', b'gpubrdg\2'):
            link = connect()
            link.sendall(start + frame)
            assert rest_of(link).startswith(b'gpubrdg\2'))",
         {node.address()});
  check_holds(output_of(words{"status"} + node.flag()), node.address());
}

TEST_CASE_FIXTURE(secured, "a flood of connections beyond the node's descriptors stops no one") {
  running_program node({"sh", "-c", R"(ulimit -n 256 && exec "$0" "$@")",
                        built_program("gpubridge"), "node", "--listen=127.0.0.1:0", "--devices=cpu",
                        "--tls-dir=tls", "--node-timeout=10m"});
  python(preamble + R"(
    import subprocess
    def stat(field):
        return int(open(f'/proc/{sys.argv[2]}/stat').read().split()[field])
    held = []
    for count in range(900):
        held.append(connect())
        held[-1].sendall([b'', b'\x16\x03\x01\x20\x00', os.urandom(64)][count % 3])
    subprocess.run([sys.argv[3], 'reduce', '-', '--dtype=u8', '--op=sum', '--tls-dir=tls', '--cluster',
                    sys.argv[1]], input=b'\1\2', check=True)
    assert len(os.listdir(f'/proc/{sys.argv[2]}/fd')) < 128
    before = stat(13) + stat(14)
    time.sleep(1)
    assert stat(13) + stat(14) - before < os.sysconf('SC_CLK_TCK') // 5, 'it spins')",
         {node.address(), std::to_string(node.id()), built_program("gpubridge")});
  node.stop();
  CHECK(std::ranges::count(node.errors(), '\n') < 100);
}

} // namespace

} // namespace gpubridge::test
