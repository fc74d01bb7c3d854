//! Makes batches ahead of the caller. Each is an engine task, so an iterator has no thread of its
//! own to stop at a reset, a fork or the exit.
//!
//! What the caller sees never depends on how far the tasks have come: a reset starts an epoch from
//! what the caller has taken, and from nothing else.

use super::batcher::{Batch, Batches};
use crate::base::error::catch_panic;
use crate::base::sync::Mutex;
use crate::base::{Result, error};
use crate::engine::{self, Access, Demand, Var, Work};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

const MAX_AHEAD: u64 = 16;

type Outcome = Mutex<Option<Result<Option<Batch>>>>;

struct MakeBatch {
    batches: Arc<Mutex<Box<dyn Batches>>>,
    /// The epoch to start first, and how many of its examples have been borrowed.
    start: Option<(u64, usize)>,
    /// Gone once nobody wants the batch.
    outcome: Weak<Outcome>,
}

impl Work for MakeBatch {
    /// An error belongs to the batch, and must not reach whoever next waits for the engine.
    fn run(&mut self) -> Result<()> {
        if let Some(outcome) = self.outcome.upgrade() {
            let mut batches = self.batches.lock();
            *outcome.lock() = Some(catch_panic(|| {
                if let Some((epoch, borrowed)) = self.start {
                    batches.start(epoch, borrowed);
                }
                batches.next()
            }));
        }
        Ok(())
    }
}

pub struct DataIterator {
    batches: Arc<Mutex<Box<dyn Batches>>>,
    /// Every task writes it, which keeps them in order.
    turn: Var,
    ahead: usize,
    /// Each batch that has been asked for, and a variable that its task writes.
    queue: VecDeque<(Var, Arc<Outcome>)>,
    epoch: u64,
    borrowed: usize,
    current: Option<Batch>,
}

impl DataIterator {
    pub(super) fn new(batches: Box<dyn Batches>, ahead: u64) -> Result<Self> {
        let mut iterator = Self {
            batches: Arc::new(Mutex::new(batches)),
            turn: Var::default(),
            ahead: ahead.clamp(1, MAX_AHEAD) as usize,
            queue: VecDeque::new(),
            epoch: 0,
            borrowed: 0,
            current: None,
        };
        iterator.ask(Some((0, 0)))?;
        Ok(iterator)
    }

    fn ask(&mut self, start: Option<(u64, usize)>) -> Result<()> {
        let (done, outcome) = (Var::default(), Arc::default());
        let task =
            MakeBatch { batches: self.batches.clone(), start, outcome: Arc::downgrade(&outcome) };
        let demand = Demand { cost: usize::MAX, bytes: 0 };
        engine::push(Access::new([], [&self.turn, &done]), demand, task)?;
        self.queue.push_back((done, outcome));
        Ok(())
    }

    pub fn reset(&mut self) -> Result<()> {
        self.queue.clear();
        self.epoch += 1;
        let borrowed = std::mem::take(&mut self.borrowed);
        self.ask(Some((self.epoch, borrowed)))
    }

    /// Moves to the next batch, and says whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        while self.queue.len() <= self.ahead {
            self.ask(None)?;
        }
        let (done, outcome) = self.queue.pop_front().expect("the queue was just filled");
        let take = || outcome.lock().take().expect("its task has run");
        let Some(batch) = engine::run_here(Access::new([&done], []), take)? else {
            return Ok(false);
        };
        self.borrowed = batch.borrowed;
        self.current = Some(batch);
        Ok(true)
    }

    pub fn current(&self) -> Result<&Batch> {
        self.current.as_ref().ok_or_else(|| error!("the iterator has not given a batch yet"))
    }
}
