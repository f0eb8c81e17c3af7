#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <gpubridge/native_function.hpp>

#include "gpu/device.hpp"
#include "messages/commands.hpp"

namespace gpubridge::actors {

/// The native functions that the clients of one device may call. Safe to use from any thread.
class function_table {
public:
  /// Of the functions for other kinds of device, it keeps only the names.
  function_table(device_kind kind, std::vector<native_function> functions);

  /// Checks a call, and turns it into an operation. `memory` has that of each buffer among the
  /// arguments, whose ranges have been found to fit.
  result<gpu::operation> prepare(const messages::call_step& call,
                                 std::vector<std::shared_ptr<gpu::memory>> memory) const;

  /// Foresees a refusal without the memory. It cannot tell that two buffers share theirs.
  bool would_refuse(const messages::call_step& call) const;

private:
  struct overload {
    std::shared_ptr<const native_function> function;
    /// Its parameters, as those of a kernel.
    kernel_info signature;
  };

  /// The one that takes the call's types.
  result<std::shared_ptr<const native_function>> accept(const messages::call_step& call) const;
  result<const overload*> choose(const messages::call_step& call) const;

  std::map<std::string, std::vector<overload>> by_name_;
};

} // namespace gpubridge::actors
