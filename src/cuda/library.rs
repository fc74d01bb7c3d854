//! Finds NVIDIA's libraries at run time, and takes their functions from the very file that it chose.
//!
//! cudarc's own functions would open a library again by its name, panic at a missing symbol, and
//! return a status as an enum, which a newer library's codes do not fit.

use crate::base::{Result, error, settings};
use crate::os::libraries::{Linking, SharedLibrary};
use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

/// Zero is success in every library.
pub type Status = i32;

/// Where pip puts the libraries of CUDA 13 and 12, below `site-packages`.
const PIP_FOLDERS: [&str; 4] =
    ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cublas/lib", "nvidia/cudnn/lib"];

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

pub struct Library(SharedLibrary);

impl Library {
    /// A name with no folder is looked for on the loader's path.
    pub fn open(path: impl AsRef<Path>) -> Option<Self> {
        let path = CString::new(path.as_ref().as_os_str().as_bytes()).ok()?;
        SharedLibrary::open(&path, Linking::Lazy).ok().map(Self)
    }

    /// The first of these files in the first folder that has any, or else on the loader's path.
    /// A library opens its `companions` by name, so those beside it are loaded before it.
    pub fn find(files: &[String], companions: &[&str]) -> Option<Self> {
        let in_folder = |folder: PathBuf| {
            let path = files.iter().map(|file| folder.join(file)).find(|path| path.exists())?;
            let neighbours: Vec<_> = std::fs::read_dir(&folder).ok()?.flatten().collect();
            for prefix in companions.iter().map(|name| format!("{name}.so.")) {
                let has_it = |name: &[u8]| name.starts_with(prefix.as_bytes());
                let found = neighbours.iter().filter(|file| has_it(file.file_name().as_bytes()));
                found.for_each(|file| _ = Self::open(file.path()));
            }
            Self::open(path)
        };
        folders().into_iter().find_map(in_folder).or_else(|| files.iter().find_map(Self::open))
    }

    pub fn symbol(&self, name: &str) -> Result<NonNull<c_void>> {
        let text = CString::new(name).expect("a function's name has no NUL");
        self.0.symbol(&text).ok_or_else(|| error!("it is too old, and lacks {name}"))
    }
}

/// Declares a table of a library's functions, each of which returns a `Status`.
macro_rules! functions {
    ($table:ident { $($name:ident($($type:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $crate::cuda::library::Status,)*
        }

        impl $table {
            fn of(library: &$crate::cuda::library::Library) -> $crate::base::Result<Self> {
                Ok(Self {$(
                    // SAFETY: the signature is the one in NVIDIA's header.
                    $name: unsafe {
                        std::mem::transmute::<
                            std::ptr::NonNull<std::ffi::c_void>,
                            unsafe extern "C" fn($($type),*) -> $crate::cuda::library::Status,
                        >(library.symbol(stringify!($name))?)
                    },
                )*})
            }
        }
    };
}

pub(crate) use functions;
