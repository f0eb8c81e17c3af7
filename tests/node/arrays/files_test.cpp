// Saving arrays, and loading the files that are not .npy.

#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>
#include <set>

#include <sys/resource.h>

#include <gpubridge/npy.hpp>

#include "messages/npy_header.hpp"
#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

using lengths = std::vector<std::uint64_t>;
using names = std::set<std::string>;

std::vector<float> rising(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

template <class T>
std::string text_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string safetensors(const std::string& header, const std::string& data) {
  return text_of(std::vector<std::uint64_t>{header.size()}) + header + data;
}

struct writing_nodes {
  names file_names() const {
    names found;
    for (const auto& each : std::filesystem::directory_iterator(files.path())) {
      found.insert(each.path().filename());
    }
    return found;
  }

  std::string at(const std::string& name) const { return files.path() / name; }

  scratch_dir files;
  test_nodes nodes{3, [this](node::server_options& wanted) {
                     wanted.resources.cache_dir.clear();
                     wanted.write_dir = files.path();
                   }};
  cluster client = nodes.connect();
};

/// While it lasts, no file of this process grows past that size.
class full_disk {
public:
  explicit full_disk(rlim_t size_bytes) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lower{size_bytes, before_.rlim_max};
    REQUIRE(::setrlimit(RLIMIT_FSIZE, &lower) == 0);
  }
  full_disk(const full_disk&) = delete;
  full_disk& operator=(const full_disk&) = delete;
  ~full_disk() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    static_cast<void>(std::signal(SIGXFSZ, handler_));
  }

private:
  rlimit before_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

TEST_SUITE_BEGIN("files");

TEST_CASE_FIXTURE(writing_nodes, "the nodes save an array, which from then on outlasts a loss") {
  // Each shard is over a block.
  const auto values = rising(3'600'000);
  const auto array = client.scatter(values).reshape({1200, 1000, 3});
  REQUIRE(array.read_shards().size() == 3);
  const auto doubled = array.map<double>("2 * x");
  const auto written = array.map<float>("x");
  must(array.save(at("a.npy")).get());
  must(written.save(at("b.npy")).get());
  written.shards();
  const auto file = must(read_npy(at("a.npy")));
  CHECK(file.shape == lengths{1200, 1000, 3});
  CHECK((must(file.values<float>()) == values));
  CHECK(file_names() == names{"a.npy", "b.npy"});

  nodes.stop(1);
  CHECK((must(array.gather().get()) == values));
  CHECK(must(doubled.reduce(max).get()) == 2 * values.back());
  check_error(written.ready().get(), errc::shard_lost, "may have been written");
  must(write_npy(at("a.npy"), std::vector<float>(values.size()), file.shape));
  nodes.stop(2);
  check_error(array.ready().get(), errc::corrupt, "has changed since it was loaded");
}

TEST_CASE_FIXTURE(writing_nodes, "an empty array and a single value are saved too") {
  must(client.scatter<int>({}, {.row_length = 4}).save(at("a.npy")).get());
  CHECK(must(client.load(at("a.npy")).get()).shape() == lengths{0, 4});
  must(client.scatter<int>({7}).reshape({}).save(at("a.npy")).get());
  const auto file = must(read_npy(at("a.npy")));
  CHECK(file.shape.empty());
  CHECK(must(file.values<int>()) == std::vector{7});
}

TEST_CASE_FIXTURE(writing_nodes, "a node writes only under its --write-dir") {
  const auto array = client.scatter(rising(300'000));
  const scratch_dir elsewhere;
  const auto kept = elsewhere.write("kept.npy", "kept");
  std::filesystem::create_symlink(kept, at("link.npy"));
  std::filesystem::create_directory_symlink(elsewhere.path(), at("folder"));
  for (const std::string& outside :
       {kept.string(), at("link.npy"), at("folder/new.npy"), at("absent/../folder/new.npy"),
        at("../new.npy"), files.path().string()}) {
    check_error(array.save(outside).get(), errc::invalid_argument,
                "not under the node's --write-dir");
  }
  CHECK(std::filesystem::file_size(kept) == 4);
  check_error(client.load_raw(at("absent/../link.npy"), dtype::u8).get(), errc::invalid_argument,
              "not under");
  const test_nodes reading(1,
                           [&](node::server_options& wanted) { wanted.read_dir = files.path(); });
  check_error(reading.connect().scatter(rising(3)).save(at("a.npy")).get(), errc::invalid_argument,
              "--write-dir");
  must(nodes.embedded().scatter(rising(3)).save(kept).get());
  CHECK(must(read_npy(kept)).shape == lengths{3});
  CHECK(file_names() == names{"folder", "link.npy"});
}

TEST_CASE_FIXTURE(writing_nodes, "a save that fails leaves the old file, and no other") {
  const auto array = client.scatter(rising(3'000'000));
  must(write_npy(at("a.npy"), rising(5)));
  std::filesystem::create_directory(at("folder"));
  {
    const full_disk limit(8 << 20);
    check_error(array.save(at("a.npy")).get(), errc::io, "a.npy: File too large");
    check_error(write_npy(at("a.npy"), rising(3'000'000)), errc::io, "File too large");
  }
  check_error(array.save(at("absent/a.npy")).get(), errc::io, "No such file");
  check_error(array.save(at("folder")).get(), errc::io, "not a regular file");
  check_error(array.map<float>("y").save(at("a.npy")).get(), errc::compile_failed);
  check_error(client.scatter<std::array<int, 3>>({{1, 2, 3}}).save(at("a.npy")).get(),
              errc::invalid_argument, "only numbers");
  nodes.stop(2);
  check_error(array.save(at("a.npy")).get(), errc::shard_lost);
  eventually([&] { return file_names() == names{"a.npy", "folder"}; });
  CHECK(must(must(read_npy(at("a.npy"))).values<float>()) == rising(5));
}

TEST_CASE_FIXTURE(writing_nodes, "raw data loads, from any offset") {
  const auto values = rising(300'000);
  const auto path = files.write("a.bin", "head!" + text_of(values));
  const sharded<float> array(must(client.load_raw(path, dtype::f32, {.row_length = 3}, 5).get()));
  CHECK(array.shape() == lengths{100'000, 3});
  nodes.stop(1);
  CHECK((must(array.gather().get()) == values));
  check_error(client.load_raw(path, dtype::f32).get(), errc::corrupt, "no whole number of f32");
  check_error(client.load_raw(path, dtype::u8, {}, 1 << 30).get(), errc::corrupt, "is cut off");
  check_error(client.load_raw(path, dtype::opaque).get(), errc::invalid_argument, "needs a type");
  must(write_npy(at("a.npy"), values));
  check_error(client.load_raw(at("a.npy"), dtype::f32).get(), errc::invalid_argument,
              "is a .npy file");
}

TEST_CASE_FIXTURE(writing_nodes, "a tensor of a safetensors file loads by its name") {
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "bias": {"dtype": "BF16", "shape": [], "data_offsets": [0, 2]},
      "tiny": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [2, 3]},
      "layer.weight": {"dtype": "F32", "shape": [100, 2, 3], "data_offsets": [3, 2403]}}  )";
  const auto whole = safetensors(header, "\x80\x3f?" + text_of(rising(600)));
  const auto path = files.write("a.safetensors", whole);
  const sharded<float> weight(must(client.load_tensor(path, "layer.weight").get()));
  CHECK(weight.shape() == lengths{100, 2, 3});
  CHECK(must(weight.gather().get()) == rising(600));
  CHECK(must(must(client.load_tensor(path, "bias").get()).reduce(reduce_op::sum).get())
            .as<double>() == 1);
  const auto only = safetensors(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}})", "ab");
  CHECK(must(client.load(files.write("only.safetensors", only)).get()).size() == 2);

  check_error(client.load(path).get(), errc::invalid_argument,
              R"(it has 3 tensors: "bias", "layer)");
  check_error(client.load_tensor(path, "b").get(), errc::invalid_argument, "no tensor \"b\"");
  check_error(client.load_tensor(path, "tiny").get(), errc::unsupported, "F8_E4M3");
  const auto damaged = [&](const std::string& content, const char* cause) {
    check_error(client.load_tensor(files.write("bad", content), "a").get(), errc::corrupt, cause);
  };
  damaged(whole.substr(0, whole.size() - 1), "it is cut off");
  damaged(whole.substr(0, 40), "cut off within its header");
  damaged(whole + "\n", "it is damaged");
  damaged("", "not a safetensors file");
  damaged(safetensors("{\"a\": [", ""), "not JSON");
  damaged(safetensors(R"({"a": 3})", ""), "data_offsets");
  damaged(safetensors(R"({"a":{"dtype":"U8","shape":[-2],"data_offsets":[0,2]}})", "ab"),
          "no shape");
  damaged(safetensors(R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,2]}})", "ab"), "needs 3");
}

TEST_CASE("the host reads and writes .npy files") {
  const scratch_dir files;
  const auto path = files.path() / "a.npy";
  must(write_npy(path, rising(6), {2, 3}));
  const auto array = must(read_npy(path));
  CHECK(array.shape == lengths{2, 3});
  CHECK(must(array.values<float>()) == rising(6));
  check_error(array.values<int>(), errc::argument_mismatch, "of f32 was taken for one of i32");
  check_error(write_npy(path, rising(6), {4, 2}), errc::argument_mismatch, "the shape (4, 2)");

  auto turned = format_npy_header(dtype::u16, {2, 2});
  turned.replace(turned.find("<u2"), 3, ">u2").replace(turned.find("False"), 5, "True ");
  turned += {0, 1, 0, 2, 0, 3, 0, 4};
  CHECK(must(must(read_npy(files.write("f.npy", turned))).values<std::uint16_t>()) ==
        std::vector<std::uint16_t>{1, 3, 2, 4});
  check_error(read_npy(files.write("cut.npy", turned.substr(0, 130))), errc::corrupt, "is cut off");
  check_error(read_npy(files.write("shifted.npy", turned.insert(turned.find('\n'), "\r"))),
              errc::corrupt, "does not end with a newline");
}

} // namespace
} // namespace gpubridge::test
