// What grains leave behind: records and parts, backups, the directory, and the CBOR of fields.

#include <algorithm>

#include <gpubridge/cbor.hpp>

#include "actors/grains/saving/saved_state.hpp"
#include "actors/grains/saving/state_files.hpp"
#include "client/grains/admin/backup_folder.hpp"
#include "cluster/directory.hpp"
#include "cluster/store/keys.hpp"
#include "messages/codec.hpp"
#include "os/sealed.hpp"
#include "os/sha256.hpp"
#include "tests/fuzz/parser.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::fuzz {

namespace {

using nlohmann::json;

constexpr os::file_format record_format{"state", 3};
constexpr os::file_format part_format{"part", 1};

/// The input is sealed here, as no mutation gets past a checksum.
result<void> read_record(std::string_view input) {
  const auto state = actors::from_record(os::seal(record_format, bytes_of(input)));
  if (state) {
    const auto again = actors::from_record(actors::to_record(*state));
    require(again && again->all_parts() == state->all_parts() && again->fields == state->fields,
            "a record that was read can be saved");
  }
  return verdict(state);
}

std::vector<std::string> record_seeds() {
  const auto payload = [](const actors::saved_state& state) {
    return text_of(messages::encode(state));
  };
  const actors::saved_buffer parted{"x", dtype::f32, 12, 8, {"1-ab", "1-cd"}};
  return {payload({.fields = bytes(4)}), payload({{}, parted, {parted, {"empty"}}, "ef"}),
          payload({.buffers = {{"small", dtype::u8, 3, 0, {}, bytes(3)}},
                   .history = {{5, 1}, {{{3, 2}, {5, 1}}}}}),
          payload({.reminders = {{"daily", "add", bytes(2), 900, 800, 100}}})};
}

struct at_once final : net::mailbox {
  void post(std::function<void()> task) override { task(); }
  void close() override {}
};

/// The input is the file of the part whose content is "content".
result<void> read_part(std::string_view input) {
  static const test::scratch_dir root;
  static actors::state_files files({root.path(), "ef"}, std::make_shared<at_once>());
  static const auto digest = os::sha256_hex("tally/a");
  static const auto name = "1-" + os::sha256_hex("content");
  const auto file = root.write("ef/" + digest.substr(0, 2) + '/' + digest + '/' + name, input);
  const auto part = files.read("ef", "tally/a", name).get();
  std::filesystem::remove(file);
  require(!part || text_of(part->span()) == "content", "a part has the content that was saved");
  return verdict(part);
}

std::vector<std::string> part_seeds() {
  return {os::seal(part_format, bytes_of("content"))};
}

/// The input is the content of a backup's only file of grains.
result<void> read_backup(std::string_view input) {
  static const test::scratch_dir folder;
  const client::backup_manifest manifest{{os::sha256_hex(input)}};
  folder.write("manifest", os::seal({"backup", 1}, messages::encode(manifest)));
  folder.write("grains-000001", os::seal({"grains", 1}, bytes_of(input)));
  const auto reader = client::backup_reader::open(folder.path()).value();
  const auto grains = reader.grains_in(0);
  for (const auto& grain : grains.value_or(std::vector<client::backed_up_grain>())) {
    for (const auto& name : grain.parts) {
      require(!verdict(reader.part(name)), "no other file is taken for a part");
    }
  }
  return verdict(grains);
}

std::vector<std::string> backup_seeds() {
  const std::vector<client::backed_up_grain> grains{
      {"tally/a", actors::to_record({}), {os::sha256_hex("content"), "../manifest"}, true}, {}};
  return {text_of(messages::encode(grains))};
}

/// Answers every transaction with its `view`, and keeps the values that were written.
struct scripted_store final : net::store {
  messages::store_view view;
  std::vector<std::string> written;

  void run(messages::transaction wanted, handler<messages::store_view> done) override {
    for (const auto& change : wanted.changes) {
      if (!change.key.starts_with(net::keys::running)) { // It has no value.
        written.push_back(change.value.value_or(""));
      }
    }
    done(view);
  }
  void lease(messages::lease_request, handler<messages::lease_status>) override {}
  void watch(messages::watch_request, handler<messages::store_view>) override {}
};

/// Accepts a node's load or a grain's owner.
result<void> read_directory(std::string_view input) {
  scripted_store store;
  result<void> outcome;
  for (const auto& prefix : {net::keys::load, net::keys::directory}) {
    store.view.entries = {{prefix + "tally/a", std::string(input)}};
    bool is_load = false;
    net::directory(store, {}).look_up("tally/a", true, [&](const auto& listing) {
      is_load = listing && !listing->loads.empty();
      outcome = verdict(listing);
    });
    if (is_load) {
      break;
    }
  }
  return outcome;
}

std::vector<std::string> directory_seeds() {
  scripted_store store;
  const net::directory listed(store, {"127.0.0.1:7400", 7});
  listed.acquire("tally/a", 1, [](const auto&) {});
  listed.publish_load({7, {{1, 2, 3, {"tally"}}}}, 1);
  return store.written;
}

unsigned depth_of(const json& value) {
  if (!value.is_structured()) {
    return 0;
  }
  unsigned deepest = 0;
  for (const auto& each : value) {
    deepest = std::max(deepest, depth_of(each));
  }
  return deepest + 1;
}

result<void> read_fields(std::string_view input) {
  // A low limit, so that short inputs try the guard against nesting.
  constexpr unsigned low_limit = 3;
  const auto shallow = detail::read_cbor(bytes_of(input), low_limit);
  require(!shallow || depth_of(*shallow) <= low_limit + 1, "nesting stays within its limit");

  verdict(from_cbor<std::int16_t>(bytes_of(input)));
  verdict(from_cbor<std::vector<std::uint32_t>>(bytes_of(input)));
  verdict(from_cbor<std::vector<float>>(bytes_of(input)));
  const auto value = from_cbor<json>(bytes_of(input));
  if (const auto saved = value.and_then(to_cbor<json>)) {
    require(from_cbor<json>(*saved).and_then(to_cbor<json>) == saved, "saved fields load again");
  }
  return verdict(value);
}

std::vector<std::string> field_seeds() {
  using namespace std::string_literals;
  const auto fields = json::parse(R"({"a": [1, -2, 3.5, null, true], "b": {"c": [[["d"]]]},
    "e": [1, 2, 3, 4, 5, 6, 7, 300], "f": [0.1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1e300]})");
  return {text_of(to_cbor(fields).value()), text_of(to_cbor(std::vector{1.0F, 2.0F}).value()),
          "\x9f\x7f\x61x\xff\x5f\x41y\xff\xbf\x61k\xf9\x3c\x00\xff\xff"s};
}

const target registered{{"record", read_record, record_seeds},
                        {"part", read_part, part_seeds},
                        {"directory", read_directory, directory_seeds},
                        {"fields", read_fields, field_seeds},
                        {"backup", read_backup, backup_seeds}};

} // namespace

} // namespace gpubridge::fuzz
