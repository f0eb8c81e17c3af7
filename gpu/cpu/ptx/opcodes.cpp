#include "gpu/cpu/ptx/opcodes.hpp"

#include <algorithm>
#include <utility>

namespace gpubridge::gpu::cpu::ptx {
namespace {

using namespace std::string_view_literals;

/// One accepted form of an opcode. The lists are words with spaces between them.
struct form {
  std::string_view name;
  opcode op;
  bool has_output;
  unsigned inputs;
  unsigned type_count;
  std::string_view types{};
  /// Exactly one of these, if there are any.
  std::string_view choice{};
  std::string_view optional{};
  bool has_optional_input = false;
};

constexpr bool or_one_more = true;

constexpr auto integers = "u16 u32 u64 s16 s32 s64"sv;
constexpr auto words = "u32 u64 s32 s64"sv;
constexpr auto bit_types = "b16 b32 b64"sv;
constexpr auto logical = "pred b16 b32 b64"sv;
constexpr auto bits_or_integers = "b16 b32 b64 u16 u32 u64 s16 s32 s64"sv;
constexpr auto reals = "f32 f64"sv;
constexpr auto floats = "f16 f16x2 bf16 bf16x2 f32 f64"sv;
constexpr auto roundable = "f16 f16x2 bf16 bf16x2 f32 f32x2 f64"sv;
constexpr auto halves = "f16 f16x2 bf16 bf16x2"sv;
constexpr auto mixed = "f32 f16 bf16"sv;
constexpr auto movable = "pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64"sv;
constexpr auto storable = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64"sv;
constexpr auto convertible = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64"sv;
constexpr auto comparable = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64"sv;
constexpr auto atomic_types = "b16 b32 b64 u32 u64 s32 s64"sv;

constexpr auto arithmetic = "rn rz rm rp ftz sat relu"sv;
constexpr auto quotient = "rn rz rm rp approx full"sv;
constexpr auto comparisons = "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan"sv;
constexpr auto spaces =
    "global const shared shared::cta shared::cluster local param param::entry"sv;
constexpr auto eight_bit_floats = "e4m3x2 e5m2x2"sv;
constexpr auto atomic_actions = "add min max and or xor inc dec exch"sv;
constexpr auto atomic_options =
    "global shared shared::cta shared::cluster relaxed acquire release acq_rel cta cluster gpu sys "
    "noftz v2 v4 v8 L2::cache_hint"sv;
constexpr auto access_options =
    "global const shared shared::cta shared::cluster local param param::entry param::func v2 v4 v8 "
    "weak mmio volatile relaxed acquire release cta cluster gpu sys nc ca cg cs lu cv wb wt "
    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "
    "L2::evict_normal L2::evict_first L2::evict_last L2::cache_hint L2::64B L2::128B L2::256B"sv;

constexpr form forms[] = {
    {"bra", opcode::branch, false, 1, 0, "", "", "uni"},
    {"brx", opcode::branch, false, 2, 0, "", "idx", "uni"},
    {"call", opcode::call, false, 0, 0, "", "", "uni"},
    {"ret", opcode::ret, false, 0, 0, "", "", "uni"},
    {"exit", opcode::exit, false, 0, 0},
    {"trap", opcode::trap, false, 0, 0},
    {"brkpt", opcode::trap, false, 0, 0},
    {"alloca", opcode::stack_allocate, true, 1, 1, "u32 u64", "", "", or_one_more},
    {"stacksave", opcode::stack_save, true, 0, 1, "u32 u64"},
    {"stackrestore", opcode::stack_restore, false, 1, 1, "u32 u64"},
    {"nanosleep", opcode::sleep, false, 1, 1, "u32"},
    {"prefetch", opcode::hint, false, 1, 0, "", "",
     "global local L1 L2 L2::evict_last L2::evict_normal"},
    {"prefetchu", opcode::hint, false, 1, 0, "", "L1"},
    {"griddepcontrol", opcode::hint, false, 0, 0, "", "launch_dependents wait"},
    {"createpolicy", opcode::hint, true, 0, 1, "b64", "fractional",
     "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged", or_one_more},
    {"membar", opcode::fence, false, 0, 0, "", "cta gl sys proxy", "alias"},
    {"fence", opcode::fence, false, 0, 0, "", "proxy", "alias async global shared::cta"},
    {"fence", opcode::fence, false, 0, 0, "", "cta cluster gpu sys", "sc acq_rel acquire release"},
    {"bar", opcode::barrier, false, 1, 0, "", "sync arrive", "cta", or_one_more},
    {"bar", opcode::barrier, true, 2, 1, "u32 pred", "popc and or", "cta red", or_one_more},
    {"bar", opcode::sync_warp, false, 1, 0, "", "warp", "sync"},
    {"barrier", opcode::barrier, false, 1, 0, "", "sync arrive", "cta aligned", or_one_more},
    {"barrier", opcode::barrier, true, 2, 1, "u32 pred", "popc and or", "cta red aligned",
     or_one_more},

    {"mov", opcode::mov, true, 1, 1, movable},
    {"cvta", opcode::cvta, true, 1, 1, "u64", spaces, "to"},
    {"isspacep", opcode::isspacep, true, 1, 0, "",
     "global shared shared::cta shared::cluster local param param::entry"},
    {"cvt", opcode::cvt, true, 1, 2, convertible, "",
     "rn rz rm rp rni rzi rmi rpi ftz sat relu satfinite"},
    {"cvt", opcode::cvt, true, 2, 2, "f16x2 bf16x2 f32", "rn rz", "relu satfinite"},
    {"cvt", opcode::cvt_compact, true, 1, 1, "f32", "tf32", "rna rn rz relu satfinite"},
    {"cvt", opcode::cvt_compact, true, 2, 1, "f32", eight_bit_floats, "rn relu satfinite"},
    {"cvt", opcode::cvt_compact, true, 1, 1, "f16x2", eight_bit_floats, "rn relu satfinite"},
    {"cvt", opcode::cvt_compact, true, 2, 1, "s32", "u16 s16", "pack sat"},
    {"cvt", opcode::cvt_compact, true, 3, 2, "s32 b32", "u8 s8 u4 s4 u2 s2", "pack sat"},
    {"ld", opcode::load, true, 1, 1, storable, "", access_options},
    {"ldu", opcode::load, true, 1, 1, storable, "", "global v2 v4"},
    {"st", opcode::store, false, 2, 1, storable, "", access_options},
    {"atom", opcode::atomic, true, 2, 1, atomic_types, atomic_actions, atomic_options},
    {"atom", opcode::atomic, true, 2, 1, reals, "add", atomic_options},
    {"atom", opcode::atomic, true, 2, 1, halves, "add min max", atomic_options},
    {"atom", opcode::atomic, true, 2, 1, "b128", "exch", atomic_options},
    {"atom", opcode::atomic, true, 3, 1, "b16 b32 b64 b128", "cas", atomic_options},
    {"red", opcode::atomic, false, 2, 1, halves, "add min max", atomic_options},
    {"red", opcode::atomic, false, 2, 1, atomic_types, atomic_actions, atomic_options},
    {"red", opcode::atomic, false, 2, 1, reals, "add", atomic_options},

    {"add", opcode::add, true, 2, 1, integers, "", "cc"},
    {"add", opcode::add, true, 2, 1, "s32", "sat"},
    {"add", opcode::add, true, 2, 1, "u16x2 s16x2"},
    {"addc", opcode::add, true, 2, 1, words, "", "cc"},
    {"sub", opcode::sub, true, 2, 1, integers, "", "cc"},
    {"sub", opcode::sub, true, 2, 1, "s32", "sat"},
    {"subc", opcode::sub, true, 2, 1, words, "", "cc"},
    {"mul", opcode::mul, true, 2, 1, integers, "lo hi"},
    {"mul", opcode::mul, true, 2, 1, "u16 u32 s16 s32", "wide"},
    {"mad", opcode::mad, true, 3, 1, integers, "lo hi", "cc"},
    {"mad", opcode::mad, true, 3, 1, "u16 u32 s16 s32", "wide"},
    {"mad", opcode::mad, true, 3, 1, "s32", "hi", "sat"},
    {"madc", opcode::mad, true, 3, 1, words, "lo hi", "cc"},
    {"mul24", opcode::mul24, true, 2, 1, "u32 s32", "lo hi"},
    {"mad24", opcode::mad24, true, 3, 1, "u32 s32", "lo hi"},
    {"mad24", opcode::mad24, true, 3, 1, "s32", "hi", "sat"},
    {"sad", opcode::sad, true, 3, 1, integers},
    {"div", opcode::div, true, 2, 1, integers},
    {"rem", opcode::rem, true, 2, 1, integers},
    {"abs", opcode::abs, true, 1, 1, "s16 s32 s64"},
    {"neg", opcode::neg, true, 1, 1, "s16 s32 s64"},
    {"min", opcode::min, true, 2, 1, integers},
    {"max", opcode::max, true, 2, 1, integers},
    {"min", opcode::min, true, 2, 1, "s32 u16x2 s16x2", "", "relu"},
    {"max", opcode::max, true, 2, 1, "s32 u16x2 s16x2", "", "relu"},
    {"dp4a", opcode::dot, true, 3, 2, "u32 s32"},
    {"dp2a", opcode::dot, true, 3, 2, "u32 s32", "lo hi"},

    {"and", opcode::bit_and, true, 2, 1, logical},
    {"or", opcode::bit_or, true, 2, 1, logical},
    {"xor", opcode::bit_xor, true, 2, 1, logical},
    {"not", opcode::bit_not, true, 1, 1, logical},
    {"cnot", opcode::cnot, true, 1, 1, bit_types},
    {"shl", opcode::shl, true, 2, 1, bit_types},
    {"shr", opcode::shr, true, 2, 1, bits_or_integers},
    {"shf", opcode::shf, true, 3, 1, "b32", "l r", "clamp wrap"},
    {"lop3", opcode::lop3, true, 4, 1, "b32"},
    {"prmt", opcode::prmt, true, 3, 1, "b32", "", "f4e b4e rc8 ecl ecr rc16"},
    {"bfe", opcode::bfe, true, 3, 1, words},
    {"bfi", opcode::bfi, true, 4, 1, "b32 b64"},
    {"bfind", opcode::bfind, true, 1, 1, words, "", "shiftamt"},
    {"bmsk", opcode::bmsk, true, 2, 1, "b32", "clamp wrap"},
    {"brev", opcode::brev, true, 1, 1, "b32 b64"},
    {"clz", opcode::clz, true, 1, 1, "b32 b64"},
    {"fns", opcode::fns, true, 3, 1, "b32"},
    {"popc", opcode::popc, true, 1, 1, "b32 b64"},
    {"szext", opcode::szext, true, 2, 1, "u32 s32", "clamp wrap"},

    {"setp", opcode::setp, true, 2, 1, comparable, comparisons, "ftz and or xor"},
    {"set", opcode::set, true, 2, 2, comparable, comparisons, "ftz and or xor"},
    {"selp", opcode::selp, true, 3, 1, movable},
    {"slct", opcode::slct, true, 3, 2, movable, "", "ftz"},
    {"testp", opcode::testp, true, 1, 1, reals,
     "finite infinite number notanumber normal subnormal"},

    {"add", opcode::add, true, 2, 1, roundable, "", arithmetic},
    {"sub", opcode::sub, true, 2, 1, roundable, "", arithmetic},
    {"mul", opcode::mul, true, 2, 1, roundable, "", arithmetic},
    {"mad", opcode::mad, true, 3, 1, reals, "", arithmetic},
    {"fma", opcode::mad, true, 3, 1, roundable, "", arithmetic},
    {"add", opcode::add, true, 2, 2, mixed, "", arithmetic},
    {"sub", opcode::sub, true, 2, 2, mixed, "", arithmetic},
    {"fma", opcode::mad, true, 3, 2, mixed, "", arithmetic},
    {"div", opcode::div, true, 2, 1, reals, quotient, "ftz"},
    {"rcp", opcode::rcp, true, 1, 1, reals, quotient, "ftz"},
    {"sqrt", opcode::sqrt, true, 1, 1, reals, quotient, "ftz"},
    {"rsqrt", opcode::rsqrt, true, 1, 1, reals, "approx", "ftz"},
    {"abs", opcode::abs, true, 1, 1, floats, "", "ftz"},
    {"neg", opcode::neg, true, 1, 1, floats, "", "ftz"},
    {"min", opcode::min, true, 2, 1, floats, "", "ftz NaN xorsign abs", or_one_more},
    {"max", opcode::max, true, 2, 1, floats, "", "ftz NaN xorsign abs", or_one_more},
    {"copysign", opcode::copysign, true, 2, 1, reals},
    {"ex2", opcode::ex2, true, 1, 1, "f16 f16x2 bf16 bf16x2 f32", "approx", "ftz"},
    {"tanh", opcode::tanh, true, 1, 1, "f16 f16x2 bf16 bf16x2 f32", "approx"},
    {"lg2", opcode::lg2, true, 1, 1, "f32", "approx", "ftz"},
    {"sin", opcode::sin, true, 1, 1, "f32", "approx", "ftz"},
    {"cos", opcode::cos, true, 1, 1, "f32", "approx", "ftz"},

    {"activemask", opcode::activemask, true, 0, 1, "b32"},
    {"shfl", opcode::shfl, true, 4, 1, "b32", "up down bfly idx", "sync"},
    {"vote", opcode::vote, true, 2, 1, "pred", "all any uni", "sync"},
    {"vote", opcode::vote, true, 2, 1, "b32", "ballot", "sync"},
    {"match", opcode::match, true, 2, 1, "b32 b64", "any all", "sync"},
    {"redux", opcode::redux, true, 2, 1, "b32 u32 s32", "add min max and or xor", "sync"},
};

std::optional<decoded_opcode> match(const form& candidate, std::string_view spelling) {
  instruction blank{candidate.op, spelling};
  unsigned types = 0;
  unsigned choices = 0;
  for (auto rest = spelling.substr(candidate.name.size()); !rest.empty();) {
    const auto modifier = rest.substr(1, rest.find('.', 1) - 1);
    rest.remove_prefix(modifier.size() + 1);
    if (types < candidate.type_count && holds_word(candidate.types, modifier)) {
      blank.types[types++] = *find_type(modifier);
    } else if (holds_word(candidate.choice, modifier)) {
      ++choices;
    } else if (!holds_word(candidate.optional, modifier)) {
      return std::nullopt;
    }
    blank.where = find_space(modifier).value_or(blank.where);
  }
  if (types != candidate.type_count || choices != (candidate.choice.empty() ? 0 : 1)) {
    return std::nullopt;
  }
  const bool combines = (blank.op == opcode::setp || blank.op == opcode::set) &&
                        (blank.has("and") || blank.has("or") || blank.has("xor"));
  auto inputs = candidate.inputs + (combines || blank.has("L2::cache_hint") ? 1 : 0);
  if (blank.is_collective() && !blank.has("sync")) {
    --inputs; // Before Volta there was no mask of members.
  }
  return decoded_opcode{std::move(blank), candidate.has_output, inputs,
                        candidate.has_optional_input};
}

template <class T, std::size_t Size>
std::optional<T> look_up(const std::pair<std::string_view, T> (&table)[Size],
                         std::string_view name) {
  const auto found = std::ranges::find(table, name, &std::pair<std::string_view, T>::first);
  return found != std::end(table) ? std::optional(found->second) : std::nullopt;
}

} // namespace

bool holds_word(std::string_view list, std::string_view word, char separator) {
  for (auto at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    const auto end = at + word.size();
    if ((at == 0 || list[at - 1] == separator) && (end == list.size() || list[end] == separator)) {
      return !word.empty();
    }
  }
  return false;
}

bool instruction::has(std::string_view modifier) const {
  return holds_word(spelling.substr(name().size()), modifier, '.');
}

unsigned instruction::vector_size() const {
  return has("v2") ? 2 : has("v4") ? 4 : has("v8") ? 8 : 1;
}

bool instruction::is_ordered() const {
  return op == opcode::atomic || has("volatile") || has("relaxed") || has("acquire") ||
         has("release") || has("cv") || has("cg");
}

std::optional<decoded_opcode> decode(std::string_view spelling) {
  const auto name = spelling.substr(0, spelling.find('.'));
  for (const auto& candidate : forms) {
    if (candidate.name != name) {
      continue;
    }
    if (auto decoded = match(candidate, spelling)) {
      return decoded;
    }
  }
  return std::nullopt;
}

instruction make(std::string_view spelling, std::vector<operand> outputs,
                 std::vector<operand> inputs) {
  auto made = decode(spelling)->blank;
  made.outputs = std::move(outputs);
  made.inputs = std::move(inputs);
  return made;
}

std::optional<type> find_type(std::string_view name) {
  using enum category;
  static constexpr std::pair<std::string_view, type> types[] = {
      {"pred", pred},
      {"b8", {bits, 8}},
      {"b16", {bits, 16}},
      {"b32", b32},
      {"b64", b64},
      {"b128", {bits, 128}},
      {"u8", {unsigned_integer, 8}},
      {"u16", {unsigned_integer, 16}},
      {"u32", {unsigned_integer, 32}},
      {"u64", {unsigned_integer, 64}},
      {"s8", {signed_integer, 8}},
      {"s16", {signed_integer, 16}},
      {"s32", {signed_integer, 32}},
      {"s64", {signed_integer, 64}},
      {"u16x2", {unsigned_integer, 32, true}},
      {"s16x2", {signed_integer, 32, true}},
      {"f32x2", {floating, 64, true}},
      {"f16", {floating, 16}},
      {"f16x2", {floating, 32, true}},
      {"f32", f32},
      {"f64", f64},
      {"bf16", {bfloat, 16}},
      {"bf16x2", {bfloat, 32, true}},
  };
  return look_up(types, name);
}

std::optional<space> find_space(std::string_view name) {
  static constexpr std::pair<std::string_view, space> names[] = {
      {"global", space::global}, {"const", space::global},    {"shared", space::shared},
      {"local", space::local},   {"param", space::parameter},
  };
  return look_up(names, name.substr(0, name.find(':')));
}

std::optional<operand> find_special(std::string_view name) {
  using enum special;
  static constexpr std::pair<std::string_view, special> vectors[] = {
      {"%tid.", tid}, {"%ntid.", ntid}, {"%ctaid.", ctaid}, {"%nctaid.", nctaid}};
  static constexpr std::pair<std::string_view, special> scalars[] = {
      {"%laneid", laneid},
      {"%warpid", warpid},
      {"%lanemask_eq", lanemask_eq},
      {"%lanemask_lt", lanemask_lt},
      {"%lanemask_le", lanemask_le},
      {"%lanemask_gt", lanemask_gt},
      {"%lanemask_ge", lanemask_ge},
      {"%dynamic_smem_size", dynamic_shared_size},
      {"%clock", clock},
      {"%clock64", clock},
      {"%globaltimer", clock},
  };
  static constexpr std::pair<std::string_view, std::int64_t> constants[] = {
      {"WARP_SZ", abi::warp_size},
      {"%nwarpid", abi::max_threads_per_block / abi::warp_size},
      {"%smid", 0},
      {"%nsmid", 1}};

  const int axis = name.back() - 'x';
  if (const auto found = look_up(vectors, name.substr(0, name.size() - 1));
      found && axis >= 0 && axis < 3) {
    return operand{operand::form::special, static_cast<std::uint32_t>(*found), axis};
  }
  if (const auto found = look_up(scalars, name)) {
    return operand{operand::form::special, static_cast<std::uint32_t>(*found)};
  }
  if (name == "%envreg1" || name == "%envreg2") {
    return operand{operand::form::special, static_cast<std::uint32_t>(grid_workspace),
                   name == "%envreg1" ? 1 : 0};
  }
  if (const auto found = look_up(constants, name)) {
    return operand::of_immediate(*found);
  }
  return std::nullopt;
}

std::string feature_name(std::string_view spelling) {
  static constexpr std::pair<std::string_view, std::string_view> features[] = {
      {"tex tld4 txq", "textures"},
      {"suld sust sured suq", "surfaces"},
      {"wgmma tcgen05", "the tensor cores of Hopper and later GPUs"},
      {"cudaCGGetIntrinsicHandle cudaCGSynchronize cudaCGSynchronizeGrid",
       "the cooperative groups of the device runtime"},
      {"cudaLaunchDevice cudaLaunchDeviceV2 cudaGetParameterBuffer cudaGetParameterBufferV2",
       "child launches"},
      {"mapa getctarank %clusterid %nclusterid %cluster_ctaid %cluster_nctaid %cluster_ctarank "
       "%cluster_nctarank",
       "thread block clusters"},
  };
  const auto name = spelling.substr(0, spelling.find('.'));
  if (name.starts_with("__cudaCDP")) {
    return "child launches (" + std::string(name) + ')';
  }
  static constexpr std::pair<std::string_view, std::string_view> by_modifier[] = {
      {"bulk", "Hopper's bulk copies"},
      {"expect_tx", "Hopper's transaction barriers"},
      {"complete_tx", "Hopper's transaction barriers"},
      {"sp", "sparse matrices"},
      {"sp::ordered_metadata", "sparse matrices"},
  };
  for (const auto& [names, feature] : features) {
    if (holds_word(names, name)) {
      return std::string(feature) + " (" + std::string(name) + ')';
    }
  }
  for (const auto& [modifier, feature] : by_modifier) {
    if (holds_word(spelling, modifier, '.')) {
      return std::string(feature) + " (" + std::string(spelling) + ')';
    }
  }
  return std::string(spelling);
}

} // namespace gpubridge::gpu::cpu::ptx
