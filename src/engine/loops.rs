//! Parallel loops inside tasks, shared with whichever threads of the pool are idle.

use super::pool;
use super::waiting::spin_until;
use crate::base::Result;
use crate::base::sync::Mutex;
use crate::base::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use crate::base::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use smallvec::SmallVec;
use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

/// A range with less work than this, in simple element operations, is not worth a hand-over.
const MIN_RANGE_COST: usize = 1 << 15;

thread_local! {
    static IN_LOOP: Cell<bool> = const { Cell::new(false) };
    static LAST_SEGMENT: Cell<usize> = const { Cell::new(usize::MAX) };
    static LAST_SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
}

/// The items are cut into one segment per thread. A thread starts with the segment that it had in
/// the previous loop, whose data is likely still in its cache, and then takes from the others.
struct Loop<'a> {
    body: &'a (dyn Fn(usize) + Sync),
    items: usize,
    segments: SmallVec<[Segment; 4]>,
    vacancies: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Each has cache lines of its own, so that threads at work on different ones share nothing.
#[derive(Default)]
#[repr(align(128))]
struct Segment {
    taken: AtomicUsize,
    started: AtomicBool,
}

impl Loop<'_> {
    fn take_part(&self) {
        let count = self.segments.len();
        let mut wishes = [LAST_SEGMENT.get()].into_iter().chain(0..count);
        let first = wishes.find(|&i| i < count && !self.segments[i].started.swap(true, Relaxed));
        let first = first.inspect(|&first| LAST_SEGMENT.set(first)).unwrap_or(0);
        IN_LOOP.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for segment in (first..count).chain(0..first) {
                let [start, end] = [segment, segment + 1].map(|i| i * self.items / count);
                let next = || Some(start + self.segments[segment].taken.fetch_add(1, Relaxed));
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
    /// The slots are a list that grows to the most loops that were ever open at once.
    next: AtomicPtr<Slot>,
}

static FIRST_SLOT: Slot = Slot::new(false);

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a slot that has joined the list is never freed.
    std::iter::successors(Some(&FIRST_SLOT), |slot| unsafe { slot.next.load(Acquire).as_ref() })
}

impl Slot {
    const fn new(is_owned: bool) -> Self {
        let (open, next) = (AtomicPtr::new(null_mut()), AtomicPtr::new(null_mut()));
        Self { owned: AtomicBool::new(is_owned), open, visitors: AtomicUsize::new(0), next }
    }

    /// A thread tries the one that it had before, so threads that each run loops keep apart.
    fn claim() -> &'static Self {
        let mut known = LAST_SLOT.get().into_iter().chain(slots());
        let slot = known.find(|slot| !slot.owned.swap(true, SeqCst)).unwrap_or_else(Self::add);
        LAST_SLOT.set(Some(slot));
        slot
    }

    #[cold]
    fn add() -> &'static Self {
        let new: &'static Self = Box::leak(Box::new(Self::new(true)));
        let if_last = |next: *mut Self| next.is_null().then(|| std::ptr::from_ref(new).cast_mut());
        while !slots().any(|slot| slot.next.fetch_update(SeqCst, SeqCst, if_last).is_ok()) {}
        new
    }
}

/// Works on an open loop, if there is one with a vacancy.
pub fn help() -> bool {
    slots().filter(|slot| !slot.open.load(Relaxed).is_null()).any(|slot| {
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

/// How many threads a loop that opened now would be shared between.
pub fn threads_at_hand() -> usize {
    if IN_LOOP.get() { 1 } else { pool::thread_count() }
}

/// Calls `body` for each of `0..items`, in any order. A loop inside a loop runs serially.
pub fn parallel_for(items: usize, body: &(dyn Fn(usize) + Sync)) {
    let threads = if items < 2 { 1 } else { threads_at_hand().min(items) };
    if threads < 2 {
        return (0..items).for_each(body);
    }
    let slot = Slot::claim();
    let open = Loop {
        body,
        items,
        segments: (0..threads).map(|_| Segment::default()).collect(),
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

/// `try_parallel_for` for items that each own something, such as a part of an output.
pub fn try_parallel_each<T: Send>(
    items: impl Iterator<Item = T>,
    body: impl Fn(&mut T) -> Result<()> + Sync,
) -> Result<()> {
    let items: Vec<_> = items.map(Mutex::new).collect();
    try_parallel_for(items.len(), &|item| body(&mut items[item].lock()))
}

fn range_len(items: usize, item_cost: usize) -> usize {
    let worthwhile = MIN_RANGE_COST.div_ceil(item_cost.max(1));
    if items <= worthwhile || IN_LOOP.get() {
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
    let run: &(dyn Fn(usize, &mut [T]) + Sync) = &|part, data| {
        for (i, chunk) in data.chunks_mut(chunk_len).enumerate() {
            body(part * per_part + i, chunk);
        }
    };
    if per_part * chunk_len >= data.len() {
        return run(0, data);
    }
    let parts: Vec<_> = data.chunks_mut(per_part * chunk_len).map(Mutex::new).collect();
    parallel_for(parts.len(), &|part| run(part, &mut parts[part].lock()));
}

/// In a forked child. A worker of the parent may have been peeking into an empty slot.
pub fn forget_visitors() {
    slots().for_each(|slot| slot.visitors.store(0, SeqCst));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_loops_can_be_open_at_once() {
        const LOOPS: usize = 20;
        let (all_are_open, most) = (std::sync::Barrier::new(LOOPS), AtomicUsize::new(0));
        let open_one = || {
            let (slot, owner) = (Slot::claim(), std::thread::current().id());
            all_are_open.wait();
            most.fetch_max(slots().filter(|slot| slot.owned.load(SeqCst)).count(), SeqCst);
            all_are_open.wait();
            slot.owned.store(false, SeqCst);
            (std::ptr::from_ref(slot).addr(), owner)
        };
        let claimed: std::collections::HashMap<_, _> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..LOOPS).map(|_| scope.spawn(open_one)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(claimed.len(), LOOPS);
        assert!(most.load(SeqCst) >= LOOPS, "helpers cannot find every slot");
    }
}
