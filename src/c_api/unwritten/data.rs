//! Data iterators and RecordIO: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterBeforeFirst(_handle: DataIterHandle) -> c_int {
    unwritten("MXDataIterBeforeFirst")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterCreateIter(
    _handle: DataIterCreator,
    _num_param: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    _out: *mut DataIterHandle,
) -> c_int {
    unwritten("MXDataIterCreateIter")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterFree(_handle: DataIterHandle) -> c_int {
    unwritten("MXDataIterFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetData(
    _handle: DataIterHandle,
    _out: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXDataIterGetData")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIndex(
    _handle: DataIterHandle,
    _out_index: *mut *mut u64,
    _out_size: *mut u64,
) -> c_int {
    unwritten("MXDataIterGetIndex")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetLabel(
    _handle: DataIterHandle,
    _out: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXDataIterGetLabel")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetPadNum(_handle: DataIterHandle, _pad: *mut c_int) -> c_int {
    unwritten("MXDataIterGetPadNum")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterNext(_handle: DataIterHandle, _out: *mut c_int) -> c_int {
    unwritten("MXDataIterNext")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderCreate(
    _uri: *const c_char,
    _out: *mut RecordIOHandle,
) -> c_int {
    unwritten("MXRecordIOReaderCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderFree(_handle: RecordIOHandle) -> c_int {
    unwritten("MXRecordIOReaderFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderReadRecord(
    _handle: RecordIOHandle,
    _buf: *mut *const c_char,
    _size: *mut usize,
) -> c_int {
    unwritten("MXRecordIOReaderReadRecord")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderSeek(_handle: RecordIOHandle, _pos: usize) -> c_int {
    unwritten("MXRecordIOReaderSeek")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderTell(_handle: RecordIOHandle, _pos: *mut usize) -> c_int {
    unwritten("MXRecordIOReaderTell")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterCreate(
    _uri: *const c_char,
    _out: *mut RecordIOHandle,
) -> c_int {
    unwritten("MXRecordIOWriterCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterFree(_handle: RecordIOHandle) -> c_int {
    unwritten("MXRecordIOWriterFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterTell(_handle: RecordIOHandle, _pos: *mut usize) -> c_int {
    unwritten("MXRecordIOWriterTell")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterWriteRecord(
    _handle: RecordIOHandle,
    _buf: *const c_char,
    _size: usize,
) -> c_int {
    unwritten("MXRecordIOWriterWriteRecord")
}
