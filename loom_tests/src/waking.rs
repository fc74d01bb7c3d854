//! No thread sleeps through what it waits for.

use crate::engine::reservation::Reservation;
use crate::engine::{self, Access, Demand};
use crate::execution::spawn;
use crate::tasks::{Number, QUEUED, push, push_sum};
use loom::sync::mpsc::{Receiver, channel};

/// The caller then waits outside the engine, so only a worker can run the task.
fn push_read_of(number: &Number) -> Receiver<usize> {
    let (number, (sender, receiver)) = (number.clone(), channel());
    push(Access::new([&number.var], []), QUEUED, move || {
        sender.send(number.get()).unwrap();
        Ok(())
    });
    receiver
}

pub fn a_sleeping_worker_gets_the_job() {
    let [number] = Number::several();
    for value in [1, 2] {
        push_sum(&number, &number, 1, QUEUED);
        assert_eq!(push_read_of(&number).recv().unwrap(), value);
    }
}

pub fn a_finished_reservation_wakes_the_worker() {
    let [number] = Number::several();
    let mut reservation = Reservation::new(Access::new([], [&number.var]));
    let read = push_read_of(&number);
    assert!(reservation.poll());
    number.set(7);
    reservation.finish(Ok(()));
    assert_eq!(read.recv().unwrap(), 7);
}

pub fn waiters_wake_with_or_without_a_spare_core() {
    let [number] = Number::several();
    push_sum(&number, &number, 1, QUEUED);
    let same = number.clone();
    let other = spawn(move || assert_eq!(same.wait_and_get().unwrap(), 1));
    engine::wait_all().unwrap();
    assert_eq!(number.get(), 1);
    other.join().unwrap();
}

pub fn a_full_queue_lets_the_producer_go_on() {
    let [number] = Number::several();
    (0..3).for_each(|_| push_sum(&number, &number, 1, Demand { bytes: 1 << 40, ..QUEUED }));
    assert_eq!(number.wait_and_get().unwrap(), 3);
}

pub fn a_loop_runs_each_item_once() {
    let items = Number::several::<3>();
    for round in [1, 2] {
        let count = |item: usize| {
            items[item].set(items[item].get() + 1);
            Ok(())
        };
        engine::try_parallel_for(items.len(), &count).unwrap();
        assert_eq!(items.each_ref().map(Number::get), [round; 3]);
    }
}
