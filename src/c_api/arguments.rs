//! Turns the caller's pointers into references, refusing null. `name` is the argument's name.

use crate::base::{Error, Result, ensure, error};
use std::ffi::{CStr, OsStr, c_char};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[cold]
pub fn null_argument(name: &str) -> Error {
    error!("the argument {name} is null")
}

/// Rebinds each named out-pointer as a reference, before the call has any effect.
macro_rules! outputs {
    ($($name:ident),+) => {$(
        let $name = $name.as_mut().ok_or_else(|| $crate::c_api::arguments::null_argument(stringify!($name)))?;
    )+};
}

/// The array argument as a slice. It may be null if it is empty.
macro_rules! list {
    ($name:ident, $len:expr) => {
        $crate::c_api::arguments::slice($name, $len, stringify!($name))?
    };
}

macro_rules! text {
    ($name:ident) => {
        $crate::c_api::arguments::string($name, stringify!($name))?
    };
}

macro_rules! texts {
    ($name:ident, $len:expr) => {
        $crate::c_api::arguments::strings($name, $len, stringify!($name))?
    };
}

pub(crate) use {list, outputs, text, texts};

pub unsafe fn set_if_wanted<T>(out: *mut T, value: T) {
    if !out.is_null() {
        out.write(value);
    }
}

pub unsafe fn slice<'a, T>(
    start: *const T,
    len: impl TryInto<usize> + Copy + Display,
    name: &str,
) -> Result<&'a [T]> {
    let possible = |len: &usize| *len <= isize::MAX as usize / size_of::<T>();
    let count = len
        .try_into()
        .ok()
        .filter(possible)
        .ok_or_else(|| error!("invalid length {len} of {name}"))?;
    if count == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(null_argument(name));
    }
    ensure!(start.is_aligned(), "the argument {name} is not aligned");
    Ok(std::slice::from_raw_parts(start, count))
}

pub unsafe fn slice_mut<'a, T>(start: *mut T, len: usize, name: &str) -> Result<&'a mut [T]> {
    Ok(if slice(start, len, name)?.is_empty() {
        &mut []
    } else {
        std::slice::from_raw_parts_mut(start, len)
    })
}

pub unsafe fn bytes<'a>(start: *const c_char, name: &str) -> Result<&'a [u8]> {
    if start.is_null() { Err(null_argument(name)) } else { Ok(CStr::from_ptr(start).to_bytes()) }
}

pub unsafe fn string<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    str::from_utf8(bytes(start, name)?).map_err(|_| error!("the argument {name} is not UTF-8"))
}

pub unsafe fn optional_text<'a>(start: *const c_char, name: &str) -> Result<Option<&'a str>> {
    (!start.is_null()).then(|| string(start, name)).transpose()
}

/// A path need not be UTF-8. It may be a URI, which `formats::paths` resolves.
pub unsafe fn path<'a>(start: *const c_char, name: &str) -> Result<&'a Path> {
    Ok(Path::new(OsStr::from_bytes(bytes(start, name)?)))
}

pub unsafe fn strings<'a>(
    start: *const *const c_char,
    len: impl TryInto<usize> + Copy + Display,
    name: &str,
) -> Result<Vec<&'a str>> {
    slice(start, len, name)?.iter().map(|&item| string(item, name)).collect()
}

pub unsafe fn pairs<'a>(
    keys: *const *const c_char,
    values: *const *const c_char,
    len: impl TryInto<usize> + Copy + Display,
) -> Result<Vec<(&'a str, &'a str)>> {
    let both = slice(keys, len, "keys")?.iter().zip(slice(values, len, "values")?);
    both.map(|(&key, &value)| Ok((string(key, "keys")?, string(value, "values")?))).collect()
}

/// An operator's parameters. Of two with one key the original takes the first, and every reader
/// here the last, so they are reversed.
pub unsafe fn operator_pairs<'a>(
    keys: *const *const c_char,
    values: *const *const c_char,
    len: impl TryInto<usize> + Copy + Display,
) -> Result<Vec<(&'a str, &'a str)>> {
    let mut pairs = pairs(keys, values, len)?;
    pairs.reverse();
    Ok(pairs)
}

/// Cuts `values` at the `count + 1` positions in `bounds`: the form in which shapes are passed.
pub unsafe fn ragged<Bound: Copy + Into<i64>, Value: Copy + Into<i64>>(
    count: u32,
    bounds: *const Bound,
    values: *const Value,
    name: &str,
) -> Result<Vec<Vec<i64>>> {
    let bounds = slice(bounds, if count == 0 { 0 } else { u64::from(count) + 1 }, name)?;
    let values = slice(values, bounds.last().map_or(0, |&end| end.into()), name)?;
    let row = |ends: &[Bound]| {
        let row = values.get(ends[0].into() as usize..ends[1].into() as usize);
        let row = row.ok_or_else(|| error!("the index of {name} is not in ascending order"))?;
        Ok(row.iter().map(|&value| value.into()).collect())
    };
    bounds.windows(2).map(row).collect()
}
