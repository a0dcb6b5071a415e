#pragma once

// The real loader behind an entry point that can misreport the device and make calls fail.

#include <functional>
#include <string_view>

#include <dlfcn.h>

#include "sheave/backends/vulkan/backend.hpp"

struct driver_double {
  static inline std::function<void(VkPhysicalDeviceProperties&)> describe;
  static inline bool hide_subgroups = false;
  static inline VkResult submit_result = VK_SUCCESS;
  /// How many more allocations succeed.
  static inline int allocations_left = 0;
  static inline int live_allocations = 0;

  driver_double() {
    describe = [](VkPhysicalDeviceProperties&) {};
    hide_subgroups = false;
    submit_result = VK_SUCCESS;
    allocations_left = 1 << 30;
  }

  static sheave::gpu::options options() { return {.entry_point = &find_in_instance, .validate = true}; }

  static PFN_vkGetInstanceProcAddr loader() {
    static void* const library = dlopen("libvulkan.so.1", RTLD_NOW);
    return reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(library, "vkGetInstanceProcAddr"));
  }

  /// Keeps the driver's function, and hands out the substitute.
  template <class Function>
  static PFN_vkVoidFunction swapped(Function& kept, PFN_vkVoidFunction found,
                                    std::type_identity_t<Function> substitute) {
    kept = reinterpret_cast<Function>(found);
    return reinterpret_cast<PFN_vkVoidFunction>(substitute);
  }

 private:
  static inline sheave::gpu::functions real;

  static PFN_vkVoidFunction find_in_instance(VkInstance instance, const char* text) {
    const PFN_vkVoidFunction found = loader()(instance, text);
    const std::string_view name = text;
    if (name == "vkGetDeviceProcAddr") return swapped(real.vkGetDeviceProcAddr, found, &find_in_device);
    if (name == "vkGetPhysicalDeviceProperties") {
      return swapped(real.vkGetPhysicalDeviceProperties, found, [](auto device, auto* properties) {
        real.vkGetPhysicalDeviceProperties(device, properties);
        describe(*properties);
      });
    }
    if (name != "vkGetPhysicalDeviceProperties2") return found;
    return swapped(real.vkGetPhysicalDeviceProperties2, found, [](auto device, auto* properties) {
      real.vkGetPhysicalDeviceProperties2(device, properties);
      if (hide_subgroups) static_cast<VkPhysicalDeviceSubgroupProperties*>(properties->pNext)->supportedOperations = 0;
    });
  }

  static PFN_vkVoidFunction find_in_device(VkDevice device, const char* text) {
    const PFN_vkVoidFunction found = real.vkGetDeviceProcAddr(device, text);
    const std::string_view name = text;
    if (name == "vkQueueSubmit") {
      return swapped(real.vkQueueSubmit, found, [](auto... arguments) {
        return submit_result != VK_SUCCESS ? submit_result : real.vkQueueSubmit(arguments...);
      });
    }
    if (name == "vkFreeMemory") {
      return swapped(real.vkFreeMemory, found, [](auto owner, auto memory, auto allocator) {
        if (memory != VK_NULL_HANDLE) --live_allocations;
        real.vkFreeMemory(owner, memory, allocator);
      });
    }
    if (name != "vkAllocateMemory") return found;
    return swapped(real.vkAllocateMemory, found, [](auto... arguments) {
      if (allocations_left-- <= 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
      ++live_allocations;
      return real.vkAllocateMemory(arguments...);
    });
  }
};
