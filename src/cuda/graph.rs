//! CUDA graphs: the launches of some work, recorded once and queued again with one call.

use super::driver::{api, driver};
use super::memory::Pool;
use super::{Allocation, Device, fault};
use crate::base::{Result, ensure};
use cudarc::driver::sys::{CUgraph, CUgraphExec, CUstream, CUstreamCaptureMode};
use std::cell::{Cell, RefCell};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The graphs of a process hold at most this share of one GPU's memory.
const SHARE_OF_MEMORY: usize = 16;
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Recording {
    device: i32,
    stream: CUstream,
    /// The blocks that the work has freed. Each replay uses them again, so nothing else may.
    pool: RefCell<Pool>,
    is_spoiled: Cell<bool>,
}

thread_local!(static RECORDING: Cell<*const Recording> = const { Cell::new(null()) });

fn with_recording<T>(body: impl FnOnce(&Recording) -> Option<T>) -> Option<T> {
    // SAFETY: it is set only while `record` has the recording on this thread's stack.
    unsafe { RECORDING.get().as_ref() }.and_then(body)
}

/// Fails while this thread records, since a graph holds only work that stays on the GPU.
pub fn forbid(what: &str) -> Result<()> {
    let spoiled = with_recording(|recording| Some(recording.is_spoiled.replace(true)));
    ensure!(spoiled.is_none(), "a graph cannot hold {what}");
    Ok(())
}

/// Nothing unless this thread records on that GPU.
pub fn with_own_pool<T>(device: &Device, body: impl FnOnce(&mut Pool) -> T) -> Option<T> {
    with_recording(|own| (own.device == device.id).then(|| body(&mut own.pool.borrow_mut())))
}

pub struct Graph {
    device: &'static Device,
    launches: CUgraphExec,
    memory: Vec<Allocation>,
}

// SAFETY: a graph may be used from any one thread at a time.
unsafe impl Send for Graph {}

/// Ends the recording, whichever way the work returns.
struct Stop<'a>(CUstream, &'a mut CUgraph);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        RECORDING.set(null());
        // SAFETY: the stream records. If that has gone wrong, the graph stays null.
        unsafe { (api().cuStreamEndCapture)(self.0, self.1) };
    }
}

impl Device {
    /// Where the calling thread's kernels go.
    pub(super) fn stream(&self) -> CUstream {
        with_recording(|own| (own.device == self.id).then_some(own.stream))
            .unwrap_or(self.compute.0)
    }

    /// Records the launches of `work`, and runs none. It must have run before, so that its kernels
    /// are loaded, and must free all that it allocates. Gives nothing if it fails or needs the
    /// host, or if graphs would hold too much memory.
    pub fn record(&'static self, work: impl FnOnce() -> Result<()>) -> Result<Option<Graph>> {
        let (_bound, [_, total]) = (self.bind()?, self.memory()?);
        let (stream, mut graph) = (self.recording.lock(), null_mut());
        let (pool, is_spoiled) = Default::default();
        let recording = Recording { device: self.id, stream: stream.0, pool, is_spoiled };
        // Other threads go on allocating and waiting meanwhile.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is ours alone while it is locked.
        unsafe { driver!(cuStreamBeginCapture_v2(stream.0, mode))? };
        let stop = Stop(stream.0, &mut graph);
        RECORDING.set(&recording);
        let outcome = work();
        drop(stop);
        drop(stream);

        let pool = recording.pool.into_inner();
        let fits =
            HELD_BYTES.fetch_add(pool.bytes, Relaxed) + pool.bytes <= total / SHARE_OF_MEMORY;
        let memory =
            pool.into_blocks().map(|(address, size)| Allocation { device: self, address, size });
        let mut result = Graph { device: self, launches: null_mut(), memory: memory.collect() };
        if graph.is_null() {
            return Ok(None);
        }
        // SAFETY: the graph is whole, and what is made of it does not need it.
        let is_ready = unsafe {
            let is_ready = outcome.is_ok()
                && fits
                && !recording.is_spoiled.get()
                && (api().cuGraphInstantiateWithFlags)(&mut result.launches, graph, 0) == 0;
            (api().cuGraphDestroy)(graph);
            is_ready
        };
        Ok(is_ready.then_some(result))
    }
}

impl Graph {
    /// All memory that the work was given must still be the caller's.
    pub fn replay(&mut self) -> Result<()> {
        let _bound = self.device.bind()?;
        // SAFETY: by the contract above.
        fault::noted(self.device.id, || unsafe {
            driver!(cuGraphLaunch(self.launches, self.device.compute.0))
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.memory.iter().map(|block| block.size).sum(), Relaxed);
        if let (false, Ok(_bound)) = (self.launches.is_null(), self.device.bind()) {
            // SAFETY: the driver lets a launch that is under way finish.
            unsafe { (api().cuGraphExecDestroy)(self.launches) };
        }
    }
}
