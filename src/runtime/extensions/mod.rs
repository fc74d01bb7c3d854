//! Libraries that were built against MXNet's `lib_api.h`: operators, partitioners and graph passes.
//!
//! Their functions run on the caller's thread. They cannot call the C API, so like kernels they are
//! given memory while its engine variables are held.

mod arrays;
mod backend;
mod compute;
mod declaration;
mod library;
mod operator;
mod partitioner;
mod pass;
mod random_states;

pub use backend::{Backend, Optimized, Request, find_backend};

use crate::base::{Result, settings};
use crate::ops::registry;
use library::Library;
use std::ffi::CStr;

/// Adds all that the library has, or nothing.
pub fn load(path: &CStr, is_verbose: bool) -> Result<()> {
    let read = || {
        let library = Library::open(path)?;
        let partitioners = partitioner::read_all(library)?.into_iter();
        let backends = partitioners.map(|(name, all)| (name, Backend::Partitioner(all)));
        let passes =
            pass::read_all(library)?.into_iter().map(|(name, one)| (name, Backend::Pass(one)));
        Ok((declaration::read_all(library)?, Vec::from_iter(passes.chain(backends))))
    };
    let path = path.to_string_lossy();
    let (operators, backends) = read()
        .map_err(|error: crate::base::Error| error.within(format_args!("cannot load {path}")))?;
    if is_verbose {
        let operators: Vec<_> = operators.iter().map(|op| op.name).collect();
        let backends: Vec<_> = backends.iter().map(|(name, _)| name).collect();
        settings::warn(&format!(
            "{path} has the operators {operators:?} and the backends {backends:?}"
        ));
    }
    operators.into_iter().for_each(registry::add);
    backends.into_iter().for_each(|(name, backend)| backend.register(name));
    Ok(())
}
