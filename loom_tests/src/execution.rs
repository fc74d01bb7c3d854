//! One run of a model under one schedule: the objects that loom lends to it, and its sleepers.

use loom::sync::Mutex;
use loom::sync::atomic::AtomicUsize;
use loom::thread::Thread;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

const WORDS: usize = 64;
const LOCKS: usize = 8;

#[derive(Default)]
struct Execution {
    /// Counts from 1.
    number: u64,
    // Made up front: to loom, an object that one thread makes and another finds is a race.
    words: Vec<AtomicUsize>,
    locks: Vec<Mutex<()>>,
    words_lent: usize,
    locks_lent: usize,
    /// Each with the address that it sleeps on.
    sleepers: Vec<(usize, Thread)>,
    is_over: bool,
}

std::thread_local!(static CURRENT: RefCell<Execution> = RefCell::default());

/// Runs `model` under every schedule with at most `preemptions`. Returns how many there were.
pub fn explore(preemptions: usize, model: fn()) -> u64 {
    let before = CURRENT.with_borrow(|current| current.number);
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 5000);
    builder.check(move || {
        let words = (0..WORDS).map(|_| AtomicUsize::new(0)).collect();
        let locks = (0..LOCKS).map(|_| Mutex::new(())).collect();
        let number = CURRENT.with_borrow(|last| last.number + 1);
        CURRENT.set(Execution { number, words, locks, ..Execution::default() });
        // The first thread's stack is too small for a panic's report.
        spawn(model).join().unwrap();
        CURRENT.with_borrow_mut(|current| {
            current.is_over = true;
            current.sleepers.drain(..).for_each(|(_, thread)| thread.unpark());
        });
    });
    CURRENT.with_borrow(|current| current.number) - before
}

pub fn spawn(body: impl FnOnce() + 'static) -> loom::thread::JoinHandle<()> {
    struct OnOneThread<T>(T);
    // SAFETY: loom runs all its threads on one of the system's.
    unsafe impl<T> Send for OnOneThread<T> {}
    let body = OnOneThread(body);
    loom::thread::Builder::new().stack_size(1 << 15).spawn(move || ({ body }.0)()).unwrap()
}

/// Unwinds a worker, which has no other way out of its loop, once the model is over.
struct Dismissed;

/// Starts one of the library's own threads.
pub fn detach(body: impl FnOnce() + 'static) {
    spawn(|| match catch_unwind(AssertUnwindSafe(body)) {
        Err(payload) if !payload.is::<Dismissed>() => resume_unwind(payload),
        _ => {}
    });
}

pub fn sleep(address: usize) {
    let is_over = || CURRENT.with_borrow(|current| current.is_over);
    if !is_over() {
        let sleeper = (address, loom::thread::current());
        CURRENT.with_borrow_mut(|current| current.sleepers.push(sleeper));
        loom::thread::park();
    }
    if is_over() {
        resume_unwind(Box::new(Dismissed));
    }
}

pub fn wake(address: usize, count: usize) {
    CURRENT.with_borrow_mut(|current| {
        let sleepers = current.sleepers.extract_if(.., |sleeper| sleeper.0 == address);
        sleepers.take(count).for_each(|(_, thread)| thread.unpark());
    });
}

/// Which of loom's objects a lock or an atomic has, and in which execution.
#[derive(Default)]
pub struct Loan(Cell<(u64, usize)>);

impl Loan {
    pub const fn new() -> Self {
        Self(Cell::new((0, 0)))
    }

    pub fn is_current(&self) -> bool {
        self.0.get().0 == CURRENT.with_borrow(|current| current.number)
    }

    fn renew<T>(&self, number: u64, stock: &[T], lent: &mut usize) -> *const T {
        if self.0.get().0 != number {
            self.0.set((number, *lent));
            *lent += 1;
        }
        stock.get(self.0.get().1).expect("the model needs a larger stock")
    }

    pub fn word(&self) -> &AtomicUsize {
        // SAFETY: the stock stays as it is until every thread of the execution has ended.
        unsafe { &*CURRENT.with_borrow_mut(|e| self.renew(e.number, &e.words, &mut e.words_lent)) }
    }

    pub fn lock(&self) -> &Mutex<()> {
        // SAFETY: as for `word`.
        unsafe { &*CURRENT.with_borrow_mut(|e| self.renew(e.number, &e.locks, &mut e.locks_lent)) }
    }
}
