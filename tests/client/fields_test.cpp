#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include <gpubridge/detail/grain_fields.hpp>

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using nlohmann::json;

template <class Grain>
detail::grain_behaviour behaviour_for() {
  detail::grain_behaviour made;
  detail::add_fields<Grain>(made);
  return made;
}

/// A grain that has been given a save.
template <class Grain>
struct restored : Grain {
  explicit restored(const json& fields)
      : unknown(behaviour_for<Grain>().restore_fields(static_cast<Grain*>(this),
                                                      must(to_cbor(fields)))) {}

  result<bytes> encoded() const {
    return behaviour_for<Grain>().save_fields(static_cast<const Grain*>(this), must(unknown));
  }

  result<json> saved() const { return encoded().and_then(from_cbor<json>); }

  result<bytes> unknown;
};

/// A struct whose one field is called "value".
template <class T>
struct holder {
  T value{};

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(holder, value)
};

template <class T>
restored<holder<T>> holding(const char* text) {
  return restored<holder<T>>(json{{"value", json::parse(text)}});
}

template <class Grain>
void check_misfit(const restored<Grain>& grain, std::initializer_list<const char*> words) {
  for (const char* each : words) {
    check_error(grain.unknown, errc::corrupt, each);
  }
}

template <class Grain>
void check_saves(const restored<Grain>& grain, const char* value) {
  CHECK(must(grain.saved()).at("value").dump() == json::parse(value).dump());
}

struct account {
  int id = 0;
  int funds = 5;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(account, id, funds)

struct lenient {
  int id = 0;
  int funds = 5;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(lenient, id, funds)

struct bank {
  account nested;
  std::map<std::string, int> table{{"preset", 1}};
  int added = 9;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(bank, nested, table, added)

struct ledger {
  std::vector<account> open;
  std::vector<account> closed;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ledger, open, closed)

struct unconverted {
  int count = 0;
};

struct write_only : unconverted {};
[[maybe_unused]] void to_json(json& fields, const write_only& grain) {
  fields = grain.count;
}

struct read_only : unconverted {};
[[maybe_unused]] void from_json(const json& fields, read_only& grain) {
  fields.get_to(grain.count);
}

struct fieldless {};

struct volatile_only : unconverted {
  static constexpr bool saves_fields = false;
};

struct wishful : unconverted {
  static constexpr bool saves_fields = true;
};

TEST_CASE("a struct whose members cannot be saved and restored is marked, unless it says so") {
  CHECK(behaviour_for<unconverted>().would_lose_fields);
  CHECK(behaviour_for<write_only>().would_lose_fields);
  CHECK(behaviour_for<read_only>().would_lose_fields);
  CHECK(behaviour_for<wishful>().would_lose_fields);
  CHECK_FALSE(behaviour_for<account>().would_lose_fields);
  CHECK_FALSE(behaviour_for<fieldless>().would_lose_fields);
  CHECK_FALSE(behaviour_for<volatile_only>().would_lose_fields);
  CHECK((behaviour_for<volatile_only>().save_fields == nullptr));
}

TEST_CASE("an added field keeps its default, and a map's erased key stays erased") {
  CHECK(must(restored<bank>(R"({"nested": {"id": 1}, "table": {}})"_json).saved()).dump() ==
        R"({"added":9,"nested":{"funds":5,"id":1},"table":{}})");
  check_saves(holding<std::vector<lenient>>(R"([{"id": 1}])"), R"([{"id": 1, "funds": 5}])");
  check_misfit(holding<std::vector<account>>(R"([{"id": 1}])"), {"'funds' not found", "value[0]"});
}

TEST_CASE("a renamed or moved field is refused with both names, at any depth") {
  const auto* const old = R"({"id": 1, "balance": 100})";
  const auto within = [&](const char* before, const char* after) {
    return std::string(before) + old + after;
  };
  check_misfit(restored<account>(json::parse(old)), {"'balance'", "'funds'", "migrate_fields"});
  check_misfit(holding<account>(old), {"'value.balance'", "'value.funds'"});
  check_misfit(holding<lenient>(old), {"'value.balance'", "'value.funds'"});
  check_misfit(holding<std::vector<lenient>>(within("[", "]").c_str()),
               {"'value[0].balance'", "'value[0].funds'"});
  check_misfit(holding<std::vector<account>>(within("[", "]").c_str()),
               {"'value[0]'", "'balance'", "'funds'"});
  check_misfit(holding<std::map<std::string, lenient>>(within(R"({"k":)", "}").c_str()),
               {"'value.k.balance'", "'value.k.funds'"});
  check_misfit(holding<std::map<int, account>>(within("[[3,", "]]").c_str()),
               {"'balance'", "'funds'"});
  check_misfit(restored<holder<account>>(R"({"value": {"id": 1}, "funds": 100})"_json),
               {"'funds'", "'value.funds'"});
}

enum class colour { red, green };
NLOHMANN_JSON_SERIALIZE_ENUM(colour, {{colour::red, "red"}, {colour::green, "green"}})

enum class small_code : std::uint8_t { none };

TEST_CASE("a value that its new type would alter is refused with both values") {
  check_misfit(holding<std::uint8_t>("300"), {"'value' was saved as 300, but would become 44"});
  check_misfit(holding<std::int64_t>("18446744073709551615"), {"would become -1"});
  check_misfit(holding<unsigned>("-1"), {"saved as -1"});
  check_misfit(holding<int>("2.5"), {"saved as 2.5, but would become 2"});
  check_misfit(holding<float>("0.1"), {"saved as 0.1,"});
  check_misfit(holding<double>("9007199254740993"), {"saved as 9007199254740993"});
  check_misfit(holding<std::vector<std::int8_t>>("[1, 2, 3, 4, 5, 6, 7, 8, 200]"), {"'value[8]'"});
  check_misfit(holding<std::map<std::uint8_t, int>>("[[257, 1]]"), {"257"});
  check_misfit(holding<colour>(R"("blue")"), {R"("blue", but would become "red")"});
  check_misfit(holding<small_code>("256"), {"256, but would become 0"});
  check_misfit(holding<std::array<int, 2>>("[1, 2, 3]"), {"of 3, but would become an array of 2"});
  check_misfit(holding<std::array<int, 4>>("[1, 2, 3]"), {"'value' was saved as an array of 3"});
  check_misfit(holding<std::pair<int, int>>("[1, 2, 3]"), {"an array of 3"});
  check_misfit(holding<std::set<int>>("[1, 1]"), {"an array of 1"});
  check_misfit(holding<int>(R"("text")"), {R"('value' was saved as "text")"});
}

/// Keeps radians, and saves degrees.
struct angle {
  double radians = 0;
};
void to_json(json& degrees, const angle& from) {
  degrees = from.radians * 57.29577951308232;
}
void from_json(const json& degrees, angle& to) {
  to.radians = degrees.get<double>() * 0.017453292519943295;
}

TEST_CASE("a value that survives is taken, whatever its type's width or order") {
  CHECK(must(holding<std::int64_t>("-7").unknown).empty());
  CHECK(must(holding<std::uint8_t>("255").unknown).empty());
  CHECK(must(holding<double>("3").unknown).empty());
  CHECK(must(holding<float>("0.5").unknown).empty());
  CHECK(must(holding<int>("true").unknown).empty());
  CHECK(must(holding<std::unordered_set<double>>("[5, 1, 9, 2, 7]").unknown).empty());
  CHECK(must(holding<std::unordered_map<int, lenient>>(
                 R"([[1, {"id": 1}], [2, {"id": 2}], [3, {"id": 3}]])")
                 .unknown)
            .empty());
  const restored<holder<std::vector<float>>> odd(json{{"value", {NAN, -INFINITY, -0.0, 0.1F}}});
  CHECK(must(odd.unknown).empty());
  CHECK(std::isnan(odd.value.at(0)));

  std::vector<double> degrees(360);
  std::iota(degrees.begin(), degrees.end(), 0.1);
  const restored<holder<std::vector<angle>>> angles(json{{"value", degrees}});
  CHECK(must(angles.saved()).at("value") != json(degrees));
}

struct migrated {
  static void migrate_fields(json& saved) {
    if (saved.contains("balance")) {
      saved["funds"] = saved.at("balance").get<int>();
      saved.erase("balance");
    }
  }

  int funds = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(migrated, funds)

TEST_CASE("the hook converts a save, and what it leaves is checked too") {
  CHECK(must(restored<migrated>(json{{"balance", 100}}).saved()).dump() == R"({"funds":100})");
  CHECK(must(restored<migrated>(json{{"funds", 7}}).saved()).dump() == R"({"funds":7})");
  check_misfit(restored<migrated>(json{{"credit", 100}}), {"'credit'", "'funds'"});
  check_misfit(restored<migrated>(json{{"balance", "text"}}), {"migrate_fields threw"});
}

TEST_CASE("an older release keeps a newer one's fields in structs and maps") {
  restored<account> plain(R"({"id": 1, "funds": 2, "newer": [7]})"_json);
  plain.funds = 3;
  CHECK(must(plain.saved()).dump() == R"({"funds":3,"id":1,"newer":[7]})");

  auto nested = holding<std::pair<int, account>>(R"([0, {"id": 1, "funds": 2, "newer": 7}])");
  nested.value = {4, {1, 3}};
  check_saves(nested, R"([4, {"id": 1, "funds": 3, "newer": 7}])");

  auto named = holding<std::map<std::string, account>>(
      R"({"a": {"id": 1, "funds": 0, "newer": 7}, "b": {"id": 2, "funds": 0, "newer": 8}})");
  named.value.at("b").funds = 3;
  named.value.erase("a");
  check_saves(named, R"({"b": {"id": 2, "funds": 3, "newer": 8}})");

  auto numbered = holding<std::unordered_map<int, account>>(
      R"([[1, {"id": 1, "funds": 0, "newer": 7}], [2, {"id": 2, "funds": 0, "newer": 8}]])");
  numbered.value.at(2).funds = 3;
  numbered.value[0] = {};
  CHECK(json(must(numbered.saved()).at("value").get<std::map<int, json>>()) ==
        R"([[0, {"id": 0, "funds": 5}], [1, {"id": 1, "funds": 0, "newer": 7}],
            [2, {"id": 2, "funds": 3, "newer": 8}]])"_json);
}

constexpr auto two_accounts =
    R"([{"id": 1, "funds": 0, "newer": 7}, {"id": 2, "funds": 0, "newer": 8}])";

TEST_CASE("a newer release's field follows its element through a vector") {
  auto grain = holding<std::vector<account>>(two_accounts);
  check_saves(grain, two_accounts);
  CHECK(must(grain.encoded()) == must(to_cbor(json{{"value", json::parse(two_accounts)}})));
  SUBCASE("that is reordered and grows") {
    grain.value = {{3, 0}, {2, 0}, {1, 0}};
    check_saves(grain, R"([{"id": 3, "funds": 0}, {"id": 2, "funds": 0, "newer": 8},
                           {"id": 1, "funds": 0, "newer": 7}])");
  }
  SUBCASE("that shrinks") {
    grain.value.erase(grain.value.begin());
    check_saves(grain, R"([{"id": 2, "funds": 0, "newer": 8}])");
  }
}

TEST_CASE("a save that would have to guess whose field it is, is refused") {
  SUBCASE("an element was changed or replaced") {
    auto grain = holding<std::vector<account>>(two_accounts);
    grain.value.at(1).funds = 3;
    check_error(grain.saved(), errc::unsupported, "'value[1].newer'");
  }
  SUBCASE("an element went to another vector") {
    restored<ledger> grain(json{{"open", json::parse(two_accounts)}, {"closed", json::array()}});
    grain.closed.push_back(grain.open.back());
    grain.open.pop_back();
    check_error(grain.saved(), errc::unsupported, "'open[1].newer'");
  }
  SUBCASE("an entry got another key") {
    auto grain =
        holding<std::map<std::string, account>>(R"({"a": {"id": 1, "funds": 0, "newer": 7}})");
    grain.value = {{"b", grain.value.at("a")}};
    check_error(grain.saved(), errc::unsupported, "'value.a.newer'");
  }
  SUBCASE("one of two look-alikes was removed") {
    auto grain = holding<std::vector<account>>(
        R"([{"id": 1, "funds": 0, "newer": 7}, {"id": 1, "funds": 0, "newer": 8}])");
    grain.value.pop_back();
    check_error(grain.saved(), errc::unsupported, "newer");
  }
}

TEST_CASE("a large vector is matched, and its misfits are told in a few lines") {
  auto elements = json::array();
  for (int id = 0; id < 20'000; ++id) {
    elements.push_back({{"id", id}, {"funds", 0}, {"newer", id}});
  }
  restored<holder<std::vector<account>>> grain(json{{"value", elements}});
  std::ranges::reverse(grain.value);
  std::reverse(elements.begin(), elements.end());
  CHECK((must(grain.saved()).at("value") == elements));

  const restored<holder<std::vector<std::int8_t>>> narrow(
      json{{"value", std::vector(20'000, 300)}});
  check_misfit(narrow, {"and 19992 more"});
}

} // namespace
} // namespace gpubridge::test
