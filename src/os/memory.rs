//! Pages and blocks. Nothing here assumes a size of page, which is up to 64 KB on Arm.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{NonNull, null_mut};

const HUGE_PAGE: usize = 2 << 20;
const LARGEST_PAGE: usize = 64 << 10;
const READ_AND_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Private pages of zeros, which are huge ones if there are enough.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    // Huge pages need an aligned start, so map more and trim both ends.
    let slack = if len >= HUGE_PAGE && len.is_multiple_of(LARGEST_PAGE) { HUGE_PAGE } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the calls only touch pages of the fresh mapping.
    unsafe {
        let mut start = libc::mmap(null_mut(), len + slack, READ_AND_WRITE, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return None;
        }
        if slack > 0 {
            let head = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
            libc::munmap(start, head);
            start = start.add(head);
            libc::munmap(start.add(len), slack - head);
            #[cfg(target_os = "linux")]
            libc::madvise(start, len, libc::MADV_HUGEPAGE);
        }
        NonNull::new(start.cast())
    }
}

/// The start of a file, as other processes that map it see it too.
pub fn map_shared(file: &File, len: usize) -> io::Result<*mut u8> {
    // SAFETY: the system picks an address that nothing uses.
    let start = unsafe {
        libc::mmap(null_mut(), len, READ_AND_WRITE, libc::MAP_SHARED, file.as_raw_fd(), 0)
    };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start.cast()) }
}

/// # Safety
/// They must be those of one mapping, and nothing may point into that any more.
pub unsafe fn unmap(start: *mut u8, len: usize) {
    // SAFETY: by the contract above.
    unsafe { libc::munmap(start.cast(), len) };
}

/// Claims a file's pages now. Otherwise a full file system would show as a SIGBUS on first touch.
pub fn reserve(file: &File, len: usize) -> io::Result<()> {
    #[cfg(not(target_os = "linux"))]
    return file.set_len(file.metadata()?.len().max(len as u64));
    #[cfg(target_os = "linux")]
    loop {
        // SAFETY: the call takes an open descriptor and no pointer.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// From the C library's heap, and aligned to a cache line unless it is tiny.
pub fn allocate(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: both take any size, and the alignment is a power of two that divides the size.
    let start = unsafe {
        if len < 1024 {
            libc::malloc(len.max(1))
        } else {
            libc::aligned_alloc(64, len.next_multiple_of(64))
        }
    };
    NonNull::new(start.cast())
}

/// # Safety
/// It must come from `allocate`, and be freed once.
pub unsafe fn free(start: NonNull<u8>) {
    // SAFETY: by the contract above.
    unsafe { libc::free(start.as_ptr().cast()) }
}

/// The bytes in a core's second-level cache. glibc does not know them on Arm.
pub fn second_level_cache() -> Option<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: it only reads a constant of the system.
    return usize::try_from(unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) })
        .ok()
        .filter(|&bytes| bytes > 0);
    #[cfg(not(target_os = "linux"))]
    None
}
