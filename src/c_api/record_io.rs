//! RecordIO readers and writers.

use super::prelude::*;
use crate::base::sync::Mutex;
use crate::formats::record_io::{Reader, Writer};

pub struct WriterCell(Mutex<Writer>);

/// A reader, and the record that it last returned a pointer to.
pub struct ReaderCell(Mutex<(Reader, Vec<u8>)>);

/// Creates a RecordIO file, or empties one, for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterCreate(
    uri: *const c_char,
    out: *mut RecordIOHandle,
) -> c_int {
    guard("MXRecordIOWriterCreate", || {
        outputs!(out);
        *out = new_handle(WriterCell(Mutex::new(Writer::create(path(uri, "uri")?)?)));
        Ok(())
    })
}

/// Closes a writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterFree(handle: RecordIOHandle) -> c_int {
    guard("MXRecordIOWriterFree", || free::<WriterCell>(handle))
}

/// Appends a record of fewer than 2^29 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterWriteRecord(
    handle: RecordIOHandle,
    buf: *const c_char,
    size: usize,
) -> c_int {
    guard("MXRecordIOWriterWriteRecord", || {
        object::<WriterCell>(handle, "handle")?
            .0
            .lock()
            .write(bytemuck::cast_slice(list!(buf, size)))
    })
}

/// Gives the offset at which the next record will be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    guard("MXRecordIOWriterTell", || {
        outputs!(pos);
        *pos = object::<WriterCell>(handle, "handle")?.0.lock().position() as usize;
        Ok(())
    })
}

/// Opens a RecordIO file for reading.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderCreate(
    uri: *const c_char,
    out: *mut RecordIOHandle,
) -> c_int {
    guard("MXRecordIOReaderCreate", || {
        outputs!(out);
        let reader = Reader::open(path(uri, "uri")?.into())?;
        *out = new_handle(ReaderCell(Mutex::new((reader, Vec::new()))));
        Ok(())
    })
}

/// Closes a reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderFree(handle: RecordIOHandle) -> c_int {
    guard("MXRecordIOReaderFree", || free::<ReaderCell>(handle))
}

/// Gives the next record, which is valid until this reader reads another, or null at the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderReadRecord(
    handle: RecordIOHandle,
    buf: *mut *const c_char,
    size: *mut usize,
) -> c_int {
    guard("MXRecordIOReaderReadRecord", || {
        outputs!(buf, size);
        let (reader, kept) = &mut *object::<ReaderCell>(handle, "handle")?.0.lock();
        (*buf, *size) = match reader.read()? {
            Some(record) => {
                *kept = record;
                (kept.as_ptr().cast(), kept.len())
            }
            None => (std::ptr::null(), 0),
        };
        Ok(())
    })
}

/// Moves a reader to the offset of a record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderSeek(handle: RecordIOHandle, pos: usize) -> c_int {
    guard("MXRecordIOReaderSeek", || {
        object::<ReaderCell>(handle, "handle")?.0.lock().0.position = pos as u64;
        Ok(())
    })
}

/// Gives the offset from which the next record will be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    guard("MXRecordIOReaderTell", || {
        outputs!(pos);
        *pos = object::<ReaderCell>(handle, "handle")?.0.lock().0.position as usize;
        Ok(())
    })
}
