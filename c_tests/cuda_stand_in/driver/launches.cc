// Modules, their kernels, and launches.
#include <cstring>

#include "../ptx/execute.h"
#include "../ptx/module.h"
#include "driver.h"

namespace {
struct Kernel {
  const Module* module;
  const Module::Function* function;
  const char* name;
  u32 dynamic_shared_limit = 0;
  std::optional<Program> decoded;

  const Program& program() {
    if (decoded) return *decoded;
    try {
      decoded = decode(*module, *function);
    } catch (Fault& error) {
      error.message = name + (": " + error.message);
      throw;
    }
    if (decoded->shared_bytes > MAX_SHARED_BYTES) {
      fault(CUDA_ERROR_INVALID_PTX, "%s has too much static shared memory", name);
    }
    dynamic_shared_limit = MAX_SHARED_BYTES - decoded->shared_bytes;
    return *decoded;
  }
};

struct LoadedModule {
  std::unique_ptr<Module> module;
  std::map<Text, CUfunction> kernels;
};

struct Loaded {
  Handles<CUmodule, LoadedModule> modules;
  Handles<CUfunction, Kernel> kernels;
  // Reports of races name kernels that may have been unloaded.
  std::set<std::string> names;
};

Loaded& loaded() {
  static Loaded& state = *new Loaded;
  return state;
}

void check_shape(const LaunchShape& shape, Kernel& kernel) {
  const Program& program = kernel.program();
  for (int axis = 0; axis < 3; axis++) {
    if (shape.grid[axis] - 1 < MAX_GRID[axis] && shape.block[axis] - 1 < MAX_BLOCK[axis]) continue;
    refuse(CUDA_ERROR_INVALID_VALUE, "%s: %u blocks of %u threads along %c", kernel.name,
           shape.grid[axis], shape.block[axis], "xyz"[axis]);
  }
  u32 threads = shape.block[0] * shape.block[1] * shape.block[2];
  if (threads > std::min<u64>(program.max_threads, MAX_BLOCK[0])) {
    refuse(CUDA_ERROR_INVALID_VALUE, "%s: %u threads are too many for a block", kernel.name,
           threads);
  }
  if (shape.dynamic_shared_bytes > kernel.dynamic_shared_limit) {
    refuse(CUDA_ERROR_INVALID_VALUE, "%s: %u bytes of dynamic shared memory, where the limit is %u",
           kernel.name, shape.dynamic_shared_bytes, kernel.dynamic_shared_limit);
  }
}

std::vector<u8> pack_parameters(const Program& program, void** pointers) {
  std::vector<u8> packed(program.parameter_bytes);
  for (const Variable& parameter : program.parameters) {
    const char& value = out(static_cast<const char*>(out(pointers)));
    memcpy(&packed[parameter.offset], &value, parameter.size);
    pointers++;
  }
  return packed;
}

bool is_chosen_to_fault(const Kernel& kernel) {
  Driver& state = driver();
  return state.launches_until_fault && strstr(kernel.name, state.faulty_kernel.c_str()) &&
         --state.launches_until_fault == 0;
}
}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return guarded(__func__, [&] {
    int device = current_device();
    const char* text = &out(static_cast<const char*>(image));
    CUmodule& result = out(module);
    if (!strncmp(text, "\177ELF", 4) || !strncmp(text, "\x50\xed\x55\xba", 4)) {
      refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "only PTX can be interpreted");
    }
    const Memory& memory = driver().memory;
    if (memory.capacity - memory.used[device] < driver().module_bytes) {
      refuse(CUDA_ERROR_OUT_OF_MEMORY, "no room for the module");
    }
    result = loaded().modules.add({std::make_unique<Module>(text, device, driver().memory), {}});
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return guarded(__func__, [&] {
    auto& [module, kernels] = loaded().modules[handle];
    require_current(module->device, "the module");
    synchronize_device(module->device);
    for (auto& [name, kernel] : kernels) loaded().kernels.remove(kernel);
    module->release_tables();
    loaded().modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return guarded(__func__, [&] {
    auto& [module, kernels] = loaded().modules[handle];
    auto found = module->functions.find(&out(name));
    if (found == module->functions.end() || !found->second.is_kernel) {
      refuse(CUDA_ERROR_NOT_FOUND, "no kernel is named %s", name);
    }
    CUfunction& kernel = kernels[found->first];
    const char* lasting_name = loaded().names.insert(name).first->c_str();
    if (!kernel) kernel = loaded().kernels.add({module.get(), &found->second, lasting_name, 0, {}});
    out(function) = kernel;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, int attribute, int value) {
  return guarded(__func__, [&] {
    Kernel& kernel = loaded().kernels[function];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        u32(value) > MAX_SHARED_BYTES_ON_REQUEST - kernel.program().shared_bytes) {
      refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d cannot be set to %d", attribute, value);
    }
    kernel.dynamic_shared_limit = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** parameters, void** extra) {
  return guarded(__func__, [&] {
    Kernel& kernel = loaded().kernels[function];
    Stream& stream = current_stream(stream_handle);
    if (kernel.module->device != stream.device) {
      fault(CUDA_ERROR_INVALID_HANDLE, "wrong context: %s was loaded on device %d, not %d",
            kernel.name, kernel.module->device, stream.device);
    }
    if (extra) refuse(CUDA_ERROR_NOT_SUPPORTED, "parameters must come in kernelParams");
    LaunchShape shape{
        {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, driver().branch_limit};
    check_shape(shape, kernel);
    const Program& program = kernel.program();
    std::vector<u8> packed = pack_parameters(program, parameters);
    bool faults = is_chosen_to_fault(kernel);
    enqueue(stream, kernel.name, [&program, shape, packed, faults](const Actor& actor) {
      if (faults) fault(driver().fault_status, "an illegal access, injected on request");
      if (!driver().skips_kernels) execute(program, shape, packed, driver().memory, actor);
    });
    driver().launches += !stream.captured;
  });
}
