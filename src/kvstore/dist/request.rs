//! One thing that a rank wants to do together with the others.

use super::patience::Patience;
use crate::base::shape::show;
use crate::base::{Error, Result, Storage};
use crate::engine::reservation::Reservation;
use crate::engine::{Access, Var};
use crate::kvstore::Key;
use crate::runtime::Array;
use crate::tensor::Stored;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The requests of one lane are matched between ranks in the order of their calls. Those of
/// different lanes may come in any order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    pub store: i64,
    pub key: i64,
}

impl Lane {
    pub fn of_key(store: i64, number: i32) -> Self {
        Self { store, key: number.into() }
    }

    /// Inits and barriers share a lane, so ranks that are at different ones find out.
    pub fn of_waits(store: i64) -> Self {
        Self { store, key: i64::MAX }
    }
}

pub enum Action {
    Barrier,
    Broadcast(Stored),
    Sum { own: Stored, total: Stored, threshold: Option<f32> },
}

pub struct Request {
    pub lane: Lane,
    pub action: Action,
    /// As in "the push of key 3".
    pub subject: String,
    /// What this rank brings to it, as in "a float32 array of shape (2, 3)".
    contribution: String,
    reservation: Reservation,
    /// Starts when the inputs are ready.
    pub wait: Option<Patience>,
    /// Why this rank's array cannot be sent.
    defect: Option<Error>,
}

fn describe(array: &Array) -> String {
    let (dtype, shape) = (array.dtype(), show(array.shape()));
    match array.storage() {
        Storage::Dense => format!(" with {dtype} of shape {shape}"),
        storage => format!(" with {storage} {dtype} of shape {shape}"),
    }
}

impl Request {
    fn new(lane: Lane, action: Action, words: (String, String), access: Access) -> Self {
        let ((subject, contribution), reservation) = (words, Reservation::new(access));
        Self { lane, action, subject, contribution, reservation, wait: None, defect: None }
    }

    pub fn barrier(lane: Lane, done: &Var) -> Self {
        let words = ("a barrier".into(), String::new());
        Self::new(lane, Action::Barrier, words, Access::new([], [done]))
    }

    pub fn broadcast(lane: Lane, key: &Key, value: &Array) -> Self {
        let words = (format!("the init of {key}"), describe(value));
        let action = Action::Broadcast(value.stored().clone());
        Self::new(lane, action, words, Access::new([], [value.var()]))
    }

    pub fn sum(lane: Lane, key: &Key, own: &Array, total: &Array, threshold: Option<f32>) -> Self {
        let compression = threshold.map(|threshold| format!(" compressed to {threshold}"));
        let words =
            (format!("the push of {key}"), describe(own) + &compression.unwrap_or_default());
        let access = Access::new([own.var()], [total.var()]);
        let (own, total) = (own.stored().clone(), total.stored().clone());
        Self::new(lane, Action::Sum { own, total, threshold }, words, access)
    }

    pub fn is_ready(&self) -> bool {
        self.wait.is_some()
    }

    /// Whether it has just become ready.
    pub fn poll(&mut self) -> bool {
        if self.is_ready() || !self.reservation.poll() {
            return false;
        }
        self.wait = Some(Patience::new(&self.subject));
        // Found during the exchange, a bad index would leave the other ranks in the middle of it.
        if let Action::Broadcast(sent) | Action::Sum { own: sent, .. } = &self.action {
            self.defect = sent.sparse().ok().and_then(|sparse| sparse.check_ranges().err());
        }
        true
    }

    pub fn has_failed(&self) -> bool {
        self.defect.is_some() || self.reservation.has_failed_input()
    }

    /// The request goes ahead only if this is the same on every rank.
    pub fn description(&self) -> String {
        let failed = self.has_failed().then_some(" with an array that carries an error");
        format!("{}{}", self.subject, failed.unwrap_or(&self.contribution))
    }

    pub fn fingerprint(&self) -> i64 {
        let mut hasher = DefaultHasher::new();
        (&self.subject, &self.contribution, self.has_failed()).hash(&mut hasher);
        hasher.finish() as i64
    }

    /// For a request that is ready.
    pub fn finish(self, outcome: Result<()>) {
        let outcome = self.defect.map_or(outcome, Err).map_err(|error| error.within(&self.subject));
        if let (Err(_), Action::Sum { total, .. }) = (&outcome, &self.action) {
            total.values().with_bytes_mut(|bytes| bytes.fill(0));
        }
        // Freeing memory takes a lock, and a fork may follow as soon as the reservation ends.
        drop(self.action);
        self.reservation.finish(outcome);
    }
}
