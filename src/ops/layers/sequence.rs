//! Operators on batches of sequences that are padded to one length.

use crate::base::params::Params;
use crate::base::room::CollectLarge;
use crate::ops::index::{Selection, TakeMode};
use crate::ops::prelude::*;

params! {
    struct SequenceParams {
        /// Whether the input sequence_length is given. If not, no sequence is padded.
        use_sequence_length: bool = "0",
        /// The time axis.
        axis: i32 = "0",
    }
}

params! {
    struct MaskParams {
        /// Whether the input sequence_length is given. If not, no sequence is padded.
        use_sequence_length: bool = "0",
        /// What the padding becomes.
        value: f32 = "0",
        /// The time axis, 0 or 1.
        axis: i32 = "0",
    }
}

/// Makes the data and the lengths agree on the batch size. Returns the data's extents.
fn merge_batch(axis: i32, inputs: &mut [PartialShape]) -> Result<Option<Dims>> {
    ensure!(axis == 0 || axis == 1, "axis must be 0 or 1, but is {axis}");
    let Some(mut data) = inputs[0].dims() else { return Ok(None) };
    ensure!(data.len() >= 2, "data must have at least 2 dimensions, but has shape {}", inputs[0]);
    if let Some(lengths) = inputs.get_mut(1) {
        let batch = &mut data[1 - axis as usize];
        lengths.merge(&[*batch])?;
        *batch = infer::with_rank(lengths, 1, "sequence_length")?[0];
    }
    inputs[0].merge(&data)?;
    Ok(Some(data))
}

fn shapes_like_data(
    axis: i32,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    inputs[0].merge_from(&outputs[0])?;
    merge_batch(axis, inputs)?;
    outputs[0].merge_from(&inputs[0])
}

fn last_shapes(
    p: &SequenceParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(mut dims) = merge_batch(p.axis, inputs)? else { return Ok(()) };
    ensure!(dims.remove(p.axis as usize) != 0, "sequences of no steps have no last step");
    outputs[0].merge(&dims)
}

fn sequence_op<P: Params>(
    name: &'static str,
    about: &'static str,
    has_lengths: fn(&P) -> bool,
) -> Op<P> {
    Op::new(name, about)
        .inputs(&["data", "sequence_length"])
        .input_count(move |p| 1 + usize::from(has_lengths(p)))
        .types(|_, inputs, outputs| {
            infer::unify_types(&mut inputs[..1], outputs)?;
            // The lengths may have any dtype.
            if let [data, lengths] = inputs {
                *lengths = lengths.or(*data);
            }
            Ok(())
        })
}

/// The lengths without their fractions.
pub fn checked_lengths(lengths: &Tensor, longest: usize) -> Result<Vec<usize>> {
    let checked = |(index, &length): (usize, &f64)| {
        let is_allowed = length > -1.0 && length as usize <= longest;
        ensure!(is_allowed, "sequence {index} cannot have the length {length}");
        Ok(length as usize)
    };
    lengths.read::<f64>()?.iter().enumerate().map(checked).try_collect_large()
}

/// The bools `steps x batch` that tell steps from padding. Any length will do, and a GPU checks
/// none, since that would make each layer of a model wait for it.
pub fn steps_within(lengths: &Tensor, steps: usize) -> Result<Tensor> {
    let next_steps = lengths.scratch(&[steps, 1], DType::I64)?;
    next_steps.fill_range(1.0, 1.0, 1)?;
    let is_step = lengths.scratch(&[steps, lengths.len()], DType::Bool)?;
    is_step.zip(Binary::LesserEqual, &next_steps, lengths).map(|()| is_step)
}

fn mask(p: &MaskParams, call: &Call) -> Result<()> {
    let (out, time) = (&call.outputs[0], p.axis as usize);
    out.assign(&call.inputs[0])?;
    let Some(lengths) = call.inputs.get(1) else { return Ok(()) };
    let (steps, value) = (out.shape()[time], out.constant(p.value)?);
    let fill_padding = || {
        for (index, length) in checked_lengths(lengths, usize::MAX)?.into_iter().enumerate() {
            if length < steps {
                out.select(1 - time, index).narrow(0, length, steps - length).assign(&value)?;
            }
        }
        Ok(())
    };
    loop_or_compose(out, fill_padding, || {
        let is_step = steps_within(lengths, steps)?;
        let is_step =
            (2..out.rank()).fold(is_step.move_axis(0, time), |all, axis| all.insert_axis(axis));
        out.choose(&is_step, out, &value)
    })
}

/// The lengths as int64. An error names one that no sequence of so many steps can have.
fn whole_lengths(lengths: &Tensor, steps: usize) -> Result<Tensor> {
    if !lengths.all(|length| length.is_between(-1.0, steps as f64 + 1.0))? {
        checked_lengths(lengths, steps)?;
    }
    lengths.to_dtype(DType::I64)
}

/// Selects from an array whose time and batch axes are seen as one.
const STEPS: Selection = Selection::Slices(0, TakeMode::Clip);

fn as_steps(array: &Tensor) -> Result<Tensor> {
    array.reshape(&[array.shape()[0] * array.shape()[1], array.shape()[2..].iter().product()])
}

/// The place of each sequence's last step among `as_steps` of an array of this shape, and its
/// length, in the rank of a result.
fn last_steps(shape: &[usize], time: usize, lengths: &Tensor) -> Result<[Tensor; 2]> {
    let (lengths, places) =
        (whole_lengths(lengths, shape[time])?, lengths.counting(lengths.len())?);
    Tensor::compose([&places], [&places, &lengths], DType::I64, |[sequence, length]| {
        let (step, across) = ((length - 1.0).map(Unary::Relu), shape[1] as f64);
        [if time == 0 { step * across + sequence } else { sequence * across + step }]
    })?;
    Ok([places, lengths.along_axis(0, shape.len() - 1)])
}

fn last(p: &SequenceParams, call: &Call) -> Result<()> {
    let (data, out, time) = (&call.inputs[0], &call.outputs[0], p.axis as usize);
    let Some(lengths) = call.inputs.get(1) else {
        return out.assign(&data.select(time, data.shape()[time] - 1));
    };
    let [places, lengths] = last_steps(data.shape(), time, lengths)?;
    STEPS.gather(out, &as_steps(data)?, &places)?;
    out.choose(&lengths, out, &out.constant(0.0)?)
}

fn reverse(_: &SequenceParams, call: &Call) -> Result<()> {
    let (data, out) = (&call.inputs[0], &call.outputs[0]);
    let (steps, batch) = (data.shape()[0], data.shape()[1]);
    let Some(lengths) = call.inputs.get(1) else {
        return out.assign(&data.with_layout(data.layout().slice(
            0,
            steps.saturating_sub(1),
            steps,
            -1,
        )));
    };
    let places = out.scratch(&[steps, batch], DType::I64)?;
    let inputs = [
        &out.counting(steps)?.insert_axis(1),
        &out.counting(batch)?,
        &whole_lengths(lengths, steps)?,
    ];
    Tensor::compose([&places], inputs, DType::I64, |[step, sequence, length]| {
        [step.zip(Binary::Lesser, length).choose(length - step - 1.0, step) * batch as f64
            + sequence]
    })?;
    STEPS.gather(out, &as_steps(data)?, &places)
}

/// The given term, then the lengths if there are any.
fn with_lengths<'a>(b: &'a Backward, first: Term<'a>) -> Vec<Term<'a>> {
    [first].into_iter().chain((1..b.input_count()).map(|input| b.input(input))).collect()
}

/// The rule of an operator that is its own transpose, once its padding value is zero.
fn same_on_the_head(b: &Backward, name: &str, axis: i32) -> Result<()> {
    let (has_lengths, axis) = ((b.input_count() - 1).to_string(), axis.to_string());
    let pairs = [("use_sequence_length", has_lengths.as_str()), ("axis", &axis)];
    b.set(0, b.op(name, &with_lengths(b, b.head(0)), &pairs)?);
    Ok(())
}

fn last_gradient(p: &SequenceParams, b: &Backward) -> Result<()> {
    let time = p.axis as usize;
    let kernel = Kernel::new("_backward_SequenceLast", move |call| {
        let (out, head) = (&call.outputs[0], &call.inputs[0]);
        let Some(lengths) = call.inputs.get(1) else {
            out.fill(0.0)?;
            return out.select(time, out.shape()[time] - 1).assign(head);
        };
        let ([places, lengths], used) =
            (last_steps(out.shape(), time, lengths)?, head.scratch(head.shape(), head.dtype())?);
        used.choose(&lengths, head, &head.constant(0.0)?)?;
        STEPS.add_up(&as_steps(out)?, &used, &places)
    });
    b.set(0, b.run(kernel, &with_lengths(b, b.head(0)), b.input(0).signature()));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    let has_lengths = |p: &SequenceParams| p.use_sequence_length;
    vec![
        sequence_op::<MaskParams>("SequenceMask", "Sets the padding of each sequence.", |p| {
            p.use_sequence_length
        })
        .aliases(&["_npx_sequence_mask"])
        .in_place(&[0])
        .output_order(OutputOrder::LikeInputs)
        .shapes(|p, inputs, outputs| shapes_like_data(p.axis, inputs, outputs))
        .gradient(|p, b| same_on_the_head(b, "SequenceMask", p.axis))
        .compute(mask),
        sequence_op(
            "SequenceLast",
            "The last step of each sequence, or zeros if it has none.",
            has_lengths,
        )
        .shapes(last_shapes)
        .gradient(last_gradient)
        .compute(last),
        sequence_op("SequenceReverse", "Reverses each sequence, but not its padding.", has_lengths)
            .output_order(OutputOrder::LikeInputs)
            .shapes(|p, inputs, outputs| {
                ensure!(p.axis == 0, "axis must be 0, but is {}", p.axis);
                shapes_like_data(0, inputs, outputs)
            })
            .gradient(|_, b| same_on_the_head(b, "SequenceReverse", 0))
            .compute(reverse),
    ]
}
