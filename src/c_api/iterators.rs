//! Data iterators.

use super::prelude::*;
use super::results::TextList;
use crate::base::sync::Mutex;
use crate::iterators::{Batch, DataIterator, KINDS, Kind};
use once_cell::sync::Lazy;

pub struct IteratorCell(Mutex<DataIterator>);

/// For each kind: its name and description, then the names, types and help of its parameters.
static DESCRIPTIONS: Lazy<Vec<[TextList; 4]>> = Lazy::new(|| {
    let describe = |kind: &Kind| {
        let arguments = kind.arguments();
        [
            TextList::new([kind.name, kind.about]),
            TextList::new(arguments.iter().map(|argument| argument.name)),
            TextList::new(arguments.iter().map(|argument| &argument.type_info)),
            TextList::new(arguments.iter().map(|argument| argument.help)),
        ]
    };
    KINDS.iter().map(describe).collect()
});

fn creator_of(kind: &Kind) -> DataIterCreator {
    std::ptr::from_ref(kind).cast_mut().cast()
}

fn kind_index(creator: DataIterCreator) -> Result<usize> {
    let found = KINDS.iter().position(|kind| creator_of(kind) == creator);
    found.ok_or_else(|| error!("the argument is not a kind of data iterator"))
}

unsafe fn of_batch<T>(handle: DataIterHandle, get: impl FnOnce(&Batch) -> T) -> Result<T> {
    object::<IteratorCell>(handle, "handle")?.0.lock().current().map(get)
}

/// Lists the kinds of data iterator. The handles are valid for the life of the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListDataIters(
    out_size: *mut u32,
    out_array: *mut *mut DataIterCreator,
) -> c_int {
    guard("MXListDataIters", || {
        outputs!(out_size, out_array);
        *out_size = KINDS.len() as u32;
        *out_array = keep_list("iterators", KINDS.iter().map(creator_of));
        Ok(())
    })
}

/// Gives the name and the parameters of a kind of data iterator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIterInfo(
    creator: DataIterCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
) -> c_int {
    guard("MXDataIterGetIterInfo", || {
        outputs!(name, description, num_args, arg_names, arg_type_infos, arg_descriptions);
        let [texts, names, types, help] = &DESCRIPTIONS[kind_index(creator)?];
        (*name, *description, *num_args) = (texts.get(0), texts.get(1), names.len() as u32);
        [*arg_names, *arg_type_infos, *arg_descriptions] =
            [names, types, help].map(TextList::as_ptr);
        Ok(())
    })
}

/// Creates a data iterator, which stands before its first batch. Unknown keys are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterCreateIter(
    handle: DataIterCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut DataIterHandle,
) -> c_int {
    guard("MXDataIterCreateIter", || {
        outputs!(out);
        let iterator = KINDS[kind_index(handle)?].create(&pairs(keys, vals, num_param)?)?;
        *out = new_handle(IteratorCell(Mutex::new(iterator)));
        Ok(())
    })
}

/// Frees a data iterator. The arrays that it has given stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterFree(handle: DataIterHandle) -> c_int {
    freeing_guard("MXDataIterFree", || free::<IteratorCell>(handle))
}

/// Moves to the next batch, and gives 0 if the epoch has ended. A batch with a damaged example is
/// an error, after which the following batches can still be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterNext(handle: DataIterHandle, out: *mut c_int) -> c_int {
    guard("MXDataIterNext", || {
        outputs!(out);
        *out = object::<IteratorCell>(handle, "handle")?.0.lock().advance()?.into();
        Ok(())
    })
}

/// Starts the next epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterBeforeFirst(handle: DataIterHandle) -> c_int {
    guard("MXDataIterBeforeFirst", || object::<IteratorCell>(handle, "handle")?.0.lock().reset())
}

/// Gives a new handle to the data of the current batch. Later batches do not overwrite it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetData(
    handle: DataIterHandle,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXDataIterGetData", || {
        outputs!(out);
        *out = of_batch(handle, |batch| new_handle(NDArray::from(batch.data.clone())))?;
        Ok(())
    })
}

/// Gives a new handle to the labels of the current batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetLabel(
    handle: DataIterHandle,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXDataIterGetLabel", || {
        outputs!(out);
        *out = of_batch(handle, |batch| new_handle(NDArray::from(batch.label.clone())))?;
        Ok(())
    })
}

/// Gives the id or the number of each example of the current batch, valid until the next batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIndex(
    handle: DataIterHandle,
    out_index: *mut *mut u64,
    out_size: *mut u64,
) -> c_int {
    guard("MXDataIterGetIndex", || {
        outputs!(out_index, out_size);
        (*out_index, *out_size) =
            of_batch(handle, |batch| (batch.index.as_ptr().cast_mut(), batch.index.len() as u64))?;
        Ok(())
    })
}

/// Gives the number of examples at the end of the current batch that only complete it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetPadNum(handle: DataIterHandle, pad: *mut c_int) -> c_int {
    guard("MXDataIterGetPadNum", || {
        outputs!(pad);
        *pad = of_batch(handle, |batch| batch.pad as c_int)?;
        Ok(())
    })
}
