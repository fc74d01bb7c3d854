//! Finds NVIDIA's libraries at run time. cudarc looks only on the loader's path, and panics at a
//! missing library or symbol, so each is loaded and probed here first.

use crate::base::{Result, ensure, error, settings};
use cudarc::{cublas, driver, nvrtc};
use once_cell::sync::Lazy;
use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Where pip puts the libraries of CUDA 13 and 12, below `site-packages`.
const PIP_FOLDERS: [&str; 3] = ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cublas/lib"];

fn folders() -> Vec<PathBuf> {
    let named = |name| settings::get::<PathBuf>(name);
    let mut folders: Vec<_> =
        named("REMX_CUDA_PATH").iter().flat_map(std::env::split_paths).collect();
    // Whatever Python has loaded tells where its packages are.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let packages = |line: &str| {
        let end = line.find("-packages/")? + "-packages".len();
        line.get(line.find('/')?..end).map(PathBuf::from)
    };
    for packages in maps.lines().filter_map(packages).collect::<BTreeSet<_>>() {
        folders.extend(PIP_FOLDERS.map(|folder| packages.join(folder)));
    }
    let toolkits = [named("CUDA_HOME"), named("CUDA_PATH"), Some("/usr/local/cuda".into())];
    folders.extend(toolkits.into_iter().flatten().map(|toolkit| toolkit.join("lib64")));
    folders
}

/// The library stays loaded, so that a later search by its name finds it.
fn load(path: &Path) -> bool {
    // SAFETY: the path is a C string, and NVIDIA's libraries may be loaded at any time.
    CString::new(path.as_os_str().as_bytes())
        .is_ok_and(|path| !unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) }.is_null())
}

/// Loads `name` from the first folder that has it, after the library there that it needs.
fn preload(name: &str, companion: &str) {
    for folder in folders() {
        let Some(library) = [13, 12]
            .map(|major| folder.join(format!("{name}.so.{major}")))
            .into_iter()
            .find(|path| path.exists())
        else {
            continue;
        };
        let files = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let prefix = format!("{companion}.so.");
        for file in files.filter(|file| file.file_name().as_bytes().starts_with(prefix.as_bytes()))
        {
            load(&file.path());
        }
        if load(&library) {
            return;
        }
    }
}

macro_rules! probe {
    ($sys:ident, $what:literal, $symbols:expr) => {{
        let lacks = |symbol: &&str| {
            // SAFETY: loading is as above, and no symbol is called.
            unsafe { $sys::sys::culib().get::<*const ()>(*symbol) }.is_err()
        };
        $symbols
            .split_whitespace()
            .find(lacks)
            .map_or(Ok(()), |symbol| Err(error!("{} is too old: it lacks {symbol}", $what)))
    }};
}

/// `Ok(false)` if no driver is installed.
pub fn driver() -> Result<bool> {
    // SAFETY: as for `load`.
    if !unsafe { driver::sys::is_culib_present() } {
        return Ok(false);
    }
    let symbols = "cuInit cuDevicePrimaryCtxRetain cuMemAlloc_v2 cuMemcpyPeerAsync cuLaunchKernel";
    probe!(driver, "the NVIDIA driver", symbols).map(|()| true)
}

pub fn nvrtc() -> Result<()> {
    static FOUND: Lazy<Result<()>> = Lazy::new(|| {
        preload("libnvrtc", "libnvrtc-builtins");
        ensure!(
            // SAFETY: as for `load`.
            unsafe { nvrtc::sys::is_culib_present() },
            "NVRTC is missing, and GPU kernels are compiled with it: run `pip install \
             nvidia-cuda-nvrtc` (nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver), or set REMX_CUDA_PATH"
        );
        probe!(nvrtc, "NVRTC", "nvrtcGetCUBIN nvrtcGetSupportedArchs")
    });
    FOUND.clone()
}

/// `Ok(false)` if it is not installed.
pub fn cublas() -> Result<bool> {
    preload("libcublas", "libcublasLt");
    // SAFETY: as for `load`.
    if !unsafe { cublas::sys::is_culib_present() } {
        return Ok(false);
    }
    let symbols =
        "cublasCreate_v2 cublasSetStream_v2 cublasSgemmStridedBatched cublasDgemmStridedBatched";
    probe!(cublas, "it", symbols).map(|()| true)
}
