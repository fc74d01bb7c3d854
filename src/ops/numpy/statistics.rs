//! Spreads, weighted means and percentiles.

use super::reduce::{Reduced, SIGNED_DTYPES};
use super::{chosen_type, once_known};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::reduce::gradient::of_mean;
use crate::tensor::reduce::Fold;

params! {
    struct SpreadParams {
        /// The axes to reduce. None means all of them.
        axis: Option<Tuple> = "None",
        /// The dtype of the result. By default, that of the input.
        dtype: Option<DTypeIn<SIGNED_DTYPES>> = "None",
        /// The sum of squares is divided by the number of elements less this.
        ddof: i32 = "0",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
    }
}

params! {
    struct AverageParams {
        /// The axes to reduce. None means all of them.
        axis: Option<Tuple> = "None",
        /// Also give the sum of the weights.
        returned: bool = "0",
        /// Whether there are weights: of the input's shape, or a vector along the one axis.
        weighted: bool = "1",
    }
}

choices! {
    enum Between {
        Higher = "higher", Linear = "linear", Lower = "lower", Midpoint = "midpoint", Nearest = "nearest",
    }
}

params! {
    struct PercentileParams {
        /// The axes to reduce. None means all of them.
        axis: Option<Tuple> = "None",
        /// What to give for a percentile that falls between two elements.
        interpolation: Between = "linear",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
        /// One percentile, from 0 to 100, in place of the array q.
        q_scalar: Option<f64> = "None",
    }
}

fn spread(p: &SpreadParams, call: &Call, takes_root: bool) -> Result<()> {
    let x = &call.inputs[0];
    let x = x.to_dtype(if x.dtype().is_float() { x.dtype() } else { DType::F64 })?;
    let Reduced { kept, count, .. } = Reduced::new(x.shape(), p.axis.as_deref())?;
    let (mean, spread) = (x.scratch(&kept, DType::F64)?, x.scratch(&kept, DType::F64)?);
    mean.moments(&spread, &x)?;
    let freedom = (count as f64 - f64::from(p.ddof)).max(0.0);
    spread.zip(Binary::Mul, &spread, &spread.constant(count as f64 / freedom)?)?;
    if takes_root {
        spread.map(Unary::Sqrt, &spread)?;
    }
    call.outputs
        .iter()
        .zip([spread, mean])
        .try_for_each(|(out, result)| out.reshape(&kept)?.assign(&result))
}

fn spreading(op: Op<SpreadParams>, takes_root: bool) -> OpDef {
    op.inputs(&["a"])
        .shapes(|p, inputs, outputs| {
            let rule = |p: &SpreadParams, shapes: &[Shape]| {
                Ok(Reduced::new(&shapes[0], p.axis.as_deref())?.shape(p.keepdims))
            };
            once_known(rule)(p, inputs, outputs)?;
            infer::unify(&mut [], outputs)
        })
        .types(|p, inputs, outputs| {
            chosen_type(p.dtype, inputs, &mut outputs[..1])?;
            infer::unify_types(inputs, &mut outputs[1..])
        })
        .zero_gradient()
        .compute(move |p, call| spread(p, call, takes_root))
}

/// The shapes of a weighted mean.
struct Weighing {
    data: Reduced,
    /// The weights with the rank of the data, and what reducing makes of them.
    weights: Shape,
    totals: Reduced,
}

impl Weighing {
    fn new(p: &AverageParams, data: &[usize], weights: &[usize]) -> Result<Self> {
        let reduced = Reduced::new(data, p.axis.as_deref())?;
        let weights: Shape = match reduced.axes[..] {
            _ if weights == data => data.into(),
            [axis] if weights == [data[axis]] => {
                (0..data.len()).map(|other| if other == axis { data[axis] } else { 1 }).collect()
            }
            _ => bail!("weights of shape {} do not fit the axes of {}", show(weights), show(data)),
        };
        Ok(Self { data: reduced, totals: Reduced::new(&weights, p.axis.as_deref())?, weights })
    }
}

fn average_shapes(
    p: &AverageParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let rule = |p: &AverageParams, shapes: &[Shape]| {
        Ok(Weighing::new(p, &shapes[0], &shapes[shapes.len() - 1])?.data.shape(false))
    };
    once_known(rule)(p, inputs, outputs)?;
    match inputs {
        [data, weights] if data.rank() == weights.rank() => infer::unify(&mut [], outputs),
        _ if inputs.iter().all(PartialShape::is_known) => outputs[1].merge(&[]),
        _ => Ok(()),
    }
}

fn average(p: &AverageParams, call: &Call) -> Result<()> {
    let (x, weights) = (&call.inputs[0], &call.inputs[call.inputs.len() - 1]);
    let shapes = Weighing::new(p, x.shape(), weights.shape())?;
    let out = call.outputs[0].reshape(&shapes.data.kept)?;
    if !p.weighted {
        out.mean(x)?;
        return call.outputs.get(1).map_or(Ok(()), |total| total.fill(shapes.data.count as i64));
    }
    let (weights, terms) = (weights.reshape(&shapes.weights)?, super::workspace(x)?);
    let (sums, totals) = (super::workspace(&out)?, x.scratch(&shapes.totals.kept, terms.dtype())?);
    terms.zip(Binary::Mul, x, &weights)?;
    sums.reduce(Fold::Sum, &terms)?;
    totals.reduce(Fold::Sum, &weights)?;
    out.zip(Binary::Div, &sums, &totals)?;
    call.outputs.get(1).map_or(Ok(()), |out| out.assign(&totals.reshape(out.shape())?))
}

fn average_gradient(p: &AverageParams, b: &Backward) -> Result<()> {
    let (x, weights) = (b.input(0), b.input(b.input_count() - 1));
    let shapes = Weighing::new(p, &x.shape(), &weights.shape())?;
    let [head, mean] = [b.head(0), b.output(0)].map(|term| term.reshape(&shapes.data.kept));
    if !p.weighted {
        b.set(0, of_mean(head, x));
        return Ok(());
    }
    let [total_head, total] =
        [b.head(1), b.output(1)].map(|term| term.reshape(&shapes.totals.kept));
    b.set(0, head / total * weights.reshape(&shapes.weights));
    let through_mean = ((x - mean) * (head / total)).sum_to(&shapes.weights);
    b.set(1, (through_mean + total_head).reshape(&weights.shape()));
    Ok(())
}

fn percentile_shape(p: &PercentileParams, shapes: &[Shape]) -> Result<Shape> {
    let listed = shapes.get(1).map_or(&[][..], |shape| shape);
    ensure!(listed.len() <= 1, "q must be a number or a vector, but has shape {}", show(listed));
    Ok([listed, &Reduced::new(&shapes[0], p.axis.as_deref())?.shape(p.keepdims)].concat().into())
}

fn percentile_of(sorted: &[f64], percent: f64, between: Between) -> f64 {
    let place = percent * (sorted.len() - 1) as f64 / 100.0;
    let place = match between {
        Between::Linear => place,
        Between::Lower => place.floor(),
        Between::Higher => place.ceil(),
        Between::Midpoint => (place.floor() + place.ceil()) / 2.0,
        Between::Nearest => place.round(),
    };
    match (sorted[place as usize], place.fract()) {
        (below, 0.0) => below,
        (below, share) => below * (1.0 - share) + sorted[place as usize + 1] * share,
    }
}

fn percentile(p: &PercentileParams, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    let percents = p
        .q_scalar
        .map_or_else(|| Ok(call.inputs[1].clone()), |q| x.constant_as(q.into(), DType::F64))?;
    let percents = &*percents.read::<f64>()?;
    let in_range = percents.iter().all(|percent| (0.0..=100.0).contains(percent));
    ensure!(in_range, Value: "percentiles must be from 0 to 100");
    let reduced = Reduced::new(x.shape(), p.axis.as_deref())?;
    if reduced.count == 0 {
        return out.fill(f64::NAN);
    }
    let lines = x.permute(&[reduced.other_axes(), reduced.axes].concat()).copy_as(DType::F64)?;
    lines.update::<f64>(|lines| {
        parallel_chunks(lines, reduced.count, 32 * reduced.count, |_, line| {
            line.sort_unstable_by_key(|&value| super::distinct::order_key(value));
        });
        out.write::<f64>(|results| {
            for (results, &percent) in results.chunks_mut(lines.len() / reduced.count).zip(percents)
            {
                for (result, sorted) in results.iter_mut().zip(lines.chunks(reduced.count)) {
                    *result = percentile_of(sorted, percent, p.interpolation);
                }
            }
            Ok(())
        })
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        spreading(
            Op::new("_npi_var", "The variance over axes.").outputs(&["var", "mean"], |_| 1),
            false,
        ),
        spreading(
            Op::new("_npi_std", "The standard deviation over axes.")
                .outputs(&["std", "mean"], |_| 1),
            true,
        ),
        Op::<AverageParams>::new("_npi_average", "The weighted mean over axes.")
            .inputs(&["a", "weights"])
            .input_count(|p| 1 + usize::from(p.weighted))
            .outputs(&["output0", "output1"], |p| 1 + usize::from(p.returned))
            .shapes(average_shapes)
            .gradient(average_gradient)
            .compute(average),
        Op::<PercentileParams>::new(
            "_npi_percentile",
            "Percentiles over axes. NaN counts as the largest.",
        )
        .inputs(&["a", "q"])
        .input_count(|p| 1 + usize::from(p.q_scalar.is_none()))
        .shapes(once_known(percentile_shape))
        .types(|_, inputs, outputs| match inputs[0] {
            Some(DType::F64) => infer::set_type(&mut outputs[0], DType::F64),
            Some(_) => infer::set_type(&mut outputs[0], DType::F32),
            None => Ok(()),
        })
        .zero_gradient()
        .compute(percentile),
    ]
}
