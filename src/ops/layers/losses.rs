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

fn regression(name: &'static str, about: &'static str) -> Op<RegressionParams> {
    Op::new(name, about)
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
            regression("LinearRegressionOutput", "The data, trained by squared error.")
                .aliases(&["_sparse_LinearRegressionOutput"]),
        ),
        passes_data(
            regression("MAERegressionOutput", "The data, trained by absolute error.")
                .aliases(&["_sparse_MAERegressionOutput"]),
        ),
        regression("LogisticRegressionOutput", "The sigmoid of data, trained by cross-entropy.")
            .aliases(&["_sparse_LogisticRegressionOutput"])
            .elementwise()
            .compute(|_, call| call.outputs[0].map(Unary::Sigmoid, &call.inputs[0])),
        passes_data(
            Op::<SvmParams>::new("SVMOutput", "The data, trained by a hinge loss.")
                .inputs(&["data", "label"])
                .shapes(svm_shapes)
                .types(infer::same_float_type),
        ),
        passes_data(
            Op::<MakeLossParams>::new("MakeLoss", "Marks an array as a loss to be minimised.")
                .types(infer::same_float_type),
        ),
        Op::<SparsenessParams>::new(
            "IdentityAttachKLSparseReg",
            "The data, with a penalty in the gradient that favours sparse activations.",
        )
        .listed_inputs(|_| vec!["data".into(), "moving_avg".into()])
        .mutates(&[1])
        .input_init(|_, input| (input == 1).then_some(r#"["zero", {}]"#))
        .in_place(&[0])
        .output_order(OutputOrder::LikeInputs)
        .shapes(sparseness_shapes)
        .types(infer::same_float_type)
        .compute(|_, call| call.outputs[0].assign(&call.inputs[0])),
    ]
}
