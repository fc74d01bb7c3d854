//! Reductions.

pub mod gradient;
mod histogram;

use super::prelude::*;
use crate::base::param_types::dtype_set;
use crate::tensor::reduce::Fold;

params! {
    pub struct ReduceParams {
        /// The axes to reduce. None or an empty list means all of them.
        axis: Option<Tuple> = "None",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
        /// Reduce the axes that are not listed.
        exclude: bool = "0",
    }
}

const NORM_DTYPES: u16 = FLOAT_DTYPES | dtype_set(&[DType::I8, DType::I32, DType::I64]);

params! {
    pub struct NormParams {
        /// 1 for the sum of magnitudes, or 2 for the Euclidean norm.
        ord: i32 = "2",
        /// The axes to reduce. None or an empty list means all of them.
        axis: Option<Tuple> = "None",
        /// The dtype of the result. It is that of the input if left out.
        out_dtype: Option<DTypeIn<NORM_DTYPES>> = "None",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
    }
}

params! {
    struct SearchParams {
        /// The axis to search. With None, positions count through the flattened array.
        axis: Option<i32> = "None",
        /// Keep the searched axes, with extent 1.
        keepdims: bool = "0",
    }
}

params! {
    struct MomentsParams {
        /// The axes to reduce. None or an empty list means all of them.
        axes: Option<Tuple> = "None",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
    }
}

/// The axes that an operator's parameters choose.
#[derive(Clone, Copy)]
struct Axes<'a> {
    listed: &'a [i64],
    exclude: bool,
    keepdims: bool,
}

impl<'a> Axes<'a> {
    fn new(listed: &'a Option<Tuple>, keepdims: bool) -> Self {
        Self { listed: listed.as_deref().unwrap_or_default(), exclude: false, keepdims }
    }

    /// Whether each axis is reduced.
    fn mask(self, rank: usize) -> Result<Vec<bool>> {
        let mut mask = vec![self.exclude || self.listed.is_empty(); rank];
        for &axis in self.listed {
            let is_reduced = &mut mask[resolve_axis(axis, rank)?];
            ensure!(*is_reduced == self.exclude, "the axes {} have duplicates", show(self.listed));
            *is_reduced = !self.exclude;
        }
        Ok(mask)
    }

    fn infer(self, input: &PartialShape, outputs: &mut [PartialShape]) -> Result<()> {
        let Some(dims) = input.dims() else { return Ok(()) };
        let remaining = |(&extent, is_reduced): (&i64, bool)| match is_reduced {
            true => self.keepdims.then_some(1),
            false => Some(extent),
        };
        let mut result: Dims =
            dims.iter().zip(self.mask(dims.len())?).filter_map(remaining).collect();
        // These operators give one number the shape (1,), in NumPy-shape mode too.
        if result.is_empty() && !self.keepdims {
            result.push(1);
        }
        outputs.iter_mut().try_for_each(|output| output.merge(&result))
    }

    /// `shape` with extent 1 on the axes that are reduced.
    fn kept(self, shape: &[usize]) -> Result<Shape> {
        let extents = shape.iter().zip(self.mask(shape.len())?);
        Ok(extents.map(|(&extent, reduced)| if reduced { 1 } else { extent }).collect())
    }

    /// A view of the plain tensor `out` that has the rank of `x`.
    fn with_all_axes(self, out: &Tensor, x: &Tensor) -> Result<Tensor> {
        out.reshape(&self.kept(x.shape())?)
    }

    /// Both with the rank of the input.
    fn head_and_output<'b>(self, b: &'b Backward, index: usize) -> Result<[Term<'b>; 2]> {
        let kept = self.kept(&b.input(0).shape())?;
        Ok([b.head(index), b.output(index)].map(|term| term.reshape(&kept)))
    }
}

impl ReduceParams {
    fn axes(&self) -> Axes<'_> {
        Axes { exclude: self.exclude, ..Axes::new(&self.axis, self.keepdims) }
    }
}

fn reduction(op: Op<ReduceParams>, fold: Fold) -> OpDef {
    op.shapes(move |p, inputs, outputs| {
        let is_empty = inputs[0].dims().is_some_and(|dims| dims.contains(&0));
        let needs_values = matches!(fold, Fold::Max | Fold::Min);
        ensure!(!(is_empty && needs_values), "an array of shape {} has no extreme", inputs[0]);
        p.axes().infer(&inputs[0], outputs)
    })
    .gradient(move |p, b| {
        let [head, y] = p.axes().head_and_output(b, 0)?;
        b.set(0, gradient::of_fold(fold, head, b.input(0), y));
        Ok(())
    })
    .compute(move |p, call| {
        let x = &call.inputs[0];
        p.axes().with_all_axes(&call.outputs[0], x)?.reduce(fold, x)
    })
}

fn search_shapes(
    p: &SearchParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let searched = match p.axis {
        Some(axis) => dims[resolve_axis(axis, dims.len())?],
        None => product(&dims),
    };
    ensure!(searched != 0, "cannot search an empty axis of an array of shape {}", inputs[0]);
    let axis = p.axis.map(i64::from);
    Axes { listed: axis.as_slice(), exclude: false, keepdims: p.keepdims }
        .infer(&inputs[0], outputs)
}

fn search(extreme: Fold, axis: Option<i32>, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let (x, axis) = match axis {
        Some(axis) => (x.clone(), resolve_axis(axis, x.rank())?),
        None => (x.reshape(&[x.len()])?, 0),
    };
    let mut kept = Shape::from(x.shape());
    kept[axis] = 1;
    call.outputs[0].reshape(&kept)?.position_of(extreme, &x, axis)
}

fn norm(p: &NormParams, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let out = Axes::new(&p.axis, p.keepdims).with_all_axes(&call.outputs[0], x)?;
    if p.ord == 1 { out.reduce(Fold::SumOfMagnitudes, x) } else { out.euclidean_norm(x) }
}

fn moments(p: &MomentsParams, call: &Call) -> Result<()> {
    let (x, axes) = (&call.inputs[0], Axes::new(&p.axes, p.keepdims));
    let variance = axes.with_all_axes(&call.outputs[1], x)?;
    axes.with_all_axes(&call.outputs[0], x)?.moments(&variance, x)
}

fn norm_gradient(p: &NormParams, b: &Backward) -> Result<()> {
    let (x, [head, y]) = (b.input(0), Axes::new(&p.axis, p.keepdims).head_and_output(b, 0)?);
    match p.ord {
        1 => b.set(0, gradient::of_fold(Fold::SumOfMagnitudes, head, x, y)),
        _ => b.set(0, gradient::of_euclidean_norm(head, x, y)),
    }
    Ok(())
}

fn moments_gradient(p: &MomentsParams, b: &Backward) -> Result<()> {
    let (x, axes) = (b.input(0), Axes::new(&p.axes, p.keepdims));
    let [mean_head, mean] = axes.head_and_output(b, 0)?;
    let [variance_head, _] = axes.head_and_output(b, 1)?;
    b.set(0, gradient::of_variance(variance_head, x, mean) + gradient::of_mean(mean_head, x));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        reduction(
            Op::new("sum", "The sum over axes.").aliases(&["_sparse_sum", "sum_axis"]),
            Fold::Sum,
        ),
        reduction(Op::new("prod", "The product over axes."), Fold::Product),
        reduction(Op::new("nansum", "The sum over axes, leaving out NaN."), Fold::SumOfNumbers),
        reduction(
            Op::new("nanprod", "The product over axes, leaving out NaN."),
            Fold::ProductOfNumbers,
        ),
        reduction(Op::new("max", "The largest value over axes.").aliases(&["max_axis"]), Fold::Max),
        reduction(
            Op::new("min", "The smallest value over axes.").aliases(&["min_axis"]),
            Fold::Min,
        ),
        Op::<ReduceParams>::new("mean", "The mean over axes.")
            .aliases(&["_sparse_mean"])
            .shapes(|p, inputs, outputs| p.axes().infer(&inputs[0], outputs))
            .gradient(|p, b| {
                b.set(0, gradient::of_mean(p.axes().head_and_output(b, 0)?[0], b.input(0)));
                Ok(())
            })
            .compute(|p, call| {
                let x = &call.inputs[0];
                p.axes().with_all_axes(&call.outputs[0], x)?.mean(x)
            }),
        Op::<NormParams>::new("norm", "The L1 or L2 norm of the elements on some axes.")
            .aliases(&["_sparse_norm"])
            .shapes(|p, inputs, outputs| {
                ensure!(matches!(p.ord, 1 | 2), "ord must be 1 or 2, not {}", p.ord);
                Axes::new(&p.axis, p.keepdims).infer(&inputs[0], outputs)
            })
            .types(|p, inputs, outputs| match p.out_dtype {
                Some(DTypeIn(dtype)) => infer::set_type(&mut outputs[0], dtype),
                None => infer::unify_types(inputs, outputs),
            })
            .gradient(norm_gradient)
            .compute(norm),
        Op::<MomentsParams>::new("moments", "The mean and the variance over axes.")
            .numbered_outputs(|_| 2)
            .shapes(|p, inputs, outputs| Axes::new(&p.axes, p.keepdims).infer(&inputs[0], outputs))
            .gradient(moments_gradient)
            .compute(moments),
        Op::new("argmax", "The position of the first largest value, in the input's dtype.")
            .shapes(search_shapes)
            .zero_gradient()
            .compute(|p, call| search(Fold::Max, p.axis, call)),
        Op::new("argmin", "The position of the first smallest value, in the input's dtype.")
            .shapes(search_shapes)
            .zero_gradient()
            .compute(|p, call| search(Fold::Min, p.axis, call)),
        Op::<()>::new("argmax_channel", "argmax along axis 1.")
            .shapes(|_, inputs, outputs| {
                search_shapes(&SearchParams { axis: Some(1), keepdims: false }, inputs, outputs)
            })
            .zero_gradient()
            .compute(|_, call| search(Fold::Max, Some(1), call)),
        histogram::op(),
    ]
}
