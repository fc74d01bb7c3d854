//! Compiles CUDA source with NVRTC.

use super::driver::Driver;
use super::library::{Library, Status, functions};
use crate::base::{Result, ensure, error};
use cudarc::nvrtc::sys::nvrtcProgram;
use once_cell::sync::Lazy;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

functions!(Api {
    nvrtcGetNumSupportedArchs(*mut i32);
    nvrtcGetSupportedArchs(*mut i32);
    nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, i32, *const *const c_char, *const *const c_char);
    nvrtcAddNameExpression(nvrtcProgram, *const c_char);
    nvrtcCompileProgram(nvrtcProgram, i32, *const *const c_char);
    nvrtcGetLoweredName(nvrtcProgram, *const c_char, *mut *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut u8);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut u8);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut u8);
    nvrtcDestroyProgram(*mut nvrtcProgram);
});

/// A driver refuses the code of a newer major version.
static API: Lazy<Result<Api>> = Lazy::new(|| {
    let file = |major| format!("libnvrtc.so.{major}{}", if major == 11 { ".2" } else { "" });
    let files: Vec<_> = Driver::majors().map(file).collect();
    let library = Library::find(&files, &["libnvrtc-builtins"]).ok_or_else(|| {
        let major = Driver::majors().next().unwrap_or_default();
        let package = match major {
            ..12 => "nvidia-cuda-nvrtc-cu11",
            12 => "\"remx[cuda12]\"",
            _ => "\"remx[cuda13]\"",
        };
        error!(
            "GPU kernels are compiled with NVRTC, and none was found for this driver's CUDA \
             {major} or an earlier one: run `pip install {package}`, or set REMX_CUDA_PATH"
        )
    })?;
    Api::of(&library).map_err(|error| error.within("NVRTC"))
});

/// Compiled code. A driver refuses the PTX of a newer compiler, so machine code is tried first.
pub struct Image {
    /// Empty if NVRTC does not know the GPU.
    pub cubin: Vec<u8>,
    /// Ends with a NUL.
    pub ptx: Vec<u8>,
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!("CUDA source and names cannot hold a NUL"))
}

fn check(status: Status) -> Result<()> {
    ensure!(status == 0, "NVRTC failed with status {status}");
    Ok(())
}

struct Program(&'static Api, nvrtcProgram);

impl Program {
    fn fetch(
        &self,
        size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> Status,
        get: unsafe extern "C" fn(nvrtcProgram, *mut u8) -> Status,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and the buffer has the size that it asked for.
        unsafe {
            check(size(self.1, &mut len))?;
            let mut bytes = vec![0u8; len];
            if len > 0 {
                check(get(self.1, bytes.as_mut_ptr()))?;
            }
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing uses the program any more.
        unsafe { (self.0.nvrtcDestroyProgram)(&mut self.1) };
    }
}

/// Machine code for this very GPU, or else PTX for the newest older one that NVRTC knows.
fn target_option(api: &Api, architecture: i32) -> Result<String> {
    let mut count = 0;
    // SAFETY: the list has room for that many.
    let known = unsafe {
        check((api.nvrtcGetNumSupportedArchs)(&mut count))?;
        let mut known = vec![0; count as usize];
        check((api.nvrtcGetSupportedArchs)(known.as_mut_ptr())).map(|()| known)?
    };
    match known.into_iter().filter(|&known| known <= architecture).max() {
        Some(known) if known == architecture => Ok(format!("-arch=sm_{known}")),
        Some(known) => Ok(format!("-arch=compute_{known}")),
        None => Err(error!("this NVRTC is too new for the GPU (sm_{architecture}): use CUDA 12's")),
    }
}

/// Also gives the symbol of each of `exports`, which are C++ names.
pub fn compile(
    source: &str,
    options: &[String],
    exports: &[String],
    architecture: i32,
) -> Result<(Image, Vec<CString>)> {
    let api = API.as_ref().map_err(Clone::clone)?;
    let names_target =
        |option: &String| option.starts_with("-arch") || option.starts_with("--gpu-arch");
    let target = (!options.iter().any(names_target))
        .then(|| target_option(api, architecture))
        .transpose()?;
    let options =
        options.iter().chain(&target).map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
    let exports = exports.iter().map(|name| c_string(name)).collect::<Result<Vec<_>>>()?;
    let (source, pointers) =
        (c_string(source)?, Vec::from_iter(options.iter().map(|option| option.as_ptr())));
    let (mut handle, file) = (null_mut(), c"source.cu".as_ptr());
    // SAFETY: every string outlives the program, and a lowered name is copied while it lives.
    unsafe {
        check((api.nvrtcCreateProgram)(&mut handle, source.as_ptr(), file, 0, null(), null()))?;
        let program = Program(api, handle);
        for name in &exports {
            check((api.nvrtcAddNameExpression)(handle, name.as_ptr()))?;
        }
        let status = (api.nvrtcCompileProgram)(handle, pointers.len() as i32, pointers.as_ptr());
        if let Err(error) = check(status) {
            let log = program.fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            return Err(error!("{}:\n{}", error.message(), log.trim_end_matches('\0')));
        }
        let lowered = |name: &CString| {
            let mut symbol = null();
            check((api.nvrtcGetLoweredName)(handle, name.as_ptr(), &mut symbol))?;
            Ok(CStr::from_ptr(symbol).to_owned())
        };
        let image = Image {
            cubin: program.fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)?,
            ptx: program.fetch(api.nvrtcGetPTXSize, api.nvrtcGetPTX)?,
        };
        Ok((image, exports.iter().map(lowered).collect::<Result<_>>()?))
    }
}
