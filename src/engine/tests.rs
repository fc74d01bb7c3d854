use super::loops::parallel_for;
use super::*;
use crate::base::sync::Mutex;
use crate::base::{ErrorKind, bail};
use proptest::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::time::Duration;

impl<F: FnMut() -> Result<()> + Send + 'static> Work for F {
    fn run(&mut self) -> Result<()> {
        self()
    }
}

const LARGE: Demand = Demand { cost: usize::MAX, bytes: 0 };
const SMALL: Demand = Demand { cost: 0, bytes: 0 };

fn wait(var: &Var) -> Result<()> {
    run_here(Access::new([var], []), || Ok(()))
}

proptest! {
    #[test]
    fn results_equal_those_of_push_order(
        program in prop::collection::vec((0..5usize, 0..5usize, 0..5usize, any::<bool>()), 1..200)
    ) {
        let mix = |a: u64, b: u64| a.wrapping_mul(31).wrapping_add(b) ^ 0x9e37;
        let vars: [Var; 5] = Default::default();
        let cells = Arc::new([1, 2, 3, 4, 5].map(AtomicU64::new));
        let mut serial = [1, 2, 3, 4, 5];
        for (a, b, out, large) in program {
            serial[out] = mix(serial[a], serial[b]);
            let cells = cells.clone();
            let access = Access::new([&vars[a], &vars[b]], [&vars[out]]);
            push(access, if large { LARGE } else { SMALL }, move || {
                let first = cells[a].load(SeqCst);
                std::thread::yield_now();
                cells[out].store(mix(first, cells[b].load(SeqCst)), SeqCst);
                Ok(())
            }).unwrap();
        }
        for i in 0..5 {
            wait(&vars[i]).unwrap();
            prop_assert_eq!(cells[i].load(SeqCst), serial[i]);
        }
    }
}

#[test]
fn threads_that_push_in_opposite_orders_lose_no_update() {
    let (a, b, total) = (Var::default(), Var::default(), Arc::new(AtomicU64::new(0)));
    std::thread::scope(|scope| {
        for (writes, demand) in [([&a, &b], LARGE), ([&b, &a], LARGE), ([&b, &a], SMALL)] {
            let total = &total;
            scope.spawn(move || {
                for _ in 0..5000 {
                    let total = total.clone();
                    let add_one = move || {
                        total.store(total.load(SeqCst) + 1, SeqCst);
                        Ok(())
                    };
                    push(Access::new([], writes), demand, add_one).unwrap();
                }
            });
        }
    });
    wait(&a).unwrap();
    assert_eq!(total.load(SeqCst), 15000);
}

#[test]
fn an_error_is_reported_once_by_each_dependant() {
    for demand in [SMALL, LARGE] {
        let [failed, dependant, bystander] = <[Var; 3]>::default();
        push(Access::new([&bystander], [&failed]), demand, || bail!("no good")).unwrap();
        push(Access::new([&failed], [&dependant]), demand, || panic!("must be skipped")).unwrap();
        wait(&bystander).unwrap();
        assert_eq!(wait(&dependant).unwrap_err().message(), "no good");
        wait(&dependant).unwrap();
        assert_eq!(wait(&failed).unwrap_err().message(), "no good");
        wait(&failed).unwrap();
    }
}

#[test]
fn a_task_that_was_pushed_before_the_report_is_skipped_however_late_it_runs() {
    let [failed, gate, dependant] = <[Var; 3]>::default();
    let mut holder = reservation::Reservation::new(Access::new([], [&gate]));
    push(Access::new([], [&failed]), SMALL, || bail!("no good")).unwrap();
    push(Access::new([&failed, &gate], [&dependant]), LARGE, || Ok(())).unwrap();
    wait(&failed).unwrap_err();
    assert!(holder.poll());
    holder.finish(Ok(()));
    assert_eq!(wait(&dependant).unwrap_err().message(), "no good");
}

#[test]
fn a_panic_in_a_loop_is_an_error_of_its_task() {
    let var = Var::default();
    let work = || {
        parallel_for(64, &|item| assert_ne!(item, 40));
        Ok(())
    };
    push(Access::new([], [&var]), LARGE, work).unwrap();
    assert_eq!(wait(&var).unwrap_err().kind(), ErrorKind::Internal);
}

#[test]
fn a_producer_cannot_run_far_ahead() {
    let (var, finished) = (Var::default(), Arc::new(AtomicUsize::new(0)));
    for pushed in 1..=30 {
        let counter = finished.clone();
        let work = move || {
            std::thread::sleep(std::time::Duration::from_millis(1));
            counter.fetch_add(1, SeqCst);
            Ok(())
        };
        push(Access::new([], [&var]), Demand { bytes: 30 << 20, ..LARGE }, work).unwrap();
        assert!(pushed - finished.load(SeqCst) <= 3);
    }
    wait(&var).unwrap();
}

#[test]
fn each_of_many_callers_gets_a_large_task_in() {
    let (gate, (has_pushed, pushes)) = (Var::default(), channel());
    let request = || {
        push(Access::new([&gate], []), Demand { bytes: 100 << 20, ..LARGE }, || Ok(())).unwrap();
        has_pushed.send(()).unwrap();
    };
    std::thread::scope(|scope| {
        let count_pushes = || {
            (0..8).for_each(|_| drop(scope.spawn(request)));
            Ok((0..8).map_while(|_| pushes.recv_timeout(Duration::from_secs(60)).ok()).count())
        };
        assert_eq!(run_here(Access::new([], [&gate]), count_pushes).unwrap(), 8);
    });
}

#[test]
fn nested_loops_visit_every_item_once() {
    let visits = Mutex::new(vec![0; 100 * 7]);
    parallel_for(100, &|i| parallel_for(7, &|j| visits.lock()[i * 7 + j] += 1));
    assert!(visits.lock().iter().all(|&count| count == 1));

    let mut data = vec![0; 100_003];
    parallel_chunks(&mut data, 10, 1000, |index, chunk| chunk.fill(index));
    assert!(data.iter().enumerate().all(|(i, &index)| index == i / 10));
}

#[test]
fn an_output_that_is_released_early_is_read_while_its_task_goes_on() {
    let (early, late) = (Var::default(), Var::default());
    let ((was_read, after_the_read), (has_started, started)) = (channel(), channel());
    let released = early.clone();
    let task = move || {
        has_started.send(()).unwrap();
        release_early(&released);
        after_the_read.recv_timeout(Duration::from_secs(60)).expect("the reader was held back");
        bail!("too late for the first output")
    };
    push(Access::new([], [&early, &late]), LARGE, task).unwrap();
    started.recv().unwrap();
    wait(&early).unwrap();
    was_read.send(()).unwrap();
    assert!(wait(&late).unwrap_err().message().contains("too late"));
}

#[test]
fn a_producer_passes_a_queue_that_only_a_reservation_can_empty() {
    let sum = Var::default();
    let mut exchange = reservation::Reservation::new(Access::new([], [&sum]));
    for _ in 0..4 {
        push(Access::new([], [&sum]), Demand { bytes: 1 << 40, ..LARGE }, || Ok(())).unwrap();
    }
    assert!(exchange.poll());
    exchange.finish(Ok(()));
    wait(&sum).unwrap();
}
