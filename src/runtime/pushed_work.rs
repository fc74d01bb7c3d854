//! Work of the program's own on the memory of arrays, in its place in the engine's order.

use super::Array;
use super::autograd::preserve_before_writing;
use crate::base::Result;
use crate::base::fork_gate::step_outside;
use crate::engine::reservation::Reservation;
use crate::engine::{self, Access, Var};
use std::sync::mpsc::{Receiver, Sender, channel};

#[derive(Default)]
pub struct Uses<'a> {
    pub reads: Vec<&'a Array>,
    pub writes: Vec<&'a Array>,
}

/// Holds the arrays until it is finished.
pub struct Started {
    reservation: Reservation,
    ended: Sender<()>,
}

pub struct End {
    ended: Receiver<()>,
    outcome: Var,
}

impl Uses<'_> {
    fn all(&self) -> impl Iterator<Item = &Array> {
        self.reads.iter().chain(&self.writes).copied()
    }

    /// The work may read what it writes, so an error of either kind of array stops it.
    fn access(&self, also_written: Option<&Var>) -> Access {
        Access::new(
            self.all().map(Array::var),
            self.writes.iter().map(|x| x.var()).chain(also_written),
        )
    }

    /// Waits for the earlier tasks that conflict, on GPUs too.
    pub fn wait(&self) -> Result<()> {
        self.writes.iter().try_for_each(|array| preserve_before_writing(array))?;
        engine::run_here(self.access(None), || {
            self.all().try_for_each(|x| x.stored().values().synchronize())
        })
    }

    pub fn start(&self) -> Result<(Started, End)> {
        self.wait()?;
        let (outcome, (ended, end)) = (Var::default(), channel());
        let mut reservation = Reservation::new(self.access(Some(&outcome)));
        reservation.wait();
        Ok((Started { reservation, ended }, End { ended: end, outcome }))
    }
}

impl Started {
    pub fn finish(self, outcome: Result<()>) {
        self.reservation.finish(outcome);
        let _ = self.ended.send(());
    }
}

impl End {
    pub fn wait(self) -> Result<()> {
        // The thread that is to finish may need to make calls first, which a fork would hold back.
        let _ = step_outside(|| self.ended.recv());
        engine::run_here(Access::new([&self.outcome], []), || Ok(()))
    }
}
