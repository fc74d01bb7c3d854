//! Matrix products.

use super::prelude::*;
use crate::base::Storage;
use crate::tensor::{MatMulSpec, Matrices, PostOp, Weights};

params! {
    pub struct DenseParams {
        /// The number of outputs per row.
        num_hidden: i32,
        /// Take no bias.
        no_bias: bool = "0",
        /// Join all axes of the data but the first. If off, only the last axis is transformed.
        flatten: bool = "1",
    }
}

params! {
    pub struct DotParams {
        /// Transpose lhs first.
        transpose_a: bool = "0",
        /// Transpose rhs first.
        transpose_b: bool = "0",
        /// The storage type of the result.
        forward_stype: Option<Storage> = "None",
    }
}

params! {
    struct KhatriRaoParams {
        /// The number of matrices.
        num_args: i32,
    }
}

fn dense_shapes(
    p: &DenseParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let hidden = i64::from(p.num_hidden);
    ensure!(hidden > 0, "num_hidden must be positive, not {hidden}");
    let Some(mut data) = inputs[0].dims() else { return Ok(()) };
    ensure!(!data.is_empty(), "data must have at least one dimension");
    let kept = if p.flatten { 1 } else { data.len() - 1 };
    inputs[1].merge(&[hidden, product(&data[kept..])]).map_err(|error| error.within("weight"))?;
    if let Some(bias) = inputs.get_mut(2) {
        // The original also takes a column, which is what a row-sparse bias is.
        bias.merge(&[hidden, 1][..if bias.rank() == Some(2) { 2 } else { 1 }])
            .map_err(|error| error.within("bias"))?;
    }
    outputs[0].merge(&[&data[..kept], &[hidden]].concat())?;
    data[..kept].copy_from_slice(&infer::with_rank(&outputs[0], kept + 1, "the output")?[..kept]);
    inputs[0].merge(&data)
}

fn dense(_: &DenseParams, call: &Call) -> Result<()> {
    let (life, bias) =
        (Weights::when(call.training), call.inputs.get(2).cloned().map(PostOp::Bias));
    call.outputs[0].linear(&call.inputs[0], &call.inputs[1], life, bias.as_slice())
}

fn dense_gradient(_: &DenseParams, b: &Backward) -> Result<()> {
    let (data, weights) = (b.input(0), b.input(1));
    let (out_shape, depth) = (b.head(0).shape(), weights.shape()[1]);
    let (hidden, rows) =
        (out_shape[out_shape.len() - 1], out_shape[..out_shape.len() - 1].iter().product());
    let head = b.head(0).reshape(&[rows, hidden]);
    b.set(0, head.matmul(weights).reshape(&data.shape()));
    b.set(1, head.transposed().matmul(data.reshape(&[rows, depth])));
    if b.wants(2) {
        b.set(2, head.sum_to(&[hidden]).reshape(&b.input(2).shape()));
    }
    Ok(())
}

/// The rule of a product whose inputs, once reshaped to `stored`, are matrices or batches of them.
fn product_gradient(p: &DotParams, b: &Backward, stored: [Shape; 2]) -> Result<()> {
    let flipped = [p.transpose_a, p.transpose_b];
    let [left, right] = [0, 1].map(|i| {
        let matrix = b.input(i).reshape(&stored[i]);
        if flipped[i] { matrix.transposed() } else { matrix }
    });
    let mut shape = left.shape();
    let last = shape.len() - 1;
    shape[last] = right.shape()[last];
    let head = b.head(0).reshape(&shape);
    for (i, (x, y)) in
        [(head, right.transposed()), (left.transposed(), head)].into_iter().enumerate()
    {
        let gradient = if flipped[i] { y.transposed().matmul(x.transposed()) } else { x.matmul(y) };
        b.set(i, gradient.reshape(&b.input(i).shape()));
    }
    Ok(())
}

fn dot_gradient(p: &DotParams, b: &Backward) -> Result<()> {
    let stored = [(0, p.transpose_a), (1, !p.transpose_b)].map(|(input, depth_first)| {
        let shape = b.input(input).shape();
        let (before, after) = shape.split_at(if depth_first { 1 } else { shape.len() - 1 });
        [before, after].iter().map(|part| part.iter().product()).collect()
    });
    product_gradient(p, b, stored)
}

fn batch_dot_gradient(p: &DotParams, b: &Backward) -> Result<()> {
    product_gradient(p, b, [0, 1].map(|input| as_batch(&b.input(input).shape())))
}

/// The shape with its leading axes joined into one.
fn as_batch(shape: &[usize]) -> Shape {
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    [batch.iter().product(), matrix[0], matrix[1]][..].into()
}

/// The extent that is summed over, and the others.
fn split_off(dims: &[i64], first: bool) -> (i64, &[i64]) {
    if first { (dims[0], &dims[1..]) } else { (dims[dims.len() - 1], &dims[..dims.len() - 1]) }
}

fn check_depths(a: i64, b: i64, inputs: &[PartialShape]) -> Result<()> {
    ensure!(
        a == b || a == UNKNOWN || b == UNKNOWN,
        "dot shape error: {} X {}",
        inputs[0],
        inputs[1]
    );
    Ok(())
}

fn dot_shapes(
    p: &DotParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(a), Some(b)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    ensure!(!a.is_empty() && !b.is_empty(), "scalars cannot be multiplied by dot");
    let ((a_depth, rows), (b_depth, columns)) =
        (split_off(&a, p.transpose_a), split_off(&b, !p.transpose_b));
    check_depths(a_depth, b_depth, inputs)?;
    let dims = [rows, columns].concat();
    outputs[0].merge(if dims.is_empty() { &[1] } else { &dims })
}

/// An operand of `dot` as `[1, others, depth]`.
fn as_matrix(x: &Tensor, depth_first: bool) -> Result<Tensor> {
    let x = if depth_first { x.move_axis(0, x.rank() - 1) } else { x.clone() };
    let (depth, others) =
        x.shape().split_last().map_or((1, 1), |(depth, others)| (*depth, others.iter().product()));
    x.reshape(&[1, others, depth])
}

fn dot(p: &DotParams, call: &Call) -> Result<()> {
    let (a, b) =
        (as_matrix(&call.inputs[0], p.transpose_a)?, as_matrix(&call.inputs[1], !p.transpose_b)?);
    call.outputs[0].reshape(&[1, a.shape()[1], b.shape()[1]])?.matmul(&a, &b.permute(&[0, 2, 1]))
}

fn batch_dot_shapes(
    p: &DotParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(a), Some(b)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    ensure!(
        a.len() >= 3 && a.len() == b.len(),
        "both inputs must have the same rank, of 3 or more: {} X {}",
        inputs[0],
        inputs[1]
    );
    let batch = a.len() - 2;
    let ((a_depth, rows), (b_depth, columns)) =
        (split_off(&a[batch..], p.transpose_a), split_off(&b[batch..], !p.transpose_b));
    check_depths(a_depth, b_depth, inputs)?;
    if a[batch..].iter().chain(&b[batch..]).any(|&extent| extent == UNKNOWN) {
        return Ok(());
    }
    outputs[0].merge(&[&a[..batch], rows, columns].concat())?;
    outputs[0]
        .merge(&[&b[..batch], rows, columns].concat())
        .map_err(|error| error.within("the batch extents differ"))
}

fn batch_dot_spec(p: &DotParams) -> MatMulSpec {
    let [left, right] =
        [p.transpose_a, p.transpose_b].map(|transposed| Matrices::Stacked { transposed });
    MatMulSpec { left, right, ..MatMulSpec::PLAIN }
}

fn batch_dot(p: &DotParams, call: &Call) -> Result<()> {
    call.outputs[0].multiply(&batch_dot_spec(p), [&call.inputs[0], &call.inputs[1]], &[])
}

fn khatri_rao_shapes(
    _: &KhatriRaoParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let mut rows = Dims::new();
    for input in &*inputs {
        let dims = infer::with_rank(input, 2, "each input")?;
        outputs[0].merge(&[UNKNOWN, dims[1]])?;
        rows.push(dims[0]);
    }
    outputs[0].merge(&[product(&rows), UNKNOWN])
}

fn khatri_rao(_: &KhatriRaoParams, call: &Call) -> Result<()> {
    let (out, mut so_far) = (&call.outputs[0], call.inputs[0].clone());
    for factor in &call.inputs[1..] {
        let (rows, columns) = ([so_far.shape()[0], factor.shape()[0]], out.shape()[1]);
        let pairs = out.scratch(&[rows[0], rows[1], columns], out.dtype().compute_type())?;
        pairs.zip(Binary::Mul, &so_far.insert_axis(1), factor)?;
        so_far = pairs.reshape(&[rows[0] * rows[1], columns])?;
    }
    out.assign(&so_far)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<DenseParams>::new("FullyConnected", "data times the transpose of weight, plus bias.")
            .aliases(&["_npx_fully_connected", "_sparse_FullyConnected"])
            .inputs(&["data", "weight", "bias"])
            .input_count(|p| 3 - usize::from(p.no_bias))
            .shapes(dense_shapes)
            .types(infer::same_float_type)
            .lower(|_, _| Some(Primitive::Linear))
            .gradient(dense_gradient)
            .compute(dense),
        Op::<DotParams>::new(
            "dot",
            "Sums products over the last axis of lhs and the first of rhs.",
        )
        .aliases(&["_sparse_dot"])
        .inputs(&["lhs", "rhs"])
        .shapes(dot_shapes)
        .types(infer::same_float_type)
        .lower(|p, site| {
            let are_matrices = site.inputs.iter().all(|input| input.shape.len() == 2);
            are_matrices.then(|| Primitive::MatMul(batch_dot_spec(p), [0, 1]))
        })
        .gradient(dot_gradient)
        .compute(dot),
        Op::<DotParams>::new(
            "batch_dot",
            "Multiplies the matrices in the last two axes, pair by pair.",
        )
        .aliases(&["_npx_batch_dot"])
        .inputs(&["lhs", "rhs"])
        .shapes(batch_dot_shapes)
        .types(infer::same_float_type)
        .lower(|p, _| Some(Primitive::MatMul(batch_dot_spec(p), [0, 1])))
        .gradient(batch_dot_gradient)
        .compute(batch_dot),
        Op::<KhatriRaoParams>::new(
            "khatri_rao",
            "The Kronecker product of matrices, column by column.",
        )
        .inputs(&["args[]"])
        .numbered_inputs("arg", |p| p.num_args as usize)
        .counts_its_inputs()
        .advertise("num_args", None)
        .shapes(khatri_rao_shapes)
        .compute(khatri_rao),
    ]
}
