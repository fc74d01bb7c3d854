//! Tasks give the results of running them in push order.

use crate::base::bail;
use crate::engine::{self, Access};
use crate::execution::spawn;
use crate::tasks::{INLINE, Number, QUEUED, push, push_sum};

pub fn readers_run_between_two_writers() {
    let [shared, first, second] = Number::several();
    push_sum(&shared, &shared, 1, QUEUED);
    push_sum(&first, &shared, 10, QUEUED);
    push_sum(&second, &shared, 20, QUEUED);
    push_sum(&shared, &shared, 1, QUEUED);
    engine::wait_all().unwrap();
    assert_eq!([shared.get(), first.get(), second.get()], [2, 11, 21]);
}

pub fn inline_tasks_do_not_overtake() {
    let [shared, early, late] = Number::several();
    push_sum(&early, &shared, 10, QUEUED);
    push_sum(&shared, &shared, 1, INLINE);
    push_sum(&late, &shared, 20, INLINE);
    assert_eq!([late, early].map(|number| number.wait_and_get().unwrap()), [21, 10]);
}

pub fn opposite_orders_do_not_deadlock() {
    let [left, right] = Number::several();
    let (other_left, other_right) = (left.clone(), right.clone());
    let other = spawn(move || push_sum(&other_left, &other_right, 1, INLINE));
    push_sum(&right, &left, 10, QUEUED);
    other.join().unwrap();
    engine::wait_all().unwrap();
    let found = [left.get(), right.get()];
    assert!(found == [1, 11] || found == [11, 10], "no order of the two tasks gives {found:?}");
}

pub fn an_error_is_reported_once() {
    let [failed, dependant] = Number::several();
    push(Access::new([], [&failed.var]), QUEUED, || bail!("on purpose"));
    push_sum(&dependant, &failed, 1, INLINE);
    assert_eq!(dependant.wait_and_get().unwrap_err().message(), "on purpose");
    assert_eq!(dependant.wait_and_get().unwrap(), 0);
    engine::wait_all().unwrap();
}

pub fn an_output_released_early_is_final() {
    let [early, late, sum] = Number::several();
    let outputs = [early.clone(), late.clone()];
    push(Access::new([], [&early.var, &late.var]), QUEUED, move || {
        outputs[0].set(1);
        engine::release_early(&outputs[0].var);
        outputs[1].set(2);
        Ok(())
    });
    push_sum(&sum, &early, 10, QUEUED);
    assert_eq!([sum, late].map(|number| number.wait_and_get().unwrap()), [11, 2]);
}
