//! File descriptors that others have handed to this process.

use std::os::fd::RawFd;

/// Linux keeps this flag of `open` on the handle, where it has no effect.
pub const IDLE_FLAG: i32 = libc::O_ASYNC;

pub fn is_open(descriptor: RawFd) -> bool {
    // SAFETY: asking for a descriptor's flags changes nothing, whatever the number.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) != -1 }
}

/// Programs that this one starts will not inherit it.
pub fn close_on_exec(descriptor: RawFd) {
    // SAFETY: it takes no pointer, and closes nothing in this program.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Whether it is a socket that this process's parent made.
#[cfg(target_os = "linux")]
pub fn leads_to_parent(socket: RawFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the option is written to a live value of its type and size.
    unsafe {
        let place = (&raw mut peer).cast();
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) == 0
            && peer.pid == libc::getppid()
    }
}

#[cfg(not(target_os = "linux"))]
pub fn leads_to_parent(_: RawFd) -> bool {
    false
}

/// Sends a message, and discards the reply if one comes in time.
pub fn tell(socket: RawFd, message: &[u8], reply_milliseconds: i32) {
    let mut reply = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
    let mut text = [0u8; 256];
    // SAFETY: each buffer is live, and of the length that is given with it.
    unsafe {
        libc::send(socket, message.as_ptr().cast(), message.len(), libc::MSG_NOSIGNAL);
        libc::poll(&mut reply, 1, reply_milliseconds);
        libc::recv(socket, text.as_mut_ptr().cast(), text.len(), libc::MSG_DONTWAIT);
    }
}
