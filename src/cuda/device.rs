//! One GPU, and its context.

use super::blas::Blas;
use super::compiler::Kernels;
use super::dnn::Dnn;
use super::driver::{self, Driver, api, driver};
use super::memory::{Allocation, Pool};
use super::stream::Stream;
use super::transfer::Staging;
use super::{fault, graph};
use crate::base::{Error, Result, error, settings};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute as Attribute};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::marker::PhantomData;
use std::sync::Once;

/// Zero where there is no driver. So it is where the driver does not start, since programs choose
/// the CPU by this, but then a warning gives the cause.
pub fn count() -> usize {
    static WARNING: Once = Once::new();
    let found =
        Driver::get().inspect_err(|why| WARNING.call_once(|| settings::warn(why.message())));
    found.ok().flatten().map_or(0, |driver| driver.devices.len())
}

/// Waits for every GPU that has been used. After a fault none has work, so the CPU's goes on.
pub fn synchronize_all() -> Result<()> {
    Device::in_use().try_for_each(Device::synchronize)
}

pub struct Device {
    pub id: i32,
    pub(super) handle: CUdevice,
    pub(super) context: CUcontext,
    pub(super) compute: Stream,
    pub(super) copy: Stream,
    /// Graphs are recorded on it, one at a time.
    pub(super) recording: Mutex<Stream>,
    /// 90 for compute capability 9.0.
    pub(super) architecture: i32,
    pub(super) processors: usize,
    pub(super) pool: Mutex<Pool>,
    pub(super) uploads: Mutex<Staging>,
    pub(super) downloads: Mutex<Staging>,
    /// The GPUs whose memory it has tried to map.
    pub(super) peers: Mutex<Vec<i32>>,
    pub(super) kernels: Kernels,
    /// See `kernels/reduce.cu`.
    pub(super) arrivals: OnceCell<Allocation>,
    pub(super) blas: OnceCell<Result<Option<Mutex<Blas>>>>,
    pub(super) dnn: OnceCell<Result<Option<Mutex<Dnn>>>>,
}

// SAFETY: the driver's handles may be used from any thread, and each use binds the context first.
unsafe impl Send for Device {}
// SAFETY: as above; what changes is behind locks.
unsafe impl Sync for Device {}

/// While it lives, a context is the thread's current one. Then the one before it is again, since
/// the thread may be the caller's, and run PyTorch or CuPy.
#[must_use]
pub struct Bound(PhantomData<CUcontext>);

impl Bound {
    fn to(context: CUcontext) -> Result<Self> {
        driver::check_usable()?;
        // SAFETY: the context is retained for good.
        unsafe { driver!(cuCtxPushCurrent_v2(context)) }.map(|()| Self(PhantomData))
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        let mut ours = std::ptr::null_mut();
        // SAFETY: this thread has pushed a context.
        unsafe { (api().cuCtxPopCurrent_v2)(&mut ours) };
    }
}

impl Device {
    pub fn get(id: i32) -> Result<&'static Self> {
        let find = || {
            let driver = Driver::get()?.ok_or_else(|| {
                error!("the NVIDIA driver is missing: libcuda.so.1 was not found")
            })?;
            let slot = usize::try_from(id).ok().and_then(|id| driver.devices.get(id));
            slot.ok_or_else(|| error!("this machine has {} GPUs", driver.devices.len()))
        };
        let slot = find()
            .map_err(|error: Error| error.within(format_args!("gpu({id}) is not available")))?;
        driver::check_usable()?;
        slot.get_or_try_init(|| Self::open(id))
    }

    /// Those that have been opened, unless none can be used any more.
    pub(super) fn in_use() -> impl Iterator<Item = &'static Self> {
        let driver = Driver::if_started().filter(|_| driver::check_usable().is_ok());
        driver.into_iter().flat_map(|driver| &driver.devices).filter_map(OnceCell::get)
    }

    fn open(id: i32) -> Result<Self> {
        let (mut handle, mut context) = (0, std::ptr::null_mut());
        // SAFETY: the driver only writes the results.
        unsafe {
            driver!(cuDeviceGet(&mut handle, id))?;
            driver!(cuDevicePrimaryCtxRetain(&mut context, handle))?;
        }
        let _bound = Bound::to(context)?;
        let ask = |attribute| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value)
        };
        Ok(Self {
            id,
            handle,
            context,
            compute: Stream::new()?,
            copy: Stream::new()?,
            recording: Mutex::new(Stream::new()?),
            architecture: 10 * ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            processors: ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as usize,
            pool: Mutex::default(),
            uploads: Mutex::default(),
            downloads: Mutex::default(),
            peers: Mutex::default(),
            kernels: Kernels::default(),
            arrivals: OnceCell::new(),
            blas: OnceCell::new(),
            dnn: OnceCell::new(),
        })
    }

    /// Everything that calls the driver, or takes a lock of this layer, starts here.
    pub(super) fn bind(&self) -> Result<Bound> {
        Bound::to(self.context)
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        let _bound = self.bind()?;
        graph::forbid("a wait")?;
        fault::cleared_by(self.id, || self.compute.mark()?.wait())
    }

    /// Also waits for the streams of the process's other libraries, whose memory we may share.
    pub fn synchronize_with_others(&self) -> Result<()> {
        let _bound = self.bind()?;
        graph::forbid("a wait")?;
        // Such a wait fails while any stream records.
        let _not_recording = self.recording.lock();
        // SAFETY: it only waits.
        fault::cleared_by(self.id, || unsafe { driver!(cuCtxSynchronize()) })
    }

    /// The free and the total bytes.
    pub fn memory(&self) -> Result<[usize; 2]> {
        let _bound = self.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver only writes the results.
        unsafe { driver!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| [free, total])
    }

    /// Has code that is not ours queue work. It is given the stream, with the context current.
    pub fn lend_stream(&self, queue: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        let _bound = self.bind()?;
        self.through_library(|| queue(self.compute.0.expose_provenance()))
    }

    /// Queues a library's work. A fault of an earlier kernel shows there as a plain failure, and a
    /// wait tells which it was.
    pub(super) fn through_library(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        fault::noted(self.id, call).or_else(|error| self.synchronize().and(Err(error)))
    }
}
