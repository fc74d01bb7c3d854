//! Network interfaces and connections.

use std::ffi::CStr;
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// # Safety
/// `address` must be null or a socket address of the family that it names.
unsafe fn ip_address(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: by the contract above.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                Some((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

/// The name of the interface that has this address.
pub fn interface_with(address: IpAddr) -> Option<String> {
    let mut first = std::ptr::null_mut();
    // SAFETY: the list is the C library's, and is read only before it is freed.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return None;
        }
        let mut all = std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref());
        let found = all.find(|entry| ip_address(entry.ifa_addr) == Some(address));
        let name = found.map(|entry| CStr::from_ptr(entry.ifa_name).to_string_lossy().into());
        libc::freeifaddrs(first);
        name
    }
}

/// Has the connection break a few minutes after the other machine has gone silent.
pub fn probe_when_idle(connection: &TcpStream) {
    #[cfg(target_os = "macos")]
    use libc::TCP_KEEPALIVE as IDLE_SECONDS;
    #[cfg(target_os = "linux")]
    use libc::TCP_KEEPIDLE as IDLE_SECONDS;
    let options = [
        (libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1),
        (libc::IPPROTO_TCP, IDLE_SECONDS, 60),
        (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL, 20),
    ];
    for (level, option, value) in options {
        let (value, len) = (std::ptr::from_ref::<libc::c_int>(&value), size_of::<libc::c_int>());
        // SAFETY: each of these options takes one int.
        unsafe { libc::setsockopt(connection.as_raw_fd(), level, option, value.cast(), len as _) };
    }
}

/// Forked children close their copy, so that the connection ends with this process. It serves one
/// connection, which no child may use.
pub fn keep_from_children(connection: &'static TcpStream) {
    static KEPT: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn in_child() {
        // SAFETY: the stream is never dropped, so nothing closes the descriptor again.
        unsafe { libc::close(KEPT.swap(-1, SeqCst)) };
    }
    KEPT.store(connection.as_raw_fd(), SeqCst);
    // SAFETY: the handler makes only a call that is allowed after a fork.
    unsafe { super::process::call_around_fork(None, None, Some(in_child)) };
}
