//! Loads and launches kernels, and keeps our own in memory and on disk once they are compiled.

use super::driver::api;
use super::nvrtc::{self, Image, c_string};
use super::{Device, fault};
use crate::base::{Result, ensure, settings};
use cudarc::driver::sys::{CUfunction, CUmodule};
use once_cell::sync::Lazy;
use parking_lot::RwLock;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

static CACHE_FOLDER: Lazy<Option<PathBuf>> = Lazy::new(|| {
    let named = |name| settings::get::<PathBuf>(name);
    let caches = || named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")));
    named("REMX_CACHE_DIR").or_else(|| Some(caches()?.join("remx")))
});

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Image {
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

/// Our own kernels that a GPU has loaded, by the definitions that set each apart.
#[derive(Default)]
pub struct Kernels(RwLock<HashMap<String, CUfunction>>);

/// The context must be current. The driver may put code on the GPU in any of these calls.
impl Device {
    pub(super) fn load(&self, image: &Image) -> Result<CUmodule> {
        let load = |code: &[u8]| {
            ensure!(!code.is_empty(), "NVRTC gave no code");
            let mut module = null_mut();
            // SAFETY: the code is whole, as NVRTC made it.
            let call = || unsafe { (api().cuModuleLoadData)(&mut module, code.as_ptr()) };
            fault::check(self.making_room(call)?, "cuModuleLoadData").map(|()| module)
        };
        load(&image.cubin).or_else(|_| load(&image.ptx))
    }

    pub(super) fn function_in(&self, module: CUmodule, name: &CStr) -> Result<CUfunction> {
        let mut function = null_mut();
        // SAFETY: the module is loaded, and the driver only writes the handle.
        let call = || unsafe { (api().cuModuleGetFunction)(&mut function, module, name.as_ptr()) };
        fault::check(self.making_room(call)?, "cuModuleGetFunction").map(|()| function)
    }

    /// The kernel `name` of `definitions` followed by `sources`.
    pub(super) fn kernel(
        &self,
        name: &str,
        definitions: &str,
        sources: impl Iterator<Item = &'static str>,
    ) -> Result<CUfunction> {
        if let Some(&function) = self.kernels.0.read().get(definitions) {
            return Ok(function);
        }
        let source = sources.fold(definitions.to_owned(), |all, source| all + source);
        let file = format!("{name}-{:016x}.sm_{}", hash_of(&source), self.architecture);
        let place = CACHE_FOLDER.as_ref().map(|folder| (folder, folder.join(file)));
        let module = match place.as_ref().and_then(|(_, path)| self.load(&Image::read(path)?).ok())
        {
            Some(module) => module,
            None => {
                fault::check_none()?;
                // Generic lambdas count as the host's without the second.
                let options = ["-std=c++17", "-default-device"].map(String::from);
                let (image, _) = nvrtc::compile(&source, &options, &[], self.architecture)?;
                // A cache that cannot be written only costs time.
                let _ = place.map(|(folder, path)| image.write(folder, &path));
                self.load(&image)?
            }
        };
        let function = self.function_in(module, &c_string(&format!("remx_{name}"))?)?;
        self.kernels.0.write().insert(definitions.into(), function);
        Ok(function)
    }

    /// # Safety
    /// `arguments` must point at values that suit the function, which keeps inside its memory.
    pub(super) unsafe fn launch(
        &self,
        function: CUfunction,
        ([x, y, z], [width, height, depth], shared): super::Geometry,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (launch, stream, arguments) =
            (api().cuLaunchKernel, self.stream(), arguments.as_mut_ptr());
        // SAFETY: by the contract above.
        let call = || unsafe {
            launch(function, x, y, z, width, height, depth, shared, stream, arguments, null_mut())
        };
        fault::noted(self.id, || fault::check(self.making_room(call)?, "cuLaunchKernel"))
    }
}
