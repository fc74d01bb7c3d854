//! Saving and loading arrays.

use super::arguments::{bytes, slice};
use super::prelude::*;
use crate::runtime::array_files::{self, Loaded};

/// Saves arrays as a `.params` file. `keys` may be null. A failure leaves an old file whole, and
/// no file under a new name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySave(
    fname: *const c_char,
    num_args: u32,
    args: *mut NDArrayHandle,
    keys: *mut *const c_char,
) -> c_int {
    guard("MXNDArraySave", || {
        let arrays: Vec<_> =
            objects::<NDArray>(args, num_args, "args")?.into_iter().map(NDArray::get).collect();
        let names = list!(keys, if keys.is_null() { 0 } else { num_args })
            .iter()
            .map(|&key| bytes(key, "keys"));
        array_files::save(path(fname, "fname")?, &arrays, &names.collect::<Result<Vec<_>>>()?)
    })
}

unsafe fn give_loaded(
    load: impl FnOnce() -> Result<Loaded>,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> Result<()> {
    outputs!(out_size, out_arr, out_name_size, out_names);
    let Loaded { arrays, names } = load()?;
    (*out_size, *out_name_size) = (arrays.len() as u32, names.len() as u32);
    *out_arr = keep_list(
        "loaded arrays",
        arrays.into_iter().map(|array| new_handle(NDArray::from(array))),
    );
    *out_names = keep_texts("loaded names", names);
    Ok(())
}

/// Loads a `.params` file of any version. There are no names, or one for each array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoad(
    fname: *const c_char,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> c_int {
    guard("MXNDArrayLoad", || {
        give_loaded(
            || array_files::load(path(fname, "fname")?),
            out_size,
            out_arr,
            out_name_size,
            out_names,
        )
    })
}

/// `MXNDArrayLoad` from memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromBuffer(
    ndarray_buffer: *const c_void,
    size: usize,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> c_int {
    guard("MXNDArrayLoadFromBuffer", || {
        let source = slice(ndarray_buffer.cast::<u8>(), size, "ndarray_buffer")?;
        give_loaded(
            || array_files::load_from_bytes(source),
            out_size,
            out_arr,
            out_name_size,
            out_names,
        )
    })
}

/// Gives one array in the form of its record in a `.params` file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySaveRawBytes(
    handle: NDArrayHandle,
    out_size: *mut usize,
    out_buf: *mut *const c_char,
) -> c_int {
    guard("MXNDArraySaveRawBytes", || {
        outputs!(out_size, out_buf);
        let mut record = array_files::pickle(object::<NDArray>(handle, "handle")?.get())?;
        (*out_size, *out_buf) = (record.len(), record.as_mut_ptr().cast());
        keep("raw bytes", record);
        Ok(())
    })
}

/// Loads what `MXNDArraySaveRawBytes` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromRawBytes(
    buf: *const c_void,
    size: usize,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayLoadFromRawBytes", || {
        outputs!(out);
        *out = new_handle(NDArray::from(array_files::unpickle(slice(
            buf.cast::<u8>(),
            size,
            "buf",
        )?)?));
        Ok(())
    })
}
