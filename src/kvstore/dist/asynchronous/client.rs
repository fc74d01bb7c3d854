//! The side of a `dist_async` store on every rank but 0. Each call waits for its answer.

use super::message::{Kind, Message};
use crate::base::fork_gate::step_outside;
use crate::base::sync::Mutex;
use crate::base::{Result, bail, error};
use crate::kvstore::Key;
use crate::kvstore::dist::mpi::Link;
use crate::kvstore::dist::patience::Patience;
use crate::runtime::Array;

/// After a failure in the middle of a message, the link is of no more use.
pub struct Client(Mutex<Result<Link>>);

impl Client {
    pub(super) fn new(link: Link) -> Self {
        Self(Mutex::new(Ok(link)))
    }

    fn with_link<T>(&self, exchange: impl FnOnce(&Link) -> Result<T>) -> Result<T> {
        // The thread that holds the link may be waiting at the gate.
        let mut link = step_outside(|| self.0.lock());
        exchange(&link.clone()?).inspect_err(|error| *link = Err(error.clone()))
    }

    fn ask(
        &self,
        kind: Kind,
        (key, number): (&Key, i32),
        array: Option<Array>,
    ) -> Result<Option<Array>> {
        let subject = format!("the {} of {key}", if kind == Kind::Push { "push" } else { "pull" });
        let question = Message { kind, number: number.into(), array }.pack()?;
        let mut patience = Patience::new(&subject);
        let answer = self.with_link(|link| {
            question.send(link, &mut patience)?;
            Message::receive(link, Some(&mut patience))
        })?;
        match answer.array {
            Some(text) if answer.kind == Kind::Refusal => {
                bail!(
                    "{subject} failed on rank 0: {}",
                    String::from_utf8_lossy(&text.tensor().bytes())
                )
            }
            array => Ok(array),
        }
    }

    pub fn push(&self, key: (&Key, i32), gradient: Array) -> Result<()> {
        self.ask(Kind::Push, key, Some(gradient)).map(drop)
    }

    /// The present value, or some rows of it.
    pub fn pull(&self, key: (&Key, i32), rows: Option<Array>) -> Result<Array> {
        let kind = if rows.is_some() { Kind::PullRows } else { Kind::Pull };
        self.ask(kind, key, rows)?.ok_or_else(|| error!(Internal: "rank 0 sent no value"))
    }

    /// If this fails, the wait that follows fails too, or the store's next call.
    fn tell(&self, kind: Kind, number: i64) {
        let note = Message { kind, number, array: None };
        let _ = self.with_link(|link| {
            note.pack()?.send(link, &mut Patience::new("the end of an exchange"))
        });
    }

    pub(super) fn announce_wait(&self, count: i64) {
        self.tell(Kind::Waiting, count);
    }

    pub(super) fn close(&self) {
        self.tell(Kind::Leaving, 0);
        let _ =
            self.with_link(|_| Err::<(), _>(error!("the dist_async store was closed at shutdown")));
    }
}
