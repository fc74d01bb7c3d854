// Start-up, errors, devices and contexts.
#include "driver.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace {
constexpr u64 FIRST_CONTEXT = 0xC0000;
constexpr int NO_DEVICE = -1;

std::mutex lock;
bool started = false, forked = false;
CUresult sticky_error = CUDA_SUCCESS;
thread_local int bound_device = NO_DEVICE;
// Those that a push has covered.
thread_local int covered_devices[64], covered_count = 0;

struct ErrorText {
  CUresult code;
  const char *name, *text;
};
#define DESCRIBE(code, text) {code, #code, text}
constexpr ErrorText ERRORS[] = {
    DESCRIBE(CUDA_SUCCESS, "no error"),
    DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    DESCRIBE(CUDA_ERROR_NO_BINARY_FOR_GPU,
             "no kernel image is available for execution on the device"),
    DESCRIBE(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed"),
    DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    DESCRIBE(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    DESCRIBE(CUDA_ERROR_NOT_READY, "device not ready"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    DESCRIBE(CUDA_ERROR_LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    DESCRIBE(CUDA_ERROR_ASSERT, "device-side assert triggered"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    DESCRIBE(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    DESCRIBE(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    DESCRIBE(CUDA_ERROR_SYSTEM_NOT_READY, "system not yet initialized"),
    DESCRIBE(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "unsupported display driver and cuda driver"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted when stream is capturing"),
    DESCRIBE(CUDA_ERROR_UNKNOWN, "unknown error"),
};

CUresult describe(CUresult code, const char* ErrorText::* part, const char** text) {
  if (!text) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const ErrorText& error : ERRORS) {
    if (error.code == code) *text = error.*part;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult report(const char* call, const std::function<void()>& body) {
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Fault& error) {
    if (error.sticky && !sticky_error) sticky_error = error.code;
    // Callers provoke these three in the ordinary way of things.
    bool routine = error.code == CUDA_ERROR_OUT_OF_MEMORY || error.code == CUDA_ERROR_NOT_FOUND ||
                   error.code == CUDA_ERROR_NO_BINARY_FOR_GPU;
    const char* name;
    cuGetErrorName(error.code, &name);
    if (!name) name = "a status with no name";
    if (!routine) fprintf(stderr, "CUDA stand-in: %s: %s: %s\n", call, name, error.message.c_str());
    return error.code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

u64 number_setting(const char* name, u64 fallback) {
  const char* text = getenv(name);
  if (!text) return fallback;
  char* end;
  u64 value = strtoull(text, &end, 10);
  if (*end || !isdigit(*text) || !value) {
    refuse(CUDA_ERROR_INVALID_VALUE, "%s must be a positive whole number, not `%s`", name, text);
  }
  return value;
}

void start() {
  Driver& state = driver();
  if (u64 status = number_setting("CUDA_STAND_IN_INIT_STATUS", 0)) {
    refuse(CUresult(status), "injected on request");
  }
  state.fault_status = CUresult(number_setting("CUDA_STAND_IN_FAULT_STATUS", state.fault_status));
  state.module_bytes = number_setting("CUDA_STAND_IN_MODULE_BYTES", 0);
  state.skips_kernels = number_setting("CUDA_STAND_IN_SKIP_KERNELS", 0);
  state.processors = number_setting("CUDA_STAND_IN_PROCESSORS", 2);
  state.memory.poisons_large_blocks = !state.skips_kernels;
  state.memory.capacity = number_setting("CUDA_STAND_IN_MEMORY", 4ul << 30);
  state.branch_limit = number_setting("CUDA_STAND_IN_BRANCH_LIMIT", 100'000'000);
  if (const char* kernel = getenv("CUDA_STAND_IN_FAULT_KERNEL")) {
    state.faulty_kernel = kernel;
    state.launches_until_fault = number_setting("CUDA_STAND_IN_FAULT_LAUNCH", 1);
  }
  for (int device = 0; device < DEVICE_COUNT; device++) {
    state.streams.push_back({u32(device), device, true, {}, {}});
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  started = true;
}

int checked(CUdevice device) {
  if (device < 0 || device >= DEVICE_COUNT) {
    refuse(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
  }
  return device;
}

CUcontext context_of(int device) {
  return device == NO_DEVICE ? nullptr : reinterpret_cast<CUcontext>(FIRST_CONTEXT + device);
}

// By the numbers of CUdevice_attribute.
int attribute_value(int attribute, int device) {
  switch (attribute) {
    case 1: return 1024;  // threads in a block
    case 2 ... 4: return MAX_BLOCK[attribute - 2];
    case 5 ... 7: return MAX_GRID[attribute - 5];
    case 8: return MAX_SHARED_BYTES;
    case 9: return 64 << 10;  // constant memory
    case 10: return 32;       // warp size
    case 12:
    case 82: return 64 << 10;  // registers of a block, of a multiprocessor
    case 13:
    case 36: return 1'000'000;  // clock rates in kHz
    case 16: return driver().processors;
    case 17:
    case 18:
    case 20: return 0;  // run time limit, integrated, compute mode
    case 19:
    case 31:
    case 41: return 1;           // mapped memory, concurrency, unified addresses
    case 33: return device + 1;  // PCI bus
    case 34:
    case 50: return 0;          // PCI device and domain
    case 38: return 1 << 20;    // L2 cache
    case 39: return 2048;       // threads of a multiprocessor
    case 40: return 2;          // copy engines
    case 75: return 9;          // compute capability, major
    case 76: return 0;          // and minor
    case 81: return 228 << 10;  // shared memory of a multiprocessor
    case 97: return MAX_SHARED_BYTES_ON_REQUEST;
    case 106: return 32;  // blocks of a multiprocessor
    case 115: return 0;   // memory pools
    default: refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not simulated", attribute);
  }
}
}  // namespace

Driver& driver() {
  // Never destroyed: other threads may call in while the process exits.
  static Driver& state = *new Driver;
  return state;
}

u64 new_handle() {
  static u64 last = 0x1000000;
  return last += 16;
}

CUresult guarded(const char* name, const std::function<void()>& body, bool after_fault) {
  // In a child the lock may be held for ever.
  if (forked) {
    return report(name, [] { refuse(CUDA_ERROR_NOT_INITIALIZED, "called in a forked child"); });
  }
  std::lock_guard<std::mutex> held(lock);
  if (!started) return CUDA_ERROR_NOT_INITIALIZED;
  return sticky_error && !after_fault ? sticky_error : report(name, body);
}

u64 read_counter(const u64& counter) {
  if (forked) return counter;
  std::lock_guard<std::mutex> held(lock);
  return counter;
}

int device_of(CUcontext context) {
  u64 device = reinterpret_cast<u64>(context) - FIRST_CONTEXT;
  if (device >= DEVICE_COUNT || !driver().retained[device]) {
    fault(CUDA_ERROR_INVALID_CONTEXT, "the context is released, or never was one");
  }
  return device;
}

int current_device() {
  if (bound_device == NO_DEVICE) fault(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  return device_of(context_of(bound_device));
}

void require_current(int device, const char* what) {
  if (current_device() == device) return;
  fault(CUDA_ERROR_INVALID_CONTEXT, "wrong context: %s is of device %d, but device %d is current",
        what, device, bound_device);
}

CUresult cuInit(unsigned flags) {
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  std::lock_guard<std::mutex> held(lock);
  return started ? CUDA_SUCCESS : report(__func__, start);
}

CUresult cuDriverGetVersion(int* version) {
  return report(__func__, [&] { out(version) = number_setting("CUDA_STAND_IN_VERSION", 13000); });
}

CUresult cuGetErrorName(CUresult code, const char** name) {
  return describe(code, &ErrorText::name, name);
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  return describe(code, &ErrorText::text, text);
}

// NVRTC asks for the driver's private tables, and crashes if it cannot even ask.
CUresult cuGetExportTable(const void**, const void*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return guarded(__func__, [&] { out(device) = checked(ordinal); }, true);
}

CUresult cuDeviceGetCount(int* count) {
  return guarded(__func__, [&] { out(count) = DEVICE_COUNT; }, true);
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  auto body = [&] {
    if (capacity <= 0) refuse(CUDA_ERROR_INVALID_VALUE, "no room for the name");
    snprintf(&out(name), capacity, "CUDA stand-in %d", checked(device));
  };
  return guarded(__func__, body, true);
}

CUresult cuDeviceGetAttribute(int* value, int attribute, CUdevice device) {
  return guarded(__func__, [&] { out(value) = attribute_value(attribute, checked(device)); }, true);
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  auto body = [&] {
    checked(device);
    out(bytes) = driver().memory.capacity;
  };
  return guarded(__func__, body, true);
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  auto body = [&] {
    checked(device);
    checked(peer);
    out(can) = device != peer && number_setting("CUDA_STAND_IN_PEER_ACCESS", 0);
  };
  return guarded(__func__, body, true);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return guarded(__func__, [&] {
    out(context) = context_of(checked(device));
    driver().retained[device]++;
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  auto body = [&] { driver().retained[device_of(context_of(checked(device)))]--; };
  return guarded(__func__, body, true);
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return guarded(__func__, [&] { bound_device = context ? device_of(context) : NO_DEVICE; }, true);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return guarded(__func__, [&] { out(context) = context_of(bound_device); }, true);
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  auto body = [&] {
    if (covered_count == int(std::size(covered_devices))) fault(CUDA_ERROR_UNKNOWN, "nothing pops");
    covered_devices[covered_count++] = std::exchange(bound_device, device_of(context));
  };
  return guarded(__func__, body, true);
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  auto body = [&] {
    out(context) = context_of(current_device());
    bound_device = covered_count ? covered_devices[--covered_count] : NO_DEVICE;
  };
  return guarded(__func__, body, true);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return guarded(__func__, [&] {
    if (device_of(peer) == current_device() || !number_setting("CUDA_STAND_IN_PEER_ACCESS", 0)) {
      fault(CUDA_ERROR_INVALID_DEVICE, "that device is no peer");
    }
    driver().peer_mappings++;
  });
}

CUresult cuCtxSynchronize() {
  return guarded(__func__, [] {
    for (const Stream& stream : driver().streams) {
      if (stream.device != current_device() || !stream.captured) continue;
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of the context is being captured");
    }
    synchronize_device(current_device());
  });
}

u64 standInLaunches() { return read_counter(driver().launches); }
u64 standInPeerMappings() { return read_counter(driver().peer_mappings); }
u64 standInPeakBytes() { return read_counter(driver().memory.peak_used); }
u64 standInHostToDeviceCopies() { return read_counter(driver().to_device.copies); }
u64 standInHostToDeviceBytes() { return read_counter(driver().to_device.bytes); }
u64 standInDeviceToHostCopies() { return read_counter(driver().to_host.copies); }
u64 standInDeviceToHostBytes() { return read_counter(driver().to_host.bytes); }
