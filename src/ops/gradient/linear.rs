//! Linear maps that come with their transposes. Each of a pair is the gradient of the other, so
//! they can be differentiated to any order.

use super::{Kernel, Term};
use crate::base::{Layout, Result, Signature};
use crate::ops::OutputOrder;
use crate::tensor::Tensor;
use std::sync::Arc;

/// `apply(out, inputs)`, which is linear in the first input.
type Apply = Arc<dyn Fn(&Tensor, &[Tensor]) -> Result<()> + Send + Sync>;
type Part = Arc<dyn Fn(&Layout) -> Layout + Send + Sync>;

impl<'a> Term<'a> {
    /// `apply(out, inputs)` with this term as the first input, for a plain `out` of `shape`.
    /// Both functions are also given `indices`, which have no gradient. Neither is called to fill
    /// an empty array or to read one.
    pub fn linear(
        self,
        name: &'static str,
        indices: &[Self],
        shape: &[usize],
        apply: impl Fn(&Tensor, &[Tensor]) -> Result<()> + Send + Sync + 'static,
        transpose: impl Fn(&Tensor, &[Tensor]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.apply_first(
            (name, OutputOrder::Plain),
            indices,
            shape,
            [Arc::new(apply), Arc::new(transpose)],
        )
    }

    /// `linear` for functions that write an `out` of any strides, which then keeps this term's order.
    pub fn linear_in_any_order(
        self,
        name: &'static str,
        shape: &[usize],
        apply: impl Fn(&Tensor, &[Tensor]) -> Result<()> + Send + Sync + 'static,
        transpose: impl Fn(&Tensor, &[Tensor]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.apply_first(
            (name, OutputOrder::LikeInputs),
            &[],
            shape,
            [Arc::new(apply), Arc::new(transpose)],
        )
    }

    fn apply_first(
        self,
        (name, order): (&'static str, OutputOrder),
        indices: &[Self],
        shape: &[usize],
        [apply, transpose]: [Apply; 2],
    ) -> Self {
        let reversed = [transpose, apply.clone()];
        let kernel = Kernel::new(name, move |call| match call.inputs[0].len() {
            0 => call.outputs[0].fill(0.0),
            _ => apply(&call.outputs[0], call.inputs),
        });
        let kernel = kernel.output_order(order).gradient(move |b| {
            let indices: Vec<_> = (1..b.input_count()).map(|input| b.input(input)).collect();
            b.set(
                0,
                b.head(0).apply_first(
                    (name, order),
                    &indices,
                    &b.input(0).shape(),
                    reversed.clone(),
                ),
            );
            Ok(())
        });
        let inputs = [&[self], indices].concat();
        self.backward().run(kernel, &inputs, Signature::new(shape, self.dtype()))
    }

    /// A view that names no element twice, such as a region or a diagonal.
    pub fn part(self, part: impl Fn(&Layout) -> Layout + Send + Sync + 'static) -> Self {
        self.view_of(Arc::new(part))
    }

    /// The reverse of `part`: an array of `shape` with this term in that part, and zeros elsewhere.
    pub fn placed_in(
        self,
        shape: &[usize],
        part: impl Fn(&Layout) -> Layout + Send + Sync + 'static,
    ) -> Self {
        self.among_zeros(shape, Arc::new(part))
    }

    fn view_of(self, part: Part) -> Self {
        let (shape, view) = (part(&Layout::plain(&self.shape())).shape, part.clone());
        let kernel = Kernel::view("_backward_slice", move |layout| Some(view(layout)));
        let kernel = kernel.gradient(move |b| {
            b.set(0, b.head(0).among_zeros(&b.input(0).shape(), part.clone()));
            Ok(())
        });
        self.backward().run(kernel, &[self], Signature { shape, dtype: self.dtype() })
    }

    fn among_zeros(self, shape: &[usize], part: Part) -> Self {
        let view = part.clone();
        let kernel = Kernel::new("_backward_unslice", move |call| {
            let (values, out) = (&call.inputs[0], &call.outputs[0]);
            if values.len() < out.len() {
                out.fill(0.0)?;
            }
            out.with_layout(view(out.layout())).assign(values)
        });
        let kernel = kernel.output_order(OutputOrder::LikeInputs).gradient(move |b| {
            b.set(0, b.head(0).view_of(part.clone()));
            Ok(())
        });
        self.backward().run(kernel, &[self], Signature::new(shape, self.dtype()))
    }

    /// `count` positions of `axis`, from `start`, `step` apart.
    pub fn slice(self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        self.part(move |layout| layout.slice(axis, start, count, step))
    }

    /// The first so many elements in row-major order, as a vector.
    pub fn first_elements(self, count: usize) -> Self {
        let all = self.reshape(&[self.shape().iter().product()]);
        if all.shape()[0] == count { all } else { all.slice(0, 0, count, 1) }
    }

    /// An array of `shape` that starts with this term's elements, and goes on with zeros.
    pub fn among_first_elements_of(self, shape: &[usize]) -> Self {
        match [&self.shape(), shape].map(|shape| shape.iter().product()) {
            [own, all] if own == all => self.reshape(shape),
            [own, all] => self.reshape(&[own]).unslice(0, 0, all, 1).reshape(shape),
        }
    }

    /// The reverse of `slice`: spreads this term over an axis of `extent`, with zeros elsewhere.
    pub fn unslice(self, axis: usize, start: usize, extent: usize, step: isize) -> Self {
        let mut shape = self.shape();
        let count = std::mem::replace(&mut shape[axis], extent);
        self.placed_in(&shape, move |layout| layout.slice(axis, start, count, step))
    }
}
