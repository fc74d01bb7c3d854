//! Operators that change how numbers are coded.

use super::prelude::*;

choices! {
    enum Byte { Int8 = "int8", Uint8 = "uint8" }
}

choices! {
    enum AnyByte { Auto = "auto", Int8 = "int8", Uint8 = "uint8" }
}

choices! {
    enum Float { Float32 = "float32" }
}

params! {
    struct QuantizeParams {
        /// The dtype of the codes.
        out_type: Byte = "uint8",
    }
}

params! {
    struct CalibratedParams {
        /// The dtype of the codes. auto is uint8 for a calibrated range with no negative number.
        out_type: AnyByte = "int8",
        /// The smallest value seen in calibration.
        min_calib_range: Option<f32> = "None",
        /// The largest value seen in calibration. Without both, the range is measured on each call.
        max_calib_range: Option<f32> = "None",
    }
}

params! {
    struct DequantizeParams {
        /// The dtype of the result.
        out_type: Float = "float32",
    }
}

params! {
    pub struct RangeParams {
        /// The smallest value seen in calibration.
        min_calib_range: Option<f32> = "None",
        /// The largest value seen in calibration.
        max_calib_range: Option<f32> = "None",
    }
}

impl RangeParams {
    pub fn calibration(&self) -> Result<Calibration> {
        Calibration::new(self.min_calib_range, self.max_calib_range)
    }
}

impl CalibratedParams {
    fn calibration(&self) -> Result<Calibration> {
        Calibration::new(self.min_calib_range, self.max_calib_range)
    }

    fn dtype(&self) -> Result<DType> {
        let is_positive = self.calibration()?.usable().is_some_and(|[min, _]| min >= 0.0);
        Ok(match self.out_type {
            AnyByte::Uint8 => DType::U8,
            AnyByte::Auto if is_positive => DType::U8,
            _ => DType::I8,
        })
    }
}

fn shapes<P>(_: &P, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    infer::unify(&mut inputs[..1], &mut outputs[..1])?;
    codes::are_numbers(&mut inputs[1..]).and_then(|()| codes::are_numbers(&mut outputs[1..]))
}

fn is_float32_or_byte(dtype: Option<DType>) -> Result<()> {
    let other = dtype.filter(|&dtype| dtype != DType::F32 && !dtype.is_byte());
    other.map_or(Ok(()), |dtype| bail!("data must be float32, int8 or uint8, not {dtype}"))
}

/// The codes of input 0, whose reach has so many steps. A signed range is given around zero.
fn quantize(r: &mut Recipe, range: Range, levels: fn(DType) -> f32) -> Vec<Slot> {
    let (dtype, reach) = (r.wanted()[0].dtype, r.reach(range));
    let codes = r.encode_in(0, reach, levels(dtype), dtype);
    Quantized { codes, range: if dtype == DType::I8 { r.around_zero(reach) } else { range } }.into()
}

fn quantize_v2(p: &CalibratedParams, r: &mut Recipe) -> Result<Vec<Slot>> {
    let (given, wanted) = (r.dtype(0), r.wanted()[0].dtype);
    if given == DType::F32 {
        let range = r.range_of(0, p.calibration()?);
        return Ok(quantize(r, range, codes::levels));
    }
    // Bytes are codes already. With no calibrated range, each stands for itself.
    let most = codes::levels(given);
    let range =
        p.calibration()?.usable().unwrap_or([if given == DType::I8 { -most } else { 0.0 }, most]);
    let (range, factor) = (range.map(|end| r.number(end)), r.number(codes::levels(wanted) / most));
    Ok(Quantized { codes: r.round(0, factor, wanted), range }.into())
}

fn requantize(p: &CalibratedParams, r: &mut Recipe) -> Result<Vec<Slot>> {
    let (dtype, step) = (r.wanted()[0].dtype, r.step_of(Quantized::at(0, 1)));
    let range = match p.calibration()?.usable() {
        Some(range) => range.map(|end| r.number(end)),
        None => r.measure(0).map(|end| r.zip(Binary::Mul, end, step)),
    };
    let (reach, new_step) = (r.reach(range), r.step_in(range, codes::whole_levels(dtype)));
    let range = if dtype == DType::I8 { r.around_zero(reach) } else { [r.number(0.0), reach] };
    Ok(Quantized { codes: r.recode(0, [step, new_step], dtype), range }.into())
}

fn quantize_with_shift(p: &RangeParams, r: &mut Recipe) -> Result<Vec<Slot>> {
    let one = r.number(1.0);
    let (scale, shift) = match r.dtype(0) {
        DType::U8 => (one, r.number(0.0)),
        DType::I8 => (one, r.number(128.0)),
        _ => {
            let [min, max] = r.range_of(0, p.calibration()?);
            // Constant data has no width, and must still have a shift that float32 can hold.
            let (width, least) = (r.zip(Binary::Sub, max, min), r.step_in([min, max], 1024.0));
            let (width, most) = (r.zip(Binary::Maximum, width, least), r.number(255.0));
            let scale = r.ratio(most, width);
            let top = r.zip(Binary::Mul, max, scale);
            (scale, r.zip(Binary::Sub, most, top))
        }
    };
    let scaled = r.zip(Binary::Mul, 0, scale);
    let shifted = r.zip(Binary::Add, scaled, shift);
    Ok(vec![r.round(shifted, one, DType::U8), scale, shift])
}

fn declare<P: Params>(name: &'static str, about: &'static str, inputs: &[&'static str]) -> Op<P> {
    Op::new(name, about)
        .inputs(inputs)
        .outputs(&["output0", "output1", "output2"], |_| 3)
        .shapes(shapes)
}

pub fn ops() -> Vec<OpDef> {
    const WITH_RANGE: &[&str] = &["data", "min_range", "max_range"];
    vec![
        declare(
            "_contrib_quantize",
            "The 8-bit codes of float32 data within a given range, and their range.",
            WITH_RANGE,
        )
        .types(|p: &QuantizeParams, inputs, outputs| {
            codes::are_of(DType::F32, inputs)?;
            codes::give(Some(if p.out_type == Byte::Int8 { DType::I8 } else { DType::U8 }), outputs)
        })
        .made_of(|_, r| Ok(quantize(r, [1, 2], codes::whole_levels))),
        declare(
            "_contrib_quantize_v2",
            "The 8-bit codes of float32 data, and their range.",
            &["data"],
        )
        .types(|p: &CalibratedParams, inputs, outputs| {
            is_float32_or_byte(inputs[0])?;
            codes::give(Some(p.dtype()?), outputs)
        })
        .made_of(quantize_v2),
        declare("_contrib_requantize", "From 32-bit codes to 8-bit ones.", WITH_RANGE)
            .types(|p: &CalibratedParams, inputs, outputs| {
                infer::set_type(&mut inputs[0], DType::I32)?;
                codes::are_of(DType::F32, &mut inputs[1..])?;
                codes::give(Some(p.dtype()?), outputs)
            })
            .made_of(requantize),
        declare("_contrib_dequantize", "The numbers that codes stand for.", WITH_RANGE)
            .outputs(&["output"], |_: &DequantizeParams| 1)
            .types(|_, inputs, outputs| {
                codes::are_bytes(&[inputs[0].filter(|&dtype| dtype != DType::I32)])?;
                codes::are_of(DType::F32, &mut inputs[1..])
                    .and_then(|()| codes::are_of(DType::F32, outputs))
            })
            .made_of(|_, r| Ok(vec![r.decode(Quantized::at(0, 1))])),
        declare(
            "_contrib_quantize_asym",
            "The uint8 codes data * scale + shift, which spread over all 256 values.",
            &["data"],
        )
        .outputs(&["output", "scale", "shift"], |_| 3)
        .types(|_, inputs, outputs| {
            is_float32_or_byte(inputs[0])?;
            codes::give(Some(DType::U8), outputs)
        })
        .made_of(quantize_with_shift),
    ]
}
