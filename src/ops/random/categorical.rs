//! Samplers that draw from a finite set of classes.

use super::{DRAW_COST, drawing, requested, unit};
use crate::base::param_types::dtype_set;
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::creation::merge_shape_parameter;
use crate::ops::prelude::*;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Binomial, Distribution, Exp1, Uniform};
use std::collections::{HashMap, HashSet};

const CLASS_DTYPES: u16 = FLOAT_DTYPES | dtype_set(&[DType::I32, DType::U8]);

params! {
    struct ClassParams {
        /// The shape to draw from each distribution.
        shape: Tuple = "[]",
        /// Also give the logarithm of each draw's probability, which has a gradient.
        get_prob: bool = "0",
        /// The dtype of the draws.
        dtype: DTypeIn<CLASS_DTYPES> = "int32",
    }
}

params! {
    struct ZipfianParams {
        /// The number of classes.
        range_max: i32,
        /// The number of rows, and of distinct classes in each.
        shape: Tuple = "None",
    }
}

params! {
    struct ChoiceParams {
        /// The number of classes. With None it is the length of the first input.
        a: Option<i64>,
        /// The shape of the result.
        size: Option<Tuple>,
        /// The context of the result. Only imperative calls use it.
        ctx: String = "cpu",
        /// Whether a class may be drawn again.
        replace: bool = "1",
        /// Whether the last input gives the probability of each class.
        weighted: bool = "0",
    }
}

params! {
    struct CountParams {
        /// The number of trials.
        n: i32,
        /// The probability of each class. With None they are the input. The last gets what is left.
        pvals: Option<Vec<f64>> = "None",
        /// How many times to repeat the trials, as a shape.
        size: Option<Tuple> = "None",
    }
}

fn giving_int64<P>(_: &P, _: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    outputs.iter_mut().try_for_each(|output| infer::set_type(output, DType::I64))
}

/// The running sums along each row of `classes` weights. A negative one counts as zero.
fn running_sums(weights: &Tensor, classes: usize) -> Result<Tensor> {
    ensure!(classes > 0, "there are no classes to draw from");
    let sums = weights.copy_as(DType::F64)?;
    sums.update(|sums: &mut [f64]| {
        for row in sums.chunks_mut(classes) {
            let mut total = 0.0;
            for weight in row {
                ensure!(!weight.is_nan(), "a probability must not be NaN");
                total += weight.max(0.0);
                *weight = total;
            }
            ensure!(f64::is_finite(total), "probabilities must not add up to {total}");
        }
        Ok(())
    })?;
    Ok(sums)
}

/// Fills `out` with an equal share of draws from each row of weights. A row of zeros, such as
/// padding, draws the number of classes, which is none of them.
fn draw_classes(call: &Call, out: &Tensor, weights: &Tensor, classes: usize) -> Result<()> {
    let sums = running_sums(weights, classes)?.read::<f64>()?;
    let (sums, draws) = (&*sums, out.len() / (weights.len() / classes));
    out.draw(call.random, |generator, i| {
        let row = &sums[i / draws * classes..][..classes];
        let point = unit(generator) * row[classes - 1];
        row.partition_point(|&sum| sum <= point) as i64
    })
}

fn class_shapes(
    p: &ClassParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let Some((&classes, rows)) = dims.split_last() else { bail!("data must not be a scalar") };
    let exact_below: i64 = match p.dtype.0 {
        DType::U8 => 1 << 8,
        DType::F16 => 1 << 11,
        DType::F32 => 1 << 24,
        DType::I32 => 1 << 31,
        _ => 1 << 53,
    };
    ensure!(classes <= exact_below, "{} cannot number {classes} classes", p.dtype.0);
    let dims = [rows, requested(Some(&p.shape))?].concat();
    outputs
        .iter_mut()
        .try_for_each(|output| output.merge(if dims.is_empty() { &[1] } else { &dims }))
}

/// For each draw, the position of its probability, unless it drew no class.
fn positions(draws: &Tensor, probabilities: &Tensor) -> Result<Vec<Option<usize>>> {
    let classes = probabilities.shape()[probabilities.rank() - 1];
    let per_row = draws.len() / (probabilities.len() / classes);
    let position = |(i, &class): (usize, &i64)| {
        (0..classes as i64).contains(&class).then(|| i / per_row * classes + class as usize)
    };
    Ok(draws.read::<i64>()?.iter().enumerate().map(position).collect_large())
}

fn sample_classes(_: &ClassParams, call: &Call) -> Result<()> {
    let (data, draws) = (&call.inputs[0], &call.outputs[0]);
    draw_classes(call, draws, data, data.shape()[data.rank() - 1])?;
    let Some(logs) = call.outputs.get(1) else { return Ok(()) };
    let (positions, data) = (positions(draws, data)?, data.read::<f64>()?);
    let data = &*data;
    logs.write(|logs: &mut [f64]| {
        logs.iter_mut()
            .zip(positions)
            .for_each(|(log, at)| *log = at.map_or(0.0, |at| data[at]).ln());
        Ok(())
    })
}

fn class_gradient(p: &ClassParams, b: &Backward) -> Result<()> {
    if !p.get_prob {
        return Ok(());
    }
    let kernel = Kernel::new("_backward_sample_multinomial", |call| {
        let positions = positions(&call.inputs[1], &call.inputs[0])?;
        let (data, heads) = (call.inputs[0].read::<f64>()?, call.inputs[2].read::<f64>()?);
        let data = &*data;
        call.outputs[0].write(|slopes: &mut [f64]| {
            slopes.fill(0.0);
            let drawn = positions.iter().zip(&*heads).filter_map(|(&at, head)| Some((at?, head)));
            drawn.for_each(|(at, head)| slopes[at] += head / data[at]);
            Ok(())
        })
    });
    b.set(0, b.run(kernel, &[b.input(0), b.output(0), b.head(1)], b.input(0).signature()));
    Ok(())
}

fn zipfian_shapes(
    p: &ZipfianParams,
    _: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    merge_shape_parameter(&p.shape, &mut outputs[0])?;
    let dims = infer::with_rank(&outputs[0], 2, "the result")?;
    let fits = dims[1] <= p.range_max.into();
    ensure!(fits, "cannot draw {} distinct classes out of {}", dims[1], p.range_max);
    outputs[1].merge(&dims[..1])
}

fn unique_zipfian(p: &ZipfianParams, call: &Call) -> Result<()> {
    let (classes, tries) = (&call.outputs[0], &call.outputs[1]);
    let (wanted, span, stream) = (classes.shape()[1], f64::from(p.range_max).ln_1p(), call.random);
    // Each row is followed by its number of tries.
    let rows = classes.scratch(&[tries.len(), wanted + 1], DType::I64)?;
    rows.write(|rows: &mut [i64]| {
        parallel_chunks(rows, wanted + 1, wanted * DRAW_COST * 8, |index, row| {
            let (mut generator, mut seen) = (stream.block(index), HashSet::new());
            room::require(wanted, || seen.try_reserve(wanted));
            row[wanted] = 0;
            while seen.len() < wanted {
                let class = (unit(&mut generator) * span).exp_m1() as i64;
                row[wanted] += 1;
                if class < p.range_max.into() && seen.insert(class) {
                    row[seen.len() - 1] = class;
                }
            }
        });
        Ok(())
    })?;
    classes.assign(&rows.narrow(1, 0, wanted))?;
    tries.assign(&rows.select(1, wanted))
}

/// The first steps of a shuffle. Among many classes it stores only the places that have changed.
fn distinct_classes(generator: &mut ChaCha8Rng, classes: i64, out: &mut [i64]) {
    let mut draw = |first| Uniform::new(first, classes).expect("classes remain").sample(generator);
    if classes / 16 < out.len() as i64 {
        let mut all = (0..classes).collect_large();
        (0..out.len()).for_each(|first| all.swap(first, draw(first as i64) as usize));
        return out.copy_from_slice(&all[..out.len()]);
    }
    let mut moved = HashMap::new();
    for (first, slot) in (0..).zip(out) {
        let place = draw(first);
        room::require(moved.len() + 1, || moved.try_reserve(1));
        let displaced = moved.remove(&first).unwrap_or(first);
        *slot = if place == first {
            displaced
        } else {
            moved.insert(place, displaced).unwrap_or(place)
        };
    }
}

/// Classes arrive after exponential waits with their weights as rates, which orders them as
/// successive weighted draws would.
fn distinct_weighted(generator: &mut ChaCha8Rng, weights: &[f64], out: &mut [i64]) -> Result<()> {
    let possible = weights.iter().zip(0..).filter(|(weight, _)| **weight > 0.0);
    let mut arrivals: Vec<(f64, i64)> = possible
        .map(|(weight, class)| (Distribution::<f64>::sample(&Exp1, generator) / weight, class))
        .collect_large();
    ensure!(arrivals.len() >= out.len(), Value: "fewer classes are possible than are to be drawn");
    arrivals.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    out.iter_mut().zip(arrivals).for_each(|(slot, (_, class))| *slot = class);
    Ok(())
}

fn choice(p: &ChoiceParams, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    let length = || Some(*call.inputs[0].shape().first()? as i64);
    let classes =
        p.a.or_else(length).ok_or_else(|| error!(Value: "a must not be a scalar array"))?;
    let range = Uniform::new(0, classes).map_err(|_| error!(Value: "a must not be empty"))?;
    let fits = p.replace || out.len() as i64 <= classes;
    ensure!(fits, Value: "cannot draw {} distinct classes out of {classes}", out.len());
    let mut generator = call.random.block(0);
    let Some(weights) = call.inputs.last().filter(|_| p.weighted) else {
        if p.replace {
            return out.draw(call.random, |generator, _| range.sample(generator));
        }
        return out.write(|out| {
            distinct_classes(&mut generator, classes, out);
            Ok(())
        });
    };
    ensure!(weights.shape() == [classes as usize], Value: "p must be a vector of length {classes}");
    let as_value_error = |error: crate::base::Error| error!(Value: "{}", error.message());
    if p.replace {
        return draw_classes(call, out, weights, weights.len()).map_err(as_value_error);
    }
    running_sums(weights, weights.len()).map_err(as_value_error)?;
    out.write(|out| distinct_weighted(&mut generator, &weights.read::<f64>()?, out))
}

fn count_shapes(
    p: &CountParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let classes = match &p.pvals {
        Some(listed) => listed.len() as i64,
        None => infer::with_rank(&inputs[0], 1, "pvals")?[0],
    };
    outputs[0].merge(&[requested(p.size.as_ref())?, &[classes]].concat())
}

/// Each class takes a binomial share of the trials that the earlier ones have left.
fn count_classes(p: &CountParams, call: &Call) -> Result<()> {
    let trials = u64::try_from(p.n).map_err(|_| error!("n must not be negative"))?;
    let (chances, rounding) = match &p.pvals {
        Some(listed) => (listed.clone(), 1e-6),
        None => {
            let is_coarse = call.inputs[0].dtype().size() == 2;
            (room::copy_of(&call.inputs[0].read::<f64>()?), if is_coarse { 1e-2 } else { 1e-6 })
        }
    };
    let (leading, stream) = (&chances[..chances.len() - 1], call.random);
    ensure!(chances.iter().all(|&chance| chance >= 0.0), "pvals must not be negative or NaN");
    ensure!(leading.iter().sum::<f64>() <= 1.0 + rounding, "sum(pvals[:-1]) > 1.0");
    call.outputs[0].write(|out: &mut [i64]| {
        parallel_chunks(out, chances.len(), chances.len() * DRAW_COST * 8, |index, counts| {
            let (mut generator, mut trials, mut rest) = (stream.block(index), trials, 1.0);
            for (count, &chance) in counts.iter_mut().zip(leading) {
                let share = if chance < rest { chance / rest } else { 1.0 };
                let hits = Binomial::new(trials, share).map_or(0, |law| law.sample(&mut generator));
                (*count, trials, rest) = (hits as i64, trials - hits, rest - chance);
            }
            counts[leading.len()] = trials as i64;
        });
        Ok(())
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        drawing::<ClassParams>("_sample_multinomial", "Draws classes by the last axis's chances.")
            .aliases(&["sample_multinomial"])
            .listed_outputs(|p| match p.get_prob {
                true => vec!["output0".into(), "output1".into()],
                false => vec!["output".into()],
            })
            .shapes(class_shapes)
            .types(|p, inputs, outputs| {
                infer::unify_types(inputs, &mut outputs[1..])?;
                infer::require_float(inputs[0])?;
                infer::set_type(&mut outputs[0], p.dtype.0)
            })
            .gradient(class_gradient)
            .compute(sample_classes),
        drawing("_sample_unique_zipfian", "Distinct log-uniform classes, and the tries they took.")
            .inputs(&[])
            .outputs(&["output0", "output1"], |_| 2)
            .shapes(zipfian_shapes)
            .types(giving_int64)
            .compute(unique_zipfian),
        drawing::<ChoiceParams>("_npi_choice", "Draws positions in an array or a range.")
            .inputs(&["input1", "input2"])
            .input_count(|p| usize::from(p.a.is_none()) + usize::from(p.weighted))
            .advertise("a", Some(", required"))
            .advertise("size", Some(", required"))
            .shapes(|p, _, outputs| outputs[0].merge(requested(p.size.as_ref())?))
            .types(giving_int64)
            .zero_gradient()
            .compute(choice),
        drawing::<CountParams>("_npi_multinomial", "How often each class occurs in n trials.")
            .inputs(&["a"])
            .input_count(|p| p.pvals.is_none().into())
            .advertise("pvals", Some(", optional, default=None"))
            .shapes(count_shapes)
            .types(giving_int64)
            .zero_gradient()
            .compute(count_classes),
    ]
}
