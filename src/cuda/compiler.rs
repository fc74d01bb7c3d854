//! Compiles CUDA source with NVRTC, and keeps the results in memory and on disk.

use super::fault::{self, driver};
use super::{Device, libraries};
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, error, settings};
use cudarc::driver::sys::{CUfunction, CUmodule};
use cudarc::nvrtc::sys::{self as nvrtc, nvrtcProgram, nvrtcResult};
use once_cell::sync::Lazy;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

static CACHE_FOLDER: Lazy<Option<PathBuf>> = Lazy::new(|| {
    let named = |name| settings::get::<PathBuf>(name);
    let caches = || named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")));
    named("REMX_CACHE_DIR").or_else(|| Some(caches()?.join("remx")))
});

/// Compiled code. A driver refuses the PTX of a newer compiler, so machine code is tried first.
pub struct Image {
    /// Empty if NVRTC does not know the GPU.
    cubin: Vec<u8>,
    /// Ends with a NUL.
    ptx: Vec<u8>,
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!("CUDA source and names cannot hold a NUL"))
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn check(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, "NVRTC failed with {status:?}");
    Ok(())
}

struct Program(nvrtcProgram);

impl Program {
    fn fetch(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and the buffer has the size that it asked for.
        unsafe {
            check(size(self.0, &mut len))?;
            let mut bytes = vec![0u8; len];
            if len > 0 {
                check(get(self.0, bytes.as_mut_ptr().cast()))?;
            }
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing uses the program any more.
        unsafe { nvrtc::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// Machine code for this very GPU, or else PTX for the newest older one that NVRTC knows.
fn target_option(architecture: i32) -> Result<String> {
    let mut count = 0;
    // SAFETY: the list has room for that many.
    let known = unsafe {
        check(nvrtc::nvrtcGetNumSupportedArchs(&mut count))?;
        let mut known = vec![0; count as usize];
        check(nvrtc::nvrtcGetSupportedArchs(known.as_mut_ptr())).map(|()| known)?
    };
    match known.into_iter().filter(|&known| known <= architecture).max() {
        Some(known) if known == architecture => Ok(format!("-arch=sm_{known}")),
        Some(known) => Ok(format!("-arch=compute_{known}")),
        None => Err(error!("this NVRTC is too new for the GPU (sm_{architecture}): use CUDA 12's")),
    }
}

impl Image {
    /// Also gives the symbol of each of `exports`, which are C++ names.
    pub fn compile(
        source: &str,
        options: &[String],
        exports: &[String],
        architecture: i32,
    ) -> Result<(Self, Vec<CString>)> {
        libraries::nvrtc()?;
        let names_target =
            |option: &String| option.starts_with("-arch") || option.starts_with("--gpu-arch");
        let target =
            (!options.iter().any(names_target)).then(|| target_option(architecture)).transpose()?;
        let options = options
            .iter()
            .chain(&target)
            .map(|option| c_string(option))
            .collect::<Result<Vec<_>>>()?;
        let exports = exports.iter().map(|name| c_string(name)).collect::<Result<Vec<_>>>()?;
        let (source, pointers) =
            (c_string(source)?, Vec::from_iter(options.iter().map(|option| option.as_ptr())));
        let mut handle = null_mut();
        // SAFETY: every string outlives the program, and a lowered name is copied while it lives.
        unsafe {
            check(nvrtc::nvrtcCreateProgram(
                &mut handle,
                source.as_ptr(),
                c"source.cu".as_ptr(),
                0,
                null(),
                null(),
            ))?;
            let program = Program(handle);
            exports
                .iter()
                .try_for_each(|name| check(nvrtc::nvrtcAddNameExpression(handle, name.as_ptr())))?;
            if let Err(error) =
                check(nvrtc::nvrtcCompileProgram(handle, pointers.len() as i32, pointers.as_ptr()))
            {
                let log =
                    program.fetch(nvrtc::nvrtcGetProgramLogSize, nvrtc::nvrtcGetProgramLog)?;
                return Err(error!(
                    "{}:\n{}",
                    error.message(),
                    String::from_utf8_lossy(&log).trim_end_matches('\0')
                ));
            }
            let lowered = |name: &CString| {
                let mut symbol = null();
                check(nvrtc::nvrtcGetLoweredName(handle, name.as_ptr(), &mut symbol))?;
                Ok(CStr::from_ptr(symbol).to_owned())
            };
            let image = Self {
                cubin: program.fetch(nvrtc::nvrtcGetCUBINSize, nvrtc::nvrtcGetCUBIN)?,
                ptx: program.fetch(nvrtc::nvrtcGetPTXSize, nvrtc::nvrtcGetPTX)?,
            };
            Ok((image, exports.iter().map(lowered).collect::<Result<_>>()?))
        }
    }

    /// The context must be current.
    pub fn load(&self) -> Result<CUmodule> {
        let load = |code: &[u8]| {
            ensure!(!code.is_empty(), "NVRTC gave no code");
            let mut module = null_mut();
            // SAFETY: the code is whole, as NVRTC made it.
            unsafe { driver!(cuModuleLoadData(&mut module, code.as_ptr().cast())) }.map(|()| module)
        };
        load(&self.cubin).or_else(|_| load(&self.ptx))
    }

    /// The file is a checksum, the cubin's length, the cubin and the PTX. The driver would read past
    /// the end of damaged code.
    fn read(path: &Path) -> Option<Self> {
        let bytes = std::fs::read(path).ok()?;
        let (checksum, rest) = bytes.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let (cubin, ptx) = rest.split_at_checked(usize::from_le_bytes(*len))?;
        (hash_of((cubin, ptx)) == u64::from_le_bytes(*checksum))
            .then(|| Self { cubin: cubin.into(), ptx: ptx.into() })
    }

    fn write(&self, folder: &Path, path: &Path) -> std::io::Result<()> {
        std::fs::create_dir_all(folder)?;
        let (cubin, ptx, mut file) =
            (&self.cubin[..], &self.ptx[..], tempfile::NamedTempFile::new_in(folder)?);
        file.write_all(
            &[&hash_of((cubin, ptx)).to_le_bytes(), &cubin.len().to_le_bytes(), cubin, ptx]
                .concat(),
        )?;
        Ok(file.persist(path).map(drop)?)
    }
}

/// The context must be current.
pub fn function_in(module: CUmodule, name: &CStr) -> Result<CUfunction> {
    let mut function = null_mut();
    // SAFETY: the module is loaded, and the driver only writes the handle.
    unsafe { driver!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }.map(|()| function)
}

/// Our own kernels that a GPU has loaded, by the definitions that set each apart.
#[derive(Default)]
pub struct Kernels(Mutex<HashMap<String, CUfunction>>);

impl Device {
    /// The kernel `name` of `definitions` followed by `sources`. The context must be current.
    pub(super) fn kernel(
        &self,
        name: &str,
        definitions: String,
        sources: &[&str],
    ) -> Result<CUfunction> {
        if let Some(&function) = self.kernels.0.lock().get(&definitions) {
            return Ok(function);
        }
        let source = [&[&definitions[..]], sources].concat().concat();
        let file = format!("{name}-{:016x}.sm_{}", hash_of(&source), self.architecture);
        let place = CACHE_FOLDER.as_ref().map(|folder| (folder, folder.join(file)));
        let module = match place.as_ref().and_then(|(_, path)| Image::read(path)?.load().ok()) {
            Some(module) => module,
            None => {
                fault::check_none()?;
                let (image, _) =
                    Image::compile(&source, &["-std=c++17".into()], &[], self.architecture)?;
                // A cache that cannot be written only costs time.
                let _ = place.map(|(folder, path)| image.write(folder, &path));
                image.load()?
            }
        };
        let function = function_in(module, &c_string(&format!("remx_{name}"))?)?;
        self.kernels.0.lock().insert(definitions, function);
        Ok(function)
    }

    /// # Safety
    /// `arguments` must point at values that suit the function, which keeps inside its memory.
    pub(super) unsafe fn launch(
        &self,
        function: CUfunction,
        ([x, y, z], [width, height, depth], shared_bytes): super::Geometry,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        // SAFETY: by the contract above.
        fault::noted(self.id, || unsafe {
            let (stream, arguments) = (self.compute.0, arguments.as_mut_ptr());
            driver!(cuLaunchKernel(
                function,
                x,
                y,
                z,
                width,
                height,
                depth,
                shared_bytes,
                stream,
                arguments,
                null_mut()
            ))
        })
    }
}
