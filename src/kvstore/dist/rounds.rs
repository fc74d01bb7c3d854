//! The communication thread, which makes every rank issue the same collectives in the same order.
//!
//! A rank that has a ready request starts a round, in which all ranks tell each other what they
//! have. What is ready on every rank is then carried out, in rank 0's order. Each decision follows
//! from what was told in the round alone, so all ranks come to the same one. An idle rank sends nothing.

use super::collectives::{Collectives, Piece};
use super::patience::{Patience, pause_after};
use super::request::{Action, Lane, Request};
use crate::base::error::catch_panic;
use crate::base::{DType, Error, Result, error};
use crate::tensor::{Stored, Tensor};
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// A round is put off while requests follow each other this closely, so that they share a bucket.
const LINGER: Duration = Duration::from_micros(300);
/// But it is put off no longer than this.
const MAX_LINGER: Duration = Duration::from_millis(5);

#[allow(clippy::large_enum_variant, reason = "nearly every message is a request")]
pub enum Message {
    Request(Request),
    Become(Stage),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Running,
    /// It will make no more requests, so those that it has not made cannot be met.
    Leaving,
    /// Leaving, and it waits for the others to do the same.
    Exiting,
}

/// What one rank tells in a round.
struct Report {
    stage: i64,
    /// The first request of each lane, with its fingerprint if it is ready.
    heads: Vec<(Lane, Option<i64>)>,
}

impl Report {
    fn to_words(&self) -> Vec<i64> {
        let words = |&(lane, print): &(Lane, Option<i64>)| {
            [lane.store, lane.key, print.is_some().into(), print.unwrap_or(0)]
        };
        [self.stage].into_iter().chain(self.heads.iter().flat_map(words)).collect()
    }

    fn from_words(words: &[i64]) -> Self {
        let head = |w: &[i64]| (Lane { store: w[0], key: w[1] }, (w[2] != 0).then_some(w[3]));
        Self { stage: words[0], heads: words[1..].chunks_exact(4).map(head).collect() }
    }
}

pub struct Rounds {
    collectives: Collectives,
    inbox: Receiver<Message>,
    stage: Stage,
    /// In the order of their calls.
    pending: Vec<Request>,
    /// Those that every rank is about to carry out, in that order.
    agreed: VecDeque<Request>,
    last_news: Instant,
}

/// The dtype and compression of a dense sum. Sums that are alike in these can share a bucket.
fn bucket_kind(request: &Request) -> Option<(DType, Option<f32>)> {
    match &request.action {
        Action::Sum { own: Stored::Dense(own), threshold, .. } => Some((own.dtype(), *threshold)),
        _ => None,
    }
}

impl Rounds {
    pub fn new(collectives: Collectives, inbox: Receiver<Message>) -> Self {
        let (pending, agreed) = Default::default();
        let (stage, last_news) = (Stage::Running, Instant::now());
        Self { collectives, inbox, stage, pending, agreed, last_news }
    }

    /// Returns when every rank is exiting, or when the ranks can no longer keep in step.
    pub fn run(&mut self) -> Result<()> {
        catch_panic(|| {
            loop {
                self.wait_for_a_reason_to_talk()?;
                if self.round()? {
                    return Ok(());
                }
            }
        })
    }

    /// After `run`, fails each request, present or future, with `error`.
    pub fn refuse_for_ever(mut self, error: Error) {
        self.pending.extend(self.agreed.drain(..));
        loop {
            self.fail_ready(|_| Some(error.clone()));
            self.listen();
        }
    }

    /// Takes in what has been asked and what has become ready, after a pause if nothing is asked.
    fn listen(&mut self) {
        let first = match self.pending.is_empty() {
            true => self.inbox.recv().ok(),
            false => self.inbox.recv_timeout(pause_after(self.last_news.elapsed())).ok(),
        };
        for message in first.into_iter().chain(self.inbox.try_iter()) {
            match message {
                Message::Request(request) => self.pending.push(request),
                Message::Become(_) if self.stage == Stage::Exiting => {}
                Message::Become(stage) => self.stage = stage,
            }
        }
        for request in &mut self.pending {
            if request.poll() {
                self.last_news = Instant::now();
            }
        }
    }

    fn heads(&self) -> impl Iterator<Item = &Request> {
        let mut seen = HashSet::new();
        self.pending.iter().filter(move |request| seen.insert(request.lane))
    }

    fn wait_for_a_reason_to_talk(&mut self) -> Result<()> {
        while !(self.stage == Stage::Exiting && self.pending.is_empty()) {
            self.listen();
            let is_due = |request: &Request| {
                request.wait.as_ref().is_some_and(|wait| {
                    bucket_kind(request).is_none()
                        || self.last_news.elapsed() > LINGER
                        || wait.since().elapsed() > MAX_LINGER
                })
            };
            if self.heads().any(is_due) {
                break;
            }
        }
        self.longest_wait().map_or(Ok(()), Patience::check)
    }

    fn longest_wait(&mut self) -> Option<&mut Patience> {
        let waits = self.pending.iter_mut().filter_map(|request| request.wait.as_mut());
        waits.min_by_key(|wait| wait.since())
    }

    /// Returns whether it was the last.
    fn round(&mut self) -> Result<bool> {
        let heads = self.heads().filter(|head| head.is_ready() || self.stage != Stage::Running);
        let heads = heads.map(|head| (head.lane, head.is_ready().then(|| head.fingerprint())));
        let own = Report { stage: self.stage as i64, heads: heads.collect() };
        // With nothing but its exit to wait for, a rank waits as long as the others work.
        let patience = self.longest_wait().cloned();
        self.collectives.wait_with(patience);
        let reports = self.collectives.gather_values(&own.to_words())?;
        let reports: Vec<_> = reports.iter().map(|words| Report::from_words(words)).collect();
        self.collectives.wait_with(Some(Patience::new("the end of an exchange")));

        let by_lane = |report: &Report| report.heads.iter().copied().collect::<HashMap<_, _>>();
        let tables: Vec<_> = reports.iter().map(by_lane).collect();
        let mut refused = Vec::new();
        for (lane, _) in &reports[0].heads {
            let prints: Option<Vec<_>> = tables.iter().map(|table| *table.get(lane)?).collect();
            let Some(prints) = prints else { continue };
            let at = self.pending.iter().position(|request| request.lane == *lane);
            let at = at.expect("this rank reported it");
            match self.objection(at, &prints)? {
                Some(error) => refused.push((*lane, error)),
                None => self.agreed.push_back(self.pending.remove(at)),
            }
        }
        for (lane, error) in refused {
            let at = self.pending.iter().position(|request| request.lane == lane);
            self.pending.remove(at.expect("this rank reported it")).finish(Err(error));
        }
        self.carry_out_agreed()?;

        let has_left = |rank: &usize| reports[*rank].stage != Stage::Running as i64;
        let leavers: Vec<_> = (0..reports.len()).filter(has_left).collect();
        self.fail_ready(|lane| {
            let rank = leavers.iter().find(|&&rank| !tables[rank].contains_key(&lane))?;
            Some(error!("rank {rank} is exiting, and has not taken part"))
        });
        let is_done =
            |report: &Report| report.stage == Stage::Exiting as i64 && report.heads.is_empty();
        Ok(reports.iter().all(is_done))
    }

    /// Why a request that is ready on every rank cannot go ahead.
    fn objection(&mut self, at: usize, fingerprints: &[i64]) -> Result<Option<Error>> {
        let request = &self.pending[at];
        if fingerprints.iter().any(|print| *print != fingerprints[0]) {
            // The words decide, since ranks that run different builds may hash them differently.
            let texts = self.collectives.gather_values(request.description().as_bytes())?;
            if let Some(rank) = texts.iter().position(|text| *text != texts[0]) {
                let [first, other] = [0, rank].map(|rank| String::from_utf8_lossy(&texts[rank]));
                return Ok(Some(error!(
                    "the ranks disagree: rank 0 is at {first}, but rank {rank} is at {other}"
                )));
            }
        }
        Ok(request.has_failed().then(|| error!("the array carries an error on every rank")))
    }

    fn fail_ready(&mut self, reason: impl Fn(Lane) -> Option<Error>) {
        for request in std::mem::take(&mut self.pending) {
            match reason(request.lane).filter(|_| request.is_ready()) {
                Some(error) => request.finish(Err(error)),
                None => self.pending.push(request),
            }
        }
    }

    fn carry_out_agreed(&mut self) -> Result<()> {
        self.agreed.make_contiguous().sort_by_key(|request| {
            bucket_kind(request)
                .map(|(dtype, threshold)| (dtype.code(), threshold.map(f32::to_bits)))
        });
        // How many elements of the first request have been summed.
        let mut progress = 0;
        while let Some(first) = self.agreed.front() {
            let finished = match (&first.action, bucket_kind(first)) {
                (_, Some(kind)) => self.sum_one_bucket(kind, &mut progress)?,
                (Action::Barrier, _) => 1,
                (Action::Broadcast(value), _) => self.collectives.broadcast(value).map(|()| 1)?,
                (Action::Sum { own, total, .. }, _) => {
                    self.collectives.sum_sparse(own, total).map(|()| 1)?
                }
            };
            self.agreed.drain(..finished).for_each(|request| request.finish(Ok(())));
            self.collectives.wait_with(Some(Patience::new("the end of an exchange")));
            self.last_news = Instant::now();
        }
        Ok(())
    }

    /// Fills a bucket from the first requests, cutting the last of them if it must. Returns how many
    /// are complete.
    fn sum_one_bucket(
        &mut self,
        kind: (DType, Option<f32>),
        progress: &mut usize,
    ) -> Result<usize> {
        let mut room = self.collectives.bucket_bytes() / kind.0.size();
        let (mut pieces, mut complete) = (Vec::new(), 0);
        for request in self.agreed.iter().take_while(|request| bucket_kind(request) == Some(kind)) {
            let Action::Sum { own, total, .. } = &request.action else { break };
            let (own, total) = (own.values(), total.values());
            let len = (own.len() - *progress).min(room);
            let cut = |whole: &Tensor| -> Result<Tensor> {
                Ok(whole.reshape(&[whole.len()])?.narrow(0, *progress, len))
            };
            pieces.push(Piece { own: cut(&own)?, total: cut(&total)? });
            room -= len;
            *progress += len;
            if *progress < own.len() {
                break;
            }
            (*progress, complete) = (0, complete + 1);
        }
        self.collectives.sum_dense(&pieces, kind.1)?;
        Ok(complete)
    }
}
