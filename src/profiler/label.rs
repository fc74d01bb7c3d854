//! The names under which operators appear. One that a Custom operator calls is listed under that.

use super::Span;
use super::event::Name;
use std::cell::RefCell;
use std::mem::ManuallyDrop;

thread_local! {
    // Empty between callbacks, so it can do without a destructor: see `cpu::per_thread`.
    static CUSTOM_OPERATOR: RefCell<ManuallyDrop<Option<String>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Made on the thread that calls an operator, and started on the one that runs it.
pub struct Label {
    name: Name,
    is_custom: bool,
}

impl Label {
    pub fn new(name: &'static str) -> Self {
        let within = CUSTOM_OPERATOR.with_borrow(|outer| Option::clone(outer));
        let is_custom = within.is_some();
        Self {
            name: within.map_or(name.into(), |outer| format!("{outer}::{name}").into()),
            is_custom,
        }
    }

    pub fn start(self) -> Span {
        let mut span = Span::operator(self.name);
        if self.is_custom {
            span.category = "Custom Operator";
        }
        span
    }
}

/// Runs a callback of the Custom operator `name`.
pub fn within_custom_operator<T>(name: String, profiled: bool, body: impl FnOnce() -> T) -> T {
    let outer = CUSTOM_OPERATOR.replace(ManuallyDrop::new(Some(name)));
    let _span = profiled.then(|| Label::new("pure_python").start());
    let result = body();
    ManuallyDrop::into_inner(CUSTOM_OPERATOR.replace(outer));
    result
}
