//! What the Python frontend asks at import: the role of this process.

use super::prelude::*;
use crate::kvstore::dist;

unsafe fn has_role(role: &str, ret: *mut c_int) -> Result<()> {
    outputs!(ret);
    *ret = (dist::dmlc::role().as_deref() == Some(role)).into();
    Ok(())
}

/// Gives 0 in a job's scheduler and servers, and in any process while a `dist` store exists. Told so,
/// the Python frontend runs the optimizer in this process instead of sending it to the servers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    guard("MXKVStoreIsWorkerNode", || {
        outputs!(ret);
        *ret = (!dist::any_store_exists() && !dist::dmlc::only_waits()).into();
        Ok(())
    })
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
