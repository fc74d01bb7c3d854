// Streams and events. Work runs as late as it may: when the host waits for it or asks about it.
#include <chrono>

#include "driver.h"

namespace {
Point end_of(const Stream& stream) { return {stream.id, stream.clock}; }

void append(Stream& stream, Work work) {
  stream.clock.join(driver().host);
  if (work.after) stream.clock.join(work.after->clock);
  stream.clock.raise(stream.id, stream.clock.at(stream.id) + 1);
  work.actor = {work.actor.name, stream.device, stream.id, stream.clock};
  stream.queue.push_back(std::move(work));
}

void wait_for(Stream& stream, const Point& point) {
  append(stream, {{"a wait", 0, 0, {}}, point, nullptr, {}});
}

bool is_default(const Stream& stream) { return stream.id < DEVICE_COUNT; }

// The default stream and the blocking streams of its device each wait for the other's work.
void take_turns(Stream& stream) {
  if (!stream.blocking) return;
  for (Stream& other : driver().streams) {
    bool paired = other.device == stream.device && is_default(other) != is_default(stream);
    bool behind = stream.clock.at(other.id) < other.clock.at(other.id);
    if (paired && other.blocking && behind) wait_for(stream, end_of(other));
  }
}

void run_until(const Point& goal) {
  // A stack, since a chain of waits between streams can be long.
  std::vector<std::pair<u32, u64>> goals{{goal.stream, goal.clock.at(goal.stream)}};
  while (!goals.empty()) {
    Stream& stream = driver().streams[goals.back().first];
    if (stream.finished >= goals.back().second) {
      goals.pop_back();
      continue;
    }
    Work& work = stream.queue.front();
    if (const auto& after = work.after) {
      u64 tick = after->clock.at(after->stream);
      if (driver().streams[after->stream].finished < tick) {
        goals.push_back({after->stream, tick});
        continue;
      }
    }
    try {
      if (work.run) work.run(work.actor);
    } catch (Fault& error) {
      error.message = format("%s on device %d: ", work.actor.name, stream.device) + error.message;
      throw;
    }
    stream.queue.pop_front();
    stream.finished++;
  }
}

void wait_on_host(const Point& point) {
  Driver& state = driver();
  run_until(point);
  state.host.join(point.clock);
  state.memory.settled = state.host;
  for (const Stream& stream : state.streams) {
    if (!stream.queue.empty()) state.memory.settled.meet(stream.queue.front().actor.clock);
  }
}

void wait_on_host(CUevent handle) {
  const Event& event = driver().events[handle];
  if (event.recorded) wait_on_host(*event.recorded);
}

double milliseconds_now() {
  auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(elapsed).count();
}
}  // namespace

Stream& stream_of(CUstream handle) {
  // 0 and CU_STREAM_LEGACY.
  bool by_default = reinterpret_cast<u64>(handle) <= 1;
  return driver().streams[by_default ? current_device() : driver().stream_ids[handle]];
}

Stream& current_stream(CUstream handle) {
  Stream& stream = stream_of(handle);
  require_current(stream.device, "the stream");
  return stream;
}

void enqueue(Stream& stream, const char* name, std::function<void(const Actor&)> run, u64 first_use,
             u64 second_use) {
  Work work{{name, 0, 0, {}}, {}, std::move(run), {first_use, second_use}};
  if (stream.captured) return stream.captured->push_back(std::move(work));
  take_turns(stream);
  append(stream, std::move(work));
}

void synchronize(Stream& stream) {
  if (stream.captured) fault(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a wait during a capture");
  if (is_default(stream)) take_turns(stream);
  wait_on_host(end_of(stream));
}

void synchronize_device(int device) {
  for (Stream& stream : driver().streams) {
    if (stream.device == device && !stream.queue.empty()) synchronize(stream);
  }
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return guarded(__func__, [&] {
    Driver& state = driver();
    int device = current_device();
    u32 id = state.streams.size();
    out(stream) = state.stream_ids.add(id);
    state.streams.push_back({id, device, !(flags & CU_STREAM_NON_BLOCKING), {}, {}});
  });
}

// Its queued work stays, and runs when something waits for it.
CUresult cuStreamDestroy_v2(CUstream stream) {
  return guarded(__func__, [&] { driver().stream_ids.remove(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return guarded(__func__, [&] { synchronize(stream_of(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return guarded(__func__, [&] { synchronize(stream_of(stream)); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return guarded(__func__, [&] {
    Stream& waiter = stream_of(stream);
    if (const auto& point = driver().events[event].recorded) wait_for(waiter, *point);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return guarded(__func__, [&] {
    out(event) =
        driver().events.add({current_device(), !(flags & CU_EVENT_DISABLE_TIMING), {}, {}});
  });
}

CUresult cuEventDestroy_v2(CUevent event) {
  return guarded(__func__, [&] { driver().events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return guarded(__func__, [&] {
    Event& event = driver().events[handle];
    Stream& stream = stream_of(stream_handle);
    if (event.device != stream.device) {
      fault(CUDA_ERROR_INVALID_HANDLE, "wrong context: an event of device %d on a stream of %d",
            event.device, stream.device);
    }
    event.time = std::make_shared<double>();
    enqueue(stream, "an event", [time = event.time](const Actor&) { *time = milliseconds_now(); });
    event.recorded = end_of(stream);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return guarded(__func__, [&] { wait_on_host(event); });
}

CUresult cuEventQuery(CUevent event) {
  return guarded(__func__, [&] { wait_on_host(event); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return guarded(__func__, [&] {
    const Event &first = driver().events[start], &last = driver().events[end];
    for (const Event* event : {&first, &last}) {
      if (!event->timed || !event->recorded || event->device != first.device) {
        refuse(CUDA_ERROR_INVALID_HANDLE, "both events must be timed, recorded and of one device");
      }
      const Point& point = *event->recorded;
      if (driver().streams[point.stream].finished < point.clock.at(point.stream)) {
        refuse(CUDA_ERROR_NOT_READY, "nothing has waited for the event");
      }
    }
    out(milliseconds) = *last.time - *first.time;
  });
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}
