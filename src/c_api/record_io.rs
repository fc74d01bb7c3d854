//! RecordIO readers and writers.

use super::prelude::*;
use crate::base::error::catch_panic;
use crate::base::fork_gate::step_outside;
use crate::base::sync::Mutex;
use crate::formats::paths::stream_path;
use crate::formats::record_io::{PipeReader, Reader, Writer};

/// Empty once closing it has failed.
pub struct WriterCell(Mutex<Option<Writer>>);

impl WriterCell {
    fn with<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        work(self.0.lock().as_mut().ok_or_else(|| error!("the writer is closed"))?)
    }
}

enum Source {
    File(Reader),
    /// Empty while a thread waits for the pipe.
    Pipe(Option<PipeReader>),
}

impl Source {
    fn position(&mut self) -> Result<&mut u64> {
        match self {
            Self::File(reader) => Ok(&mut reader.position),
            Self::Pipe(reader) => Ok(&mut reader.as_mut().ok_or_else(pipe_in_use)?.position),
        }
    }
}

fn pipe_in_use() -> Error {
    error!("another thread is reading the pipe")
}

/// A reader, and the record that it last returned a pointer to.
pub struct ReaderCell(Mutex<(Source, Vec<u8>)>);

impl ReaderCell {
    fn read(&self) -> Result<Option<Vec<u8>>> {
        let mut pipe = match &mut self.0.lock().0 {
            Source::File(reader) => return reader.read(),
            Source::Pipe(reader) => reader.take().ok_or_else(pipe_in_use)?,
        };
        // Whoever feeds the pipe may have to fork first.
        let record = step_outside(|| catch_panic(|| pipe.read()));
        self.0.lock().0 = Source::Pipe(Some(pipe));
        record
    }
}

/// Creates a RecordIO file, or empties one, for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterCreate(
    uri: *const c_char,
    out: *mut RecordIOHandle,
) -> c_int {
    guard("MXRecordIOWriterCreate", || {
        outputs!(out);
        let uri = path(uri, "uri")?;
        // A pipe waits here for its reader, which may have to be forked first.
        let writer = step_outside(|| catch_panic(|| Writer::create(uri)))?;
        *out = new_handle(WriterCell(Mutex::new(Some(writer))));
        Ok(())
    })
}

/// Closes a writer. If that fails, records may be lost, and the handle stays until the next call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterFree(handle: RecordIOHandle) -> c_int {
    freeing_guard("MXRecordIOWriterFree", || {
        // The Python frontend calls again after a failure, when its object is collected.
        if !handle.is_null() {
            let writer = object::<WriterCell>(handle, "handle")?.0.lock().take();
            writer.map(Writer::close).transpose()?;
        }
        free::<WriterCell>(handle)
    })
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
            .with(|writer| writer.write(bytemuck::cast_slice(list!(buf, size))))
    })
}

/// Gives the offset at which the next record will be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    guard("MXRecordIOWriterTell", || {
        outputs!(pos);
        *pos =
            object::<WriterCell>(handle, "handle")?.with(|writer| Ok(writer.position()))? as usize;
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
        let path = stream_path(path(uri, "uri")?)?;
        let reader = match path.is_file() || path.is_dir() {
            true => Source::File(Reader::open(path.into())?),
            false => Source::Pipe(Some(step_outside(|| catch_panic(|| PipeReader::open(path)))?)),
        };
        *out = new_handle(ReaderCell(Mutex::new((reader, Vec::new()))));
        Ok(())
    })
}

/// Closes a reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderFree(handle: RecordIOHandle) -> c_int {
    freeing_guard("MXRecordIOReaderFree", || free::<ReaderCell>(handle))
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
        let cell = object::<ReaderCell>(handle, "handle")?;
        (*buf, *size) = match cell.read()? {
            Some(record) => {
                let kept = &mut cell.0.lock().1;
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
        *object::<ReaderCell>(handle, "handle")?.0.lock().0.position()? = pos as u64;
        Ok(())
    })
}

/// Gives the offset from which the next record will be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    guard("MXRecordIOReaderTell", || {
        outputs!(pos);
        *pos = *object::<ReaderCell>(handle, "handle")?.0.lock().0.position()? as usize;
        Ok(())
    })
}
