//! Reductions. Unlike the classic ones they give real scalars, and an empty list of axes reduces none.

use super::along_axis::{along, resized};
use super::{Types, chosen_type, float_type_for, giving, once_known};
use crate::base::param_types::dtype_set;
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::reduce::gradient::{of_fold, of_mean};
use crate::ops::shape::distinct_axes;
use crate::tensor::reduce::Fold;

pub const SIGNED_DTYPES: u16 = FLOAT_DTYPES | dtype_set(&[DType::I8, DType::I32, DType::I64]);
const TOTAL_DTYPES: u16 = SIGNED_DTYPES | dtype_set(&[DType::Bool]);

params! {
    struct TotalParams {
        /// The axes to reduce. None means all of them.
        axis: Option<Tuple> = "None",
        /// The dtype of the result.
        dtype: Option<DTypeIn<TOTAL_DTYPES>> = "None",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
        /// One more value for each sum or product. A mean takes none.
        initial: Option<f64> = "None",
    }
}

params! {
    struct ExtremeParams {
        /// The axes to reduce. None means all of them.
        axis: Option<Tuple> = "None",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
        /// One more value to compare with, which allows an empty axis.
        initial: Option<f64> = "None",
    }
}

params! {
    struct TruthParams {
        /// The axes to reduce. None means all of them.
        axis: Option<Tuple> = "None",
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

/// What reducing some axes makes of a shape.
pub struct Reduced {
    /// In the order in which they were listed.
    pub axes: Shape,
    /// The shape with extent 1 on those axes.
    pub kept: Shape,
    /// The number of elements behind each result.
    pub count: usize,
}

impl Reduced {
    /// A scalar allows the axes of a vector.
    pub fn new(shape: &[usize], axes: Option<&[i64]>) -> Result<Self> {
        let mut axes = match axes {
            Some(axes) => distinct_axes(axes, shape.len().max(1))?,
            None => (0..shape.len()).collect(),
        };
        axes.truncate(shape.len());
        let mut kept = Shape::from(shape);
        let count = axes.iter().map(|&axis| std::mem::replace(&mut kept[axis], 1)).product();
        Ok(Self { axes, kept, count })
    }

    pub fn other_axes(&self) -> Shape {
        (0..self.kept.len()).filter(|axis| !self.axes.contains(axis)).collect()
    }

    pub fn shape(&self, keepdims: bool) -> Shape {
        if keepdims {
            self.kept.clone()
        } else {
            self.other_axes().iter().map(|&axis| self.kept[axis]).collect()
        }
    }
}

/// The axes, whether to keep them, and the initial value.
type Options<P> = fn(&P) -> (&Option<Tuple>, bool, Option<f64>);

fn folding<P: Params>(op: Op<P>, fold: Fold, combine: Binary, options: Options<P>) -> OpDef {
    op.inputs(&["a"])
        .shapes(once_known(move |p, shapes| {
            let (axes, keepdims, initial) = options(p);
            let reduced = Reduced::new(&shapes[0], axes.as_deref())?;
            let has_result =
                reduced.count > 0 || initial.is_some() || !matches!(fold, Fold::Max | Fold::Min);
            ensure!(
                has_result,
                "an empty axis of an array of shape {} has no extreme",
                show(&shapes[0])
            );
            Ok(reduced.shape(keepdims))
        }))
        .gradient(move |p, b| {
            let (x, (axes, _, initial)) = (b.input(0), options(p));
            let kept = Reduced::new(&x.shape(), axes.as_deref())?.kept;
            let head = b.head(0).reshape(&kept).cast(x.dtype());
            let head =
                initial.filter(|_| fold == Fold::Product).map_or(head, |factor| head * factor);
            b.set(0, of_fold(fold, head, x, b.output(0).reshape(&kept)));
            Ok(())
        })
        .compute(move |p, call| {
            let (x, (axes, _, initial)) = (&call.inputs[0], options(p));
            let out = call.outputs[0].reshape(&Reduced::new(x.shape(), axes.as_deref())?.kept)?;
            match initial {
                None => out.reduce(fold, x),
                Some(initial) if x.len() == 0 => out.fill(initial),
                Some(initial) => {
                    out.reduce(fold, x)?;
                    out.zip(combine, &out, &out.constant(initial)?)
                }
            }
        })
}

/// The dtype of a sum or a product: booleans are counted in int64.
pub fn total_type<const SET: u16>(
    dtype: Option<DTypeIn<SET>>,
    inputs: &mut Types,
    outputs: &mut Types,
) -> Result<()> {
    let counts = Some(DTypeIn(DType::I64)).filter(|_| inputs[0] == Some(DType::Bool));
    chosen_type(dtype.or(counts), inputs, outputs)
}

fn total(op: Op<TotalParams>, fold: Fold, combine: Binary) -> OpDef {
    let op = op.types(|p, inputs, outputs| total_type(p.dtype, inputs, outputs));
    folding(op, fold, combine, |p| (&p.axis, p.keepdims, p.initial))
}

fn extreme(op: Op<ExtremeParams>, fold: Fold, combine: Binary) -> OpDef {
    folding(op, fold, combine, |p| (&p.axis, p.keepdims, p.initial))
}

fn mean(p: &TotalParams, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let Reduced { kept, count, .. } = Reduced::new(x.shape(), p.axis.as_deref())?;
    let out = call.outputs[0].reshape(&kept)?;
    if x.dtype().is_float() {
        return out.mean(x);
    }
    // As in NumPy, an integer dtype is also that of the sum, which may wrap.
    let sums = x.scratch(&kept, if out.dtype().is_float() { DType::F64 } else { out.dtype() })?;
    sums.reduce(Fold::Sum, x)?;
    out.zip(Binary::Div, &sums, &x.constant_as((count as i64).into(), sums.dtype().compute_type())?)
}

fn truth(op: Op<TruthParams>, fold: Fold) -> OpDef {
    op.shapes(once_known(|p: &TruthParams, shapes| {
        Ok(Reduced::new(&shapes[0], p.axis.as_deref())?.shape(p.keepdims))
    }))
    .types(giving(DType::Bool))
    .zero_gradient()
    .compute(move |p, call| {
        let x = call.inputs[0].to_dtype(DType::Bool)?;
        call.outputs[0].reshape(&Reduced::new(x.shape(), p.axis.as_deref())?.kept)?.reduce(fold, &x)
    })
}

fn search(op: Op<SearchParams>, extreme: Fold) -> OpDef {
    op.shapes(once_known(|p: &SearchParams, shapes| {
        let axis = p.axis.map(|axis| [i64::from(axis)]);
        let reduced = Reduced::new(&shapes[0], axis.as_ref().map(|axis| &axis[..]))?;
        ensure!(
            reduced.count > 0,
            "cannot search an empty axis of an array of shape {}",
            show(&shapes[0])
        );
        Ok(reduced.shape(p.keepdims))
    }))
    .types(giving(DType::I64))
    .zero_gradient()
    .compute(move |p, call| {
        let (x, axis) = along(&call.inputs[0], p.axis)?;
        call.outputs[0].reshape(&resized(x.shape(), axis, 1))?.position_of(extreme, &x, axis)
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        total(Op::new("_np_sum", "The sum over axes."), Fold::Sum, Binary::Add),
        total(
            Op::new("_np_prod", "The product over axes.").aliases(&["_np_product"]),
            Fold::Product,
            Binary::Mul,
        ),
        extreme(
            Op::new("_np_max", "The largest value over axes.").aliases(&["_np_amax"]),
            Fold::Max,
            Binary::Maximum,
        ),
        extreme(
            Op::new("_np_min", "The smallest value over axes.").aliases(&["_np_amin"]),
            Fold::Min,
            Binary::Minimum,
        ),
        Op::<TotalParams>::new("_npi_mean", "The mean over axes. That of integers is float32.")
            .inputs(&["a"])
            .shapes(once_known(|p: &TotalParams, shapes| {
                ensure!(p.initial.is_none(), "a mean takes no initial value");
                Ok(Reduced::new(&shapes[0], p.axis.as_deref())?.shape(p.keepdims))
            }))
            .types(|p, inputs, outputs| {
                chosen_type(p.dtype.or(inputs[0].map(float_type_for).map(DTypeIn)), inputs, outputs)
            })
            .gradient(|p, b| {
                let kept = Reduced::new(&b.input(0).shape(), p.axis.as_deref())?.kept;
                b.set(0, of_mean(b.head(0).reshape(&kept).cast(b.input(0).dtype()), b.input(0)));
                Ok(())
            })
            .compute(mean),
        truth(Op::new("_np_all", "Whether no element on some axes is zero."), Fold::Min),
        truth(
            Op::new("_np_any", "Whether any element on some axes is not zero.")
                .aliases(&["_np_sometrue"]),
            Fold::Sum,
        ),
        search(
            Op::new("_npi_argmax", "The position of the first largest value, as int64."),
            Fold::Max,
        ),
        search(
            Op::new("_npi_argmin", "The position of the first smallest value, as int64."),
            Fold::Min,
        ),
    ]
}
