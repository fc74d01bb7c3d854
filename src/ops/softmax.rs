//! Softmax, and the layers and losses built on it.

use super::index::{Selection, TakeMode};
use super::prelude::*;
use crate::base::params::Params;
use crate::tensor::reduce::Fold;
use crate::tensor::softmax::Softmax;

params! {
    struct SoftmaxParams {
        /// The axis along which the results add up to one.
        axis: i32 = "-1",
        /// Divides the input first.
        temperature: Option<f64> = "None",
        /// The dtype of the result. It is that of the input if left out.
        dtype: Option<DTypeIn<FLOAT_DTYPES>> = "None",
        /// Whether softmax takes a second input, with the number of positions to use in each row.
        use_length: Option<bool> = "0",
    }
}

choices! {
    enum Mode { Channel = "channel", Instance = "instance" }
}

params! {
    struct ActivationParams {
        /// Work along the last axis (instance) or along axis 1 (channel).
        mode: Mode = "instance",
    }
}

choices! {
    enum Normalization { Batch = "batch", Null = "null", Valid = "valid" }
}

params! {
    struct OutputParams {
        /// Multiplies the gradient.
        grad_scale: f32 = "1",
        /// With use_ignore, the label that gives no gradient.
        ignore_label: f32 = "-1",
        /// Work along axis 1, with one label for each position of the later axes.
        multi_output: bool = "0",
        /// Whether ignore_label applies.
        use_ignore: bool = "0",
        /// Work along the last axis, not across all axes but the first.
        preserve_shape: bool = "0",
        /// Divide the gradient by the batch size, by nothing, or by the number of labels in use.
        normalization: Normalization = "null",
        /// Whether the incoming gradient multiplies this layer's own.
        out_grad: bool = "0",
        /// The share of the target that is moved from the label to the other classes.
        smooth_alpha: f32 = "0",
    }
}

const PLAIN: Softmax = Softmax { scale: 1.0, log: false };

/// An operator that takes an exponential of each element, in any memory order.
fn exponential<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about)
        .output_order(OutputOrder::LikeInputs)
        .types(infer::same_float_type)
        .cost(|inputs, _| inputs[0].len().saturating_mul(6))
}

fn softmax_shapes(
    p: &SoftmaxParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (data, lengths) = inputs.split_at_mut(1);
    ensure!(p.use_length != Some(true) || !lengths.is_empty(), "only softmax takes lengths");
    infer::unify(data, outputs)?;
    let Some(mut dims) = data[0].dims() else { return Ok(()) };
    // A lone number is a row of its own.
    let axis = resolve_axis(p.axis, dims.len().max(1))?;
    let Some(lengths) = lengths.first_mut() else { return Ok(()) };
    if dims.len() < 2 {
        return lengths.merge(&[1]);
    }
    dims.remove(axis);
    lengths.merge(&dims)
}

fn softmax_types(
    p: &SoftmaxParams,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    match p.dtype {
        Some(DTypeIn(dtype)) => {
            infer::set_type(&mut outputs[0], dtype)?;
            inputs[0].get_or_insert(dtype);
        }
        None => infer::unify_types(&mut inputs[..1], outputs)?,
    }
    infer::require_float(inputs[0])
}

/// A row's ignored positions have a result of zero, and so a gradient of zero.
fn set_softmax_gradient(b: &Backward, form: Softmax, axis: i32) -> Result<()> {
    let axis = resolve_axis(axis, b.input(0).shape().len().max(1))?;
    let kernel = Kernel::new("_backward_softmax", move |call| {
        let [out, head, y] = [&call.outputs[0], &call.inputs[0], &call.inputs[1]].map(as_rows);
        out.softmax_gradient(form, &head, &y, axis)
    });
    let kernel = kernel.output_order(OutputOrder::LikeInputs).composed_as(move |inputs| {
        let [head, y] = [inputs[0], inputs[1]].map(Term::widened);
        let kept: Shape = y
            .shape()
            .iter()
            .enumerate()
            .map(|(i, &extent)| if i == axis { 1 } else { extent })
            .collect();
        let unscaled = match form.log {
            true => head - y.map(Unary::Exp) * head.sum_to(&kept),
            false => y * (head - (head * y).sum_to(&kept)),
        };
        vec![unscaled * form.scale]
    });
    b.set(0, b.run(kernel, &[b.head(0), b.output(0)], b.input(0).signature()));
    Ok(())
}

fn as_rows(x: &Tensor) -> Tensor {
    if x.rank() == 0 { x.insert_axis(0) } else { x.clone() }
}

fn softmax(op: Op<SoftmaxParams>, form: Softmax) -> OpDef {
    let form = move |p: &SoftmaxParams| Softmax {
        scale: form.scale / p.temperature.unwrap_or(1.0),
        ..form
    };
    let op = op.gradient(move |p, b| set_softmax_gradient(b, form(p), p.axis));
    let op = op.lower(move |p, site| {
        let rank = site.shape().len();
        (rank > 1).then_some(Primitive::Softmax(form(p), resolve_axis(p.axis, rank).ok()?))
    });
    op.shapes(softmax_shapes).types(softmax_types).compute(move |p, call| {
        let [out, x] = [&call.outputs[0], &call.inputs[0]].map(as_rows);
        let axis = resolve_axis(p.axis, x.rank())?;
        let lengths = call.inputs.get(1);
        let lengths =
            lengths.map(|all| if x.rank() == 1 { all.clone() } else { all.insert_axis(axis) });
        out.softmax(form(p), &x, axis, lengths.as_ref())
    })
}

fn output_shapes(
    p: &OutputParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[..1], outputs)?;
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let least_rank = if p.multi_output { 2 } else { 1 };
    ensure!(dims.len() >= least_rank, "data must have at least {least_rank} dimensions");
    // The first form is the one that is inferred. The last gives each class a probability.
    let forms = match p.multi_output {
        true => vec![
            vec![dims[0], product(&dims[2..])],
            [&dims[..1], &dims[2..]].concat(),
            [&[dims[0], 1], &dims[2..]].concat(),
            dims.to_vec(),
        ],
        false if dims.len() == 1 => vec![infer::scalar_dims().to_vec(), dims.to_vec()],
        false => vec![dims[..dims.len() - 1].to_vec(), dims.to_vec()],
    };
    let label = &mut inputs[1];
    let fitting = forms.iter().find(|form| label.clone().merge(form).is_ok());
    label.merge(fitting.unwrap_or(&forms[0]))
}

fn softmax_output(p: &OutputParams, call: &Call) -> Result<()> {
    let (out, x) = (&call.outputs[0], &call.inputs[0]);
    if p.multi_output || p.preserve_shape || x.rank() <= 2 {
        return out.softmax(PLAIN, x, if p.multi_output { 1 } else { x.rank() - 1 }, None);
    }
    let rows = [x.shape()[0], x.len() / x.shape()[0]];
    out.write_through_plain(out.dtype(), |out| {
        out.reshape(&rows)?.softmax(PLAIN, &x.reshape(&rows)?, 1, None)
    })
}

/// Writes the probabilities less the targets that class numbers stand for, scaled as `p` asks.
/// A label that is no class has a target of zero everywhere.
fn label_error(p: &OutputParams, out: &Tensor, y: &Tensor, labels: &Tensor) -> Result<()> {
    let shape = y.shape();
    let (classes, inner) = match (p.multi_output, p.preserve_shape || shape.len() == 1) {
        (true, _) => (shape[1], shape[2..].iter().product()),
        (false, true) => (shape[shape.len() - 1], 1),
        (false, false) => (y.len() / shape[0], 1),
    };
    ensure!(labels.len() >= y.len() / classes, "there are fewer labels than rows of data");
    let smoothing = if p.multi_output { 0.0 } else { f64::from(p.smooth_alpha) };
    let targets = [1.0 - smoothing, smoothing / (classes - 1).max(1) as f64];
    let (tensors, rows) = ([out, y, labels], [y.len() / classes / inner, classes, inner]);
    let composed = || label_error_by_primitives(p, tensors, rows, targets);
    loop_or_compose(out, || label_error_by_rows(p, tensors, rows, targets), composed)
}

/// The rows lie along the middle axis of `shape`. The targets are those of a row's own class and of the others.
fn label_error_by_primitives(
    p: &OutputParams,
    [out, y, labels]: [&Tensor; 3],
    shape: [usize; 3],
    [own, other]: [f64; 2],
) -> Result<()> {
    let (dtype, ignored) = (y.dtype().compute_type(), f64::from(p.ignore_label.trunc()));
    let divisor = match p.normalization {
        Normalization::Null => y.constant_as((shape[2] as f64).into(), dtype)?,
        Normalization::Batch => y.constant_as((labels.len() as f64).into(), dtype)?,
        Normalization::Valid => {
            let (is_valid, count) =
                (y.scratch(&[labels.len()], DType::U8)?, y.scratch(&[1], dtype)?);
            Tensor::compose([&is_valid], [&labels.reshape(&[labels.len()])?], dtype, |[label]| {
                [label.map(Unary::Trunc).zip(Binary::NotEqual, ignored)]
            })?;
            count.reduce(Fold::Sum, &is_valid).map(|()| count)?
        }
    };
    let (y, labels) = (y.reshape(&shape)?, labels.first_elements(&[shape[0], 1, shape[2]])?);
    let inputs = [&y, &labels, &y.counting(shape[1])?.insert_axis(1), &divisor];
    out.write_through_plain(out.dtype(), |out| {
        Tensor::compose([&out.reshape(&shape)?], inputs, dtype, |[y, label, class, divisor]| {
            let label = label.map(Unary::Trunc);
            let error = y - label.zip(Binary::Equal, class).choose(own, other);
            let error = if p.use_ignore {
                label.zip(Binary::Equal, ignored).choose(0.0, error)
            } else {
                error
            };
            [error * (y.number(p.grad_scale.into()) / divisor.zip(Binary::Maximum, 1.0))]
        })
    })
}

fn label_error_by_rows(
    p: &OutputParams,
    [out, y, labels]: [&Tensor; 3],
    [_, classes, inner]: [usize; 3],
    [own, other]: [f64; 2],
) -> Result<()> {
    let labels = &*labels.read::<f64>()?;
    let is_ignored = |label: f64| label as i64 == p.ignore_label as i64;
    let divisor = match p.normalization {
        Normalization::Null => inner,
        Normalization::Batch => labels.len(),
        Normalization::Valid => labels.iter().filter(|&&label| !is_ignored(label)).count().max(1),
    };
    let scale = f64::from(p.grad_scale) / divisor as f64;
    out.write_through_plain(y.dtype().compute_type(), |out| {
        out.zip(Binary::Sub, y, &out.constant(other)?)?;
        with_compute_type!(y.dtype(), T => out.update(|out: &mut [T]| {
            for (row, &label) in labels[..out.len() / classes].iter().enumerate() {
                let at = |class| (row / inner * classes + class) * inner + row % inner;
                if p.use_ignore && is_ignored(label) {
                    (0..classes).for_each(|class| out[at(class)] = T::default());
                } else if label > -1.0 && label < classes as f64 {
                    let error = &mut out[at(label as usize)];
                    *error = T::from_f64(error.to_f64() + other - own);
                }
            }
            Ok(())
        }))?;
        out.zip(Binary::Mul, out, &out.constant(scale)?)
    })
}

fn error_of<'a>(b: &'a Backward, p: OutputParams, y: Term) -> Term<'a> {
    let kernel = Kernel::new("_backward_SoftmaxOutput", move |call| {
        label_error(&p, &call.outputs[0], &call.inputs[0], &call.inputs[1])
    });
    b.run(kernel, &[y, b.input(1)], y.signature())
}

fn output_gradient(p: &OutputParams, b: &Backward) -> Result<()> {
    let (y, label) = (b.output(0), b.input(1));
    let error = match y.shape() == label.shape() {
        true => (y - label) * f64::from(p.grad_scale),
        false => error_of(b, p.clone(), y),
    };
    b.set(0, if p.out_grad { error * b.head(0) } else { error });
    Ok(())
}

fn cross_entropy_gradient(_: &(), b: &Backward) -> Result<()> {
    let y = b.op("softmax", &[b.input(0)], &[])?;
    b.set(0, error_of(b, OutputParams::read(&[])?, y) * b.head(0));
    Ok(())
}

fn cross_entropy_shapes(
    _: &(),
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let data = infer::with_rank(&inputs[0], 2, "data")?;
    inputs[1].merge(&data[..1])?;
    let label = infer::with_rank(&inputs[1], 1, "label")?;
    inputs[0].merge(&[label[0], data[1]])?;
    outputs[0].merge(&[1])
}

fn cross_entropy(_: &(), call: &Call) -> Result<()> {
    /// A probability counts as at least this, which bounds the loss of one row.
    const LEAST_PROBABILITY: f64 = 1e-8;
    let x = &call.inputs[0];
    let classes = x.shape()[1];
    let logs = x.scratch(x.shape(), x.dtype().compute_type())?;
    logs.softmax(Softmax { log: true, ..PLAIN }, x, 1, None)?;
    let (labels, end) = (&call.inputs[1], classes as f64);
    if !labels.all(|label| label.zip(Binary::GreaterEqual, 0.0) * label.zip(Binary::Lesser, end))? {
        let labels = labels.read::<f64>()?;
        let label = labels.iter().find(|label| !(0.0..end).contains(*label)).unwrap_or(&end);
        bail!("label {label} is out of range for {classes} classes");
    }
    let losses = x.scratch(labels.shape(), logs.dtype())?;
    if losses.len() > 0 {
        Selection::WithinLines(1, TakeMode::Clip).gather(&losses, &logs, labels)?;
    }
    Tensor::compose([&losses], [&losses], logs.dtype(), |[log]| {
        [log.map(Unary::Negative).map(Unary::Clip(0.0, -LEAST_PROBABILITY.ln() as f32))]
    })?;
    call.outputs[0].reduce(Fold::Sum, &losses)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        softmax(
            exponential::<SoftmaxParams>(
                "softmax",
                "exp(x), scaled to add up to one along an axis.",
            )
            .aliases(&["_npx_softmax"])
            .inputs(&["data", "length"])
            .input_count(|p| if p.use_length == Some(true) { 2 } else { 1 }),
            PLAIN,
        ),
        softmax(
            exponential("log_softmax", "The logarithm of softmax, computed without underflow.")
                .aliases(&["_npx_log_softmax"])
                .inputs(&["data"]),
            Softmax { log: true, ..PLAIN },
        ),
        softmax(exponential("softmin", "The softmax of -x."), Softmax { scale: -1.0, ..PLAIN }),
        exponential::<ActivationParams>(
            "SoftmaxActivation",
            "Softmax along the last or second axis.",
        )
        .shapes(|p, inputs, outputs| {
            infer::unify(inputs, outputs)?;
            let least = if p.mode == Mode::Channel { 3 } else { 1 };
            let has_enough = inputs[0].rank().is_none_or(|rank| rank >= least);
            ensure!(has_enough, "data must have at least {least} dimensions in this mode");
            Ok(())
        })
        .gradient(|p, b| {
            set_softmax_gradient(b, PLAIN, if p.mode == Mode::Channel { 1 } else { -1 })
        })
        .compute(|p, call| {
            let x = &call.inputs[0];
            let axis = if p.mode == Mode::Channel { 1 } else { x.rank() - 1 };
            call.outputs[0].softmax(PLAIN, x, axis, None)
        }),
        exponential::<OutputParams>(
            "SoftmaxOutput",
            "Softmax as a last layer. Its gradient is that of the cross-entropy with the label.",
        )
        .aliases(&["Softmax"])
        .inputs(&["data", "label"])
        .shapes(output_shapes)
        .gradient(output_gradient)
        .compute(softmax_output),
        exponential("softmax_cross_entropy", "The sum over rows of -log(softmax(data)[label]).")
            .inputs(&["data", "label"])
            .shapes(cross_entropy_shapes)
            .gradient(cross_entropy_gradient)
            .compute(cross_entropy),
    ]
}
