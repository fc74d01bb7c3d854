//! The gradients of reductions. Heads and results have the input's rank, with extent 1 on the axes
//! that are reduced.

use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::tensor::backend::loop_or_compose;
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
        let [out, x] = [&call.outputs[0], &call.inputs[0]].map(|array| array.permute(&order));
        let composed = || others_by_doubling(&out, &x, line_len, skips_nan);
        loop_or_compose(&out, || others_by_lines(&out, &x, line_len, skips_nan), composed)
    });
    x.backward().run(kernel, &[x], x.signature())
}

fn others_by_lines(out: &Tensor, x: &Tensor, line_len: usize, skips_nan: bool) -> Result<()> {
    let values = &*x.read::<f64>()?;
    let factor = |value: f64| if skips_nan && value.is_nan() { 1.0 } else { value };
    out.write::<f64>(|out| {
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
}

/// Each round doubles how many of the elements before, or after, each one are in its product.
fn others_by_doubling(out: &Tensor, x: &Tensor, line_len: usize, skips_nan: bool) -> Result<()> {
    let shape = [x.len() / line_len, line_len];
    let factors = x.copy_as(DType::F64)?.to_plain(DType::F64)?.reshape(&shape)?;
    if skips_nan {
        Tensor::compose([&factors], [&factors], DType::F64, |[x]| {
            [x.zip(Binary::Equal, x).choose(x, 1.0)]
        })?;
    }
    let [before, after] = [true, false].map(|looks_back| -> Result<Tensor> {
        // The elements that have one at this distance, and those.
        let ends = |distance: usize| if looks_back { [distance, 0] } else { [0, distance] };
        let part = |all: &Tensor, distance, end: usize| {
            all.narrow(1, ends(distance)[end], line_len - distance)
        };
        let products = factors.scratch(&shape, DType::F64)?;
        products.fill(1.0)?;
        part(&products, 1, 0).assign(&part(&factors, 1, 1))?;
        for distance in (0..).map(|round| 1 << round).take_while(|distance| distance + 1 < line_len)
        {
            let (own, others) = (part(&products, distance, 0), part(&products, distance, 1));
            own.zip(Binary::Mul, &own, &others.copy_as(DType::F64)?)?;
        }
        Ok(products)
    });
    factors.zip(Binary::Mul, &before?, &after?)?;
    out.assign(&factors.reshape(out.shape())?)
}
