//! Operators that make an array from their parameters alone, or from another's shape.

use super::prelude::*;
use crate::base::param_types::dtype_set;
use crate::base::thread_state::is_numpy_shape;

params! {
    pub struct ConstantParams {
        /// The shape of the result.
        shape: Tuple = "[]",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<ALL_DTYPES> = "float32",
    }
}

params! {
    struct FullParams {
        /// The shape of the result.
        shape: Tuple = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<ALL_DTYPES> = "float32",
        /// The value of every element.
        value: f64,
    }
}

params! {
    struct UntypedZerosParams {
        /// The shape of the result.
        shape: Tuple = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The code of the result's dtype, or -1 to infer it.
        dtype: i32 = "-1",
    }
}

params! {
    struct SetValueParams {
        /// The value of every element.
        src: f64,
    }
}

params! {
    pub struct RangeParams {
        /// The first value. Without stop, it is the stop, and the range starts at 0.
        start: f64,
        /// The value before which the range ends.
        stop: Option<f64> = "None",
        /// The distance between values.
        step: f64 = "1",
        /// The number of times that each value appears.
        repeat: i32 = "1",
        /// Without stop, take the length from the graph.
        infer_range: bool = "0",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
    }
}

params! {
    struct RangeLikeParams {
        /// The first value.
        start: f64 = "0",
        /// The distance between values.
        step: f64 = "1",
        /// The number of times that each value appears.
        repeat: i32 = "1",
        /// Ignored: the result lies where the input does.
        ctx: String = "",
        /// The axis whose size the result has. With None it has the whole shape.
        axis: Option<i32> = "None",
    }
}

params! {
    /// The original advertises the parameters of `_arange`, and reads `num` and `endpoint`.
    struct LinspaceParams {
        /// The first value.
        start: f64,
        /// The end of the interval, which num values divide evenly. It must be given.
        stop: Option<f64> = "None",
        /// Ignored.
        step: f64 = "1",
        /// Ignored.
        repeat: i32 = "1",
        /// Ignored.
        infer_range: bool = "0",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
        /// The number of values.
        num: u32,
        /// Whether the last value is stop.
        endpoint: bool = "1",
    }
}

const EYE_DTYPES: u16 = NUMERIC_DTYPES & !dtype_set(&[DType::BF16]);

#[allow(non_snake_case)]
mod eye {
    use super::*;

    params! {
        pub struct EyeParams {
            /// The number of rows.
            N: i64,
            /// The number of columns. Below 1 it means N.
            M: i64 = "0",
            /// The diagonal. Positive ones lie above the main one.
            k: i64 = "0",
            /// The context of the result, such as cpu(0). Only imperative calls use it.
            ctx: String = "",
            /// The dtype of the result.
            dtype: DTypeIn<EYE_DTYPES> = "float32",
        }
    }
}

/// Merges a `shape` parameter into an output. Whatever it leaves unknown may come from the graph.
pub fn merge_shape_parameter(shape: &Tuple, output: &mut PartialShape) -> Result<()> {
    if shape.is_none() {
        return Ok(());
    }
    output.merge_from(&PartialShape::from_caller(shape, is_numpy_shape())?)
}

fn constant(name: &'static str, about: &'static str, value: f64) -> OpDef {
    Op::<ConstantParams>::new(name, about)
        .inputs(&[])
        .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
        .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
        .compute(move |_, call| call.outputs[0].fill(value))
}

impl RangeParams {
    /// The start, and the stop unless the graph decides it.
    pub fn bounds(&self) -> (f64, Option<f64>) {
        match self.stop {
            None if !self.infer_range => (0.0, Some(self.start)),
            stop => (self.start, stop),
        }
    }

    fn len(&self) -> Result<i64> {
        let Self { step, repeat, .. } = *self;
        ensure!(step != 0.0 && repeat > 0, "step cannot be 0, and repeat must be positive");
        let (start, Some(stop)) = self.bounds() else { return Ok(UNKNOWN) };
        let count = ((stop - start) / step).ceil();
        ensure!(count > 0.0, "there is no value from {start} to {stop} in steps of {step}");
        Ok(product(&[count as i64, repeat.into()]))
    }
}

fn range_like_shapes(
    p: &RangeLikeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.repeat > 0, "repeat must be positive, not {}", p.repeat);
    match (p.axis, inputs[0].dims()) {
        (None, _) => infer::unify(inputs, outputs),
        (Some(axis), Some(dims)) => outputs[0].merge(&[dims[resolve_axis(axis, dims.len())?]]),
        (Some(_), None) => Ok(()),
    }
}

impl LinspaceParams {
    fn spacing(&self) -> Result<f64> {
        let stop = self.stop.ok_or_else(|| error!("Required parameter stop is missing"))?;
        let gaps = self.num.saturating_sub(self.endpoint.into());
        Ok(if gaps == 0 { 0.0 } else { (stop - self.start) / f64::from(gaps) })
    }
}

fn eye(p: &eye::EyeParams, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    out.fill(0.0)?;
    out.with_layout(super::index::diagonal(out.layout(), [0, 1], p.k)).fill(1.0)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        constant("_zeros", "An array of zeros.", 0.0),
        constant("_ones", "An array of ones.", 1.0),
        Op::<FullParams>::new("_full", "An array filled with one value.")
            .aliases(&["_npi_full"])
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .compute(|p, call| call.outputs[0].fill(p.value)),
        Op::<UntypedZerosParams>::new("_zeros_without_dtype", "Zeros of an inferred dtype.")
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| match p.dtype {
                -1 => Ok(()),
                code => infer::set_type(&mut outputs[0], DType::from_code(code)?),
            })
            .compute(|_, call| call.outputs[0].fill(0.0)),
        Op::<()>::new("_NoGradient", "Zeros that stand for the gradient of a constant.")
            .inputs(&[])
            .compute(|_, call| call.outputs[0].fill(0.0)),
        Op::<SetValueParams>::new("_set_value", "Fills the array given as out with one value.")
            .inputs(&[])
            .advertise("src", Some("real_t"))
            .compute(|p, call| call.outputs[0].fill(p.src)),
        Op::<RangeParams>::new("_arange", "Values a given step apart, within an interval.")
            .inputs(&[])
            .shapes(|p, _, outputs| outputs[0].merge(&[p.len()?]))
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .compute(|p, call| call.outputs[0].fill_range(p.bounds().0, p.step, p.repeat)),
        Op::new("_contrib_arange_like", "Values a given step apart, as many as the input has.")
            .aliases(&["_npx_arange_like"])
            .shapes(range_like_shapes)
            .zero_gradient()
            .compute(|p, call| call.outputs[0].fill_range(p.start, p.step, p.repeat)),
        Op::<LinspaceParams>::new("_linspace", "A given number of evenly spaced values.")
            .aliases(&["_npi_linspace"])
            .inputs(&[])
            .advertise("num", None)
            .advertise("endpoint", None)
            .shapes(|p, _, outputs| p.spacing().and_then(|_| outputs[0].merge(&[p.num.into()])))
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .compute(|p, call| {
                let spacing = p.spacing()?;
                call.outputs[0].tabulate(|i| p.start + spacing * i as f64)
            }),
        Op::<eye::EyeParams>::new("_eye", "A matrix of zeros with ones on one diagonal.")
            .inputs(&[])
            .shapes(|p, _, outputs| {
                ensure!(p.N >= 0, "N cannot be negative, but is {}", p.N);
                outputs[0].merge(&[p.N, if p.M > 0 { p.M } else { p.N }])
            })
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .compute(eye),
        Op::<()>::new("zeros_like", "Zeros with the shape and dtype of the input.")
            .aliases(&["_sparse_zeros_like"])
            .elementwise()
            .lower(|_, _| Some(Primitive::Map(Formula::constant(0.0))))
            .zero_gradient()
            .compute(|_, call| call.outputs[0].fill(0.0)),
        Op::<()>::new("ones_like", "Ones with the shape and dtype of the input.")
            .elementwise()
            .lower(|_, _| Some(Primitive::Map(Formula::constant(1.0))))
            .zero_gradient()
            .compute(|_, call| call.outputs[0].fill(1.0)),
    ]
}
