// The driver's state. One lock guards it all, and kernels run under that lock.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>

#include "../memory.h"

constexpr u32 MAX_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES_ON_REQUEST = 227 << 10;
constexpr u32 MAX_BLOCK[3] = {1024, 1024, 64}, MAX_GRID[3] = {0x7fffffff, 65535, 65535};

// A place in a stream's queue, with all that comes before it.
struct Point {
  u32 stream = 0;
  Clock clock;
};

struct Work {
  Actor actor;
  // What another stream has to reach first.
  std::optional<Point> after;
  std::function<void(const Actor&)> run;
  // Addresses that it is known to use.
  u64 uses[2];
};

struct Stream {
  u32 id;
  int device;
  // Whether it takes turns with its device's default stream.
  bool blocking;
  Clock clock;
  std::deque<Work> queue;
  u64 finished = 0;
  // While it is there, work goes into it and not into the queue.
  std::optional<std::vector<Work>> captured = {};
};

struct Event {
  int device;
  bool timed;
  std::optional<Point> recorded;
  // In milliseconds, set when the stream gets there.
  std::shared_ptr<double> time;
};

// Handles are numbers that are never reused, so that a stale one is always noticed.
u64 new_handle();

template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    Handle handle = reinterpret_cast<Handle>(new_handle());
    objects.emplace(handle, std::move(object));
    return handle;
  }
  Object& operator[](Handle handle) {
    auto found = objects.find(handle);
    if (found == objects.end()) fault(CUDA_ERROR_INVALID_HANDLE, "a stale or made-up handle");
    return found->second;
  }
  void remove(Handle handle) {
    (*this)[handle];
    objects.erase(handle);
  }

 private:
  std::map<Handle, Object> objects;
};

struct Driver {
  Memory memory;
  // By id. Each device's default stream has the device's number.
  std::deque<Stream> streams;
  Handles<CUstream, u32> stream_ids;
  Handles<CUevent, Event> events;
  // What the host has waited for. Its threads count as one, since their locks cannot be seen.
  Clock host;
  int retained[DEVICE_COUNT] = {};

  u64 branch_limit = 0;
  std::string faulty_kernel;
  u64 launches_until_fault = 0;
  CUresult fault_status = CUDA_ERROR_ILLEGAL_ADDRESS;
  u64 module_bytes = 0;
  bool skips_kernels = false;
  int processors = 0;

  u64 launches = 0, peer_mappings = 0;
  struct {
    u64 copies = 0, bytes = 0;
  } to_device, to_host;
};
Driver& driver();

// Runs an exported call under the lock, and turns a Fault into its status. Only calls that
// need no working device set `after_fault`.
CUresult guarded(const char* name, const std::function<void()>& body, bool after_fault = false);
// Reads the driver's state under the lock, whether or not it has started or failed.
u64 read_counter(const u64& counter);

// What an argument points to, which must not be null.
template <class T>
T& out(T* pointer) {
  if (!pointer) refuse(CUDA_ERROR_INVALID_VALUE, "a null pointer");
  return *pointer;
}

int device_of(CUcontext context);
int current_device();
// Faults unless the context of `device`, which owns `what`, is current.
void require_current(int device, const char* what);

Stream& stream_of(CUstream handle);
// The same, for calls that need the stream's context to be current.
Stream& current_stream(CUstream handle);
void enqueue(Stream& stream, const char* name, std::function<void(const Actor&)> run,
             u64 first_use = 0, u64 second_use = 0);
// These run the queued work, and what it waits for, and no more.
void synchronize(Stream& stream);
void synchronize_device(int device);
