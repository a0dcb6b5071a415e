// A software Vulkan driver that copies memory but runs no shader, since compiling one for each input would take far too
// long. It checks each range and dispatch that it is given against what the specification requires.

#include <map>

#include "targets.hpp"
#include "vulkan/driver_double.hpp"

namespace fuzz {

namespace {

sheave::gpu::functions real;
std::map<VkBuffer, VkDeviceSize> buffer_sizes;
sheave::gpu::capacity limits;

void check_range(VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size) {
  const auto found = buffer_sizes.find(buffer);
  insist(found != buffer_sizes.end() && size != 0 && offset <= found->second && size <= found->second - offset,
         "a range lies inside its buffer");
}

sheave::gpu::functions substitutes() {
  sheave::gpu::functions own;
  own.vkCreateBuffer = [](auto device, auto* info, auto* allocator, auto* made) {
    const VkResult result = real.vkCreateBuffer(device, info, allocator, made);
    buffer_sizes[*made] = info->size;
    return result;
  };
  own.vkDestroyBuffer = [](auto device, auto buffer, auto* allocator) {
    buffer_sizes.erase(buffer);
    real.vkDestroyBuffer(device, buffer, allocator);
  };
  own.vkCmdCopyBuffer = [](auto commands, auto from, auto to, auto count, auto* region) {
    check_range(from, region->srcOffset, region->size);
    check_range(to, region->dstOffset, region->size);
    real.vkCmdCopyBuffer(commands, from, to, count, region);
  };
  own.vkUpdateDescriptorSets = [](auto, auto count, auto* writes, auto, auto*) {
    for (const VkWriteDescriptorSet& write : std::span(writes, count)) {
      check_range(write.pBufferInfo->buffer, write.pBufferInfo->offset, write.pBufferInfo->range);
      insist(write.pBufferInfo->offset % sheave::gpu::range_alignment == 0, "a bound range is aligned");
    }
  };
  own.vkCreateShaderModule = [](auto...) { return VK_SUCCESS; };
  own.vkCreateComputePipelines = [](auto, auto, auto, auto* info, auto*, auto* made) {
    const auto* constants = static_cast<const std::uint32_t*>(info->stage.pSpecializationInfo->pData);
    const std::uint32_t threads = constants[index_of(sheave::gpu::constant_id::local_size)];
    insist(threads > 0 && threads <= limits.threads, "a work group fits the device");
    *made = VK_NULL_HANDLE;
    return VK_SUCCESS;
  };
  own.vkCmdBindPipeline = [](auto...) {};
  own.vkCmdBindDescriptorSets = [](auto...) {};
  own.vkCmdDispatch = [](auto, auto x, auto y, auto) {
    insist(x <= limits.groups && y <= limits.groups, "a dispatch fits the device");
  };
  return own;
}

PFN_vkVoidFunction find_in_device(VkDevice device, const char* text) {
  static const sheave::gpu::functions own = substitutes();
  PFN_vkVoidFunction found = real.vkGetDeviceProcAddr(device, text);
#define SUBSTITUTE(name) \
  if (std::string_view(text) == #name) return driver_double::swapped(real.name, found, own.name)
  SUBSTITUTE(vkCreateBuffer);
  SUBSTITUTE(vkDestroyBuffer);
  SUBSTITUTE(vkCmdCopyBuffer);
  SUBSTITUTE(vkUpdateDescriptorSets);
  SUBSTITUTE(vkCreateShaderModule);
  SUBSTITUTE(vkCreateComputePipelines);
  SUBSTITUTE(vkCmdBindPipeline);
  SUBSTITUTE(vkCmdBindDescriptorSets);
  SUBSTITUTE(vkCmdDispatch);
#undef SUBSTITUTE
  return found;
}

PFN_vkVoidFunction find_in_instance(VkInstance instance, const char* text) {
  PFN_vkVoidFunction found = driver_double::options().entry_point(instance, text);
  if (std::string_view(text) != "vkGetDeviceProcAddr") return found;
  return driver_double::swapped(real.vkGetDeviceProcAddr, found, &find_in_device);
}

/// Opens lavapipe when the first blob needs it, and never another device.
class inert_backend final : public sheave::runtime::backend {
 public:
  [[nodiscard]] std::string_view name() const override { return inner_.name(); }

  sheave::runtime::status measure(const sheave::runtime::delegate_source& source,
                                  sheave::runtime::memory_needs& needs) const override {
    return inner_.measure(source, needs);
  }

  sheave::runtime::status load(const sheave::runtime::delegate_source& source, sheave::runtime::arena& persistent,
                               std::span<std::byte> scratch, sheave::runtime::delegate*& loaded) override {
    const driver_double afresh;
    insist(inner_.open(session_).ok(), "lavapipe is installed");
    session_->hardware.limits = limits;
    session_->hardware.largest_allocation = 4 << 20;
    return inner_.load(source, persistent, scratch, loaded);
  }

 private:
  sheave::gpu::backend inner_{{.device = "llvmpipe", .entry_point = &find_in_instance}};
  std::shared_ptr<sheave::gpu::session> session_;
};

}  // namespace

sheave::runtime::backend& inert_vulkan(std::size_t variant) {
  using sheave::gpu::capacity;
  constexpr std::array devices{capacity{}, capacity{.is_software = true},
                               capacity{.threads = 1024, .shared_bytes = 49152, .units = 132, .has_subgroups = true}};
  limits = devices[variant % devices.size()];
  // Never destroyed: the driver's threads may be gone by then.
  static auto* const only = new inert_backend;
  return *only;
}

}  // namespace fuzz
