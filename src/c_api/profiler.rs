//! The profiler. Any of these calls is safe at any moment, from any thread.

use super::guard::{Kind, guard_as};
use super::prelude::*;
use crate::base::params::{ParamType, Params};
use crate::profiler::{self, Config, Counter, Domain, Duration, Format, MarkerScope, SortKey};

pub enum ProfileObject {
    Domain(Domain),
    Duration(Duration),
    Counter(Counter),
}

/// The profiler object of the given variant that the argument points at.
macro_rules! profile_object {
    ($variant:ident, $handle:ident) => {
        match object::<ProfileObject>($handle, stringify!($handle))? {
            ProfileObject::$variant(found) => found,
            _ => bail!("the argument {} is the wrong kind of profiler object", stringify!($handle)),
        }
    };
}

unsafe fn give(out: *mut ProfileHandle, object: ProfileObject) -> Result<()> {
    outputs!(out);
    *out = new_handle(object);
    Ok(())
}

unsafe fn configure(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
) -> Result<()> {
    profiler::configure(&Config::parse(&pairs(keys, vals, num_params)?)?)
}

fn set_state(state: c_int) -> Result<()> {
    ensure!(matches!(state, 0 | 1), "state must be 0 to stop or 1 to run, not {state}");
    profiler::set_running(state == 1)
}

/// Configures the profiler, and removes an existing trace of the configured name. The keys are
/// filename, profile_all, profile_symbolic, profile_imperative, profile_memory, profile_api,
/// continuous_dump, dump_period, aggregate_stats and profile_process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
) -> c_int {
    unprofiled_guard("MXSetProfilerConfig", || configure(num_params, keys, vals))
}

/// `MXSetProfilerConfig`. The store is not used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProcessProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
    _kvstore_handle: KVStoreHandle,
) -> c_int {
    unprofiled_guard("MXSetProcessProfilerConfig", || configure(num_params, keys, vals))
}

/// Starts the profiler with 1, and stops it with 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerState(state: c_int) -> c_int {
    unprofiled_guard("MXSetProfilerState", || set_state(state))
}

/// `MXSetProfilerState`. `profile_process` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProcessProfilerState(
    state: c_int,
    profile_process: c_int,
    _kv_store_handle: KVStoreHandle,
) -> c_int {
    unprofiled_guard("MXSetProcessProfilerState", || {
        profiler::check_process(profile_process != 0)?;
        set_state(state)
    })
}

/// Appends what has been recorded to the trace, and stops the profiler if `finished`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDumpProfile(finished: c_int) -> c_int {
    unprofiled_guard("MXDumpProfile", || profiler::dump(finished != 0))
}

/// `MXDumpProfile`. `profile_process` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDumpProcessProfile(
    finished: c_int,
    profile_process: c_int,
    _kv_store_handle: KVStoreHandle,
) -> c_int {
    unprofiled_guard("MXDumpProcessProfile", || {
        profiler::check_process(profile_process != 0)?;
        profiler::dump(finished != 0)
    })
}

/// Pauses or resumes recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfilePause(paused: c_int) -> c_int {
    unprofiled_guard("MXProfilePause", || {
        profiler::set_paused(paused != 0);
        Ok(())
    })
}

/// `MXProfilePause`. `profile_process` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProcessProfilePause(
    paused: c_int,
    profile_process: c_int,
    _kv_store_handle: KVStoreHandle,
) -> c_int {
    unprofiled_guard("MXProcessProfilePause", || {
        profiler::check_process(profile_process != 0)?;
        profiler::set_paused(paused != 0);
        Ok(())
    })
}

unsafe fn print(
    out_str: *mut *const c_char,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> Result<()> {
    use SortKey::*;
    outputs!(out_str);
    let layout = [Format::Table, Format::Json]
        .get(format as usize)
        .ok_or_else(|| error!("unknown format {format}"))?;
    let key = [Total, Average, Min, Max, Count]
        .get(sort_by as usize)
        .ok_or_else(|| error!("unknown sort_by {sort_by}"))?;
    crate::engine::drain();
    *out_str = keep_text("profile", profiler::summary(*layout, *key, ascending != 0, reset != 0));
    Ok(())
}

/// Gives the totals as a table, or an empty string unless aggregate_stats is on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrint(
    out_str: *mut *const c_char,
    reset: c_int,
) -> c_int {
    unprofiled_guard("MXAggregateProfileStatsPrint", || print(out_str, reset, 0, 0, 0))
}

/// Gives the totals. `format` is 0 for a table and 1 for JSON. `sort_by` is 0 for the total, 1 the
/// average, 2 the minimum, 3 the maximum and 4 the count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrintEx(
    out_str: *mut *const c_char,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> c_int {
    unprofiled_guard("MXAggregateProfileStatsPrintEx", || {
        print(out_str, reset, format, sort_by, ascending)
    })
}

/// Makes a category for the program's own tasks, frames, counters and markers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateDomain(
    domain: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    unprofiled_guard("MXProfileCreateDomain", || {
        give(out, ProfileObject::Domain(Domain(text!(domain).into())))
    })
}

/// Makes a duration that may overlap others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateTask(
    domain: ProfileHandle,
    task_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    unprofiled_guard("MXProfileCreateTask", || {
        give(out, ProfileObject::Duration(profile_object!(Domain, domain).task(text!(task_name))))
    })
}

/// Makes a duration that marks one round of a loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateFrame(
    domain: ProfileHandle,
    frame_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    unprofiled_guard("MXProfileCreateFrame", || {
        give(out, ProfileObject::Duration(profile_object!(Domain, domain).frame(text!(frame_name))))
    })
}

/// Makes a duration that has no domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateEvent(
    event_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    unprofiled_guard("MXProfileCreateEvent", || {
        give(out, ProfileObject::Duration(Duration::event(text!(event_name))))
    })
}

/// Makes a counter, which starts at zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateCounter(
    domain: ProfileHandle,
    counter_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    unprofiled_guard("MXProfileCreateCounter", || {
        give(
            out,
            ProfileObject::Counter(profile_object!(Domain, domain).counter(text!(counter_name))),
        )
    })
}

/// Frees any profiler object. A domain may be freed before what was made in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileDestroyHandle(frame_handle: ProfileHandle) -> c_int {
    guard_as(Kind { profiled: false, frees: true }, "MXProfileDestroyHandle", || {
        free::<ProfileObject>(frame_handle)
    })
}

/// Starts a task, frame or event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileDurationStart(duration_handle: ProfileHandle) -> c_int {
    unprofiled_guard("MXProfileDurationStart", || {
        profile_object!(Duration, duration_handle).start();
        Ok(())
    })
}

/// Stops a task, frame or event, and records it if it was started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileDurationStop(duration_handle: ProfileHandle) -> c_int {
    unprofiled_guard("MXProfileDurationStop", || {
        profile_object!(Duration, duration_handle).stop();
        Ok(())
    })
}

/// Sets a counter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileSetCounter(counter_handle: ProfileHandle, value: u64) -> c_int {
    unprofiled_guard("MXProfileSetCounter", || {
        profile_object!(Counter, counter_handle).update(|_| value);
        Ok(())
    })
}

/// Adds to a counter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileAdjustCounter(
    counter_handle: ProfileHandle,
    value: i64,
) -> c_int {
    unprofiled_guard("MXProfileAdjustCounter", || {
        profile_object!(Counter, counter_handle).update(|old| old.wrapping_add_signed(value));
        Ok(())
    })
}

/// Marks this instant. `scope` is global, process, thread, task or marker; null means process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileSetMarker(
    domain: ProfileHandle,
    instant_marker_name: *const c_char,
    scope: *const c_char,
) -> c_int {
    unprofiled_guard("MXProfileSetMarker", || {
        let scope =
            optional_text(scope, "scope")?.filter(|scope| !scope.is_empty()).unwrap_or("process");
        let parsed = MarkerScope::parse(scope).ok_or_else(|| {
            error!("invalid scope '{scope}': expected {}", MarkerScope::type_name())
        })?;
        profile_object!(Domain, domain).mark(text!(instant_marker_name), parsed);
        Ok(())
    })
}
