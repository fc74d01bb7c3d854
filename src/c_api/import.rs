//! What the Python frontend asks at import: the role of this process.

use super::prelude::*;
use crate::base::settings;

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
