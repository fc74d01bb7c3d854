//! The profiler. Any call here is safe at any moment, whatever other threads are doing.
//!
//! A span is a value on its thread's stack, recorded whole when it ends or not at all, so switching
//! the profiler in the middle of a call cannot unbalance anything.

mod aggregate;
mod event;
mod label;
mod objects;
mod trace_file;

pub use aggregate::{Format, SortKey};
pub use event::SpanKind;
pub use label::{Label, within_custom_operator};
pub use objects::{Counter, Domain, Duration, MarkerScope};

use crate::base::params::{choices, params};
use crate::base::sync::atomic::{AtomicU8, Ordering::Relaxed};
use crate::base::sync::{Mutex, thread};
use crate::base::{Context, Result, ensure, error, fork_gate, room, settings};
use aggregate::Aggregate;
use event::{Detail, Event, Name};
use trace_file::TraceFile;

choices! {
    pub enum Process { Worker = "worker", Server = "server" }
}

params! {
    pub struct Config {
        /// Record every category.
        profile_all: bool = "0",
        /// Record the operators of graphs.
        profile_symbolic: bool = "1",
        /// Record operators that are called one by one.
        profile_imperative: bool = "1",
        /// Record the memory held by arrays.
        profile_memory: bool = "1",
        /// Record calls of the C API.
        profile_api: bool = "1",
        /// Where the trace goes.
        filename: String = "profile.json",
        /// Append to the trace periodically while running.
        continuous_dump: bool = "1",
        /// Seconds between periodic dumps.
        dump_period: f32 = "1",
        /// Keep totals per name.
        aggregate_stats: bool = "0",
        /// The process to profile.
        profile_process: Process = "worker",
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Category {
    Symbolic = 1,
    Imperative = 2,
    Memory = 4,
    Api = 8,
    /// Tasks, frames, events, counters and markers of the program's own.
    User = 16,
}

/// The categories being recorded now: the only thing that a call reads while the profiler is off.
static RECORDING: AtomicU8 = AtomicU8::new(0);

/// Events beyond this many between two dumps, or with no memory for them, are
/// left out of the trace, though not of the totals.
const MAX_BUFFERED_EVENTS: usize = 1 << 22;

struct State {
    categories: u8,
    running: bool,
    paused: bool,
    /// A trace is due at exit.
    unfinished: bool,
    dump_period: Option<std::time::Duration>,
    /// Raised to make the periodic dumper quit.
    dumper_generation: u64,
    events: Vec<Event>,
    events_left_out: usize,
    aggregate: Option<Aggregate>,
}

static STATE: Mutex<State> = Mutex::new(State {
    categories: Category::Symbolic as u8 | Category::User as u8,
    running: false,
    paused: false,
    unfinished: false,
    dump_period: None,
    dumper_generation: 0,
    events: Vec::new(),
    events_left_out: 0,
    aggregate: None,
});

/// Taken before `STATE`, which is free again while the file is written.
static FILE: Mutex<TraceFile> = Mutex::new(TraceFile::DEFAULT);

impl State {
    fn publish(&self) {
        RECORDING.store(if self.running && !self.paused { self.categories } else { 0 }, Relaxed);
    }

    /// If the thread cannot be started, the one before it goes on.
    fn restart_dumper(&mut self, period: Option<std::time::Duration>) -> Result<()> {
        let generation = self.dumper_generation + 1;
        if let Some(period) = period {
            let builder = thread::Builder::new().name("remx-profiler".into());
            builder
                .spawn(move || dump_periodically(period, generation))
                .map_err(|cause| error!("cannot start the thread of continuous_dump: {cause}"))?;
        }
        self.dumper_generation = generation;
        Ok(())
    }

    fn buffer(&mut self, event: Event) {
        if self.events.len() < MAX_BUFFERED_EVENTS && room::attempt(|| self.events.try_reserve(1)) {
            self.events.push(event);
        } else {
            self.events_left_out += 1;
        }
    }
}

fn dump_periodically(period: std::time::Duration, generation: u64) {
    let mut due = std::time::Instant::now() + period;
    loop {
        // Short naps, so that switching the profiler often does not pile up threads.
        thread::sleep(period.min(std::time::Duration::from_millis(50)));
        let _inside = fork_gate::enter();
        if STATE.lock().dumper_generation != generation {
            return;
        }
        if due <= std::time::Instant::now() {
            if let Err(error) = dump(false) {
                return settings::warn(error.message());
            }
            due = std::time::Instant::now() + period;
        }
    }
}

#[inline]
pub fn is_recording(category: Category) -> bool {
    RECORDING.load(Relaxed) & category as u8 != 0
}

fn record(event: Event) {
    let mut state = STATE.lock();
    if let Some(aggregate) = &mut state.aggregate {
        aggregate.add(&event);
    }
    state.buffer(event);
}

/// Removes an existing trace of the configured name, as the original does.
pub fn configure(config: &Config) -> Result<()> {
    check_process(config.profile_process == Process::Server)?;
    let period = std::time::Duration::try_from_secs_f32(config.dump_period.clamp(1e-3, 1e9)).ok();
    let valid_period = config.dump_period > 0.0 || !config.continuous_dump;
    ensure!(valid_period, "dump_period must be positive, not {}", config.dump_period);
    let mut file = FILE.lock();
    let mut state = STATE.lock();
    let (period, running) = (period.filter(|_| config.continuous_dump), state.running);
    state.restart_dumper(period.filter(|_| running))?;
    *file = TraceFile::replacing(&config.filename);
    let wanted = [
        (Category::Symbolic, config.profile_symbolic),
        (Category::Imperative, config.profile_imperative),
        (Category::Memory, config.profile_memory),
        (Category::Api, config.profile_api),
        (Category::User, true),
    ];
    let chosen = wanted.into_iter().filter(|(_, on)| *on || config.profile_all);
    state.categories = chosen.map(|(category, _)| category as u8).sum();
    state.aggregate = config.aggregate_stats.then(|| state.aggregate.take().unwrap_or_default());
    state.dump_period = period;
    state.publish();
    Ok(())
}

pub fn check_process(is_server: bool) -> Result<()> {
    ensure!(!is_server, "profile_process 'server' is not available: remx has no parameter servers");
    Ok(())
}

pub fn set_running(running: bool) -> Result<()> {
    let mut state = STATE.lock();
    if state.running != running {
        let period = state.dump_period.filter(|_| running);
        state.restart_dumper(period)?;
    }
    (state.running, state.paused) = (running, false);
    state.unfinished |= running;
    state.publish();
    Ok(())
}

pub fn set_paused(paused: bool) {
    let mut state = STATE.lock();
    state.paused = paused;
    state.publish();
}

/// Appends the buffered events to the trace. If that fails they stay buffered.
pub fn dump(finished: bool) -> Result<()> {
    if finished {
        set_running(false)?;
    }
    let mut file = FILE.lock();
    let events = std::mem::take(&mut STATE.lock().events);
    let outcome = file.append(&events);
    let mut state = STATE.lock();
    if outcome.is_err() {
        std::mem::replace(&mut state.events, events).into_iter().for_each(|new| state.buffer(new));
    } else if finished {
        state.unfinished = state.running;
    }
    match std::mem::take(&mut state.events_left_out) {
        0 => {}
        count => settings::warn(&format!("the trace lacks {count} events: dump more often")),
    }
    outcome
}

/// The totals so far, or nothing if `aggregate_stats` is off.
pub fn summary(format: Format, sort_by: SortKey, ascending: bool, reset: bool) -> String {
    let mut state = STATE.lock();
    let Some(aggregate) = &mut state.aggregate else { return String::new() };
    let text = aggregate.print(format, sort_by, ascending);
    if reset {
        *aggregate = Aggregate::default();
    }
    text
}

pub fn dump_at_exit() {
    let due = {
        let state = STATE.lock();
        state.unfinished && (state.running || !state.events.is_empty())
    };
    if due && let Err(error) = dump(true) {
        settings::warn(error.message());
    }
}

/// A forked child starts with the profiler off, so that it does not write into its parent's trace.
pub fn detach_in_child() {
    FILE.lock().rename_for_child();
    let mut state = STATE.lock();
    (state.running, state.unfinished) = (false, false);
    state.events = Vec::new();
    state.publish();
}

pub fn start_if_asked_by_environment() {
    let mut state = STATE.lock();
    if let Some(mode) = settings::get::<u8>("MXNET_PROFILER_MODE") {
        // The original's bits: symbolic, imperative, API, memory.
        let bits = [Category::Symbolic, Category::Imperative, Category::Api, Category::Memory];
        let chosen = bits.into_iter().enumerate().filter(|(bit, _)| mode >> bit & 1 != 0);
        state.categories |= chosen.map(|(_, category)| category as u8).sum::<u8>();
    }
    if settings::get::<u8>("MXNET_PROFILER_AUTOSTART").is_some_and(|on| on != 0) {
        (state.running, state.unfinished) = (true, true);
        state.publish();
    }
}

/// Times the scope that it lives in.
pub struct Span {
    name: Name,
    category: &'static str,
    kind: SpanKind,
    start: u64,
}

impl Span {
    /// `None` while calls are not being recorded.
    #[inline]
    pub fn api_call(name: &'static str) -> Option<Self> {
        let start = is_recording(Category::Api).then(event::now)?;
        Some(Self { name: name.into(), category: "MXNET_C_API", kind: SpanKind::Async, start })
    }

    /// Whether an operator is recorded is settled when it is pushed, so the caller checks that.
    pub fn operator(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            category: "operator",
            kind: SpanKind::Nested,
            start: event::now(),
        }
    }

    fn while_operators_are_recorded(
        name: impl FnOnce() -> Name,
        category: &'static str,
    ) -> Option<Self> {
        let is_on = is_recording(Category::Symbolic) || is_recording(Category::Imperative);
        is_on.then(|| Self { name: name(), category, kind: SpanKind::Nested, start: event::now() })
    }

    /// The time until a GPU has done an operator's work.
    pub fn on_gpu(operator: &str, context: Context) -> Option<Self> {
        Self::while_operators_are_recorded(|| format!("{operator} on {context}").into(), "GPU")
    }

    /// A part of an operator on a GPU that needs the host.
    pub fn staging(operator: &'static str) -> Option<Self> {
        Self::while_operators_are_recorded(|| operator.into(), "Staged through the host")
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let detail = Detail::Span { kind: self.kind, start: self.start };
        record(Event::now(std::mem::take(&mut self.name), self.category.into(), detail));
    }
}

/// Notes that the arrays of `context` grew or shrank. Report a free only if its allocation was.
pub fn memory_changed(context: Context, bytes: i64) {
    static IN_USE: Mutex<Vec<(Context, i64)>> = Mutex::new(Vec::new());
    let mut in_use = IN_USE.lock();
    let index = in_use.iter().position(|(known, _)| *known == context).unwrap_or_else(|| {
        in_use.push((context, 0));
        in_use.len() - 1
    });
    in_use[index].1 += bytes;
    if is_recording(Category::Memory) {
        let name = format!("Memory: {}", context.to_string().replace('(', "/").replace(')', ""));
        record(Event::now(name.into(), "Device Storage".into(), Detail::Memory(in_use[index].1)));
    }
}
