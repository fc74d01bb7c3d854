//! Runs the library's own engine and profiler under loom, which tries every order in which their
//! threads can take their steps. A wrong value, a deadlock or an endless spin ends the program.
//!
//! The arguments are the most preemptions in one schedule, and then the names of the models to run.

// The tests inside the library's modules cannot run under loom.
#![cfg(not(test))]
// Each of the library's modules has parts that only the layers above it use.
#![allow(dead_code, unused_imports, unused_macros)]

mod execution;
#[macro_use]
#[path = "swapped/thread_local.rs"]
mod thread_local;

#[path = "../../src/base/mod.rs"]
mod base;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/profiler/mod.rs"]
mod profiler;

mod dependencies;
mod profiling;
mod tasks;
mod waking;

macro_rules! models {
    ($($model:path),* $(,)?) => { &[$((stringify!($model), $model as fn())),*] };
}

const MODELS: &[(&str, fn())] = models![
    dependencies::readers_run_between_two_writers,
    dependencies::inline_tasks_do_not_overtake,
    dependencies::opposite_orders_do_not_deadlock,
    dependencies::an_error_is_reported_once,
    dependencies::an_output_released_early_is_final,
    waking::a_sleeping_worker_gets_the_job,
    waking::a_finished_reservation_wakes_the_worker,
    waking::waiters_wake_with_or_without_a_spare_core,
    waking::a_full_queue_lets_the_producer_go_on,
    waking::a_loop_runs_each_item_once,
    profiling::spans_are_whole_while_it_is_switched,
    profiling::no_event_is_lost_between_dumps,
    profiling::a_resumption_does_not_undo_a_stop,
    profiling::no_dumper_outlives_a_stop,
];

fn main() {
    let mut arguments = std::env::args().skip(1);
    let preemptions = arguments.next().map_or(2, |text| text.parse().expect("a number"));
    let wanted: Vec<String> = arguments.collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    let chosen: Vec<_> = MODELS.iter().filter(|model| is_wanted(model.0)).collect();
    assert!(!chosen.is_empty(), "no model is named {wanted:?}");
    for (name, model) in chosen {
        eprint!("{name}: ");
        eprintln!("{} schedules", execution::explore(preemptions, *model));
    }
}
