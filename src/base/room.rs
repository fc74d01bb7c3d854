//! Lists that grow with the data. Where `Vec` would abort for lack of memory, these unwind to the
//! nearest `catch_panic`, which gives an ordinary error. So they also serve inside loops and
//! iterators that cannot return one.

use super::{Result, error};
use std::cell::Cell;
use std::collections::TryReserveError;

thread_local!(static MAY_FAIL: Cell<bool> = const { Cell::new(false) });

/// Whether the allocation that this thread is making can do without the allocator's reserve.
pub fn may_fail() -> bool {
    MAY_FAIL.get()
}

/// Runs a collection's `try_reserve`, and tells whether it succeeded.
pub fn attempt(reserve: impl FnOnce() -> Result<(), TryReserveError>) -> bool {
    MAY_FAIL.set(true);
    let outcome = reserve();
    MAY_FAIL.set(false);
    outcome.is_ok()
}

/// Like `attempt`, for room for `count` items that the work cannot do without.
pub fn require(count: usize, reserve: impl FnOnce() -> Result<(), TryReserveError>) {
    if !attempt(reserve) {
        let error = error!("out of memory: cannot allocate a list of {count} items");
        std::panic::resume_unwind(Box::new(error));
    }
}

#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize) {
    if list.capacity() - list.len() < more {
        require(list.len().saturating_add(more), || list.try_reserve(more));
    }
}

#[inline]
pub fn push<T>(list: &mut Vec<T>, item: T) {
    reserve(list, 1);
    list.push(item);
}

#[inline]
pub fn extend<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    let items = items.into_iter();
    let (least, most) = items.size_hint();
    reserve(list, least);
    if most == Some(least) { list.extend(items) } else { items.for_each(|item| push(list, item)) }
}

pub fn with_capacity<T>(len: usize) -> Vec<T> {
    let mut list = Vec::new();
    reserve(&mut list, len);
    list
}

/// For a list that another crate is about to make: fails now if there is no room for it.
pub fn ask_ahead<T>(len: usize) {
    std::hint::black_box(with_capacity::<T>(len));
}

/// `vec![value; len]`.
pub fn filled<T: Clone>(value: T, len: usize) -> Vec<T> {
    let mut list = with_capacity(len);
    list.resize(len, value);
    list
}

pub fn copy_of<T: Clone>(items: &[T]) -> Vec<T> {
    let mut list = with_capacity(items.len());
    list.extend_from_slice(items);
    list
}

pub trait CollectLarge: Iterator + Sized {
    #[inline]
    fn collect_large(self) -> Vec<Self::Item> {
        let mut list = Vec::new();
        extend(&mut list, self);
        list
    }

    fn try_collect_large<T>(mut self) -> Result<Vec<T>>
    where
        Self: Iterator<Item = Result<T>>,
    {
        let mut list = with_capacity(self.size_hint().0);
        self.try_for_each(|item| item.map(|item| push(&mut list, item))).map(|()| list)
    }
}

impl<I: Iterator> CollectLarge for I {}
