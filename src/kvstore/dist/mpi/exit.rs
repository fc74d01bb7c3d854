//! Exit handlers that know the status.

use crate::base::error::catch_panic;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

unsafe extern "C" {
    fn on_exit(handler: unsafe extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn call_at_exit(handler: fn(i32)) {
    unsafe extern "C" fn call(status: c_int, handler: *mut c_void) {
        // SAFETY: it was made from such a function below.
        let handler = unsafe { std::mem::transmute::<*mut c_void, fn(i32)>(handler) };
        let _ = catch_panic(|| {
            handler(status & 0xff);
            Ok(())
        });
    }
    // SAFETY: both functions live as long as the process, since the library is never unloaded.
    unsafe { on_exit(call, handler as *mut c_void) };
}

/// The socket that MPICH's launcher gave this process.
static LAUNCHER_SOCKET: AtomicI32 = AtomicI32::new(-1);

/// A process that a rank has started inherits the variable that names the socket, and a descriptor
/// of that number may be anything by now. The launcher's own was made by this process's parent.
fn leads_to_parent(socket: c_int) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the option is written to a live value of its type and size.
    unsafe {
        let place = (&raw mut peer).cast();
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) == 0
            && peer.pid == libc::getppid()
    }
}

/// MPICH's launcher ignores the failure of a rank that has never spoken to it, and leaves the others
/// waiting in `MPI_Init`. So a rank that fails before its first store says the protocol's hello.
fn make_failure_count(status: i32) {
    const HELLO: &[u8] = b"cmd=init pmi_version=1 pmi_subversion=1\n";
    const REPLY_MILLISECONDS: c_int = 1000;
    let socket = LAUNCHER_SOCKET.load(Relaxed);
    if status == 0 || !leads_to_parent(socket) {
        return;
    }
    let mut reply = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
    let mut text = [0u8; 256];
    // SAFETY: each buffer is live, and of the length that is given with it.
    unsafe {
        libc::send(socket, HELLO.as_ptr().cast(), HELLO.len(), libc::MSG_NOSIGNAL);
        libc::poll(&mut reply, 1, REPLY_MILLISECONDS);
        libc::recv(socket, text.as_mut_ptr().cast(), text.len(), libc::MSG_DONTWAIT);
    }
}

extern "C" fn at_load() {
    let socket = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    if let Some(socket) = socket.filter(|&socket| leads_to_parent(socket)) {
        LAUNCHER_SOCKET.store(socket, Relaxed);
        call_at_exit(make_failure_count);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;
