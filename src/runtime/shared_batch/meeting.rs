//! Adds up arrays that several calls give, though the first call uses the total before the last is
//! made. The first reserves the total in the engine's order, and the last task to run fills it.

use crate::base::sync::Mutex;
use crate::base::{Context, Result, ensure, error, settings};
use crate::engine::reservation::Reservation;
use crate::engine::{self, Access, Demand, Work};
use crate::runtime::Array;
use crate::tensor::{Binary, Tensor};
use once_cell::sync::Lazy;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

/// How long a meeting waits for a call while no task runs.
static LIMIT: Lazy<Duration> = Lazy::new(|| match settings::get("REMX_DIST_TIMEOUT") {
    Some(0) => Duration::MAX,
    seconds => Duration::from_secs(seconds.unwrap_or(60)),
});

/// Who takes part. Nobody does so twice in one meeting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seat(Context, ThreadId);

impl Seat {
    pub fn of_caller(context: Context) -> Self {
        Self(context, thread::current().id())
    }
}

pub struct Meeting {
    pub number: u64,
    pub totals: Array,
    /// The layer's key, and for a backward pass the number of the forward pass's meeting.
    subject: (String, Option<u64>),
    size: usize,
    progress: Mutex<Progress>,
}

struct Progress {
    /// In the order of the calls, each with its array once that is computed.
    parts: Vec<(Seat, Option<Tensor>)>,
    /// `None` once the meeting has ended.
    reservation: Option<Reservation>,
}

struct Agenda {
    /// Those that calls may still join, oldest first.
    open: Vec<Arc<Meeting>>,
    next_number: u64,
    /// Leads to the watching thread of the process with this number.
    watch: Option<(u32, Sender<Arc<Meeting>>)>,
}

static AGENDA: Mutex<Agenda> = Mutex::new(Agenda { open: Vec::new(), next_number: 0, watch: None });

impl Agenda {
    fn open(
        &mut self,
        subject: (String, Option<u64>),
        size: usize,
        like: &Array,
    ) -> Result<Arc<Meeting>> {
        let totals = Array::zeros(like.shape(), like.dtype(), Context::CPU)?;
        let watch = match self.watch.take().filter(|(process, _)| *process == std::process::id()) {
            Some((_, watch)) => watch,
            None => {
                let (watch, meetings) = channel::<Arc<Meeting>>();
                let watch_all = move || meetings.iter().for_each(|meeting| meeting.watch());
                thread::Builder::new().name("remx-meetings".into()).spawn(watch_all)?;
                watch
            }
        };
        let mut reservation = Reservation::new(Access::new([], [totals.var()]));
        reservation.wait();
        let progress = Mutex::new(Progress { parts: Vec::new(), reservation: Some(reservation) });
        let meeting =
            Arc::new(Meeting { number: self.next_number, totals, subject, size, progress });
        let _ = watch.send(meeting.clone());
        (self.next_number, self.watch) = (self.next_number + 1, Some((std::process::id(), watch)));
        self.open.push(meeting.clone());
        Ok(meeting)
    }
}

impl Meeting {
    /// Gives `own` to the oldest meeting on that subject which lacks this seat.
    pub fn join(
        (key, forward): (&str, Option<u64>),
        size: usize,
        seat: Seat,
        own: &Array,
    ) -> Result<Arc<Self>> {
        let (subject, mut agenda) = ((key.to_string(), forward), AGENDA.lock());
        agenda.open.retain(|meeting| meeting.awaits_a_call());
        let lacks_seat =
            |meeting: &Self| meeting.progress.lock().parts.iter().all(|(taken, _)| *taken != seat);
        let found =
            agenda.open.iter().find(|meeting| meeting.subject == subject && lacks_seat(meeting));
        let meeting = found.cloned().map_or_else(|| agenda.open(subject, size, own), Ok)?;
        let mut progress = meeting.progress.lock();
        progress.parts.push((seat, None));
        let place = progress.parts.len() - 1;
        drop((progress, agenda));
        let task = Contribution { meeting: meeting.clone(), place, own: own.tensor().clone() };
        let pushed = engine::push(Access::new([own.var()], []), Demand::default(), task);
        pushed.inspect_err(|error| meeting.end(Err(error.clone()))).map(|()| meeting)
    }

    fn awaits_a_call(&self) -> bool {
        let progress = self.progress.lock();
        progress.reservation.is_some() && progress.parts.len() < self.size
    }

    fn end(&self, outcome: Result<()>) {
        let reservation = self.progress.lock().reservation.take();
        if let Some(reservation) = reservation {
            reservation.finish(outcome);
        }
    }

    /// Returns when every call has come, or has the meeting fail.
    fn watch(&self) {
        let mut last_activity = Instant::now();
        while self.awaits_a_call() {
            thread::sleep(Duration::from_millis(20));
            if !engine::is_idle() {
                last_activity = Instant::now();
            } else if last_activity.elapsed() > *LIMIT {
                self.give_up();
            }
        }
    }

    /// The layers after this one wait for the same device, and so fail with it.
    fn give_up(&self) {
        let (key, count, size) = (&self.subject.0, self.progress.lock().parts.len(), self.size);
        let error = error!(
            "the SyncBatchNorm '{key}' has ndev={size}, but only {count} of the devices have run it. \
             Start the pass on each before reading a result. REMX_DIST_TIMEOUT sets how long it waits"
        );
        let open = AGENDA.lock().open.clone();
        open.iter()
            .filter(|other| other.awaits_a_call())
            .for_each(|other| other.end(Err(error.clone())));
    }
}

struct Contribution {
    meeting: Arc<Meeting>,
    place: usize,
    own: Tensor,
}

impl Contribution {
    /// Returns whether it was the last. The sum goes by device, so that timing never changes it.
    fn add(&self) -> Result<bool> {
        let (own, totals) = (self.own.to_host()?, self.meeting.totals.tensor());
        let (key, fits) = (&self.meeting.subject.0, own.shape() == totals.shape());
        ensure!(
            fits,
            "SyncBatchNorm layers with the key '{key}' have different numbers of channels"
        );
        let mut progress = self.meeting.progress.lock();
        progress.parts[self.place].1 = Some(own);
        let ready = progress
            .parts
            .iter()
            .filter_map(|(Seat(device, _), part)| Some((device.id, part.as_ref()?)));
        let mut ready: Vec<_> = ready.collect();
        if ready.len() < self.meeting.size || progress.reservation.is_none() {
            return Ok(false);
        }
        ready.sort_by_key(|(device, _)| *device);
        ready.iter().try_for_each(|(_, part)| totals.zip(Binary::Add, totals, part)).map(|()| true)
    }
}

impl Work for Contribution {
    fn run(&mut self) -> Result<()> {
        match self.add() {
            Ok(false) => {}
            outcome => self.meeting.end(outcome.map(drop)),
        }
        Ok(())
    }

    fn abandon(&mut self) {
        self.meeting.end(Err(error!("one device's data for a SyncBatchNorm carries an error")));
    }
}
