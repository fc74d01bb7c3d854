//! Layers that end a network. Their labels and parameters only shape the gradient.

use crate::base::params::Params;
use crate::ops::prelude::*;

params! {
    struct RegressionParams {
        /// The factor of the gradient.
        grad_scale: f32 = "1",
    }
}

params! {
    struct SvmParams {
        /// The distance from the boundary below which a score is penalised.
        margin: f32 = "1",
        /// The factor of the gradient.
        regularization_coefficient: f32 = "1",
        /// Use the hinge loss, not its square.
        use_linear: bool = "0",
    }
}

choices! {
    enum Normalization { Batch = "batch", Null = "null", Valid = "valid" }
}

params! {
    struct MakeLossParams {
        /// The factor of the gradient.
        grad_scale: f32 = "1",
        /// An element counts as valid if it is above this.
        valid_thresh: f32 = "0",
        /// Divide the gradient by the batch size, by nothing, or by the number of valid elements.
        normalization: Normalization = "null",
    }
}

params! {
    struct SparsenessParams {
        /// The mean activation to aim for.
        sparseness_target: f32 = "0.100000001",
        /// The weight of the penalty.
        penalty: f32 = "0.00100000005",
        /// The share of the moving average that each step keeps.
        momentum: f32 = "0.899999976",
    }
}

/// The label may have any shape with the data's batch size and number of elements.
fn regression_shapes(
    _: &RegressionParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[..1], outputs)?;
    let Some(data) = inputs[0].known_dims() else { return Ok(()) };
    let label = &mut inputs[1];
    if let Some(dims) = label.known_dims() {
        let fits = dims.first() == data.first() && product(&dims) == product(&data);
        ensure!(fits, "Shape inconsistent, label {label} does not fit data {}", show(&data));
        return Ok(());
    }
    match (&data[..], label.rank()) {
        (&[batch, 1], None | Some(1)) => label.merge(&[batch]),
        (_, Some(rank)) if rank != data.len() => Ok(()),
        _ => label.merge(&data),
    }
}

/// `slope` gives the derivative of the loss from the output's excess over the label.
fn regression(
    name: &'static str,
    about: &'static str,
    slope: fn(Term) -> Term,
) -> Op<RegressionParams> {
    Op::<RegressionParams>::new(name, about)
        .gradient(move |p, b| {
            let (y, shape) = (b.output(0), b.output(0).shape());
            let per_sample: usize = shape.iter().skip(1).product();
            let scale = f64::from(p.grad_scale) / per_sample as f64;
            b.set(0, slope(y - b.input(1).reshape(&shape)) * scale);
            Ok(())
        })
        .inputs(&["data", "label"])
        .shapes(regression_shapes)
        .types(infer::same_float_type)
}

fn svm_shapes(
    _: &SvmParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[..1], outputs)?;
    let Some(data) = inputs[0].dims() else { return Ok(()) };
    match &data[..] {
        [] => bail!("data must have at least one dimension"),
        [_] => inputs[1].merge(&infer::scalar_dims()),
        [samples @ .., _] => inputs[1].merge(samples),
    }
}

/// Each class is a problem of its own: the label's score should be above the margin, and the others
/// below its negative.
fn svm_gradient(p: &SvmParams, b: &Backward) -> Result<()> {
    let signs = Kernel::new("_backward_SVMOutput", |call| {
        let (out, labels) = (&call.outputs[0], call.inputs[0].read::<f64>()?);
        out.write::<f32>(|signs| {
            signs.fill(1.0);
            let classes = signs.len() / labels.len();
            for (row, &label) in signs.chunks_mut(classes).zip(labels.iter()) {
                if label > -1.0 && label < classes as f64 {
                    row[label as usize] = -1.0;
                }
            }
            Ok(())
        })
    });
    let scores = b.output(0);
    let signs = b.run(signs, &[b.input(1)], scores.signature());
    let shortfall = scores * signs + f64::from(p.margin);
    let slope = if p.use_linear { signs } else { signs * shortfall * 2.0 };
    b.set(0, slope.where_positive(shortfall) * f64::from(p.regularization_coefficient));
    Ok(())
}

fn make_loss_gradient(p: &MakeLossParams, b: &Backward) -> Result<()> {
    let (x, shape) = (b.input(0), b.input(0).shape());
    let number = |value| b.constant(value, x.dtype().compute_type());
    let divisor = match p.normalization {
        Normalization::Null => number(1.0),
        // Every axis but the last counts as the batch.
        Normalization::Batch => number(shape.iter().rev().skip(1).product::<usize>() as f64),
        Normalization::Valid => {
            let valid = number(p.valid_thresh.into()).zip(Binary::Lesser, x);
            valid.sum_to(&[]).zip(Binary::Maximum, number(1.0))
        }
    };
    b.set(0, (f64::from(p.grad_scale) / divisor).cast(x.dtype()).broadcast_to(&shape));
    Ok(())
}

fn sparseness_gradient(p: &SparsenessParams, b: &Backward) -> Result<()> {
    let (head, target) = (b.head(0), f64::from(p.sparseness_target));
    let mut along_channels = Shape::from_elem(1, head.shape().len() - 1);
    along_channels[0] = head.shape()[1];
    let (momentum, count) = (f64::from(p.momentum), head.shape().iter().product::<usize>());
    if count == 0 {
        return Ok(());
    }
    let latest = b.input(0).sum_to(&along_channels) / (count / along_channels[0]) as f64;
    let mean = b.input(1).reshape(&along_channels) * momentum + latest * (1.0 - momentum);
    let store = Kernel::new("_backward_moving_avg", |call| {
        call.inputs[0].assign(&call.inputs[1].reshape(call.inputs[0].shape())?)
    });
    b.update(store, &[b.input(1)], &[mean]);
    b.set(0, head + ((1.0 - target) / (1.0 - mean) - target / mean) * f64::from(p.penalty));
    Ok(())
}

fn sparseness_shapes(
    _: &SparsenessParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[..1], outputs)?;
    let Some(data) = inputs[0].dims() else { return Ok(()) };
    ensure!(data.len() >= 2, "data must have at least 2 dimensions, but has shape {}", inputs[0]);
    inputs[1].merge(&data[1..2])
}

/// An operator whose forward pass hands on its first input.
pub fn passes_data<P: Params>(op: Op<P>) -> OpDef {
    op.in_place(&[0]).view(|_, data, _, _| Ok(data.clone()))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        passes_data(
            regression("LinearRegressionOutput", "The data, trained by squared error.", |excess| {
                excess
            })
            .aliases(&["_sparse_LinearRegressionOutput"]),
        ),
        passes_data(
            regression("MAERegressionOutput", "The data, trained by absolute error.", |excess| {
                excess.zip(Binary::Greater, excess.constant(0.0)) * 2.0 - 1.0
            })
            .aliases(&["_sparse_MAERegressionOutput"]),
        ),
        regression(
            "LogisticRegressionOutput",
            "The sigmoid of data, trained by cross-entropy.",
            |excess| excess,
        )
        .aliases(&["_sparse_LogisticRegressionOutput"])
        .elementwise()
        .compute(|_, call| call.outputs[0].map(Unary::Sigmoid, &call.inputs[0])),
        passes_data(
            Op::<SvmParams>::new("SVMOutput", "The data, trained by a hinge loss.")
                .inputs(&["data", "label"])
                .shapes(svm_shapes)
                .gradient(svm_gradient)
                .types(infer::same_float_type),
        ),
        passes_data(
            Op::<MakeLossParams>::new("MakeLoss", "Marks an array as a loss to be minimised.")
                .gradient(make_loss_gradient)
                .types(infer::same_float_type),
        ),
        Op::<SparsenessParams>::new(
            "IdentityAttachKLSparseReg",
            "The data, with a penalty in the gradient that favours sparse activations.",
        )
        .listed_inputs(|_| vec!["data".into(), "moving_avg".into()])
        .updates_in_backward(&[1])
        .input_init(|_, input| (input == 1).then_some(r#"["zero", {}]"#))
        .in_place(&[0])
        .output_order(OutputOrder::LikeInputs)
        .shapes(sparseness_shapes)
        .types(infer::same_float_type)
        .gradient(sparseness_gradient)
        .compute(|_, call| call.outputs[0].assign(&call.inputs[0])),
    ]
}
