#include <filesystem>
#include <fstream>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cluster/transport/bulk_data.hpp"
#include "cluster/transport/shared_memory/shared_memory_link.hpp"
#include "cluster/transport/shared_memory/slot_region.hpp"
#include "tests/cluster/echo.hpp"

namespace gpubridge::test {
namespace {

using namespace messages;
using net::slot_region;
using net::urgency;

bytes content(unsigned index) {
  bytes made(chunk_bytes - (index % 3 * 110'000), static_cast<std::byte>(index));
  made.back() = ~made.back();
  return made;
}

std::uint64_t bytes_by(bulk_path path) {
  return net::counted_bulk_bytes().at(static_cast<std::size_t>(path));
}

std::size_t mapped_regions() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("gpubridge-bulk") != std::string::npos ? 1 : 0;
  }
  return count;
}

/// An echo server and its client, both with shared memory unless the client `is_plain`.
struct two_ends {
  explicit two_ends(bool is_plain = false) {
    auto bound = must(net::listen_on("127.0.0.1:0", 0, false));
    serve(system->broker(), std::move(bound.socket), link_patience, 1 << 20U,
          [](const std::shared_ptr<net::link>& socket) {
            const auto back = net::with_shared_memory(socket);
            back->start(std::make_shared<echo>(back));
          });
    wire = dial(system->broker(), bound.address, link_patience);
    wire = is_plain ? wire : net::with_shared_memory(wire);
    wire->start(heard);
  }

  /// It keeps all that comes back until the end, so the slots run out.
  void check_echoes(unsigned count) const {
    for (unsigned index = 0; index < count; ++index) {
      wire->send(read_data{index, shared_bytes(content(index))}, urgency::batched);
    }
    std::vector<read_data> echoes;
    while (echoes.size() < count) {
      echoes.push_back(std::get<read_data>(heard->next()));
    }
    for (unsigned index = 0; index < count; ++index) {
      REQUIRE(echoes[index].queue == index);
      REQUIRE(std::ranges::equal(echoes[index].data.span(), content(index)));
    }
  }

  std::unique_ptr<net::runtime> system = net::runtime::start(1);
  std::shared_ptr<recorder> heard = std::make_shared<recorder>();
  std::shared_ptr<net::link> wire;
};

TEST_CASE("payloads take shared memory while it has room, keep their order, and leave nothing") {
  {
    const two_ends pair;
    pair.check_echoes(1);
    pair.check_echoes(1);
    const auto before = net::counted_bulk_bytes();
    pair.check_echoes(1);
    CHECK(bytes_by(bulk_path::socket) == before[0]);
    CHECK(bytes_by(bulk_path::shared_memory) == before[1] + (4 * chunk_bytes));
    pair.check_echoes(200);
    CHECK(bytes_by(bulk_path::socket) > before[0]);
    CHECK(mapped_regions() == 4);
  }
  CHECK(mapped_regions() == 0);
}

TEST_CASE("with shared memory off, all goes by the socket, and the reason is kept") {
  ::setenv("GPUBRIDGE_SHARED_MEMORY", "off", 1);
  {
    const two_ends pair;
    const auto before = bytes_by(bulk_path::shared_memory);
    pair.check_echoes(5);
    pair.check_echoes(5);
    CHECK(bytes_by(bulk_path::shared_memory) == before);
    CHECK(net::last_shared_memory_refusal() == "GPUBRIDGE_SHARED_MEMORY is off");
  }
  ::unsetenv("GPUBRIDGE_SHARED_MEMORY");
}

TEST_CASE("an offer opens only the region that it was made for") {
  region_offer offer;
  os::unique_fd file;
  const auto own = must(slot_region::create(offer, file));
  const auto other = must(slot_region::open(offer));
  const auto slot = own->put(content(1));
  CHECK(std::ranges::equal(must(other->take({*slot, content(1).size()})).span(), content(1)));
  check_error(other->take({slot_region::slots, 1}), errc::protocol);
  check_error(other->take({0, chunk_bytes + 1}), errc::protocol);

  const auto is_refused = [&](const std::function<void(region_offer&)>& change) {
    auto changed = offer;
    change(changed);
    return !slot_region::open(changed);
  };
  // Like a region in all but its seals, so that its maker could shrink it under the reader.
  const os::unique_fd unsealed(::memfd_create("gpubridge-bulk", MFD_CLOEXEC));
  REQUIRE(::write(unsealed.get(), offer.secret.data(), sizeof offer.secret) > 0);
  REQUIRE(::ftruncate(unsealed.get(), (slot_region::slots + 1) * chunk_bytes) == 0);
  CHECK(is_refused([&](auto& terms) { terms.descriptor = unsealed.get(); }));
  CHECK(is_refused([](auto& terms) { ++terms.secret[1]; }));
  CHECK(is_refused([](auto& terms) { terms.descriptor = STDERR_FILENO; }));
  CHECK(is_refused([](auto& terms) { terms.process = -1; }));
}

TEST_CASE("trimming gives back the free slots, and leaves those in use") {
  region_offer offer;
  os::unique_fd file;
  const auto region = must(slot_region::create(offer, file));
  const auto resident_bytes = [&] {
    struct stat facts{};
    ::fstat(file.get(), &facts);
    return static_cast<std::uint64_t>(facts.st_blocks) * 512;
  };
  std::vector<shared_bytes> held;
  while (const auto slot = region->put(content(0))) {
    held.push_back(must(region->take({*slot, chunk_bytes})));
  }
  CHECK(held.size() == slot_region::slots);
  held.resize(1);
  CHECK(!region->trim());
  CHECK(resident_bytes() < 2 * chunk_bytes);
  CHECK(std::ranges::equal(held[0].span(), content(0)));
  held.clear();
  CHECK(region->trim());
}

TEST_CASE("slots that a GPU may have pinned are not trimmed, and stay mapped until it lets go") {
  const os::range_watcher gpu([](const os::host_range&) {});
  region_offer offer;
  os::unique_fd file;
  const auto sender = must(slot_region::create(offer, file));
  auto receiver = must(slot_region::open(offer));
  const auto pass = [&] { return must(receiver->take({*sender->put(content(0)), chunk_bytes})); };
  auto payload = pass();
  const auto place = payload.span();
  auto pinned = os::host_range::find(place);
  REQUIRE(pinned != nullptr);
  CHECK_FALSE(receiver->rest());
  payload = {};
  CHECK(receiver->rest());
  CHECK_FALSE(pinned->is_used());
  CHECK_FALSE(sender->trim());
  CHECK(std::ranges::equal(place, content(0)));

  pass();
  CHECK(pinned->is_used());
  receiver.reset();
  CHECK(mapped_regions() == 2);
  pinned.reset();
  CHECK(mapped_regions() == 1);
  CHECK(sender->trim());
}

TEST_CASE("a payload in memory that was never offered ends the link") {
  const two_ends pair(true);
  pair.wire->send(region_signal{region_slot{0, 8}}, urgency::immediate);
  check_error(pair.heard->end(), errc::protocol, "no shared memory");
}

} // namespace
} // namespace gpubridge::test
