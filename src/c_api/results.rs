//! The buffers behind returned pointers. They belong to the calling thread, and each stays valid
//! until that thread fills the same slot again, whatever other calls it makes in between.

use crate::cpu::per_thread::PerThread;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::mem::ManuallyDrop;

type Slot = (&'static str, Box<dyn Any>);

static SLOTS: PerThread<RefCell<Vec<Slot>>> = PerThread::new();

pub fn keep<T: Any>(slot: &'static str, value: T) -> *mut T {
    let kept = Box::into_raw(Box::new(value));
    // If the thread can have no slots, the value is leaked instead.
    SLOTS.with(|slots| {
        // SAFETY: the box was made just above.
        let value: Box<dyn Any> = unsafe { Box::from_raw(kept) };
        let mut slots = slots.borrow_mut();
        match slots.iter_mut().find(|(name, _)| *name == slot) {
            Some((_, old)) => *old = value,
            None => slots.push((slot, value)),
        }
    });
    kept
}

pub fn keep_list<T: Any>(slot: &'static str, items: impl IntoIterator<Item = T>) -> *mut T {
    let mut items: Vec<T> = items.into_iter().collect();
    let start = items.as_mut_ptr();
    keep(slot, items);
    start
}

/// Like `keep_list`, with no allocation: the slot is a thread-local list that is filled again.
pub fn refill<T>(
    slot: &'static PerThread<Cell<Vec<T>>>,
    items: impl IntoIterator<Item = T>,
) -> *mut T {
    let mut list = slot.with(Cell::take).unwrap_or_default();
    list.clear();
    list.extend(items);
    let (start, list) = (list.as_mut_ptr(), ManuallyDrop::new(list));
    slot.with(|slot| slot.set(ManuallyDrop::into_inner(list)));
    start
}

/// Ends at the first NUL, as C would read it.
pub fn to_c_string(text: impl AsRef<[u8]>) -> CString {
    CString::new(text.as_ref().split(|&byte| byte == 0).next().unwrap_or_default())
        .unwrap_or_default()
}

pub fn keep_text(slot: &'static str, text: impl AsRef<[u8]>) -> *const c_char {
    keep_list(slot, to_c_string(text).into_bytes_with_nul()).cast()
}

pub fn keep_texts(
    slot: &'static str,
    texts: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> *mut *const c_char {
    let texts = TextList::new(texts);
    let start = texts.as_ptr();
    keep(slot, texts);
    start
}

/// An array of C strings.
pub struct TextList {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

// SAFETY: the pointers lead into strings that the list owns and never changes.
unsafe impl Send for TextList {}
// SAFETY: as above.
unsafe impl Sync for TextList {}

impl TextList {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let texts: Vec<_> = texts.into_iter().map(to_c_string).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }

    pub fn len(&self) -> usize {
        self.pointers.len()
    }

    pub fn get(&self, index: usize) -> *const c_char {
        self.pointers[index]
    }

    /// Mutable only because the headers say so.
    pub fn as_ptr(&self) -> *mut *const c_char {
        self.pointers.as_ptr().cast_mut()
    }
}
