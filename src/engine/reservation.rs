//! Tasks that a thread outside the pool carries out, such as an exchange with other machines.
//!
//! A reservation takes its place in the order like any task, and waits and forks wait for it. It
//! needs no worker, so it can go ahead while every worker is busy.

use super::failure::{self, Asker, Failure};
use super::scheduler::{Access, SCHEDULER, TaskId};
use super::{Work, pool};
use crate::base::Result;
use std::cell::Cell;

/// Its owner must finish it, or its variables stay claimed for ever.
#[must_use]
pub struct Reservation {
    ticket: TaskId,
    access: Access,
    inherited: Option<Failure>,
}

impl Reservation {
    /// Never waits: the owner bounds how many there are.
    pub fn new(access: Access) -> Self {
        let mut scheduler = SCHEDULER.lock();
        scheduler.reservations += 1;
        Self { ticket: scheduler.add_ticket(&access), access, inherited: None }
    }

    /// Whether every earlier task that conflicts with it is done. Ask until it is true, and no more.
    pub fn poll(&mut self) -> bool {
        let mut scheduler = SCHEDULER.lock();
        let is_granted = scheduler.is_granted(self.ticket);
        if is_granted {
            self.inherited = scheduler.failure_for(self.ticket, &self.access, Asker::Task);
        }
        is_granted
    }

    /// In place of `poll`.
    pub fn wait(&mut self) {
        self.inherited =
            pool::wait_for_ticket(self.ticket).failure_for(self.ticket, &self.access, Asker::Task);
    }

    pub fn has_failed_input(&self) -> bool {
        self.inherited.is_some()
    }

    /// After `poll` was true. The outputs get the error of an input, or else that of `outcome`.
    pub fn finish(self, outcome: Result<()>) {
        struct Done(Result<()>);
        impl Work for Done {
            fn run(&mut self) -> Result<()> {
                self.0.clone()
            }
        }
        let failure = failure::attempt(&mut Done(outcome), self.inherited);
        SCHEDULER.lock().reservations -= 1;
        pool::finish(Some(self.ticket), self.access, failure);
    }
}

/// Waits for the tasks that conflict with `access`, and leaves their errors for a later wait.
pub fn wait_quietly(access: Access) {
    let (ticket, inherited) = pool::claim(&access);
    pool::finish(ticket, &access, inherited);
}

thread_local!(static EXEMPT: Cell<bool> = const { Cell::new(false) });

/// While this lives, the thread's pushes do not wait for room in the queue. It is for a producer
/// that has a bound of its own, and whose later pushes the queued tasks may be waiting for.
pub struct Exemption {
    was_exempt: bool,
}

impl Exemption {
    pub fn begin() -> Self {
        Self { was_exempt: EXEMPT.replace(true) }
    }

    pub(super) fn applies() -> bool {
        EXEMPT.get()
    }
}

impl Drop for Exemption {
    fn drop(&mut self) {
        EXEMPT.set(self.was_exempt);
    }
}
