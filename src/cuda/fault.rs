//! Errors of the driver. After a fault in a kernel CUDA cannot go on, so the first is kept, with the
//! operators that may have caused it, and every later GPU call returns it.

use super::driver::api;
use super::library::Status;
use crate::base::{Error, Result, error};
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const MAX_SUSPECTS: usize = 32;

static FAULT: OnceLock<Error> = OnceLock::new();
static LAUNCHES: AtomicU64 = AtomicU64::new(0);
/// The operators whose work is not yet known to have ended well, oldest first, each with its GPU
/// and its latest launch.
static SUSPECTS: Mutex<Vec<(&'static str, i32, u64)>> = Mutex::new(Vec::new());

thread_local!(static OPERATOR: Cell<Option<&'static str>> = const { Cell::new(None) });

/// Puts the launches of `body` down to this operator.
pub fn within_operator<T>(name: &'static str, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<&'static str>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OPERATOR.set(self.0);
        }
    }
    let _outer = Restore(OPERATOR.replace(Some(name)));
    body()
}

pub fn current_operator() -> Option<&'static str> {
    OPERATOR.get()
}

/// Queues work on a GPU with `launch`, and notes whose it is.
pub fn noted(device: i32, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    launch()?;
    let (name, mut suspects) = (OPERATOR.get().unwrap_or("a copy"), SUSPECTS.lock());
    suspects.retain(|suspect| (suspect.0, suspect.1) != (name, device));
    if suspects.len() == MAX_SUSPECTS {
        suspects.remove(0);
    }
    suspects.push((name, device, LAUNCHES.fetch_add(1, SeqCst)));
    Ok(())
}

/// Runs `wait`, which waits for all that a GPU has queued, and then suspects none of that.
pub fn cleared_by(device: i32, wait: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = LAUNCHES.load(SeqCst);
    wait()?;
    SUSPECTS.lock().retain(|&(_, its_device, launch)| its_device != device || launch >= before);
    Ok(())
}

pub fn check_none() -> Result<()> {
    FAULT.get().map_or(Ok(()), |fault| Err(fault.clone()))
}

pub fn check(status: Status, what: &str) -> Result<()> {
    match status {
        0 => Ok(()),
        // Memory errors of the hardware, and whatever ends a running kernel.
        214 | 220 | 226 | 700 | 702 | 710 | 714..=719 => Err(FAULT
            .get_or_init(|| {
                let suspects = std::mem::take(&mut *SUSPECTS.lock());
                let names = suspects.iter().map(|(name, id, _)| format!("{name} on gpu({id})"));
                error!(
                    "the GPU faulted with {}, and cannot be used again in this process. \
                     The operators launched just before were: {}",
                    api().name_of(status),
                    names.collect::<Vec<_>>().join(", ")
                )
            })
            .clone()),
        _ => Err(error!("{what} failed with {}", api().name_of(status))),
    }
}
