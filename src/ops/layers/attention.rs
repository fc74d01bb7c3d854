//! The two products of multi-head attention, on projections of shape `steps x batch x features` in
//! which each head has its queries, keys and values side by side. All operands are strided views.

use crate::base::params::Params;
use crate::ops::declare::Argument;
use crate::ops::prelude::*;
use crate::ops::quantized::attention_variant;
use crate::tensor::{MatMulSpec, Matrices};
use std::sync::Arc;

params! {
    struct AttentionParams {
        /// The number of attention heads.
        heads: i32,
    }
}

params! {
    pub struct FusedParams {
        /// The number of attention heads.
        heads: i32,
        /// The inputs are 8-bit codes, and their ranges follow them.
        quantized: bool = "0",
        /// Give a quantized result as float32, with no range.
        enable_float_output: bool = "0",
        /// The smallest result seen in calibration.
        min_calib_range: Option<f32> = "None",
        /// The largest result seen in calibration.
        max_calib_range: Option<f32> = "None",
    }
}

/// Part `index` of the `count` that each head has in an input.
#[derive(Clone, Copy)]
struct Part {
    input: usize,
    index: usize,
    count: usize,
}

/// The whole of an array that is not interleaved.
const WHOLE: Part = Part { input: 0, index: 0, count: 1 };

impl Part {
    fn matrices(self, p: &AttentionParams, transposed: bool) -> Matrices {
        let Self { index, count, .. } = self;
        Matrices::Interleaved { heads: p.heads as usize, index, count, transposed }
    }

    /// The part as `(batch * heads) x steps x width`.
    fn of(self, p: &AttentionParams, arrays: &[Tensor]) -> Result<Tensor> {
        self.matrices(p, false).of(&arrays[self.input])
    }

    /// The steps, the batch size, and the features of this part over all heads.
    fn dims(self, p: &AttentionParams, inputs: &[PartialShape]) -> Result<[i64; 3]> {
        ensure!(p.heads > 0, "heads must be positive, not {}", p.heads);
        let dims = infer::with_rank(&inputs[self.input], 3, "a projection")?;
        let parts = i64::from(p.heads) * self.count as i64;
        ensure!(
            dims[2] == UNKNOWN || dims[2] % parts == 0,
            "{} features cannot be divided into {parts} parts",
            dims[2]
        );
        Ok([
            dims[0],
            dims[1],
            if dims[2] == UNKNOWN { UNKNOWN } else { dims[2] / self.count as i64 },
        ])
    }
}

fn transposed(matrices: &Tensor) -> Tensor {
    matrices.permute(&[0, 2, 1])
}

/// Finishes an operator that is one product of the inputs at these positions.
fn product_of(
    op: Op<AttentionParams>,
    positions: [usize; 2],
    spec: impl Fn(&AttentionParams) -> MatMulSpec + Copy + Send + Sync + 'static,
) -> OpDef {
    op.lower(move |p, _| Some(Primitive::MatMul(spec(p), positions))).compute(move |p, call| {
        call.outputs[0].multiply(&spec(p), positions.map(|at| &call.inputs[at]), &[])
    })
}

fn declare(
    name: &'static str,
    about: &'static str,
    inputs: &[&'static str],
) -> Op<AttentionParams> {
    Op::new(name, about).inputs(inputs).types(infer::same_float_type)
}

/// `compute` is given the inputs and then the head, and writes the gradient of each input.
fn set_gradients(
    b: &Backward,
    compute: impl Fn(&Call) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let mut inputs: Vec<_> = (0..b.input_count()).map(|input| b.input(input)).collect();
    let outputs = inputs.iter().map(|input| input.signature()).collect();
    inputs.push(b.head(0));
    let gradients =
        b.run_many(Kernel::new("_backward_interleaved_matmul", compute), &inputs, outputs);
    gradients.into_iter().enumerate().for_each(|(input, gradient)| b.set(input, gradient));
    Ok(())
}

fn scores(op: Op<AttentionParams>, queries: Part, keys: Part) -> OpDef {
    let op = op
        .shapes(move |p, inputs, outputs| {
            let (own, other) = (queries.dims(p, inputs)?, keys.dims(p, inputs)?);
            PartialShape::new(&own[1..])
                .merge(&other[1..])
                .map_err(|error| error.within("the queries do not fit the keys"))?;
            outputs[0].merge(&[product(&[own[1], p.heads.into()]), own[0], other[0]])
        })
        .gradient(move |p, b| {
            let p = p.clone();
            set_gradients(b, move |call| {
                let head = &call.inputs[call.outputs.len()];
                let values = Part { index: keys.index + 1, ..keys };
                values.of(&p, call.outputs)?.fill(0.0)?;
                let (own, others) = (queries.of(&p, call.inputs)?, keys.of(&p, call.inputs)?);
                let factor = own.inverse_root_of_width();
                queries.of(&p, call.outputs)?.matmul_scaled(head, &others, factor)?;
                keys.of(&p, call.outputs)?.matmul_scaled(&transposed(head), &own, factor)
            })
        });
    product_of(op, [queries.input, keys.input], move |p| MatMulSpec {
        left: queries.matrices(p, false),
        right: keys.matrices(p, true),
        is_scaled: true,
        ..MatMulSpec::PLAIN
    })
}

/// The values are the last of `count` parts in input 0, and the attention is input 1.
fn weighted_values(op: Op<AttentionParams>, count: usize) -> OpDef {
    let values = Part { input: 0, index: count - 1, count };
    let op = op
        .shapes(move |p, inputs, outputs| {
            let [steps, batch, features] = values.dims(p, inputs)?;
            let attends_to_itself = count == 3;
            let attention = [
                product(&[batch, p.heads.into()]),
                if attends_to_itself { steps } else { UNKNOWN },
                steps,
            ];
            inputs[1].merge(&attention).map_err(|error| error.within("attention"))?;
            outputs[0].merge(&[infer::with_rank(&inputs[1], 3, "attention")?[1], batch, features])
        })
        .gradient(move |p, b| {
            let p = p.clone();
            set_gradients(b, move |call| {
                let head = WHOLE.of(&p, &call.inputs[2..])?;
                call.outputs[0].fill(0.0)?;
                values.of(&p, call.outputs)?.matmul(&transposed(&call.inputs[1]), &head)?;
                call.outputs[1].matmul(&head, &transposed(&values.of(&p, call.inputs)?))
            })
        });
    product_of(op, [1, 0], move |p| MatMulSpec {
        right: values.matrices(p, false),
        result: WHOLE.matrices(p, false),
        ..MatMulSpec::PLAIN
    })
}

/// Gives a product the parameters that it has after the original's MKLDNN passes.
fn as_fused<const INPUTS: usize>(mut def: OpDef) -> OpDef {
    def.arguments.pop();
    def.arguments.extend(Argument::of::<FusedParams>());
    def.parse =
        Box::new(|pairs| Ok(Arc::new(AttentionParams { heads: FusedParams::parse(pairs)?.heads })));
    def.variant = Some(attention_variant::<INPUTS>);
    def
}

pub fn ops() -> Vec<OpDef> {
    const SCORES: &str = "The products of each head's queries and keys, divided by the square root \
                          of their width, as (batch * heads, queries, keys).";
    const VALUES: &str =
        "Each head's values, weighted by its attention, as (queries, batch, features).";
    let own_scores = |name| {
        let [queries, keys] = [0, 1].map(|index| Part { input: 0, index, count: 3 });
        scores(declare(name, SCORES, &["queries_keys_values"]), queries, keys)
    };
    let own_values =
        |name| weighted_values(declare(name, VALUES, &["queries_keys_values", "attention"]), 3);
    vec![
        own_scores("_contrib_interleaved_matmul_selfatt_qk"),
        own_values("_contrib_interleaved_matmul_selfatt_valatt"),
        as_fused::<1>(own_scores("_sg_mkldnn_selfatt_qk")),
        as_fused::<2>(own_values("_sg_mkldnn_selfatt_valatt")),
        scores(
            declare("_contrib_interleaved_matmul_encdec_qk", SCORES, &["queries", "keys_values"]),
            WHOLE,
            Part { input: 1, index: 0, count: 2 },
        ),
        weighted_values(
            declare(
                "_contrib_interleaved_matmul_encdec_valatt",
                VALUES,
                &["keys_values", "attention"],
            ),
            2,
        ),
    ]
}
