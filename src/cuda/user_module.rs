//! CUDA source that a program brings with it.

use super::Device;
use super::driver::{api, driver};
use super::nvrtc::{self, c_string};
use crate::base::Result;
use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUmodule};
use parking_lot::Mutex;
use std::ffi::CString;

/// The grid, the block, and the bytes of shared memory.
pub type Geometry = ([u32; 3], [u32; 3], u32);

/// The shared memory that a kernel may have without asking.
const PLAIN_SHARED_BYTES: u32 = 48 << 10;

pub struct UserModule {
    source: String,
    options: Vec<String>,
    exports: Vec<String>,
    loaded: Mutex<Vec<Loaded>>,
}

struct Loaded {
    device: &'static Device,
    module: CUmodule,
    /// Those of the exports.
    symbols: Vec<CString>,
}

// SAFETY: a module may be used from any thread.
unsafe impl Send for Loaded {}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let (Ok(_bound), Ok(())) = (self.device.bind(), self.device.synchronize()) {
            // SAFETY: its kernels have ended, and none can be launched any more.
            unsafe { (api().cuModuleUnload)(self.module) };
        }
    }
}

impl UserModule {
    /// Compiles it for the first GPU, so that an error in the source comes from here.
    pub fn new(source: String, options: Vec<String>, exports: Vec<String>) -> Result<Self> {
        let module = Self { source, options, exports, loaded: Mutex::default() };
        module.on(Device::get(0)?, |_| Ok(()))?;
        Ok(module)
    }

    fn on<T>(&self, device: &'static Device, body: impl FnOnce(&Loaded) -> Result<T>) -> Result<T> {
        let _bound = device.bind()?;
        let mut loaded = self.loaded.lock();
        let found = loaded.iter().position(|loaded| loaded.device.id == device.id);
        if found.is_none() {
            let (image, symbols) =
                nvrtc::compile(&self.source, &self.options, &self.exports, device.architecture)?;
            loaded.push(Loaded { device, module: device.load(&image)?, symbols });
        }
        body(&loaded[found.unwrap_or(loaded.len() - 1)])
    }

    fn function(&self, device: &'static Device, name: &str) -> Result<CUfunction> {
        self.on(device, |loaded| {
            let export = self.exports.iter().position(|export| export == name);
            let symbol =
                export.map_or_else(|| c_string(name), |at| Ok(loaded.symbols[at].clone()))?;
            device.function_in(loaded.module, &symbol).map_err(|error| {
                error.within(format_args!(
                    "no kernel {name}: declare it extern \"C\", or list it in exports"
                ))
            })
        })
    }

    pub fn check_has(&self, name: &str) -> Result<()> {
        self.function(Device::get(0)?, name).map(drop)
    }

    /// Each argument is an address on that GPU, or a number in the low bytes.
    pub fn launch(
        &self,
        device: &'static Device,
        name: &str,
        geometry: Geometry,
        arguments: &[u64],
    ) -> Result<()> {
        let (_bound, function) = (device.bind()?, self.function(device, name)?);
        // A signature that is too short or too narrow must not make the driver read stray memory.
        const MAX_PARAMETER_BYTES: usize = 32 << 10;
        let mut values = arguments.to_vec();
        values.resize(arguments.len() + MAX_PARAMETER_BYTES / 8, 0);
        let start = values.as_mut_ptr();
        let pointer = |index: usize| start.wrapping_add(index.min(arguments.len())).cast();
        let mut pointers: Vec<_> = (0..arguments.len() + 1024).map(pointer).collect();
        // SAFETY: the host side is as above. What the kernel does on the GPU is the program's affair.
        unsafe {
            if geometry.2 > PLAIN_SHARED_BYTES {
                let attribute =
                    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                driver!(cuFuncSetAttribute(function, attribute, geometry.2 as i32))?;
            }
            device.launch(function, geometry, &mut pointers)
        }
    }
}
