//! The key-value stores. Priorities are accepted and ignored: tasks run in the order of their calls.

use super::arguments::{slice, strings};
use super::ndarray::{array, array_handle};
use super::prelude::*;
use super::results::to_c_string;
use crate::base::fork_gate::step_outside;
use crate::base::settings;
use crate::kvstore::{Key, Keyed, KvStore, Update, Updater, dist};
use std::sync::Arc;

unsafe fn store<'a>(handle: KVStoreHandle) -> Result<&'a KvStore> {
    object(handle, "handle")
}

unsafe fn keyed<'a>(keys: Vec<Key>, arrays: *mut NDArrayHandle) -> Result<Vec<(Key, &'a Array)>> {
    let arrays = slice(arrays, keys.len(), "vals")?;
    keys.into_iter().zip(arrays).map(|(key, &handle)| Ok((key, array(handle, "vals")?))).collect()
}

unsafe fn numbered<'a>(
    count: u32,
    keys: *const c_int,
    arrays: *mut NDArrayHandle,
) -> Result<Vec<(Key, &'a Array)>> {
    keyed(list!(keys, count).iter().map(|&number| Key::Number(number)).collect(), arrays)
}

unsafe fn named<'a>(
    count: u32,
    keys: *mut *const c_char,
    arrays: *mut NDArrayHandle,
) -> Result<Vec<(Key, &'a Array)>> {
    keyed(
        strings(keys, count, "keys")?.into_iter().map(|name| Key::Name(name.into())).collect(),
        arrays,
    )
}

unsafe fn pull_rows(
    handle: KVStoreHandle,
    targets: &Keyed,
    row_ids: *const NDArrayHandle,
) -> Result<()> {
    let rows = list!(row_ids, targets.len()).iter().map(|&rows| array(rows, "row_ids"));
    store(handle)?.pull_rows(targets, &rows.collect::<Result<Vec<_>>>()?)
}

unsafe fn set_updater(
    handle: KVStoreHandle,
    by_number: MXKVStoreUpdater,
    by_name: MXKVStoreStrUpdater,
    context: *mut c_void,
) -> Result<()> {
    let store = store(handle)?;
    let context = context.expose_provenance();
    let apply = move |update: Update| {
        let context = std::ptr::with_exposed_provenance_mut(context);
        let (pushed, stored) = (array_handle(update.pushed), array_handle(update.stored));
        if let (Key::Name(name), Some(by_name)) = (&update.key, by_name) {
            let name = to_c_string(name);
            return step_outside(|| by_name(name.as_ptr(), pushed, stored, context));
        }
        let by_number = by_number.expect("a push of integer keys has checked for their updater");
        step_outside(|| by_number(update.number, pushed, stored, context));
    };
    let updater = Updater { apply: Arc::new(apply), takes_numbers: by_number.is_some() };
    store.set_updater((by_number.is_some() || by_name.is_some()).then_some(updater));
    Ok(())
}

/// Makes a store. A kind that contains `dist` spans the ranks of an MPI job, each of which must make
/// it too. With `async` as well, rank 0 applies each push as it comes.
/// `nccl` is another name for `device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreCreate(kind: *const c_char, out: *mut KVStoreHandle) -> c_int {
    guard("MXKVStoreCreate", || {
        outputs!(out);
        *out = new_handle(KvStore::new(text!(kind))?);
        Ok(())
    })
}

/// Frees the handle. Work that is queued still finishes. Rank 0 first waits until the other ranks
/// have no more use for a `dist_async` store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreFree(handle: KVStoreHandle) -> c_int {
    freeing_guard("MXKVStoreFree", || free::<KvStore>(handle))
}

/// Stores a copy of each array under a new key. A store has integer keys or string keys, not both.
/// A `dist` store waits for every rank, and keeps the values of rank 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInit(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
) -> c_int {
    guard("MXKVStoreInit", || store(handle)?.init_and_pull(&numbered(num, keys, vals)?, &[]))
}

/// `MXKVStoreInit` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInitEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
) -> c_int {
    guard("MXKVStoreInitEx", || store(handle)?.init_and_pull(&named(num, keys, vals)?, &[]))
}

/// Sums the arrays of each key, over all ranks. The sum replaces the stored value, or goes to the updater.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePush(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePush", || store(handle)?.push_and_pull(&numbered(num, keys, vals)?, &[]))
}

/// `MXKVStorePush` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePushEx", || store(handle)?.push_and_pull(&named(num, keys, vals)?, &[]))
}

/// Copies the stored values into the arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePull(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePull", || store(handle)?.pull(&numbered(num, keys, vals)?, true))
}

/// `MXKVStorePull` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePullEx", || store(handle)?.pull(&named(num, keys, vals)?, true))
}

/// `MXKVStorePull`, which also fills sparse arrays unless `ignore_sparse` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
    ignore_sparse: CBool,
) -> c_int {
    guard("MXKVStorePullWithSparse", || {
        store(handle)?.pull(&numbered(num, keys, vals)?, ignore_sparse != 0)
    })
}

/// `MXKVStorePullWithSparse` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
    ignore_sparse: CBool,
) -> c_int {
    guard("MXKVStorePullWithSparseEx", || {
        store(handle)?.pull(&named(num, keys, vals)?, ignore_sparse != 0)
    })
}

/// Copies the rows that each of `row_ids` lists into row-sparse arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePullRowSparse", || pull_rows(handle, &numbered(num, keys, vals)?, row_ids))
}

/// `MXKVStorePullRowSparse` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePullRowSparseEx", || pull_rows(handle, &named(num, keys, vals)?, row_ids))
}

/// An init, then a pull.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcast(
    handle: KVStoreHandle,
    vnum: u32,
    vkeys: *const c_int,
    onum: u32,
    okeys: *const c_int,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStoreBroadcast", || {
        store(handle)?.init_and_pull(&numbered(vnum, vkeys, vals)?, &numbered(onum, okeys, outs)?)
    })
}

/// `MXKVStoreBroadcast` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcastEx(
    handle: KVStoreHandle,
    vnum: u32,
    vkeys: *mut *const c_char,
    onum: u32,
    okeys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStoreBroadcastEx", || {
        store(handle)?.init_and_pull(&named(vnum, vkeys, vals)?, &named(onum, okeys, outs)?)
    })
}

/// A push, then a pull.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPull(
    handle: KVStoreHandle,
    vnum: u32,
    vkeys: *const c_int,
    onum: u32,
    okeys: *const c_int,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePushPull", || {
        store(handle)?.push_and_pull(&numbered(vnum, vkeys, vals)?, &numbered(onum, okeys, outs)?)
    })
}

/// `MXKVStorePushPull` with string keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPullEx(
    handle: KVStoreHandle,
    vnum: u32,
    vkeys: *mut *const c_char,
    onum: u32,
    okeys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard("MXKVStorePushPullEx", || {
        store(handle)?.push_and_pull(&named(vnum, vkeys, vals)?, &named(onum, okeys, outs)?)
    })
}

/// Has each push call `updater` on the pushing thread, with the sum and the stored value. It frees
/// both handles. String keys reach it as numbers, counted from 0 in init order. Null removes it.
/// A `dist_async` store uses that of rank 0 alone, and calls it on threads of its own too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdater(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    guard("MXKVStoreSetUpdater", || set_updater(handle, updater, None, updater_handle))
}

/// `MXKVStoreSetUpdater` with a second updater for string keys. Either may be null, but a push of
/// integer keys needs the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdaterEx(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    str_updater: MXKVStoreStrUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    guard("MXKVStoreSetUpdaterEx", || set_updater(handle, updater, str_updater, updater_handle))
}

/// Turns on compression of `type` `2bit` with a `threshold`. A `local` store ignores it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetGradientCompression(
    handle: KVStoreHandle,
    num_params: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
) -> c_int {
    guard("MXKVStoreSetGradientCompression", || {
        store(handle)?.set_compression(&pairs(keys, vals, num_params)?)
    })
}

/// Gives the kind that the store was made with, in lower case.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetType(
    handle: KVStoreHandle,
    kind: *mut *const c_char,
) -> c_int {
    guard("MXKVStoreGetType", || {
        outputs!(kind);
        *kind = keep_text("kvstore type", store(handle)?.kind());
        Ok(())
    })
}

/// Gives the rank of this process, which is 0 unless the store is a `dist` one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetRank(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    guard("MXKVStoreGetRank", || {
        outputs!(ret);
        *ret = store(handle)?.rank() as c_int;
        Ok(())
    })
}

/// Gives the number of ranks, which is 1 unless the store is a `dist` one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetGroupSize(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    guard("MXKVStoreGetGroupSize", || {
        outputs!(ret);
        *ret = store(handle)?.rank_count() as c_int;
        Ok(())
    })
}

/// Gives 0: the death of a rank ends the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetNumDeadNode(
    handle: KVStoreHandle,
    _node_id: c_int,
    number: *mut c_int,
    _timeout_sec: c_int,
) -> c_int {
    guard("MXKVStoreGetNumDeadNode", || {
        outputs!(number);
        store(handle)?;
        *number = 0;
        Ok(())
    })
}

/// Waits until every rank has called it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBarrier(handle: KVStoreHandle) -> c_int {
    guard("MXKVStoreBarrier", || store(handle)?.barrier())
}

/// Changes nothing: MPI has every rank that exits with status 0 wait for the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetBarrierBeforeExit(
    handle: KVStoreHandle,
    _barrier_before_exit: c_int,
) -> c_int {
    guard("MXKVStoreSetBarrierBeforeExit", || store(handle).map(drop))
}

/// For the scheduler or a server of a job with `DMLC_ROLE`: returns when the workers have ended, and
/// fails if one of them has. The controller is never called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreRunServer(
    handle: KVStoreHandle,
    _controller: MXKVStoreServerController,
    _controller_handle: *mut c_void,
) -> c_int {
    guard("MXKVStoreRunServer", || store(handle).and_then(|_| step_outside(dist::dmlc::serve)))
}

/// Succeeds: no server holds values. Command 0, which sends an optimizer, gets a warning.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSendCommmandToServers(
    handle: KVStoreHandle,
    cmd_id: c_int,
    _cmd_body: *const c_char,
) -> c_int {
    guard("MXKVStoreSendCommmandToServers", || {
        if store(handle)?.is_distributed() && cmd_id == 0 {
            settings::warn("no server runs the optimizer: give each rank MXKVStoreSetUpdater");
        }
        Ok(())
    })
}

/// Takes `DMLC_*` settings, which then count before those of the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInitPSEnv(
    num_vars: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
) -> c_int {
    guard("MXInitPSEnv", || {
        dist::dmlc::note_settings(&pairs(keys, vals, num_vars)?);
        Ok(())
    })
}
