//! What the Python frontend asks at import about parts that are not written yet: data iterators,
//! legacy functions and the role of this process.

use super::prelude::*;
use crate::base::settings;
use std::ffi::CStr;

/// Import fails unless all nine are listed. Creating one is a `NotImplementedError`.
static ITERATORS: [&CStr; 9] = [
    c"CSVIter",
    c"ImageDetRecordIter",
    c"ImageRecordIter_v1",
    c"ImageRecordUInt8Iter_v1",
    c"ImageRecordIter",
    c"ImageRecordUInt8Iter",
    c"ImageRecordInt8Iter",
    c"LibSVMIter",
    c"MNISTIter",
];

/// Lists the data iterators.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListDataIters(
    out_size: *mut u32,
    out_array: *mut *mut DataIterCreator,
) -> c_int {
    guard("MXListDataIters", || {
        outputs!(out_size, out_array);
        let creators = ITERATORS.iter().map(|name| name.as_ptr().cast_mut().cast());
        (*out_size, *out_array) = (ITERATORS.len() as u32, keep_list("iterators", creators));
        Ok(())
    })
}

/// Gives the name of a data iterator, and an empty list of parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIterInfo(
    creator: DataIterCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
) -> c_int {
    guard("MXDataIterGetIterInfo", || {
        outputs!(name, description, num_args, arg_names, arg_type_infos, arg_descriptions);
        let found = ITERATORS.iter().find(|known| known.as_ptr() == creator.cast_const().cast());
        *name =
            found.ok_or_else(|| error!("the argument creator is not a data iterator"))?.as_ptr();
        (*description, *num_args) = (c"Not implemented in remx yet.".as_ptr(), 0);
        [*arg_names, *arg_type_infos, *arg_descriptions] = [keep_list("iterator arguments", []); 3];
        Ok(())
    })
}

/// A process is a worker unless `DMLC_ROLE` says otherwise.
unsafe fn has_role(role: &str, ret: *mut c_int) -> Result<()> {
    outputs!(ret);
    *ret = (settings::get::<String>("DMLC_ROLE").as_deref().unwrap_or("worker") == role).into();
    Ok(())
}

/// Whether this process is a worker, by `DMLC_ROLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    guard("MXKVStoreIsWorkerNode", || has_role("worker", ret))
}

/// Whether this process is a server, by `DMLC_ROLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsServerNode(ret: *mut c_int) -> c_int {
    guard("MXKVStoreIsServerNode", || has_role("server", ret))
}

/// Whether this process is the scheduler, by `DMLC_ROLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsSchedulerNode(ret: *mut c_int) -> c_int {
    guard("MXKVStoreIsSchedulerNode", || has_role("scheduler", ret))
}
