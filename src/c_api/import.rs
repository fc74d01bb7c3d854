//! What the Python frontend asks at import: the role of this process.

use super::prelude::*;
use crate::kvstore::dist;

unsafe fn has_role(role: &str, ret: *mut c_int) -> Result<()> {
    outputs!(ret);
    *ret = (dist::old_launcher_role().as_deref() == Some(role)).into();
    Ok(())
}

/// Gives 1, whatever `DMLC_ROLE` says, unless a `dist` store exists. Told 0, the Python frontend
/// runs the optimizer in this process instead of sending it to servers, of which there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    guard("MXKVStoreIsWorkerNode", || {
        outputs!(ret);
        *ret = (!dist::any_store_exists()).into();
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
