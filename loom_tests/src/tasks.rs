//! Numbers that the engine guards, and tasks on them.

use crate::base::Result;
use crate::engine::{self, Access, Demand, Var, Work};
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;

pub const QUEUED: Demand = Demand { cost: usize::MAX, bytes: 0 };
pub const INLINE: Demand = Demand { cost: 0, bytes: 0 };

/// Relaxed, so that a read which the engine does not order after a write may miss it.
#[derive(Clone)]
pub struct Number {
    pub var: Var,
    value: Arc<AtomicUsize>,
}

impl Number {
    /// All zero. The engine goes by their addresses, whose order must be the same in every run.
    pub fn several<const N: usize>() -> [Self; N] {
        let mut vars: [Var; N] = std::array::from_fn(|_| Var::default());
        vars.sort_by_key(Var::identity);
        vars.map(|var| Self { var, value: Arc::default() })
    }

    pub fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: usize) {
        self.value.store(value, Relaxed);
    }

    pub fn wait_and_get(&self) -> Result<usize> {
        engine::run_here(Access::new([&self.var], []), || Ok(self.get()))
    }
}

struct Task<F>(F);

impl<F: FnMut() -> Result<()> + Send + 'static> Work for Task<F> {
    fn run(&mut self) -> Result<()> {
        self.0()
    }
}

pub fn push(access: Access, demand: Demand, body: impl FnMut() -> Result<()> + Send + 'static) {
    engine::push(access, demand, Task(body)).unwrap();
}

/// Pushes `output = input + step`.
pub fn push_sum(output: &Number, input: &Number, step: usize, demand: Demand) {
    let (output, input) = (output.clone(), input.clone());
    push(Access::new([&input.var], [&output.var]), demand, move || {
        output.set(input.get() + step);
        Ok(())
    });
}
