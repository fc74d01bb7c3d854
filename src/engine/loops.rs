//! Parallel loops inside tasks, shared with whichever threads of the pool are idle.

use super::pool;
use super::waiting::spin_until;
use crate::base::Result;
use crate::base::sync::Mutex;
use crate::base::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::base::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

/// A range with less work than this, in simple element operations, is not worth a hand-over.
const MIN_RANGE_COST: usize = 1 << 15;
const MAX_SEGMENTS: usize = 32;

thread_local! {
    static IN_LOOP: Cell<bool> = const { Cell::new(false) };
    static LAST_SEGMENT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The items are cut into one segment per thread. A thread starts with the segment that it had in
/// the previous loop, whose data is likely still in its cache, and then takes from the others.
struct Loop<'a> {
    body: &'a (dyn Fn(usize) + Sync),
    items: usize,
    segments: usize,
    taken: [AtomicUsize; MAX_SEGMENTS],
    started: [AtomicBool; MAX_SEGMENTS],
    vacancies: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Loop<'_> {
    fn take_part(&self) {
        let mut wishes = [LAST_SEGMENT.get()].into_iter().chain(0..self.segments);
        let first = wishes.find(|&i| i < self.segments && !self.started[i].swap(true, Relaxed));
        let first = first.inspect(|&first| LAST_SEGMENT.set(first)).unwrap_or(0);
        IN_LOOP.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for segment in (first..self.segments).chain(0..first) {
                let [start, end] = [segment, segment + 1].map(|i| i * self.items / self.segments);
                let next = || Some(start + self.taken[segment].fetch_add(1, Relaxed));
                std::iter::from_fn(next).take_while(|&item| item < end).for_each(self.body);
            }
        }));
        IN_LOOP.set(false);
        if let Err(payload) = outcome {
            *self.panic.lock() = Some(payload);
        }
    }
}

/// Where an open loop is shown to helpers. The loop lives on its owner's stack, so the owner hides
/// it and waits for the visitors to leave before it returns.
#[repr(align(128))]
struct Slot {
    owned: AtomicBool,
    open: AtomicPtr<Loop<'static>>,
    visitors: AtomicUsize,
}

static SLOTS: [Slot; 8] = [const {
    Slot {
        owned: AtomicBool::new(false),
        open: AtomicPtr::new(null_mut()),
        visitors: AtomicUsize::new(0),
    }
}; 8];

/// Works on an open loop, if there is one with a vacancy.
pub fn help() -> bool {
    SLOTS.iter().filter(|slot| !slot.open.load(Relaxed).is_null()).any(|slot| {
        slot.visitors.fetch_add(1, SeqCst);
        // SAFETY: the owner keeps the loop alive until it has cleared `open` and seen no visitor.
        let open = unsafe { slot.open.load(SeqCst).as_ref() };
        let one_fewer = |vacancies: usize| vacancies.checked_sub(1);
        let joined =
            open.filter(|open| open.vacancies.fetch_update(Relaxed, Relaxed, one_fewer).is_ok());
        if let Some(open) = joined {
            open.take_part();
            open.vacancies.store(0, Relaxed);
        }
        slot.visitors.fetch_sub(1, SeqCst);
        joined.is_some()
    })
}

/// Calls `body` for each of `0..items`, in any order. A loop inside a loop runs serially.
pub fn parallel_for(items: usize, body: &(dyn Fn(usize) + Sync)) {
    let threads = if items < 2 || IN_LOOP.get() { 1 } else { pool::thread_count().min(items) };
    let free_slot = || SLOTS.iter().find(|slot| !slot.owned.swap(true, SeqCst));
    let Some(slot) = (threads > 1).then(free_slot).flatten() else {
        return (0..items).for_each(body);
    };
    let open = Loop {
        body,
        items,
        segments: threads.min(MAX_SEGMENTS),
        taken: Default::default(),
        started: Default::default(),
        vacancies: AtomicUsize::new(threads - 1),
        panic: Mutex::new(None),
    };
    slot.open.store((&raw const open).cast_mut().cast(), SeqCst);
    pool::announce_loop(threads - 1);
    open.take_part();
    slot.open.store(null_mut(), SeqCst);
    while !spin_until(|| slot.visitors.load(SeqCst) == 0) {}
    slot.owned.store(false, SeqCst);
    let panic = open.panic.lock().take();
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

/// Like `parallel_for`. Returns the error of one of the items that failed.
pub fn try_parallel_for(items: usize, body: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    let outcome = Mutex::new(Ok(()));
    parallel_for(items, &|item| {
        if let Err(error) = body(item) {
            *outcome.lock() = Err(error);
        }
    });
    outcome.lock().clone()
}

fn range_len(items: usize, item_cost: usize) -> usize {
    let worthwhile = MIN_RANGE_COST.div_ceil(item_cost.max(1));
    if items <= worthwhile {
        items.max(1)
    } else {
        worthwhile.max(items / (8 * pool::thread_count()))
    }
}

/// Covers `0..items` with ranges that are each worth a hand-over. `item_cost` is roughly the number
/// of simple element operations per item. The cuts depend on the thread count; results must not.
pub fn parallel_ranges(items: usize, item_cost: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    let len = range_len(items, item_cost);
    if len == items {
        return body(0..items);
    }
    parallel_for(items.div_ceil(len), &|i| body(i * len..items.min((i + 1) * len)));
}

/// Calls `body(index, chunk)` for each `chunk_len` elements of `data`. The last may be shorter.
pub fn parallel_chunks<T: Send>(
    data: &mut [T],
    chunk_len: usize,
    chunk_cost: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    if data.is_empty() {
        return;
    }
    let per_part = range_len(data.len().div_ceil(chunk_len), chunk_cost);
    let parts: Vec<_> = data.chunks_mut(per_part * chunk_len).map(Mutex::new).collect();
    parallel_for(parts.len(), &|part| {
        for (i, chunk) in parts[part].lock().chunks_mut(chunk_len).enumerate() {
            body(part * per_part + i, chunk);
        }
    });
}

/// In a forked child. A worker of the parent may have been peeking into an empty slot.
pub fn forget_visitors() {
    SLOTS.iter().for_each(|slot| slot.visitors.store(0, SeqCst));
}
