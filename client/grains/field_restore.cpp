// A save holds no schema, and a type shows itself only through its JSON conversions. So a restore
// reads the save into the grain, converts the grain back, and compares the two:
//
// - A value that came back altered did not fit, as in a narrower number or a shorter array.
// - A field that only the grain has was added, and keeps its default.
// - A field that only the save has is another release's, and `save_with` puts it back.
// - With both of the latter, anywhere in the grain, one may be the other under a new name or in a
//   new place. Only the type's hook can say.

#include <cmath>
#include <map>
#include <set>

#include <fmt/format.h>

#include <gpubridge/detail/grain_fields.hpp>

#include "client/grains/json_compare.hpp"

namespace gpubridge::detail {

namespace {

using client::brief;
using client::identical;
using client::json_path;
using nlohmann::json;

/// The first few of any number of remarks.
class remarks {
public:
  template <class Describe>
  void add(const Describe& describe) {
    if (count_++ < max_shown) {
      shown_.push_back(describe());
    }
  }

  bool empty() const { return count_ == 0; }

  std::string joined(std::string_view separator) const {
    return fmt::format("{}{}", fmt::join(shown_, separator),
                       count_ > max_shown ? fmt::format(" and {} more", count_ - max_shown) : "");
  }

private:
  static constexpr std::size_t max_shown = 8;

  std::vector<std::string> shown_;
  std::size_t count_ = 0;
};

/// Whether they differ as after a change of units and back. A double that became a float does not.
bool differ_by_rounding(double saved, double taken) {
  const auto is_float = [](double value) {
    return std::abs(value) <= std::numeric_limits<float>::max() &&
           static_cast<float>(value) == value;
  };
  const double epsilon = is_float(saved) && is_float(taken)
                             ? std::numeric_limits<float>::epsilon()
                             : std::numeric_limits<double>::epsilon();
  return std::abs(saved - taken) <= 4 * epsilon * std::min(std::abs(saved), std::abs(taken));
}

bool survived(const json& saved, const json& taken) {
  if (saved.is_boolean() && taken.is_number()) {
    return taken == (saved.get<bool>() ? 1 : 0);
  }
  return identical(saved, taken) || (saved.is_number_float() && taken.is_number_float() &&
                                     differ_by_rounding(saved.get<double>(), taken.get<double>()));
}

struct differences {
  /// Leaves the arrays of `saved` in the order of `taken`.
  void find(json& saved, const json& taken, const json_path& place) {
    if (saved.is_object() && taken.is_object()) {
      find_in_members(saved, taken, place);
    } else if (survived(saved, taken)) {
      return;
    } else if (saved.is_array() && taken.is_array() && saved.size() == taken.size()) {
      client::align_elements(saved, taken);
      for (std::size_t index = 0; index < saved.size(); ++index) {
        find(saved[index], taken[index], place.element(index));
      }
    } else {
      altered.add([&] {
        return fmt::format("{} was saved as {}, but would become {}", place.quoted(), brief(saved),
                           brief(taken));
      });
    }
  }

  void find_in_members(json& saved, const json& taken, const json_path& place) {
    for (auto& [key, value] : saved.get_ref<json::object_t&>()) {
      if (const auto same = taken.find(key); same != taken.end()) {
        find(value, *same, place.member(key));
      } else {
        unknown.add([at = place.member(key)] { return at.quoted(); });
      }
    }
    for (const auto& member : taken.get_ref<const json::object_t&>()) {
      if (!saved.contains(member.first)) {
        added.add([&] { return place.member(member.first).quoted(); });
      }
    }
  }

  remarks altered;
  remarks unknown;
  remarks added;
};

/// Members of a new grain that one object of the save lacks.
struct gap {
  void fill() const {
    for (const auto& key : keys) {
      saved->emplace(key, fresh->at(key));
    }
  }

  void reopen() const {
    for (const auto& key : keys) {
      saved->erase(key);
    }
  }

  json* saved;
  const json* fresh;
  std::vector<std::string> keys{};
};

/// The outermost first.
void find_gaps(json& saved, const json& fresh, std::vector<gap>& found) {
  if (!saved.is_object() || !fresh.is_object()) {
    return;
  }
  const auto own = found.size();
  found.push_back({&saved, &fresh});
  for (const auto& [key, value] : fresh.get_ref<const json::object_t&>()) {
    if (const auto same = saved.find(key); same != saved.end()) {
      find_gaps(*same, value, found);
    } else {
      found[own].keys.push_back(key);
    }
  }
}

/// Sets the grain from `saved`, with the `fresh` values for what that lacks. Gives what the type's
/// conversion threw. `saved` ends as it began.
std::optional<std::string> set_with_defaults(const field_access& grain, json& saved,
                                             const json& fresh) {
  const auto attempt = [&]() -> std::optional<std::string> {
    try {
      grain.set(saved);
      return std::nullopt;
    } catch (const std::exception& thrown) {
      return conversion_failure(thrown).message;
    }
  };
  std::vector<gap> gaps;
  find_gaps(saved, fresh, gaps);
  if (gaps.empty()) {
    return attempt();
  }
  gaps.front().fill();
  auto failure = attempt();
  // A nested object may be a map, whose erased keys must stay erased. So only the gaps that the
  // type insists on are filled. Structs of one type lack the same keys, and are tried together.
  std::map<std::vector<std::string>, std::vector<gap>> alike;
  for (const auto& nested : std::span(gaps).subspan(1)) {
    if (failure && !nested.keys.empty()) {
      alike[nested.keys].push_back(nested);
      nested.fill();
    }
  }
  if (!alike.empty()) {
    failure = attempt();
  }
  if (!alike.empty() && !failure) {
    for (const auto& [keys, group] : alike) {
      std::ranges::for_each(group, &gap::reopen);
      if (attempt()) {
        std::ranges::for_each(group, &gap::fill);
      }
    }
    failure = attempt();
  }
  std::ranges::for_each(gaps, &gap::reopen);
  return failure;
}

/// Where a conversion that threw may have stumbled, since it names no field, or only the new one.
struct suspects {
  /// `fresh` is null within containers, whose elements a new grain does not show.
  void find(const json& saved, const json* fresh, const json_path& place) {
    if (fresh != nullptr && !fresh->is_null() &&
        std::string_view(saved.type_name()) != fresh->type_name()) {
      found.add([&] {
        return fmt::format("{} was saved as {}, and its type is now {}", place.quoted(),
                           brief(saved), fresh->type_name());
      });
    } else if (saved.is_object()) {
      find_in_members(saved, fresh, place);
    } else if (saved.is_array() && !saved.empty()) {
      if (fresh != nullptr && fresh->size() > saved.size()) {
        found.add([&] { return fmt::format("{} was saved as {}", place.quoted(), brief(saved)); });
      }
      for (std::size_t index = 0; index < saved.size(); ++index) {
        find(saved[index], nullptr, place.element(index));
      }
    }
  }

  void find_in_members(const json& saved, const json* fresh, const json_path& place) {
    remarks keys;
    for (const auto& [key, value] : saved.get_ref<const json::object_t&>()) {
      const bool is_known = fresh != nullptr && fresh->contains(key);
      if (!is_known) {
        keys.add([&name = key] { return json_path().member(name).quoted(); });
      }
      find(value, is_known ? &fresh->at(key) : nullptr, place.member(key));
    }
    if (const auto list = keys.joined(", "); !keys.empty() && listed.insert(list).second) {
      found.add([&] { return fmt::format("{} was saved with {}", place.quoted(), list); });
    }
  }

  remarks found;
  std::set<std::string> listed;
};

tl::unexpected<error> misfit(std::string_view cause) {
  return fail(errc::corrupt,
              fmt::format("its saved fields do not fit its type: {}. The save is untouched; the "
                          "type's hook migrate_fields can convert it",
                          cause));
}

/// What `save_with` reads: the fields as the grain took them, and as they were saved.
result<bytes> unknown_fields(json taken, json saved) {
  // Where only the grain's own struct lacks some, the others need not be kept twice.
  if (saved.is_object()) {
    const auto& own = taken.get_ref<const json::object_t&>();
    if (std::ranges::all_of(own, [&](const auto& member) {
          return saved.contains(member.first) && identical(member.second, saved[member.first]);
        })) {
      for (const auto& member : own) {
        saved.erase(member.first);
      }
      taken.clear();
    }
  }
  auto both = json::array();
  both.push_back(std::move(taken));
  both.push_back(std::move(saved));
  return write_cbor(std::move(both));
}

} // namespace

result<bytes> restore_into(const field_access& grain, std::span<const std::byte> saved) {
  auto fields = from_cbor<json>(saved);
  if (!fields) {
    return fail(errc::corrupt, "its saved fields cannot be read: " + fields.error().message);
  }
  try {
    if (grain.migrate) {
      grain.migrate(*fields);
    }
  } catch (const std::exception& thrown) {
    return fail(errc::corrupt,
                "its hook migrate_fields threw: " + conversion_failure(thrown).message);
  }
  const auto fresh = grain.get();
  if (const auto failure = set_with_defaults(grain, *fields, fresh)) {
    suspects places;
    places.find(*fields, &fresh, {});
    return misfit(places.found.empty()
                      ? *failure
                      : fmt::format("{} ({})", *failure, places.found.joined("; ")));
  }
  auto taken = grain.get();
  differences found;
  found.find(*fields, taken, {});
  if (!found.altered.empty()) {
    return misfit(found.altered.joined("; "));
  }
  if (found.unknown.empty()) {
    return bytes();
  }
  if (!found.added.empty()) {
    return misfit(fmt::format("only the save has {}, and only the type has {}, as after a rename",
                              found.unknown.joined(", "), found.added.joined(", ")));
  }
  return unknown_fields(std::move(taken), std::move(*fields));
}

} // namespace gpubridge::detail
