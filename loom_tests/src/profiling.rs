//! The profiler may be started, stopped and dumped at any moment.

use crate::base::params::Params;
use crate::execution::spawn;
use crate::profiler::{self, Category, Config, Span};
use tempfile::NamedTempFile;

/// Returns the trace file. The period is never over: real time must not steer a schedule.
fn configure(continuous_dump: &str) -> NamedTempFile {
    let trace = NamedTempFile::new().unwrap();
    let path = trace.path().to_str().unwrap();
    let pairs = [("filename", path), ("continuous_dump", continuous_dump), ("dump_period", "1e9")];
    profiler::configure(&Config::parse(&pairs).unwrap()).unwrap();
    trace
}

/// Ends the trace, and returns the phases of its events: `b` for a beginning and `e` for an end.
fn phases_in(trace: &NamedTempFile) -> String {
    profiler::dump(true).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    let events = json["traceEvents"].as_array().unwrap().iter();
    events.map(|event| event["ph"].as_str().unwrap()).filter(|&phase| phase != "M").collect()
}

pub fn spans_are_whole_while_it_is_switched() {
    let trace = configure("0");
    let switcher = spawn(|| {
        profiler::set_running(true).unwrap();
        profiler::dump(false).unwrap();
        profiler::set_running(false).unwrap();
    });
    let recorded = (0..2).filter_map(|_| Span::api_call("call")).count();
    switcher.join().unwrap();
    assert_eq!(phases_in(&trace), "be".repeat(recorded));
}

pub fn no_event_is_lost_between_dumps() {
    let trace = configure("0");
    profiler::set_running(true).unwrap();
    let call_and_dump = || {
        drop(Span::api_call("call"));
        profiler::dump(false).unwrap();
    };
    let other = spawn(call_and_dump);
    call_and_dump();
    other.join().unwrap();
    assert_eq!(phases_in(&trace), "bebe");
}

pub fn a_resumption_does_not_undo_a_stop() {
    let _trace = configure("0");
    profiler::set_running(true).unwrap();
    let other = spawn(|| [true, false].into_iter().for_each(profiler::set_paused));
    profiler::set_running(false).unwrap();
    other.join().unwrap();
    assert!(!profiler::is_recording(Category::Api));
}

/// A dumper that is left over never ends, which loom reports as an endless spin.
pub fn no_dumper_outlives_a_stop() {
    let _trace = configure("1");
    let other = spawn(|| profiler::set_running(true).unwrap());
    profiler::set_running(false).unwrap();
    other.join().unwrap();
    profiler::set_running(false).unwrap();
}
