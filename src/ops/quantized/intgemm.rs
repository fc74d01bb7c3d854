//! The operators of MXNet's builds with intgemm, which Sockeye's int8 models use.
//!
//! Prepared weights are plain int8 rows here, on every processor. The kernels pack them at first use.

use super::prelude::*;
use super::products;
use crate::ops::matmul::DenseParams;

choices! {
    enum Sums { Float32 = "float32", Int32 = "int32" }
}

params! {
    struct ProductParams {
        /// The number of outputs per row.
        num_hidden: i32,
        /// Take no bias.
        no_bias: bool = "0",
        /// Join all axes of the data but the first. If off, only the last axis is transformed.
        flatten: bool = "1",
        /// The dtype of the result and of the bias. With int32 there is no input scaling.
        out_type: Sums = "float32",
    }
}

params! {
    struct WeightParams {
        /// The weights are int8 already, and there is no input maxabs.
        already_quantized: bool = "0",
    }
}

const LEVELS: f32 = 127.0;

struct Product {
    float: OpInstance,
    dtype: DType,
}

impl Params for Product {
    const TABLE: &'static [ParamRow] = ProductParams::TABLE;

    fn read(pairs: &Pairs) -> Result<Self> {
        let is_shared =
            |(key, _): &(&str, &str)| DenseParams::TABLE.iter().any(|row| row.name == *key);
        let dtype = if ProductParams::read(pairs)?.out_type == Sums::Int32 {
            DType::I32
        } else {
            DType::F32
        };
        let shared: Vec<_> = pairs.iter().copied().filter(is_shared).collect();
        Ok(Self { float: registry::find("FullyConnected")?.instantiate(&shared)?, dtype })
    }
}

impl Product {
    fn has_scaling(&self) -> bool {
        self.dtype == DType::F32
    }

    fn input_names(&self) -> Vec<String> {
        let all = [
            (true, "data"),
            (true, "weight"),
            (self.has_scaling(), "scaling"),
            (self.float.input_count == 3, "bias"),
        ];
        all.into_iter().filter(|(is_there, _)| *is_there).map(|(_, name)| name.into()).collect()
    }

    fn shapes(&self, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
        // With the scaling last, the inputs begin with those of the float operator.
        let scaling = usize::from(self.has_scaling());
        inputs[2..].rotate_left(scaling);
        let outcome = codes::shapes_like(&self.float, 1, inputs, outputs);
        inputs[2..].rotate_right(scaling);
        outcome
    }

    fn recipe(&self, r: &mut Recipe) -> Result<Vec<Slot>> {
        let reach = (r.dtype(0) == DType::F32).then(|| largest_magnitude(r, 0));
        let mut inputs = vec![reach.map_or(0, |reach| encode(r, reach)), 1];
        let bias =
            (self.float.input_count == 3).then(|| r.reshape(r.input_count() - 1, &r.shape(1)[..1]));
        if self.has_scaling() {
            let step = reach.map(|reach| r.with_number(Binary::Div, reach, LEVELS));
            let scale = step.map_or(2, |step| r.zip(Binary::Mul, step, 2));
            inputs.extend([
                r.per_channel(scale),
                bias.unwrap_or_else(|| r.fill(&r.shape(1)[..1], 0.0)),
            ]);
        } else {
            inputs.extend(bias);
        }
        Ok(vec![r.product(&self.float, &inputs, self.dtype)?])
    }
}

fn largest_magnitude(r: &mut Recipe, x: Slot) -> Slot {
    let range = r.measure(x);
    r.reach(range)
}

/// The codes of input 0. Unlike others, they never include -128.
fn encode(r: &mut Recipe, reach: Slot) -> Slot {
    let levels = r.number(LEVELS);
    let (factor, result) = (r.ratio(levels, reach), Signature::new(&r.shape(0), DType::I8));
    r.formula(Formula::rounding([-LEVELS, LEVELS]), &[0, factor], result)
}

/// An operator whose second input, if it has one, is the reach of its first.
fn preparing<P: Params>(op: Op<P>) -> OpDef {
    op.shapes(|_, inputs, outputs| {
        infer::unify(&mut inputs[..1], outputs).and_then(|()| codes::are_numbers(&mut inputs[1..]))
    })
    .types(|_, inputs, outputs| {
        codes::are_of(if inputs.len() == 1 { DType::I8 } else { DType::F32 }, inputs)?;
        codes::are_of(DType::I8, outputs)
    })
    .made_of(|_, r| Ok(vec![if r.input_count() == 1 { 0 } else { encode(r, 1) }]))
}

pub fn ops() -> Vec<OpDef> {
    let take = || registry::find("take")?.instantiate(&[]);
    vec![
        Op::<()>::new("_contrib_intgemm_maxabsolute", "The largest magnitude of float32 data.")
            .aliases(&["_npx_intgemm_maxabsolute"])
            .shapes(|_, _, outputs| outputs[0].merge(&[1]))
            .types(|_, inputs, outputs| codes::are_of(DType::F32, inputs).and_then(|()| codes::are_of(DType::F32, outputs)))
            .made_of(|_, r| Ok(vec![largest_magnitude(r, 0)])),
        preparing(
            Op::<()>::new("_contrib_intgemm_prepare_data", "The int8 codes of data, where maxabs becomes 127.")
                .aliases(&["_npx_intgemm_prepare_data"])
                .inputs(&["data", "maxabs"]),
        ),
        preparing(
            Op::<WeightParams>::new("_contrib_intgemm_prepare_weight", "Weights as intgemm_fully_connected takes them.")
                .aliases(&["_npx_intgemm_prepare_weight"])
                .inputs(&["weight", "maxabs"])
                .input_count(|p| 2 - usize::from(p.already_quantized)),
        ),
        Op::<()>::new("_contrib_intgemm_take_weight", "Some rows of prepared weights.")
            .aliases(&["_npx_intgemm_take_weight"])
            .inputs(&["weight", "indices"])
            .shapes(move |_, inputs, outputs| take()?.infer_shapes(inputs, outputs))
            .types(|_, inputs, outputs| {
                infer::set_type(&mut inputs[1], DType::I32)?;
                infer::set_type(&mut inputs[0], DType::I8).and_then(|()| codes::are_of(DType::I8, outputs))
            })
            .made_of(move |_, r| Ok(vec![r.step(&take()?, &[0, 1], &[r.wanted()[0].clone()])])),
        Op::<Product>::new("_contrib_intgemm_fully_connected", "FullyConnected with int8 weights, times scaling. Float32 data is quantized by its largest magnitude.")
            .aliases(&["_npx_intgemm_fully_connected"])
            .inputs(&["data", "weight", "scaling", "bias"])
            .listed_inputs(Product::input_names)
            .shapes(Product::shapes)
            .types(|p, inputs, outputs| {
                let other = inputs[0].filter(|dtype| !matches!(dtype, DType::F32 | DType::I8));
                other.map_or(Ok(()), |dtype| Err(error!("data must be float32 or int8, not {dtype}")))?;
                infer::set_type(&mut inputs[1], DType::I8)?;
                codes::are_of(p.dtype, &mut inputs[2..]).and_then(|()| codes::are_of(p.dtype, outputs))
            })
            .cost(products::cost)
            .made_of(Product::recipe),
    ]
}
