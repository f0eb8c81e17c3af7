#pragma once

// The passes that do not depend on how threads are dealt to warps, in the order in which they run.

#include "gpu/cpu/passes/kernel.hpp"
#include "gpu/cpu/variable_image.hpp"

namespace gpubridge::gpu::cpu {

struct variable_layout {
  variable_image image;
  /// Into the image, for each of `module::variables` that is global.
  std::vector<std::uint64_t> offsets;
};

/// Places the module's global and constant variables, with their initial values.
variable_layout lay_out_variables(const ptx::module& module);

/// Copies `entry` and all that it calls into one list, and turns every variable into an address.
/// What the kernel does not reach is left behind. A function that is recursive or called through a
/// pointer is copied once, as a subroutine.
kernel inline_calls(const ptx::module& module, const ptx::function& entry,
                    const variable_layout& variables);

/// Where bounds are checked, has an atomic that takes the word around a byte checked by that byte.
void narrow_checks(kernel& code);

/// Turns the calls and returns of subroutines into branches, and `alloca` into arithmetic, with a
/// stack in local memory.
void link_subroutines(kernel& code);

/// Turns `cvta` into arithmetic.
void lower_address_spaces(kernel& code);

/// Replaces registers that only ever hold one constant.
void propagate_constants(kernel& code);

/// Takes the output from atomics whose old value nothing reads.
void drop_unread_results(kernel& code);

/// Cuts the list into blocks at branches, guards, barriers and collectives.
void split_blocks(kernel& code);

/// Cuts long blocks into several, so that a segment can end within one.
void limit_blocks(kernel& code);

/// Drops unreachable blocks and sorts the rest so that each loop is contiguous, ends in one latch
/// and comes before its exits. Running the earliest block first then brings lanes back together.
void order_blocks(kernel& code);

/// Fills in `live_in` and `live_runs`.
void find_live_registers(kernel& code);

/// Fills in `segment_starts` and `in_short_loop`. It cuts outside loops where it can, and where few
/// registers are live.
void cut_segments(kernel& code);

/// Has one bounds check cover the accesses of a block that differ only in their offsets.
void merge_checks(kernel& code);

/// Where bounds are checked, finds the arguments that each access's address may come from.
void trace_pointers(kernel& code);

/// Where races are checked, finds the accesses through which threads synchronise.
void rate_accesses(kernel& code);

/// The layouts to translate the kernel for. The first serves any block that no other suits better.
std::vector<abi::warp_layout> choose_layouts(const kernel& code);

} // namespace gpubridge::gpu::cpu
