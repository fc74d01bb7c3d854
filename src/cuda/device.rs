//! The driver and its GPUs. Nothing starts before it is needed, and nothing is ever torn down.

use super::blas::Blas;
use super::compiler::Kernels;
use super::fault::{self, driver};
use super::libraries;
use super::memory::Pool;
use super::stream::Stream;
use super::transfer::Staging;
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, error};
use cudarc::driver::sys::{self, CUcontext, CUdevice_attribute as Attribute, CUresult};
use once_cell::sync::OnceCell;

struct Driver {
    /// CUDA does not survive a fork.
    process: u32,
    devices: Vec<OnceCell<Device>>,
}

/// `None` where no driver is installed.
static DRIVER: OnceCell<Result<Option<Driver>>> = OnceCell::new();

impl Driver {
    fn start() -> Result<Option<Self>> {
        if !libraries::driver()? {
            return Ok(None);
        }
        let mut count = 0;
        // SAFETY: the driver only writes the count.
        unsafe {
            match sys::cuInit(0) {
                CUresult::CUDA_ERROR_NO_DEVICE => {}
                // A toolkit has a stub of the driver, for linking.
                CUresult::CUDA_ERROR_STUB_LIBRARY => return Ok(None),
                status => {
                    fault::check(status, "starting the NVIDIA driver")?;
                    driver!(cuDeviceGetCount(&mut count))?;
                }
            }
        }
        let devices = (0..count).map(|_| OnceCell::new()).collect();
        Ok(Some(Self { process: std::process::id(), devices }))
    }

    fn get() -> Result<Option<&'static Self>> {
        DRIVER.get_or_init(Self::start).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn check_usable(&self) -> Result<()> {
        ensure!(
            self.process == std::process::id(),
            "a forked process cannot use a GPU once its parent has: start it with `spawn`"
        );
        fault::check_none()
    }
}

/// Zero where there is no driver, or it does not start.
pub fn count() -> usize {
    Driver::get().ok().flatten().map_or(0, |driver| driver.devices.len())
}

/// Waits for the GPUs that have work. After a fault none has, so a program on the CPU goes on.
pub fn synchronize_all() -> Result<()> {
    let Some(Ok(Some(driver))) = DRIVER.get() else { return Ok(()) };
    let usable =
        driver.devices.iter().filter_map(OnceCell::get).filter(|_| driver.check_usable().is_ok());
    usable.filter(|device| fault::has_unfinished_work(device.id)).try_for_each(Device::synchronize)
}

pub struct Device {
    pub id: i32,
    driver: &'static Driver,
    pub(super) context: CUcontext,
    pub(super) compute: Stream,
    pub(super) copy: Stream,
    /// 90 for compute capability 9.0.
    pub(super) architecture: i32,
    pub(super) processors: usize,
    pub(super) pool: Mutex<Pool>,
    pub(super) uploads: Mutex<Staging>,
    pub(super) downloads: Mutex<Staging>,
    pub(super) kernels: Kernels,
    pub(super) blas: OnceCell<Option<Mutex<Blas>>>,
}

// SAFETY: the driver's handles may be used from any thread, and each use binds the context first.
unsafe impl Send for Device {}
// SAFETY: as above; what changes is behind locks.
unsafe impl Sync for Device {}

impl Device {
    pub fn get(id: i32) -> Result<&'static Self> {
        let open = || {
            let driver = Driver::get()?.ok_or_else(|| {
                error!("the NVIDIA driver is missing: libcuda.so.1 was not found")
            })?;
            let slot = usize::try_from(id).ok().and_then(|id| driver.devices.get(id));
            Ok((
                driver,
                slot.ok_or_else(|| error!("this machine has {} GPUs", driver.devices.len()))?,
            ))
        };
        let (driver, slot) = open().map_err(|error: crate::base::Error| {
            error.within(format_args!("gpu({id}) is not available"))
        })?;
        if let Some(device) = slot.get() {
            return Ok(device);
        }
        driver.check_usable()?;
        slot.get_or_try_init(|| Self::open(driver, id))
    }

    fn open(driver: &'static Driver, id: i32) -> Result<Self> {
        let (mut handle, mut context) = (0, std::ptr::null_mut());
        // SAFETY: the driver only writes the results.
        unsafe {
            driver!(cuDeviceGet(&mut handle, id))?;
            driver!(cuDevicePrimaryCtxRetain(&mut context, handle))?;
            driver!(cuCtxSetCurrent(context))?;
        }
        let ask = |attribute| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value)
        };
        Ok(Self {
            id,
            driver,
            context,
            compute: Stream::new()?,
            copy: Stream::new()?,
            architecture: 10 * ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            processors: ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as usize,
            pool: Mutex::default(),
            uploads: Mutex::default(),
            downloads: Mutex::default(),
            kernels: Kernels::default(),
            blas: OnceCell::new(),
        })
    }

    /// Makes this the calling thread's GPU. Everything that calls the driver starts here, because
    /// any other code on the thread may have chosen another.
    pub fn bind(&self) -> Result<()> {
        self.driver.check_usable()?;
        // SAFETY: the context is retained for good.
        unsafe { driver!(cuCtxSetCurrent(self.context)) }
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.bind()?;
        fault::cleared_by(self.id, || self.compute.mark()?.wait())
    }

    /// The free and the total bytes.
    pub fn memory(&self) -> Result<[usize; 2]> {
        self.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver only writes the results.
        unsafe { driver!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| [free, total])
    }
}
