// A routine takes the source line where a warp function takes its resume point.

#include "gpu/cpu/codegen/routines.hpp"

#include <algorithm>

#include "gpu/cpu/codegen/warp.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

constexpr unsigned place_parameter = 3;
constexpr unsigned first_argument = 5;

} // namespace

routine_table::values routine_table::call(warp& caller, std::string name, const values& arguments,
                                          const body& emit) {
  std::vector<LLVMTypeRef> types(arguments.size());
  std::ranges::transform(arguments, types.begin(), &value::type);
  auto& called = routines_[{std::move(name), types}];
  if (called.function == nullptr) {
    called = define(caller, types, emit);
  }
  auto& out = caller.out();
  values passed{out.parameter(0), out.parameter(1), out.parameter(2), caller.place(),
                caller.active()};
  passed.insert(passed.end(), arguments.begin(), arguments.end());
  caller.stop_unless(nonzero(out.call(out.integer_type(8), {out, called.function}, passed)));
  values results;
  for (const auto& [type, offset] : called.results) {
    results.push_back(out.load(type, out.offset(caller.service_values(), offset)));
  }
  return results;
}

routine_table::routine
routine_table::define(const warp& caller, const std::vector<LLVMTypeRef>& types, const body& emit) {
  routine made{add_function_(types)};
  warp lanes(made.function, caller);
  auto& out = lanes.out();
  lanes.set_place(out.parameter(place_parameter));
  values arguments;
  for (unsigned i = 0; i < types.size(); ++i) {
    arguments.push_back(out.parameter(first_argument + i));
  }
  unsigned offset = 0;
  for (const auto& result : emit(lanes, arguments)) {
    out.store(result, out.offset(lanes.service_values(), offset));
    made.results.emplace_back(result.type(), offset);
    offset += result.bits() / 8 * (result.is_vector() ? out.width() : 1);
  }
  LLVMBuildRet(out.ref(), out.constant(8, 1).ref());
  return made;
}

} // namespace gpubridge::gpu::cpu::codegen
