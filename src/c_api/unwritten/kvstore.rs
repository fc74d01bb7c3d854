//! The key-value stores: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInitPSEnv(
    _num_vars: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
) -> c_int {
    unwritten("MXInitPSEnv")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBarrier(_handle: KVStoreHandle) -> c_int {
    unwritten("MXKVStoreBarrier")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcast(
    _handle: KVStoreHandle,
    _vnum: u32,
    _vkeys: *const c_int,
    _onum: u32,
    _okeys: *const c_int,
    _vals: *mut NDArrayHandle,
    _outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStoreBroadcast")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcastEx(
    _handle: KVStoreHandle,
    _vnum: u32,
    _vkeys: *mut *const c_char,
    _onum: u32,
    _okeys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStoreBroadcastEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreCreate(_kind: *const c_char, _out: *mut KVStoreHandle) -> c_int {
    unwritten("MXKVStoreCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreFree(_handle: KVStoreHandle) -> c_int {
    unwritten("MXKVStoreFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetGroupSize(_handle: KVStoreHandle, _ret: *mut c_int) -> c_int {
    unwritten("MXKVStoreGetGroupSize")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetNumDeadNode(
    _handle: KVStoreHandle,
    _node_id: c_int,
    _number: *mut c_int,
    _timeout_sec: c_int,
) -> c_int {
    unwritten("MXKVStoreGetNumDeadNode")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetRank(_handle: KVStoreHandle, _ret: *mut c_int) -> c_int {
    unwritten("MXKVStoreGetRank")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetType(
    _handle: KVStoreHandle,
    _kind: *mut *const c_char,
) -> c_int {
    unwritten("MXKVStoreGetType")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInit(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *const c_int,
    _vals: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXKVStoreInit")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInitEx(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXKVStoreInitEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePull(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *const c_int,
    _vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePull")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullEx(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePullEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparse(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *const c_int,
    _vals: *mut NDArrayHandle,
    _row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePullRowSparse")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparseEx(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePullRowSparseEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparse(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *const c_int,
    _vals: *mut NDArrayHandle,
    _priority: c_int,
    _ignore_sparse: CBool,
) -> c_int {
    unwritten("MXKVStorePullWithSparse")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparseEx(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _priority: c_int,
    _ignore_sparse: CBool,
) -> c_int {
    unwritten("MXKVStorePullWithSparseEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePush(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *const c_int,
    _vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePush")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushEx(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePushEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPull(
    _handle: KVStoreHandle,
    _vnum: u32,
    _vkeys: *const c_int,
    _onum: u32,
    _okeys: *const c_int,
    _vals: *mut NDArrayHandle,
    _outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePushPull")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPullEx(
    _handle: KVStoreHandle,
    _vnum: u32,
    _vkeys: *mut *const c_char,
    _onum: u32,
    _okeys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePushPullEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreRunServer(
    _handle: KVStoreHandle,
    _controller: MXKVStoreServerController,
    _controller_handle: *mut c_void,
) -> c_int {
    unwritten("MXKVStoreRunServer")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSendCommmandToServers(
    _handle: KVStoreHandle,
    _cmd_id: c_int,
    _cmd_body: *const c_char,
) -> c_int {
    unwritten("MXKVStoreSendCommmandToServers")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetBarrierBeforeExit(
    _handle: KVStoreHandle,
    _barrier_before_exit: c_int,
) -> c_int {
    unwritten("MXKVStoreSetBarrierBeforeExit")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetGradientCompression(
    _handle: KVStoreHandle,
    _num_params: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
) -> c_int {
    unwritten("MXKVStoreSetGradientCompression")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdater(
    _handle: KVStoreHandle,
    _updater: MXKVStoreUpdater,
    _updater_handle: *mut c_void,
) -> c_int {
    unwritten("MXKVStoreSetUpdater")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdaterEx(
    _handle: KVStoreHandle,
    _updater: MXKVStoreUpdater,
    _str_updater: MXKVStoreStrUpdater,
    _updater_handle: *mut c_void,
) -> c_int {
    unwritten("MXKVStoreSetUpdaterEx")
}
