//! Memory that other processes can map: a nameless file in `/dev/shm`, laid out like the original's,
//! with a count of its users in a header in front of the data.

use crate::base::sync::Mutex;
use crate::base::{Result, ensure, error};
use crate::os::descriptors;
use crate::os::memory::{map_shared, reserve, unmap};
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

const DIRECTORY: &str = "/dev/shm";
const HEADER_LEN: usize = 16;

/// The descriptors that blocks own. One that comes back to us must not get a second owner.
static OWNED: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

pub struct SharedBlock {
    descriptor: RawFd,
    header: *mut u8,
    mapped_len: usize,
}

// SAFETY: a block is the only owner of its mapping, and hands out only raw pointers when shared.
unsafe impl Send for SharedBlock {}
// SAFETY: as above.
unsafe impl Sync for SharedBlock {}

impl SharedBlock {
    pub fn new(len: usize) -> Result<Self> {
        let create = || {
            let (file, file_len) = (tempfile::tempfile_in(DIRECTORY)?, with_header(len)?);
            reserve(&file, file_len)?;
            let header = map_shared(&file, file_len)?;
            io::Result::Ok(Self::own(file.into_raw_fd(), header, file_len))
        };
        let block = create().map_err(|cause| {
            error!("cannot allocate {len} bytes of shared memory in {DIRECTORY}: {cause}")
        })?;
        block.count_user();
        Ok(block)
    }

    /// Maps the first `len` bytes of data in a file that another block has shared.
    ///
    /// # Safety
    /// If this succeeds, the caller has given `descriptor` up, unless it is a live block's.
    pub unsafe fn adopt(descriptor: RawFd, len: usize) -> Result<Self> {
        ensure!(descriptors::is_open(descriptor), "it is not an open file descriptor");
        // SAFETY: it is open, and the wrapper is never dropped, so it stays open on failure.
        let file = std::mem::ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        let (metadata, file_len) = (file.metadata()?, with_header(len)?);
        ensure!(metadata.is_file(), "it is not a regular file");
        let found = metadata.len();
        ensure!(found >= file_len as u64, "its file is too small: {found} bytes of {file_len}");
        if metadata.blocks() * 512 < found {
            reserve(&file, file_len)?;
        }
        let is_ours = OWNED.lock().contains(&descriptor);
        // SAFETY: it is open, as above.
        let duplicate =
            is_ours.then(|| unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned());
        let duplicate = duplicate.transpose()?;
        let header = map_shared(&file, file_len)?;
        let descriptor = duplicate.map_or(descriptor, IntoRawFd::into_raw_fd);
        descriptors::close_on_exec(descriptor);
        Ok(Self::own(descriptor, header, file_len))
    }

    fn own(descriptor: RawFd, header: *mut u8, mapped_len: usize) -> Self {
        OWNED.lock().insert(descriptor);
        Self { descriptor, header, mapped_len }
    }

    pub fn data(&self) -> *mut u8 {
        self.header.wrapping_add(HEADER_LEN)
    }

    pub fn data_len(&self) -> usize {
        self.mapped_len - HEADER_LEN
    }

    /// The descriptor for one more user to duplicate. It stays this block's.
    pub fn share(&self) -> RawFd {
        self.count_user();
        self.descriptor
    }

    /// The system frees the file, so the count is never lowered here. It is raised because the
    /// original, in a process at the other end, fails if it falls below zero.
    fn count_user(&self) {
        // SAFETY: the header is mapped and page-aligned, and every user changes it atomically.
        unsafe { AtomicI32::from_ptr(self.header.cast()) }.fetch_add(1, Relaxed);
    }
}

impl Drop for SharedBlock {
    fn drop(&mut self) {
        OWNED.lock().remove(&self.descriptor);
        // SAFETY: both are this block's alone, and nothing points into the mapping any more.
        unsafe {
            unmap(self.header, self.mapped_len);
            drop(File::from_raw_fd(self.descriptor));
        }
    }
}

fn with_header(len: usize) -> io::Result<usize> {
    let total = len.checked_add(HEADER_LEN).filter(|&total| total <= isize::MAX as usize);
    total.ok_or(io::ErrorKind::FileTooLarge.into())
}
