//! The gradients of reductions. Heads and results have the input's rank, with extent 1 on the axes
//! that are reduced.

use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

/// Of `y`, the `fold` of `x`. Each of several equal extremes gets the whole head.
pub fn of_fold<'a>(fold: Fold, head: Term<'a>, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let is_number = || x.zip(Binary::Equal, x);
    match fold {
        Fold::Sum => head.broadcast_to(&x.shape()),
        Fold::SumOfNumbers => head.where_positive(is_number()),
        Fold::SumOfMagnitudes => x.map(Unary::Sign) * head,
        Fold::SumOfSquares => x * (head * 2.0),
        Fold::Max | Fold::Min | Fold::MaxOfNumbers => head.where_positive(x.zip(Binary::Equal, y)),
        Fold::Product => product_of_others(x, &head.shape(), false) * head,
        Fold::ProductOfNumbers => {
            (product_of_others(x, &head.shape(), true) * head).where_positive(is_number())
        }
    }
}

/// The head divided by the number of elements of `x` behind each of its own.
fn share<'a>(head: Term<'a>, x: Term<'a>) -> Term<'a> {
    let [all, kept] = [x, head].map(|term| term.shape().iter().product::<usize>());
    // A count may be too large for the head's own dtype.
    head / head.backward().constant((all / kept.max(1)) as f64, head.dtype().compute_type())
}

pub fn of_mean<'a>(head: Term<'a>, x: Term<'a>) -> Term<'a> {
    share(head, x).broadcast_to(&x.shape())
}

/// Of the mean squared distance of `x` from its `mean`.
pub fn of_variance<'a>(head: Term<'a>, x: Term<'a>, mean: Term<'a>) -> Term<'a> {
    (x - mean) * (share(head, x) * 2.0)
}

/// It is zero where the norm `y` is.
pub fn of_euclidean_norm<'a>(head: Term<'a>, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    x / (y + y.map(Unary::LogicalNot)) * head
}

/// For each element, the product of the others that it is reduced with. No division is involved,
/// so it is right at zeros and infinities.
fn product_of_others<'a>(x: Term<'a>, kept: &[usize], skips_nan: bool) -> Term<'a> {
    let shape = x.shape();
    let (mut order, reduced): (Shape, Shape) =
        (0..shape.len()).partition(|&axis| kept[axis] == shape[axis]);
    let line_len: usize = reduced.iter().map(|&axis| shape[axis]).product();
    order.extend(reduced);
    let kernel = Kernel::new("_backward_prod", move |call| {
        let values = &*call.inputs[0].permute(&order).read::<f64>()?;
        let factor = |value: f64| if skips_nan && value.is_nan() { 1.0 } else { value };
        call.outputs[0].permute(&order).write::<f64>(|out| {
            parallel_chunks(out, line_len, 4 * line_len, |line, out| {
                let (values, mut before, mut after) = (&values[line * line_len..], 1.0, 1.0);
                for (out, &value) in out.iter_mut().zip(values) {
                    (*out, before) = (before, before * factor(value));
                }
                for (out, &value) in out.iter_mut().zip(values).rev() {
                    (*out, after) = (*out * after, after * factor(value));
                }
            });
            Ok(())
        })
    });
    x.backward().run(kernel, &[x], x.signature())
}
