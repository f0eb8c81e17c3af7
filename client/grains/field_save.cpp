// A save puts back the fields that the grain's type lacks, which another release wrote. It is a
// merge of three values: the grain `now`, the grain as it was `known` at its restore, and what was
// `saved`, which is `known` with those fields.
//
// A member of a struct or a map is found by its key. An element of a vector has none, so it is
// found by its value, wherever it has moved. If a struct with such fields is gone, they go with it.
// But if a struct like it has also arrived, that may be the same one, changed or moved, or another:
// then the save is refused, since a guess would lose a field or give it to a stranger.

#include <map>
#include <set>

#include <fmt/core.h>

#include <gpubridge/detail/grain_fields.hpp>

#include "client/grains/json_compare.hpp"

namespace gpubridge::detail {

namespace {

using client::identical;
using client::json_path;
using nlohmann::json;

/// The names of an object's members, which stand for its type.
using shape = std::vector<std::string>;

shape shape_of(const json& object) {
  shape keys;
  for (const auto& member : object.get_ref<const json::object_t&>()) {
    keys.push_back(member.first);
  }
  return keys;
}

/// Calls `found(known object, path of the field)` for each field that only `saved` has.
template <class Found>
void for_each_unknown(const json& known, const json& saved, const json_path& place,
                      const Found& found) {
  if (saved.is_object()) {
    for (const auto& [key, value] : saved.get_ref<const json::object_t&>()) {
      if (const auto same = known.find(key); same != known.end()) {
        for_each_unknown(*same, value, place.member(key), found);
      } else {
        found(known, place.member(key));
      }
    }
  } else if (saved.is_array()) {
    for (std::size_t index = 0; index < saved.size(); ++index) {
      for_each_unknown(known.at(index), saved[index], place.element(index), found);
    }
  }
}

class field_merge {
public:
  void merge(json& now, const json& known, const json& saved, const json_path& place) {
    if (now.is_object() && known.is_object()) {
      merge_members(now, known, saved, place);
    } else if (client::is_keyed_pair(now) && client::is_keyed_pair(known)) {
      merge(now[1], known[1], saved[1], place.element(1));
    } else if (now.is_array() && known.is_array()) {
      merge_elements(now, known, saved, place);
    } else {
      note_departure(known, saved, place);
      note_arrival(now);
    }
  }

  /// A field whose owner cannot be told.
  std::optional<std::string> stray() const {
    for (const auto& [owner, field] : departed_) {
      if (arrived_.contains(owner)) {
        return field;
      }
    }
    return stray_;
  }

private:
  void merge_members(json& now, const json& known, const json& saved, const json_path& place) {
    for (const auto& [key, value] : now.get_ref<const json::object_t&>()) {
      if (!known.contains(key)) {
        note_arrival(value);
      }
    }
    for (const auto& [key, value] : saved.get_ref<const json::object_t&>()) {
      const auto before = known.find(key);
      if (before == known.end()) {
        now.emplace(key, value);
      } else if (const auto same = now.find(key); same != now.end()) {
        merge(*same, *before, value, place.member(key));
      } else {
        note_departure(*before, value, place.member(key));
      }
    }
  }

  void merge_elements(json& now, const json& known, const json& saved, const json_path& place) {
    const auto is_flat = [](const json& array) {
      return std::none_of(array.begin(), array.end(), std::mem_fn(&json::is_structured));
    };
    if (is_flat(known) && is_flat(now)) {
      return;
    }
    const client::element_match match(known, now);
    for (std::size_t index = 0; index < now.size(); ++index) {
      if (const auto origin = match.origins[index]) {
        merge(now[index], known[*origin], saved[*origin], place.element(*origin));
      } else {
        note_arrival(now[index]);
      }
    }
    // An element may have changed its shape too, as a variant does.
    const bool has_arrivals = std::ranges::count(match.origins, std::optional<std::size_t>()) != 0;
    for (const auto index : match.removed) {
      note_departure(known[index], saved[index], place.element(index));
      if (has_arrivals) {
        note_stray(known[index], saved[index], place.element(index));
      }
    }
    for (const auto& group : match.thinned) {
      if (!std::ranges::all_of(
              group, [&](std::size_t index) { return identical(saved[index], saved[group[0]]); })) {
        for (const auto index : group) {
          note_stray(known[index], saved[index], place.element(index));
        }
      }
    }
  }

  void note_departure(const json& known, const json& saved, const json_path& place) {
    for_each_unknown(known, saved, place, [&](const json& owner, const json_path& field) {
      departed_.try_emplace(shape_of(owner), field.quoted());
    });
  }

  void note_stray(const json& known, const json& saved, const json_path& place) {
    for_each_unknown(known, saved, place, [&](const json& /*owner*/, const json_path& field) {
      if (!stray_) {
        stray_ = field.quoted();
      }
    });
  }

  void note_arrival(const json& value) {
    if (value.is_object()) {
      arrived_.insert(shape_of(value));
    }
    if (value.is_structured()) {
      for (const auto& each : value) {
        note_arrival(each);
      }
    }
  }

  std::map<shape, std::string> departed_;
  std::set<shape> arrived_;
  std::optional<std::string> stray_;
};

} // namespace

result<bytes> save_with(json fields, std::span<const std::byte> unknown) {
  if (!unknown.empty()) {
    const auto both = unwrap(from_cbor<json>(unknown));
    field_merge merger;
    merger.merge(fields, both.at(0), both.at(1), {});
    if (const auto field = merger.stray()) {
      return fail(errc::unsupported,
                  fmt::format("its save has the field {}, which this release's type lacks, and the "
                              "struct that held it was changed, moved or replaced, so the field "
                              "cannot be kept. Run the release that has it, or erase it in the "
                              "hook migrate_fields",
                              *field));
    }
  }
  return write_cbor(std::move(fields));
}

} // namespace gpubridge::detail
