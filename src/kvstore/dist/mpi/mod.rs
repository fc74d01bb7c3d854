//! A thin wrapper of MPI, which is found at run time.

mod exit;
mod library;
mod link;

pub use exit::call_at_exit;
pub use library::{Family, Library};
pub use link::Link;

use super::patience::{Patience, check_job, pause_after};
use crate::base::{Result, ensure};
use crate::tensor::Tensor;
use library::{Handle, Transfer};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

const THREAD_SERIALIZED: c_int = 2;
const THREAD_MULTIPLE: c_int = 3;

/// A wait spins this long after it last saw progress, and then leaves the core to the computation.
const SPIN: Duration = Duration::from_micros(50);
/// A test that takes this long has moved data.
const BUSY_TEST: Duration = Duration::from_micros(20);

/// All the ranks of the job. Every tensor that it is given is plain and in host memory.
pub struct Communicator {
    pub library: &'static Library,
    pub rank: usize,
    pub rank_count: usize,
    /// Whether the program had started MPI by itself.
    pub is_borrowed: bool,
    /// Limits each wait.
    pub patience: Option<Patience>,
    handle: Handle,
}

fn count(bytes: usize) -> Result<c_int> {
    ensure!(bytes <= c_int::MAX as usize, "{bytes} bytes are too many for one MPI message");
    Ok(bytes as c_int)
}

fn address_to_write(tensor: &Tensor) -> *mut u8 {
    tensor.with_bytes_mut(<[u8]>::as_mut_ptr)
}

/// MPI reads its settings only from the environment, where other programs must not inherit them.
pub fn with_environment<T>(settings: &[(&str, String)], body: impl FnOnce() -> T) -> T {
    // SAFETY: it happens once, as MPI starts, which changes the environment in the same way.
    settings.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
    let result = body();
    // SAFETY: as above.
    settings.iter().for_each(|(name, _)| unsafe { std::env::remove_var(name) });
    result
}

impl Communicator {
    /// Waits for the other ranks.
    pub fn start(library: &'static Library) -> Result<Self> {
        let (mut was_started, mut level, mut rank, mut rank_count) = (0, 0, 0, 0);
        let mut handle = 0;
        // SAFETY: each pointer is to a live local that is large enough, or is null where MPI allows
        // that, and the handles are this library's own.
        unsafe {
            library.check((library.initialized)(&mut was_started))?;
            // The program may use MPI too, from its own threads.
            let needed = if was_started == 0 {
                let wanted = THREAD_MULTIPLE;
                library.check((library.init_thread)(null_mut(), null_mut(), wanted, &mut level))?;
                THREAD_SERIALIZED
            } else {
                ensure!(library.is_running(), "the program has already finalized MPI");
                library.check((library.query_thread)(&mut level))?;
                THREAD_MULTIPLE
            };
            ensure!(
                level >= needed,
                "MPI runs at thread level {level}, but a dist store needs level {needed}: start it \
                 with MPI_THREAD_MULTIPLE"
            );
            // A copy keeps our messages and our error handler apart from the program's.
            library.check((library.comm_dup)(library.world, &mut handle))?;
            library.check((library.comm_set_errhandler)(handle, library.errors_return))?;
            library.check((library.comm_rank)(handle, &mut rank))?;
            library.check((library.comm_size)(handle, &mut rank_count))?;
        }
        let (rank, rank_count) = (rank as usize, rank_count as usize);
        let is_borrowed = was_started != 0;
        Ok(Self { library, rank, rank_count, is_borrowed, patience: None, handle })
    }

    /// Part `i` of `sent` goes to rank `i`, and part `i` of `received` comes from it.
    pub fn all_to_all(&mut self, sent: &Tensor, received: &Tensor) -> Result<()> {
        self.transfer(self.library.ialltoall, sent.byte_len() / self.rank_count, sent, received)
    }

    /// Part `i` of `received` is what rank `i` sent.
    pub fn all_gather(&mut self, sent: &Tensor, received: &Tensor) -> Result<()> {
        self.transfer(self.library.iallgather, sent.byte_len(), sent, received)
    }

    /// `sent` has as many parts as `start` reads.
    fn transfer(
        &mut self,
        start: Transfer,
        part_bytes: usize,
        sent: &Tensor,
        received: &Tensor,
    ) -> Result<()> {
        assert!(received.byte_len() == part_bytes * self.rank_count && !sent.overlaps(received));
        let (from, to) = (sent.bytes().as_ptr(), address_to_write(received));
        let (count, byte, handle) = (count(part_bytes)?, self.library.byte, self.handle);
        self.library.complete(&[sent, received], self.patience.as_mut(), |request| {
            // SAFETY: the buffers have the sizes that MPI is told, and `complete` keeps them alive.
            unsafe { start(from, count, byte, to, count, byte, handle, request) }
        })
    }

    /// From rank 0.
    pub fn broadcast(&mut self, buffer: &Tensor) -> Result<()> {
        let (address, count) = (address_to_write(buffer), count(buffer.byte_len())?);
        let (library, handle) = (self.library, self.handle);
        library.complete(&[buffer], self.patience.as_mut(), |request| {
            // SAFETY: the buffer has the size that MPI is told, and `complete` keeps it alive.
            unsafe { (library.ibcast)(address, count, library.byte, 0, handle, request) }
        })
    }
}

impl Library {
    /// A transfer cannot be cancelled, so if it fails its buffers are never freed.
    fn complete(
        &self,
        buffers: &[&Tensor],
        patience: Option<&mut Patience>,
        start: impl FnOnce(&mut Handle) -> c_int,
    ) -> Result<()> {
        let mut request = 0;
        let outcome = self.call(|| start(&mut request)).and_then(|()| self.wait(request, patience));
        outcome.inspect_err(|_| buffers.iter().for_each(|&buffer| std::mem::forget(buffer.clone())))
    }

    /// `MPI_Wait` would spin for as long as the slowest rank computes.
    fn wait(&self, mut request: Handle, mut patience: Option<&mut Patience>) -> Result<()> {
        let mut last_progress = Instant::now();
        loop {
            let (mut is_done, mut status, before) = (0, [0; 16], Instant::now());
            // SAFETY: the request is in progress, and the status is larger than that of any MPI.
            let test = || unsafe { (self.test)(&mut request, &mut is_done, &mut status) };
            self.call(test)?;
            if is_done != 0 {
                return Ok(());
            }
            patience.as_deref_mut().map_or_else(check_job, Patience::check)?;
            let quiet = last_progress.elapsed();
            // After a long sleep any test is slow, since nothing is in cache.
            if before.elapsed() > BUSY_TEST.max(pause_after(quiet) / 4) {
                last_progress = Instant::now();
            } else if quiet > SPIN {
                std::thread::sleep(pause_after(quiet));
            }
        }
    }
}
