//! The quantized form of the two attention products that the original's MKLDNN passes make.
//!
//! They multiply in float32, so that a plan joins them and the softmax into one instruction whose
//! scores never leave the cache.

use super::prelude::*;
use crate::ops::layers::attention::FusedParams;
use once_cell::sync::Lazy;

/// `INPUTS` is 1 for the scores, and 2 for the weighted values.
struct Product<const INPUTS: usize> {
    float: OpInstance,
    calibration: Calibration,
    dtype: DType,
}

impl<const INPUTS: usize> Params for Product<INPUTS> {
    const TABLE: &'static [ParamRow] = FusedParams::TABLE;

    fn read(pairs: &Pairs) -> Result<Self> {
        let own = FusedParams::read(pairs)?;
        let name = [
            "_contrib_interleaved_matmul_selfatt_qk",
            "_contrib_interleaved_matmul_selfatt_valatt",
        ][INPUTS - 1];
        let float = registry::find(name)?.instantiate(&[("heads", &own.heads.to_string())])?;
        let calibration = Calibration::new(own.min_calib_range, own.max_calib_range)?;
        Ok(Self {
            float,
            calibration,
            dtype: calibration.result_type(own.enable_float_output, DType::I8),
        })
    }
}

fn declare<const INPUTS: usize>(name: &'static str, inputs: &[&'static str]) -> OpDef {
    let output_count = |p: &Product<INPUTS>| if p.dtype == DType::F32 { 1 } else { 3 };
    Op::new(name, "A product of attention, on 8-bit codes.")
        .inputs(inputs)
        .outputs(codes::OUTPUTS, output_count)
        .output_count(output_count)
        .shapes(|p, inputs, outputs| codes::shapes_like(&p.float, 1, inputs, outputs))
        .types(|p, inputs, outputs| {
            codes::are_bytes(&inputs[..INPUTS])?;
            codes::are_of(DType::F32, &mut inputs[INPUTS..])?;
            codes::give(Some(p.dtype), outputs)
        })
        .made_of(|p, r| {
            let inputs: [_; INPUTS] =
                std::array::from_fn(|i| r.decode(Quantized::at(i, INPUTS + 2 * i)));
            let result =
                r.step(&p.float, &inputs, &[Signature::new(&r.wanted()[0].shape, DType::F32)]);
            Ok(r.deliver(result, p.calibration))
        })
}

/// The declaration for the product with so many float inputs, if these parameters quantize it.
pub fn variant<const INPUTS: usize>(pairs: &Pairs) -> Option<&'static OpDef> {
    static BOTH: Lazy<[OpDef; 2]> = Lazy::new(|| {
        [
            declare::<1>("_sg_mkldnn_selfatt_qk", &["queries_keys_values", "min_qkv", "max_qkv"]),
            declare::<2>(
                "_sg_mkldnn_selfatt_valatt",
                &[
                    "queries_keys_values",
                    "attention",
                    "min_qkv",
                    "max_qkv",
                    "min_attention",
                    "max_attention",
                ],
            ),
        ]
    });
    FusedParams::read(pairs).is_ok_and(|p| p.quantized).then(|| &BOTH[INPUTS - 1])
}
