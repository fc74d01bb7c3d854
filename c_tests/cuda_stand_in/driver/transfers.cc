// Allocating, freeing, copying and filling memory.
#include <cstring>

#include "driver.h"

namespace {
// A range of memory that queued work will use. It is checked when queued and again when run.
struct Range {
  u64 address, length;
  int device;

  Range(u64 address, u64 length, int device) : address(address), length(length), device(device) {
    driver().memory.require(address, length, device);
  }

  u8* use(bool writes, const Actor& actor) const {
    Memory& memory = driver().memory;
    Allocation& allocation = memory.require(address, length, device);
    memory.note_use(allocation, address, address + length, writes, actor);
    return allocation.bytes + (address - allocation.base);
  }
};

u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }

bool is_pinned(const void* pointer) {
  if (!pointer) refuse(CUDA_ERROR_INVALID_VALUE, "a null host pointer");
  const Allocation* found = driver().memory.find(address_of(pointer));
  if (found && found->device != HOST) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a device pointer was given as host memory");
  }
  return found;
}

void enqueue_copy(Stream& stream, const char* name, Range to, Range from) {
  auto copy = [=](const Actor& actor) {
    const u8* source = from.use(false, actor);
    memmove(to.use(true, actor), source, to.length);
  };
  enqueue(stream, name, copy, to.address, from.address);
}

template <class T>
void enqueue_fill(CUstream handle, u64 address, T value, u64 count) {
  Stream& stream = current_stream(handle);
  if (!count) return;
  if (address % sizeof value || count > ~0ul / sizeof value) {
    refuse(CUDA_ERROR_INVALID_VALUE, "a misaligned address, or too large a count");
  }
  Range to(address, count * sizeof value, stream.device);
  auto fill = [=](const Actor& actor) {
    std::fill_n(reinterpret_cast<T*>(to.use(true, actor)), count, value);
  };
  enqueue(stream, "a memset", fill, address);
}

Allocation& allocation_to_free(u64 address, bool pinned) {
  Allocation* found = driver().memory.find(address);
  if (!found || found->base != address || (found->device == HOST) != pinned) {
    fault(CUDA_ERROR_INVALID_VALUE, "%#lx is freed already, or was not allocated this way",
          address);
  }
  return *found;
}

void release(Allocation& allocation) {
  for (const Stream& stream : driver().streams) {
    for (const Work& work : stream.queue) {
      if (!allocation.holds(work.uses[0], 1) && !allocation.holds(work.uses[1], 1)) continue;
      fault(CUDA_ERROR_ILLEGAL_ADDRESS,
            "use after free: %#lx is freed while %s on stream %u of device %d has yet to use it",
            allocation.base, work.actor.name, stream.id, stream.device);
    }
  }
  driver().memory.release(allocation);
}
}  // namespace

CUresult cuMemGetInfo_v2(size_t* available, size_t* total) {
  return guarded(__func__, [&] {
    const Memory& memory = driver().memory;
    out(available) = memory.capacity - memory.used[current_device()];
    out(total) = memory.capacity;
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  return guarded(__func__, [&] {
    int device = current_device();
    if (!bytes || !address) refuse(CUDA_ERROR_INVALID_VALUE, "no bytes, or a null pointer");
    *address = driver().memory.allocate(device, bytes).base;
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return guarded(__func__, [&] {
    if (!address) return;
    Allocation& allocation = allocation_to_free(address, false);
    require_current(allocation.device, "the memory");
    synchronize_device(allocation.device);
    release(allocation);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  return guarded(__func__, [&] {
    current_device();
    void*& result = out(pointer);
    result = bytes ? driver().memory.allocate(HOST, bytes).bytes : nullptr;
  });
}

// It waits for nothing, since the driver does not promise to.
CUresult cuMemFreeHost(void* pointer) {
  return guarded(__func__, [&] {
    current_device();
    if (pointer) release(allocation_to_free(address_of(pointer), true));
  });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned) {
  return guarded(__func__, [&] {
    current_device();
    driver().memory.adopt(&out(static_cast<u8*>(pointer)), bytes);
  });
}

CUresult cuMemHostUnregister(void* pointer) { return cuMemFreeHost(pointer); }

bool standInIsPinned(const void* pointer) {
  bool result = false;
  guarded(__func__, [&] { result = is_pinned(pointer); });
  return result;
}

CUresult standInEnqueue(CUstream handle, const char* name, const StandInRange (&ranges)[3],
                        std::function<void(const void*, const void*, void*)> run) {
  return guarded(name, [&] {
    Stream& stream = current_stream(handle);
    auto range = [&](int i) { return Range(ranges[i].address, ranges[i].bytes, stream.device); };
    auto work = [a = range(0), b = range(1), to = range(2), run](const Actor& actor) {
      // A library's check at first use is small, and must go on passing.
      if (driver().skips_kernels && a.length + b.length + to.length > 32 << 10) return;
      run(a.use(false, actor), b.use(false, actor), to.use(true, actor));
    };
    enqueue(stream, name, work, ranges[0].address, ranges[2].address);
    driver().launches += !stream.captured;
  });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
  return guarded(__func__, [&] {
    const char* name = "a copy to the device";
    Stream& stream = current_stream(handle);
    if (!bytes) return;
    Range target(to, bytes, stream.device);
    if (is_pinned(from)) {
      enqueue_copy(stream, name, target, {address_of(from), bytes, HOST});
    } else {
      std::string staged(static_cast<const char*>(from), bytes);
      auto copy = [target, staged = std::move(staged)](const Actor& actor) {
        memcpy(target.use(true, actor), staged.data(), staged.size());
      };
      enqueue(stream, name, std::move(copy), to);
    }
    driver().to_device.copies++;
    driver().to_device.bytes += bytes;
  });
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return guarded(__func__, [&] {
    const char* name = "a copy to the host";
    Stream& stream = current_stream(handle);
    if (!bytes) return;
    Range source(from, bytes, stream.device);
    if (is_pinned(to)) {
      enqueue_copy(stream, name, {address_of(to), bytes, HOST}, source);
    } else {
      enqueue(stream, name,
              [=](const Actor& actor) { memcpy(to, source.use(false, actor), bytes); });
      synchronize(stream);
    }
    driver().to_host.copies++;
    driver().to_host.bytes += bytes;
  });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return guarded(__func__, [&] {
    Stream& stream = current_stream(handle);
    if (!bytes) return;
    enqueue_copy(stream, "a copy within the device", {to, bytes, stream.device},
                 {from, bytes, stream.device});
    driver().launches += !stream.captured;
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream handle) {
  return guarded(__func__, [&] {
    Stream& stream = current_stream(handle);
    if (!bytes) return;
    enqueue_copy(stream, "a copy between devices", {to, bytes, device_of(to_context)},
                 {from, bytes, device_of(from_context)});
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return guarded(__func__, [&] { enqueue_fill(stream, to, value, count); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return guarded(__func__, [&] { enqueue_fill(stream, to, value, count); });
}
