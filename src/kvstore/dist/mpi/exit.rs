//! Exit handlers that know the status.

use crate::base::error::catch_panic;
use crate::os::descriptors::{self, leads_to_parent};
use crate::os::process;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub fn call_at_exit(handler: fn(i32)) {
    unsafe extern "C" fn call(status: c_int, handler: *mut c_void) {
        // SAFETY: it was made from such a function below.
        let handler = unsafe { std::mem::transmute::<*mut c_void, fn(i32)>(handler) };
        let _ = catch_panic(|| {
            handler(status & 0xff);
            Ok(())
        });
    }
    // SAFETY: `call` takes such an argument.
    unsafe { process::call_with_exit_status(call, handler as *mut c_void) };
}

/// The socket that MPICH's launcher gave this process. A process that a rank has started inherits the
/// variable that names it, and a descriptor of that number may be anything by then. The launcher's
/// own leads to this process's parent.
static LAUNCHER_SOCKET: AtomicI32 = AtomicI32::new(-1);

/// MPICH's launcher ignores the failure of a rank that has never spoken to it, and leaves the others
/// waiting in `MPI_Init`. So a rank that fails before its first store says the protocol's hello.
fn make_failure_count(status: i32) {
    const HELLO: &[u8] = b"cmd=init pmi_version=1 pmi_subversion=1\n";
    const REPLY_MILLISECONDS: c_int = 1000;
    let socket = LAUNCHER_SOCKET.load(Relaxed);
    if status != 0 && leads_to_parent(socket) {
        descriptors::tell(socket, HELLO, REPLY_MILLISECONDS);
    }
}

extern "C" fn at_load() {
    let socket = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    if let Some(socket) = socket.filter(|&socket| leads_to_parent(socket)) {
        LAUNCHER_SOCKET.store(socket, Relaxed);
        call_at_exit(make_failure_count);
    }
}

process::call_at_load!(at_load);
