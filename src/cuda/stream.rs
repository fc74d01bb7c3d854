//! Streams and events. The context that they belong to must be current.

use super::driver::{api, driver};
use crate::base::Result;
use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};
use std::ptr::null_mut;

/// It lasts as long as the process.
pub struct Stream(pub CUstream);

pub struct Event(CUevent);

impl Stream {
    pub fn new() -> Result<Self> {
        let (mut stream, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: the driver only writes the handle.
        unsafe { driver!(cuStreamCreate(&mut stream, flags)) }.map(|()| Self(stream))
    }

    /// An event that happens when the work queued so far is done.
    pub fn mark(&self) -> Result<Event> {
        let mut event = null_mut();
        // SAFETY: the driver only writes the handle, and the stream is alive.
        unsafe {
            driver!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING))?;
            let event = Event(event);
            driver!(cuEventRecord(event.0, self.0)).map(|()| event)
        }
    }

    /// Holds back the work that is queued from now on. The event may be another GPU's.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { driver!(cuStreamWaitEvent(self.0, event.0, 0)) }
    }
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { driver!(cuEventSynchronize(self.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the driver keeps an event for as long as a stream still waits for it.
        unsafe { (api().cuEventDestroy_v2)(self.0) };
    }
}
