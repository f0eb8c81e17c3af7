#include "gpu/cpu/runtime/loaded_object.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

#include "gpu/cpu/manifest.hpp"
#include "gpu/cpu/processor.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// LLVM's linker, holding one object file.
class linker : public resource {
public:
  ~linker() override {
    if (jit_ != nullptr) {
      LLVMConsumeError(LLVMOrcDisposeLLJIT(jit_));
    }
  }

  result<void> add(const compiled_code& code) {
    initialize_llvm();
    action_ = "cannot load the binary of " + code.name;
    if (auto made = check_llvm(LLVMOrcCreateLLJIT(&jit_, nullptr), errc::internal, action_);
        !made) {
      return made;
    }
    // The cause of a failed link comes this way, and by default goes to the terminal.
    const auto note = [](void* self, LLVMErrorRef failure) {
      auto& action = static_cast<linker*>(self)->action_;
      action = check_llvm(failure, errc::corrupt, action).error().message;
    };
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit_), note, this);
    auto* const file = LLVMCreateMemoryBufferWithMemoryRangeCopy(
        reinterpret_cast<const char*>(code.binary.data()), code.binary.size(), "binary");
    return check_llvm(LLVMOrcLLJITAddObjectFile(jit_, LLVMOrcLLJITGetMainJITDylib(jit_), file),
                      errc::corrupt, action_);
  }

  template <class Pointer>
  result<Pointer> find(const std::string& symbol) {
    LLVMOrcExecutorAddress address = 0;
    auto* const failure = LLVMOrcLLJITLookup(jit_, &address, symbol.c_str());
    return check_llvm(failure, errc::corrupt, action_).map([&] {
      return std::bit_cast<Pointer>(address);
    });
  }

private:
  LLVMOrcLLJITRef jit_ = nullptr;
  std::string action_;
};

result<manifest> read_manifest(const std::byte* start) {
  std::uint32_t size_bytes = 0;
  std::memcpy(&size_bytes, start, sizeof size_bytes);
  return messages::decode<manifest>(shared_bytes(nullptr, {start + sizeof size_bytes, size_bytes}));
}

void initialize(const buffer& storage, const variable_image& image) {
  for (const auto& part : image.contents) {
    std::ranges::copy(part.data, storage.data() + part.offset);
  }
  for (const auto& part : image.addresses) {
    const std::uint64_t bits = (storage.address() + part.target) >> (8U * part.first_byte);
    std::memcpy(storage.data() + part.offset, &bits, part.size_bytes);
  }
}

class variable_storage final : public buffer {
public:
  variable_storage(std::shared_ptr<const loaded_code> code, const buffer& all, std::uint64_t offset,
                   std::uint64_t size_bytes)
      : buffer(all.data() + offset, all.address() + offset, size_bytes), code_(std::move(code)) {}

private:
  std::shared_ptr<const loaded_code> code_;
};

class linked_object final : public loaded_object,
                            public std::enable_shared_from_this<linked_object> {
public:
  result<void> link(const compiled_code& code, arena& memory) {
    return read(code).and_then([&](const manifest& contents) {
      return place_variables(code, contents, memory).and_then([&] {
        return find_kernels(code, contents);
      });
    });
  }

  result<void> link_beside(const linked_object& program, const compiled_code& code) {
    program_ = program.shared_from_this();
    storage_ = program.storage_;
    return read(code).and_then([&](const manifest& contents) {
      return code.kernels.size() == 1 && contents.image.size_bytes == storage_->size_bytes()
                 ? find_kernels(code, contents)
                 : mismatch(code);
    });
  }

  const loaded_kernel& kernel(std::size_t index) const override { return kernels_[index]; }

  std::shared_ptr<memory> variable(std::size_t index) override {
    const auto [offset, size_bytes] = variables_[index];
    return std::make_shared<variable_storage>(shared_from_this(), *storage_, offset, size_bytes);
  }

  void* native_handle(std::size_t index) override {
    const auto& variants = kernels_[index].functions;
    if (variants.empty()) {
      return nullptr;
    }
    const auto& first = variants.front();
    return first.of_block != nullptr ? std::bit_cast<void*>(first.of_block)
                                     : std::bit_cast<void*>(first.of_warp);
  }

private:
  static tl::unexpected<error> mismatch(const compiled_code& code) {
    return fail(errc::corrupt, "the binary of " + code.name + " does not match its description");
  }

  result<manifest> read(const compiled_code& code) {
    auto contents = linker_.add(code)
                        .and_then([&] { return linker_.find<const std::byte*>(manifest_symbol); })
                        .and_then(read_manifest);
    if (!contents) {
      return contents;
    }
    // A kernel that was asked for by a second name is listed again, after the translated ones.
    auto& entries = contents->kernels;
    while (entries.size() < code.kernels.size()) {
      const std::size_t first = std::ranges::find(code.kernels, code.kernels[entries.size()].symbol,
                                                  &kernel_info::symbol) -
                                code.kernels.begin();
      if (first == entries.size()) {
        return mismatch(code);
      }
      entries.push_back(entries[first]);
    }
    if (entries.size() != code.kernels.size() ||
        contents->variable_offsets.size() != code.variables.size()) {
      return mismatch(code);
    }
    return contents;
  }

  result<void> place_variables(const compiled_code& code, const manifest& contents, arena& memory) {
    auto storage = memory.allocate_apart(0, contents.image.size_bytes);
    if (!storage) {
      return fail(storage.error());
    }
    storage_ = std::move(*storage);
    initialize(*storage_, contents.image);
    for (std::size_t i = 0; i < code.variables.size(); ++i) {
      const auto offset = contents.variable_offsets[i];
      if (code.variables[i].size_bytes > contents.image.size_bytes - offset) {
        return fail(errc::corrupt,
                    "the variable " + code.variables[i].name + " is not in the binary");
      }
      variables_.emplace_back(offset, code.variables[i].size_bytes);
    }
    return {};
  }

  result<void> find_kernels(const compiled_code& code, const manifest& contents) {
    places_ = contents.places;
    for (const auto& entry : contents.kernels) {
      const auto& info = code.kernels[kernels_.size()];
      loaded_kernel found{entry, info.name, {}, storage_->address(), places_};
      found.synchronises_grid = info.metadata.extended.synchronises_grid;
      for (const auto& variant : entry.variants) {
        const auto function = linker_.find<void*>(variant.symbol);
        if (!function) {
          return fail(function.error());
        }
        found.functions.push_back(
            {std::bit_cast<abi::warp_function>(variant.runs_block ? nullptr : *function),
             std::bit_cast<abi::block_function>(variant.runs_block ? *function : nullptr),
             variant.frame_bytes, variant.waits, variant.layout});
      }
      kernels_.push_back(std::move(found));
    }
    return {};
  }

  linker linker_;
  /// For a deferred kernel. While that is in use, its program's other kernels find these variables.
  std::shared_ptr<const loaded_code> program_;
  std::vector<std::string> places_;
  std::vector<loaded_kernel> kernels_;
  std::shared_ptr<buffer> storage_;
  /// The offset and size of each in `storage_`.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> variables_;
};

} // namespace

result<std::shared_ptr<loaded_code>> loaded_object::load(const compiled_code& code, arena& memory) {
  auto object = std::make_shared<linked_object>();
  return object->link(code, memory).map([&]() -> std::shared_ptr<loaded_code> { return object; });
}

result<std::shared_ptr<loaded_code>> loaded_object::load_deferred(const loaded_code& program,
                                                                  const compiled_code& code) {
  auto object = std::make_shared<linked_object>();
  return object->link_beside(static_cast<const linked_object&>(program), code)
      .map([&]() -> std::shared_ptr<loaded_code> { return object; });
}

} // namespace gpubridge::gpu::cpu
