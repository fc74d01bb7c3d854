//! Handles are boxes that start with a tag, so that one of the wrong kind is refused.

use super::arguments::{null_argument, slice};
use crate::base::{Result, ensure};
use std::ffi::c_void;

pub trait Object: Send + Sync + 'static {
    const TAG: u64;
    const KIND: &'static str;
}

macro_rules! objects {
    ($($type:ty: $tag:literal, $kind:literal;)*) => {$(
        impl Object for $type {
            const TAG: u64 = u64::from_le_bytes(*$tag);
            const KIND: &'static str = $kind;
        }
    )*};
}

objects! {
    crate::runtime::NDArray: b"remx.nda", "an NDArray";
    crate::runtime::cached_op::CachedOp: b"remx.cop", "a CachedOp";
    crate::runtime::executor::Executor: b"remx.exe", "an executor";
    crate::runtime::predictor::Predictor: b"remx.prd", "a predictor";
    crate::kvstore::KvStore: b"remx.kvs", "a kvstore";
    crate::runtime::user_kernel::UserKernel: b"remx.krn", "a CUDA kernel";
    std::sync::Arc<crate::tensor::gpu::UserModule>: b"remx.mod", "a CUDA module";
    super::iterators::IteratorCell: b"remx.itr", "a data iterator";
    super::record_io::ReaderCell: b"remx.rrd", "a RecordIO reader";
    super::record_io::WriterCell: b"remx.rwr", "a RecordIO writer";
    super::symbol::SymbolCell: b"remx.sym", "a symbol";
    super::nnvm_graph::GraphCell: b"remx.grf", "a graph";
    super::packed::PackedFunction: b"remx.fun", "a packed function";
    super::packed::PackedObject: b"remx.obj", "an object of a packed function";
    super::predict::FloatArrays: b"remx.lst", "an NDList";
    super::profiler::ProfileObject: b"remx.prf", "a profiler object";
}

#[repr(C)]
struct Tagged<T> {
    tag: u64,
    value: T,
}

pub fn new_handle<T: Object>(value: T) -> *mut c_void {
    Box::into_raw(Box::new(Tagged { tag: T::TAG, value })).cast()
}

pub unsafe fn object<'a, T: Object>(handle: *mut c_void, name: &str) -> Result<&'a T> {
    optional_object(handle, name)?.ok_or_else(|| null_argument(name))
}

pub unsafe fn optional_object<'a, T: Object>(
    handle: *mut c_void,
    name: &str,
) -> Result<Option<&'a T>> {
    if handle.is_null() {
        return Ok(None);
    }
    let tag = handle.cast::<u64>();
    ensure!(tag.is_aligned() && tag.read() == T::TAG, "the argument {name} is not {}", T::KIND);
    Ok(Some(&(*handle.cast::<Tagged<T>>()).value))
}

pub unsafe fn objects<'a, T: Object>(
    handles: *const *mut c_void,
    len: impl TryInto<usize> + Copy + std::fmt::Display,
    name: &str,
) -> Result<Vec<&'a T>> {
    slice(handles, len, name)?.iter().map(|&handle| object(handle, name)).collect()
}

/// Freeing null succeeds.
pub unsafe fn free<T: Object>(handle: *mut c_void) -> Result<()> {
    if optional_object::<T>(handle, "handle")?.is_some() {
        // A second free then finds no tag, unless the memory has been handed out again.
        handle.cast::<u64>().write_volatile(0);
        drop(Box::from_raw(handle.cast::<Tagged<T>>()));
    }
    Ok(())
}
