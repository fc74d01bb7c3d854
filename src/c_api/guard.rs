//! The one gate that every export passes through.

use super::results::to_c_string;
use crate::base::error::catch_panic;
use crate::base::{Result, fork_gate, room};
use crate::cpu::{heap, per_thread::PerThread};
use crate::profiler::Span;
use crate::runtime::callbacks::deleters;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};

static LAST_ERROR: PerThread<RefCell<CString>> = PerThread::new();

/// How an export is treated.
#[derive(Clone, Copy)]
pub struct Kind {
    /// The profiler's own calls stay out of its trace.
    pub profiled: bool,
    /// A call that gives memory back goes ahead even when memory has run short.
    pub frees: bool,
}

/// Runs the body of the export `name`. Returns 0, or sets the thread's error and returns -1.
#[inline]
pub fn guard_as(kind: Kind, name: &'static str, body: impl FnOnce() -> Result<()>) -> c_int {
    let mut body = Some(body);
    run(name, kind, &mut || body.take().map_or(Ok(()), |body| body()))
}

#[inline]
pub fn guard(name: &'static str, body: impl FnOnce() -> Result<()>) -> c_int {
    guard_as(Kind { profiled: true, frees: false }, name, body)
}

#[inline]
pub fn unprofiled_guard(name: &'static str, body: impl FnOnce() -> Result<()>) -> c_int {
    guard_as(Kind { profiled: false, frees: false }, name, body)
}

#[inline]
pub fn freeing_guard(name: &'static str, body: impl FnOnce() -> Result<()>) -> c_int {
    guard_as(Kind { profiled: true, frees: true }, name, body)
}

fn run(
    name: &'static str,
    Kind { profiled, frees }: Kind,
    body: &mut dyn FnMut() -> Result<()>,
) -> c_int {
    // glibc allocates a thread's locals at their first use, and aborts if by then it cannot.
    std::hint::black_box(room::may_fail());
    let _inside = fork_gate::enter();
    let outcome = catch_panic(|| {
        if heap::is_short() && !frees {
            heap::check_room()?;
        }
        let _span = profiled.then(|| Span::api_call(name));
        body()
    });
    // Before the error is set, since a deleter may make calls that fail.
    deleters::run_due();
    let Err(error) = outcome else { return 0 };
    set_last_error(&format!("{error} (in {name})"));
    -1
}

pub fn set_last_error(text: &str) {
    LAST_ERROR.with(|last| last.replace(to_c_string(text)));
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|last| last.borrow().as_ptr()).unwrap_or(c"MXNetError: out of memory".as_ptr())
}
