//! NVIDIA's driver. Nothing starts before it is needed, and nothing is ever torn down.

use super::library::{Library, Status, functions};
use super::{Device, fault};
use crate::base::{Result, bail, ensure};
use cudarc::driver::sys::*;
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

functions!(Api {
    cuInit(u32);
    cuDriverGetVersion(*mut i32);
    cuGetErrorName(Status, *mut *const c_char);
    cuDeviceGetCount(*mut i32);
    cuDeviceGet(*mut CUdevice, i32);
    cuDeviceGetAttribute(*mut i32, CUdevice_attribute, CUdevice);
    cuDeviceCanAccessPeer(*mut i32, CUdevice, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxEnablePeerAccess(CUcontext, u32);
    cuCtxSynchronize();
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostRegister_v2(*mut u8, usize, u32);
    cuMemHostUnregister(*mut u8);
    cuMemcpyHtoDAsync_v2(u64, *const u8, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, CUstream);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, CUstream);
    cuMemcpyPeerAsync(u64, CUcontext, u64, CUcontext, usize, CUstream);
    cuStreamCreate(*mut CUstream, CUstream_flags);
    cuStreamWaitEvent(CUstream, CUevent, u32);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphDestroy(CUgraph);
    cuGraphExecDestroy(CUgraphExec);
    cuEventCreate(*mut CUevent, CUevent_flags);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventDestroy_v2(CUevent);
    cuModuleLoadData(*mut CUmodule, *const u8);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, i32);
    cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void);
});

pub const OUT_OF_MEMORY: Status = CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status;

pub struct Driver {
    api: Api,
    /// The newest CUDA that it runs, as 12 for 12.4.
    pub major: i32,
    pub devices: Vec<OnceCell<Device>>,
}

/// `None` where no driver is installed.
static DRIVER: OnceCell<Result<Option<Driver>>> = OnceCell::new();
/// CUDA does not survive a fork, and nor do the locks of this layer.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

extern "C" fn note_fork() {
    IS_FORKED.store(true, Relaxed);
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

impl Api {
    pub fn name_of(&self, status: Status) -> String {
        let mut name = std::ptr::null();
        // SAFETY: the driver gives a string that lasts, or fails.
        unsafe {
            match (self.cuGetErrorName)(status, &mut name) {
                0 => CStr::from_ptr(name).to_string_lossy().into(),
                _ => format!("status {status}"),
            }
        }
    }
}

/// What to do when `cuInit` gives this status.
fn remedy(status: Status) -> &'static str {
    match status {
        802 => "start nvidia-fabricmanager, which machines with NVSwitch need",
        803 => "its kernel module and libcuda differ in version, so reboot or install it again",
        804 => "this GPU cannot use the cuda-compat package, so take that off the loader's path",
        _ => "see whether nvidia-smi works",
    }
}

impl Driver {
    fn start() -> Result<Option<Self>> {
        // A toolkit's stub for linking is `libcuda.so`, with no number.
        let Some(library) = Library::open("libcuda.so.1") else { return Ok(None) };
        let api = Api::of(&library)?;
        let (mut count, mut version) = (0, 0);
        // SAFETY: the driver only writes the results, and the handler only sets a flag.
        unsafe {
            let mut status = (api.cuInit)(0);
            if status == 0 {
                crate::os::process::call_around_fork(None, None, Some(note_fork));
                (api.cuDriverGetVersion)(&mut version);
                status = (api.cuDeviceGetCount)(&mut count);
            }
            if status == CUresult::CUDA_ERROR_STUB_LIBRARY as Status {
                return Ok(None);
            }
            if status != 0 && status != CUresult::CUDA_ERROR_NO_DEVICE as Status {
                bail!("{} ({status}): {}", api.name_of(status), remedy(status));
            }
        }
        let devices = (0..count).map(|_| OnceCell::new()).collect();
        Ok(Some(Self { api, major: version / 1000, devices }))
    }

    pub fn get() -> Result<Option<&'static Self>> {
        let start = || Self::start().map_err(|why| why.within("the NVIDIA driver does not start"));
        DRIVER.get_or_init(start).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    pub fn if_started() -> Option<&'static Self> {
        DRIVER.get()?.as_ref().ok()?.as_ref()
    }

    /// The major versions of CUDA whose libraries run on it, newest first.
    pub fn majors() -> impl Iterator<Item = i32> {
        (11..=Self::if_started().map_or(0, |driver| driver.major)).rev()
    }
}

pub fn check_usable() -> Result<()> {
    ensure!(
        !is_forked(),
        "a forked process cannot use a GPU once its parent has: start it with `spawn`"
    );
    fault::check_none()
}

/// For whoever holds a `Device`.
pub fn api() -> &'static Api {
    &Driver::if_started().expect("a device has a driver").api
}

/// Calls the driver, whose function's name goes into an error. It must be in an `unsafe` block.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::fault::check(
            ($crate::cuda::driver::api().$function)($($argument),*),
            stringify!($function),
        )
    };
}

pub(crate) use driver;
