//! Loads an MPI library of either ABI.

use crate::base::sync::Mutex;
use crate::base::{Result, bail, ensure, error, settings};
use crate::os::libraries::{Linking, SharedLibrary};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::time::Duration;

/// A pointer in Open MPI, and an `int` in the MPICH family. On 64-bit little-endian Linux both take
/// one whole argument slot, and an `int` that is written over a zero reads back as the same number.
pub type Handle = usize;
const _: () = assert!(cfg!(target_endian = "little") && size_of::<Handle>() == 8);

/// The buffer, count and datatype to send; the same to receive; the communicator; the request.
pub type Transfer = unsafe extern "C" fn(
    *const u8,
    c_int,
    Handle,
    *mut u8,
    c_int,
    Handle,
    Handle,
    *mut Handle,
) -> c_int;
type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
type CommQuery = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;

/// The buffer, count and datatype; the other rank and the tag; the communicator; the request.
type PointToPoint =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

const MPICH_CONSTANTS: [Handle; 3] = [0x4400_0000, 0x4c00_010d, 0x5400_0001];

/// Room for the longest version or error text of any MPI.
type Text = [u8; 8192 + 1];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
}

impl Family {
    fn file_names(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["libmpi.so.40", "libmpi.so.20"],
            Self::Mpich => &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"],
        }
    }
}

pub struct Library {
    pub name: String,
    /// An abort comes from another thread than the other calls.
    one_call: Mutex<()>,
    pub(super) world: Handle,
    pub(super) byte: Handle,
    pub(super) errors_return: Handle,
    pub(super) init_thread:
        unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, *mut c_int) -> c_int,
    pub(super) initialized: Query,
    pub(super) query_thread: Query,
    pub(super) comm_dup: unsafe extern "C" fn(Handle, *mut Handle) -> c_int,
    pub(super) comm_set_errhandler: unsafe extern "C" fn(Handle, Handle) -> c_int,
    pub(super) comm_rank: CommQuery,
    pub(super) comm_size: CommQuery,
    pub(super) ialltoall: Transfer,
    pub(super) iallgather: Transfer,
    pub(super) ibcast:
        unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, Handle, *mut Handle) -> c_int,
    pub(super) isend: PointToPoint,
    pub(super) irecv: PointToPoint,
    pub(super) test: unsafe extern "C" fn(*mut Handle, *mut c_int, *mut [u64; 16]) -> c_int,
    error_string: unsafe extern "C" fn(c_int, *mut Text, *mut c_int) -> c_int,
    finalized: Query,
    finalize: unsafe extern "C" fn() -> c_int,
    abort: unsafe extern "C" fn(Handle, c_int) -> c_int,
}

/// A library that stays loaded for ever.
struct Loaded(SharedLibrary);

impl Loaded {
    fn open(name: &str) -> Result<Self> {
        let name = CString::new(name).map_err(|_| error!("{name} is not a file name"))?;
        // Open MPI's plug-ins find its symbols only if those are global.
        SharedLibrary::open(&name, Linking::Global).map(Self).map_err(|message| error!("{message}"))
    }

    fn address(&self, symbol: &CStr) -> Result<*mut c_void> {
        let missing = || error!("it lacks {}, and so is not MPI 3", symbol.to_string_lossy());
        self.0.symbol(symbol).map(NonNull::as_ptr).ok_or_else(missing)
    }

    /// A program that is linked with Open MPI holds the copy of each object that counts.
    fn object(&self, symbol: &CStr) -> Result<Handle> {
        let own = self.address(symbol)?;
        Ok(SharedLibrary::EVERYTHING
            .symbol(symbol)
            .map_or(own, NonNull::as_ptr)
            .expose_provenance())
    }

    /// `F` must be the function's type.
    unsafe fn function<F: Copy>(&self, symbol: &CStr) -> Result<F> {
        // SAFETY: the caller promises that `F` is a pointer to this function.
        self.address(symbol).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// `MPI_COMM_WORLD`, `MPI_BYTE` and `MPI_ERRORS_RETURN`.
    fn constants(&self) -> Result<[Handle; 3]> {
        if let Ok(world) = self.object(c"ompi_mpi_comm_world") {
            let byte = self.object(c"ompi_mpi_byte")?;
            return Ok([world, byte, self.object(c"ompi_mpi_errors_return")?]);
        }
        type GetVersion = unsafe extern "C" fn(*mut Text, *mut c_int) -> c_int;
        // SAFETY: that is the standard's type for this function, which works before MPI starts.
        let version = unsafe {
            let get_version = self.function::<GetVersion>(c"MPI_Get_library_version")?;
            read_text(|text, len| get_version(text, len))
        };
        let is_mpich = ["MPICH", "MVAPICH", "Intel"].iter().any(|name| version.contains(name));
        ensure!(
            is_mpich,
            "it has the ABI of neither Open MPI nor MPICH: {}",
            version.lines().next().unwrap_or_default()
        );
        Ok(MPICH_CONSTANTS)
    }
}

fn read_text(fill: impl FnOnce(&mut Text, &mut c_int) -> c_int) -> String {
    let mut text = [0; size_of::<Text>()];
    fill(&mut text, &mut 0);
    CStr::from_bytes_until_nul(&text)
        .map_or_else(|_| String::new(), |text| text.to_string_lossy().into())
}

impl Library {
    /// For a process that a launcher of that family has started. Such a launcher can start the other
    /// family's library too, so those names come last.
    pub fn for_launcher(family: Family) -> Result<&'static Self> {
        let other = if family == Family::Mpich { Family::OpenMpi } else { Family::Mpich };
        let names = [family.file_names(), &["libmpi.so"], other.file_names()].concat();
        let complaint = "an MPI launcher started this process, but no MPI library could be loaded. \
            Install Open MPI or MPICH";
        Self::find(names, complaint)
    }

    /// For a job that has no launcher of MPI's own, without which Open MPI cannot form one.
    pub fn of_mpich_family() -> Result<&'static Self> {
        let complaint =
            "a job with DMLC_ROLE needs MPICH. Install the package mpich with apt, dnf or conda";
        let library = Self::find(Family::Mpich.file_names().into(), complaint)?;
        ensure!(library.world == MPICH_CONSTANTS[0], "{complaint}: {} is Open MPI", library.name);
        Ok(library)
    }

    fn find(names: Vec<&str>, complaint: &str) -> Result<&'static Self> {
        let chosen = settings::get::<String>("REMX_MPI_LIBRARY");
        let names = chosen.as_deref().map_or(names, |name| vec![name]);
        let mut reasons = Vec::new();
        for name in names {
            let bind = |loaded| Self::bind(name, &loaded).map_err(|error| error.within(name));
            match Loaded::open(name).and_then(bind) {
                Ok(library) => return Ok(Box::leak(Box::new(library))),
                Err(error) => reasons.push(error.message().to_owned()),
            }
        }
        bail!("{complaint}, or set REMX_MPI_LIBRARY to the library's path. {}", reasons.join("; "))
    }

    fn bind(name: &str, loaded: &Loaded) -> Result<Self> {
        let [world, byte, errors_return] = loaded.constants()?;
        // SAFETY: each field has the type that the standard gives its function.
        unsafe {
            Ok(Self {
                name: name.into(),
                one_call: Mutex::new(()),
                world,
                byte,
                errors_return,
                init_thread: loaded.function(c"MPI_Init_thread")?,
                initialized: loaded.function(c"MPI_Initialized")?,
                query_thread: loaded.function(c"MPI_Query_thread")?,
                comm_dup: loaded.function(c"MPI_Comm_dup")?,
                comm_set_errhandler: loaded.function(c"MPI_Comm_set_errhandler")?,
                comm_rank: loaded.function(c"MPI_Comm_rank")?,
                comm_size: loaded.function(c"MPI_Comm_size")?,
                ialltoall: loaded.function(c"MPI_Ialltoall")?,
                iallgather: loaded.function(c"MPI_Iallgather")?,
                ibcast: loaded.function(c"MPI_Ibcast")?,
                isend: loaded.function(c"MPI_Isend")?,
                irecv: loaded.function(c"MPI_Irecv")?,
                test: loaded.function(c"MPI_Test")?,
                error_string: loaded.function(c"MPI_Error_string")?,
                finalized: loaded.function(c"MPI_Finalized")?,
                finalize: loaded.function(c"MPI_Finalize")?,
                abort: loaded.function(c"MPI_Abort")?,
            })
        }
    }

    pub(super) fn check(&self, code: c_int) -> Result<()> {
        // SAFETY: the text has room for any message.
        let explain = || read_text(|text, len| unsafe { (self.error_string)(code, text, len) });
        ensure!(code == 0, "MPI failed with code {code}: {}", explain());
        Ok(())
    }

    /// Makes a call that does not block.
    pub(super) fn call(&self, call: impl FnOnce() -> c_int) -> Result<()> {
        let _one_call = self.one_call.lock();
        ensure!(self.is_running(), "the program has already finalized MPI");
        self.check(call())
    }

    /// Whether MPI, once started, has not been finalized.
    pub fn is_running(&self) -> bool {
        let mut is_finalized = 0;
        // SAFETY: any thread may ask this at any time.
        unsafe { (self.finalized)(&mut is_finalized) };
        is_finalized == 0
    }

    /// For the thread that started MPI, when every rank is about to do the same.
    pub fn finalize(&self) -> Result<()> {
        // SAFETY: `call` checks that MPI is running.
        self.call(|| unsafe { (self.finalize)() })
    }

    /// Ends every rank of the job, and this one with `status`.
    pub fn abort(&self, status: c_int) {
        // An abort skips the flush that an exit ends with.
        crate::os::process::flush_streams();
        // A launcher drops the output that it has not forwarded yet, which holds the reason.
        std::thread::sleep(Duration::from_millis(100));
        // SAFETY: `call` checks that MPI is running.
        let _ = self.call(|| unsafe { (self.abort)(self.world, status) });
    }
}
