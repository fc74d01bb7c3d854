//! The gradients of selections. Gathering and adding up are each other's transpose.

use super::Selection;
use crate::ops::prelude::*;

impl Selection {
    /// The selected elements of `array`, as a term of `shape`.
    pub fn gathered<'a>(self, array: Term<'a>, indices: Term<'a>, shape: &[usize]) -> Term<'a> {
        array.linear(
            "_backward_scatter",
            &[indices],
            shape,
            move |out, inputs| self.gather(out, &inputs[0], &inputs[1]),
            move |out, inputs| self.add_up(out, &inputs[0], &inputs[1]),
        )
    }

    /// Zeros of `shape`, with each of `values` added where `gather` would read it.
    pub fn scattered<'a>(self, values: Term<'a>, indices: Term<'a>, shape: &[usize]) -> Term<'a> {
        values.linear(
            "_backward_gather",
            &[indices],
            shape,
            move |out, inputs| self.add_up(out, &inputs[0], &inputs[1]),
            move |out, inputs| self.gather(out, &inputs[0], &inputs[1]),
        )
    }

    /// The rule of an operator whose output is this selection from one input by another.
    pub fn gradient(self, b: &Backward, array: usize, indices: usize) -> Result<()> {
        b.set(array, self.scattered(b.head(0), b.input(indices), &b.input(array).shape()));
        Ok(())
    }
}
