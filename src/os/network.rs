//! This machine's network interfaces.

use std::ffi::CStr;
use std::net::IpAddr;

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
