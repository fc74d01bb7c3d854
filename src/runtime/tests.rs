//! Requests run side by side. These tests count, and do not time.

use super::Array;
use super::autograd::Tracked;
use super::cached_op::CachedOp;
use crate::base::{Context, DType, ensure};
use crate::graph::{Entry, Node, Symbol};
use crate::ops::gradient::Kernel;
use crate::ops::registry;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

const REQUESTS: usize = 8;
/// A square of so many floats is 100 MiB.
const WIDTH: usize = 5120;

/// A dense layer, and then an operator that goes on only when it is in progress for every request.
fn model() -> CachedOp {
    let entry = |node| Entry { node: Arc::new(node), index: 0 };
    let variable = |name: &str| Node::variable(name.into(), Default::default());
    let attributes = [("num_hidden".into(), WIDTH.to_string()), ("no_bias".into(), "1".into())];
    let dense = Node::operator(
        registry::find("FullyConnected").unwrap(),
        "dense".into(),
        attributes.into(),
    );
    let (mut dense, mut meeting) = (dense.unwrap(), variable("meeting"));
    dense.inputs = ["data", "weight"].map(variable).map(entry).into();
    let (arrived, has_changed) = (Mutex::new(0), Condvar::new());
    let meet = Kernel::new("meet", move |call| {
        *arrived.lock().unwrap() += 1;
        has_changed.notify_all();
        let patience = Duration::from_secs(60);
        let waited = has_changed
            .wait_timeout_while(arrived.lock().unwrap(), patience, |count| *count < REQUESTS);
        let (count, outcome) = waited.unwrap();
        ensure!(!outcome.timed_out(), "only {count} requests were in progress at once");
        call.outputs[0].assign(&call.inputs[0])
    });
    (meeting.op, meeting.inputs) = (Some(meet.instance(1, 1)), vec![entry(dense)]);
    CachedOp::new(&Symbol::from(meeting), &[]).unwrap()
}

#[test]
fn eight_requests_to_a_large_model_are_in_progress_at_once() {
    // The thread count is read once, so the test runs itself in a process of its own.
    if std::env::var("REMX_NUM_THREADS").as_deref() != Ok("8") {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let child = command.arg("eight_requests_to_a_large_model").env("REMX_NUM_THREADS", "8");
        let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let filled = |shape: &[usize], value: f64| {
        let array = Array::empty(shape, DType::F32, Context::CPU).unwrap();
        array.tensor().fill(value).map(|()| Tracked::from(array)).unwrap()
    };
    let (model, weight) = (&model(), &filled(&[WIDTH, WIDTH], 1.0));
    std::thread::scope(|scope| {
        for request in 0..REQUESTS {
            scope.spawn(move || {
                let outputs = model
                    .call(&[filled(&[1, WIDTH], request as f64), weight.clone()], &[])
                    .unwrap();
                let first = outputs[0].array.read(|output| Ok(output.read::<f32>()?[0])).unwrap();
                assert_eq!(first, (request * WIDTH) as f32);
            });
        }
    });
}
