// DLPack, in both directions. Python maps the types, whose codes pass through here as they are.

#include <nanobind/ndarray.h>

#include "client/session/device_state.hpp"
#include "python/binding/arguments.hpp"
#include "python/binding/interpreter.hpp"

namespace gpubridge::python {

namespace {

using client::handle_access;

/// Another library's tensor, which it keeps alive.
struct tensor {
  nb::ndarray<nb::ro> view;
  bool is_writable = false;
};

using type_code = std::pair<std::uint8_t, std::uint8_t>;

/// Ready when the commands so far that name the buffer are done, on whichever queue. A queue that
/// is known to have failed is passed over.
future<void> last_use(const any_buffer& memory) {
  std::vector<future<void>> flushes;
  for (const auto& user : handle_access::state(memory)->users.queues()) {
    if (!user.flow->was_failure_seen()) {
      flushes.push_back(user.flush());
    }
  }
  return handle_access::anchored(when_all(std::move(flushes)), handle_access::anchor(memory));
}

/// Only on a device in this process. It is valid while the buffer lives.
future<std::uintptr_t> address_of(const any_buffer& memory) {
  handle_access::state(memory)->lose_sight();
  const auto address = std::make_shared<std::uintptr_t>();
  const auto commands = memory.device().queue();
  commands.run_native({memory}, [address](void*, std::span<void* const> pointers) -> result<void> {
    *address = std::bit_cast<std::uintptr_t>(pointers[0]);
    return {};
  });
  return commands.flush().transform([address] { return *address; });
}

} // namespace

void bind_tensors(nb::module_& module) {
  using lengths = std::vector<std::int64_t>;
  nb::class_<tensor>(module, "Tensor")
      .def("__init__",
           [](tensor* self, nb::handle capsule) {
             // A cast that fails leaves the capsule unused.
             nb::ndarray<> writable;
             const bool is_writable = nb::try_cast(capsule, writable, false);
             nb::ndarray<nb::ro> view(writable);
             if (!(is_writable || nb::try_cast(capsule, view, false)) || view.dtype().lanes != 1) {
               raise(errc::invalid_argument, "__dlpack__ gave no tensor of plain numbers");
             }
             new (self) tensor{std::move(view), is_writable};
           })
      .def_ro("is_writable", &tensor::is_writable)
      .def_prop_ro(
          "address",
          [](const tensor& self) { return std::bit_cast<std::uintptr_t>(self.view.data()); })
      .def_prop_ro("type_code",
                   [](const tensor& self) {
                     return type_code(self.view.dtype().code, self.view.dtype().bits);
                   })
      .def_prop_ro("shape",
                   [](const tensor& self) {
                     return lengths(self.view.shape_ptr(),
                                    self.view.shape_ptr() + self.view.ndim());
                   })
      .def_prop_ro("strides", [](const tensor& self) {
        return lengths(self.view.stride_ptr(), self.view.stride_ptr() + self.view.ndim());
      });

  module.def("last_use", [](const any_buffer& memory) { return pending(last_use(memory)); });
  module.def("address_of",
             [](const any_buffer& memory) { return start([&] { return address_of(memory); }); });
  module.def("is_in_process", [](const device& where) {
    return handle_access::state(where)->node->wire().in_process();
  });
  module.def("borrow", [](const device& where, nb::object lent, const std::string& type) {
    const auto& view = nb::cast<const tensor&>(lent).view;
    return where.borrow(dtype_named(type), const_cast<void*>(view.data()), view.nbytes(),
                        hold(std::move(lent)));
  });
  module.def("export_tensor", [](nb::handle owner, std::uintptr_t address,
                                 const std::vector<std::size_t>& shape, type_code type,
                                 std::pair<int, int> device) {
    return nb::cast(nb::ndarray<nb::array_api>(
                        std::bit_cast<void*>(address), shape.size(), shape.data(), owner, nullptr,
                        {type.first, type.second, 1}, device.first, device.second, 'C'),
                    nb::rv_policy::reference);
  });
}

} // namespace gpubridge::python
