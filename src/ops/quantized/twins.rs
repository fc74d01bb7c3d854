//! The quantized forms of float operators. Each takes the inputs of its twin, and then their ranges.

use super::conversions::RangeParams;
use super::prelude::*;
use super::products;
use crate::ops::activation::{Activation, ActivationParams};
use crate::ops::convolution::ConvolutionParams;
use crate::ops::index::gather::EmbeddingParams;
use crate::ops::matmul::DenseParams;
use crate::ops::normalization::batch::BatchNormParams;
use crate::ops::pooling::{PoolType, PoolingParams};
use crate::ops::recurrent::{Mode, RnnParams};
use crate::ops::shape::join::ConcatParams;

params! {
    struct FlattenParams {}
}

params! {
    struct ProductParams {
        /// The smallest result seen in calibration.
        min_calib_range: Option<f32> = "None",
        /// The largest result seen in calibration. With both, the result is int8.
        max_calib_range: Option<f32> = "None",
        /// Give the result as float32, with no range.
        enable_float_output: bool = "0",
    }
}

/// The parameters of a float operator.
trait OfOperator: Params {
    const NAME: &str;
}

macro_rules! of_operators {
    ($($params:ty = $name:literal),*) => {$(
        impl OfOperator for $params {
            const NAME: &str = $name;
        }
    )*};
}

of_operators!(
    ActivationParams = "Activation",
    BatchNormParams = "BatchNorm",
    ConcatParams = "Concat",
    ConvolutionParams = "Convolution",
    DenseParams = "FullyConnected",
    EmbeddingParams = "Embedding",
    FlattenParams = "Flatten",
    PoolingParams = "Pooling",
    RnnParams = "RNN"
);

struct Twin<P> {
    own: P,
    float: OpInstance,
}

impl<P: OfOperator> Params for Twin<P> {
    const TABLE: &'static [ParamRow] = P::TABLE;

    fn read(pairs: &Pairs) -> Result<Self> {
        Ok(Self { own: P::read(pairs)?, float: registry::find(P::NAME)?.instantiate(pairs)? })
    }

    /// The original marks the node of an RNN so.
    fn parse(pairs: &Pairs) -> Result<Self> {
        let pairs: Vec<_> = pairs.iter().copied().filter(|(key, _)| *key != "quantized").collect();
        P::parse(&pairs).and_then(|_| Self::read(&pairs))
    }
}

fn twin<P: OfOperator>(
    name: &'static str,
    about: &'static str,
    inputs: &[&'static str],
) -> Op<Twin<P>> {
    Op::new(name, about)
        .inputs(inputs)
        .outputs(codes::OUTPUTS, |_| 3)
        .shapes(|p: &Twin<P>, inputs, outputs| codes::shapes_like(&p.float, 1, inputs, outputs))
}

fn product<P: OfOperator>(name: &'static str, about: &'static str) -> OpDef {
    const INPUTS: &[&str] = &[
        "data",
        "weight",
        "bias",
        "min_data",
        "max_data",
        "min_weight",
        "max_weight",
        "min_bias",
        "max_bias",
    ];
    twin::<P>(name, about, INPUTS)
        .listed_inputs(|p| {
            let is_used = |name: &&&str| p.float.input_count == 3 || !name.ends_with("bias");
            INPUTS.iter().filter(is_used).map(|&name| name.into()).collect()
        })
        .types(|p, inputs, outputs| {
            codes::are_bytes(&inputs[..1])?;
            codes::are_of(DType::I8, &mut inputs[1..p.float.input_count])?;
            codes::are_of(DType::F32, &mut inputs[p.float.input_count..])?;
            codes::give(Some(DType::I32), outputs)
        })
        .cost(products::cost)
        .made_of(|p, r| products::exact(&p.float, r))
}

/// An operator whose result has the dtype and the range of its input. `rule` gives its codes.
fn in_the_same_range<P: OfOperator>(
    name: &'static str,
    about: &'static str,
    rule: fn(&Twin<P>, &mut Recipe, Signature) -> Result<Slot>,
) -> OpDef {
    twin::<P>(name, about, &["data", "min_data", "max_data"])
        .types(|_, inputs, outputs| {
            codes::are_bytes(&inputs[..1])?;
            codes::are_of(DType::F32, &mut inputs[1..])?;
            codes::give(inputs[0], outputs)
        })
        .made_of(move |p, r| Ok(vec![rule(p, r, r.wanted()[0].clone())?, 1, 2]))
}

fn pool(p: &Twin<PoolingParams>, r: &mut Recipe, result: Signature) -> Result<Slot> {
    if p.own.pool_type == PoolType::Max {
        return Ok(r.step(&p.float, &[0], &[result]));
    }
    ensure!(p.own.pool_type == PoolType::Avg, "pool_type must be max or avg");
    let (floats, one) = (r.copy(0, Signature::new(&r.shape(0), DType::F32)), r.number(1.0));
    let means = r.step(&p.float, &[floats], &[Signature::new(&result.shape, DType::F32)]);
    Ok(r.round(means, one, result.dtype))
}

fn normalize(p: &Twin<BatchNormParams>, r: &mut Recipe) -> Result<Vec<Slot>> {
    let (vectors, axis) = r.fold_norm(&p.float, 1)?;
    let mut along_axis = Shape::from_elem(1, r.shape(0).len() - axis);
    along_axis[0] = r.shape(0)[axis];
    let ([scale, shift], step) =
        (vectors.map(|vector| r.reshape(vector, &along_axis)), r.step_of(Quantized::at(0, 5)));
    let scale = r.zip(Binary::Mul, scale, step);
    let scaled = r.zip(Binary::Mul, 0, scale);
    let result = r.zip(Binary::Add, scaled, shift);
    Ok(r.deliver(result, Calibration::new(p.own.min_calib_range, p.own.max_calib_range)?))
}

/// The dtype that holds the codes of all these, once they are known.
fn common_byte(dtypes: &[Option<DType>]) -> Result<Option<DType>> {
    codes::are_bytes(dtypes)?;
    let is_signed = dtypes.contains(&Some(DType::I8));
    Ok((is_signed || !dtypes.contains(&None)).then_some(if is_signed {
        DType::I8
    } else {
        DType::U8
    }))
}

fn concatenate(p: &Twin<ConcatParams>, r: &mut Recipe) -> Result<Vec<Slot>> {
    let (count, result) = (p.float.input_count, r.wanted()[0].clone());
    let parts: Vec<_> = (0..count).map(|i| Quantized::at(i, count + 2 * i)).collect();
    let range = [(0, Binary::Minimum), (1, Binary::Maximum)].map(|(end, extreme)| {
        let zero = r.number(0.0);
        parts.iter().fold(zero, |so_far, part| r.zip(extreme, so_far, part.range[end]))
    });
    let step = r.step_in(range, codes::levels(result.dtype));
    let recode = |&part: &Quantized| {
        let own = r.step_of(part);
        r.recode(part.codes, [own, step], result.dtype)
    };
    let parts: Vec<_> = parts.iter().map(recode).collect();
    Ok(Quantized { codes: r.step(&p.float, &parts, &[result]), range }.into())
}

fn pairwise<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about)
        .inputs(&["lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max"])
        .outputs(codes::OUTPUTS, |_| 3)
        .shapes(|_, inputs, outputs| {
            infer::unify(&mut inputs[..2], &mut outputs[..1])?;
            codes::are_numbers(&mut inputs[2..])
                .and_then(|()| codes::are_numbers(&mut outputs[1..]))
        })
}

const PAIR: [Quantized; 2] =
    [Quantized { codes: 0, range: [2, 3] }, Quantized { codes: 1, range: [4, 5] }];

fn add(p: &RangeParams, r: &mut Recipe) -> Result<Vec<Slot>> {
    let [a, b] = PAIR.map(|x| r.decode(x));
    let sum = r.zip(Binary::Add, a, b);
    if p.calibration()?.0.is_some() {
        return Ok(r.deliver(sum, p.calibration()?));
    }
    let [a, b] = PAIR.map(|x| r.reach(x.range));
    let reach = r.zip(Binary::Add, a, b);
    let range = r.around_zero(reach);
    Ok(r.encode(sum, range, DType::I32).into())
}

fn multiply(p: &ProductParams, r: &mut Recipe) -> Result<Vec<Slot>> {
    let result = r.wanted()[0].clone();
    if result.dtype != DType::I32 {
        let [a, b] = PAIR.map(|x| r.decode(x));
        let product = r.zip(Binary::Mul, a, b);
        return Ok(r.deliver(product, Calibration::new(p.min_calib_range, p.max_calib_range)?));
    }
    let [a, b] = PAIR.map(|x| r.step_in(x.range, codes::whole_levels(r.dtype(x.codes))));
    let step = r.zip(Binary::Mul, a, b);
    let reach = r.with_number(Binary::Mul, step, codes::whole_levels(DType::I32));
    Ok(Quantized {
        codes: r.formula(Formula::binary(Binary::Mul), &[0, 1], result),
        range: r.around_zero(reach),
    }
    .into())
}

/// Its weights are float32, and its state must be too, so it runs as the float operator.
fn recur(p: &Twin<RnnParams>, r: &mut Recipe) -> Result<Vec<Slot>> {
    let (centred, wanted) = (r.zip(Binary::Sub, 0, 5), r.wanted().to_vec());
    let data = r.zip(Binary::Div, centred, 4);
    let first = r.step(&p.float, &[data, 1, 2, 3], &wanted);
    Ok((first..first + wanted.len()).collect())
}

fn names(all: &[&str]) -> Vec<String> {
    all.iter().map(|&name| name.into()).collect()
}

pub fn ops() -> Vec<OpDef> {
    let output_count = |p: &ProductParams| if p.enable_float_output { 1 } else { 3 };
    vec![
        product::<ConvolutionParams>("_contrib_quantized_conv", "Convolution of 8-bit codes, with exact int32 sums."),
        product::<DenseParams>("_contrib_quantized_fully_connected", "FullyConnected of 8-bit codes, with exact int32 sums."),
        in_the_same_range::<ActivationParams>("_contrib_quantized_act", "The relu of 8-bit codes.", |p, r, result| {
            ensure!(p.own.act_type == Activation::Relu, "act_type must be relu");
            Ok(r.formula(Formula::unary(Unary::Relu), &[0], result))
        }),
        in_the_same_range("_contrib_quantized_pooling", "The maxima or the means of windows of 8-bit codes.", pool),
        in_the_same_range::<FlattenParams>("_contrib_quantized_flatten", "Flatten for 8-bit codes.", |_, r, result| Ok(r.reshape(0, &result.shape))),
        twin::<BatchNormParams>("_contrib_quantized_batch_norm", "BatchNorm of 8-bit codes, by the moving statistics.", &["data", "gamma", "beta", "moving_mean", "moving_var", "min_data", "max_data"])
            .mutates(&[3, 4])
            .only_reads_its_states()
            .types(|_, inputs, outputs| {
                codes::are_bytes(&inputs[..1])?;
                codes::are_of(DType::F32, &mut inputs[1..])?;
                codes::give(Some(DType::I8), outputs)
            })
            .made_of(normalize),
        twin::<ConcatParams>("_contrib_quantized_concat", "Joins 8-bit codes in a range that covers all. The minimum and maximum of each array follow the arrays.", &["data[]"])
            .counts_its_inputs()
            .listed_inputs(|p| {
                let parts = || (0..p.float.input_count).map(|i| format!("arg{i}"));
                parts().chain(parts().flat_map(|part| [format!("{part}_min"), format!("{part}_max")])).collect()
            })
            .types(|p, inputs, outputs| {
                codes::are_of(DType::F32, &mut inputs[p.float.input_count..])?;
                codes::give(common_byte(&inputs[..p.float.input_count])?, outputs)
            })
            .made_of(concatenate),
        twin::<EmbeddingParams>("_contrib_quantized_embedding", "Looks up rows of a table of int8 codes.", &["data", "weight", "min_weight", "max_weight"])
            .types(|_, inputs, outputs| {
                infer::set_type(&mut inputs[1], DType::I8)?;
                codes::are_of(DType::F32, &mut inputs[2..])?;
                codes::give(Some(DType::I8), outputs)
            })
            .made_of(|p, r| Ok(vec![r.step(&p.float, &[0, 1], &[r.wanted()[0].clone()]), 2, 3])),
        twin::<RnnParams>("_contrib_quantized_rnn", "An LSTM of the data that quantize_asym gives, with float32 results.", &["data", "parameters", "state", "state_cell", "data_scale", "data_shift"])
            .listed_inputs(|_| names(&["data", "parameters", "state", "state_cell", "min_data", "max_data"]))
            .listed_outputs(|p| names(&["output", "state_output", "statecell_ouput"][..p.float.visible_output_count]))
            .random_if(|p, training| p.float.is_random(training))
            .shapes(|p, inputs, outputs| {
                ensure!(p.own.mode == Mode::Lstm && !p.own.use_sequence_length, "only an LSTM with no sequence_length can be quantized");
                codes::shapes_like(&p.float, outputs.len(), inputs, outputs)
            })
            .types(|_, inputs, outputs| {
                infer::set_type(&mut inputs[0], DType::U8)?;
                codes::are_of(DType::F32, &mut inputs[1..]).and_then(|()| codes::are_of(DType::F32, outputs))
            })
            .made_of(recur),
        pairwise("_contrib_quantized_elemwise_add", "Adds 8-bit codes. The result is int32 unless it is calibrated.")
            .types(|p: &RangeParams, inputs, outputs| {
                let byte = common_byte(&inputs[..2])?;
                codes::are_of(DType::F32, &mut inputs[2..])?;
                codes::give(if p.calibration()?.0.is_some() { byte } else { Some(DType::I32) }, outputs)
            })
            .made_of(add),
        pairwise("_contrib_quantized_elemwise_mul", "Multiplies 8-bit codes. The result is int32 unless it is calibrated.")
            .outputs(codes::OUTPUTS, output_count)
            .output_count(output_count)
            .types(|p, inputs, outputs| {
                codes::are_bytes(&inputs[..2])?;
                codes::are_of(DType::F32, &mut inputs[2..])?;
                let calibration = Calibration::new(p.min_calib_range, p.max_calib_range)?;
                codes::give(Some(calibration.result_type(p.enable_float_output, DType::I8)), outputs)
            })
            .made_of(multiply),
    ]
}
