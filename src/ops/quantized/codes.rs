//! From floats to codes and back, as steps of a recipe, and the inference rules for ranges.

use super::prelude::*;
use crate::tensor::reduce::Fold;
use crate::tensor::{Operand, Part};
use once_cell::sync::Lazy;

/// The least and the greatest value, each an array of one number.
pub type Range = [Slot; 2];

#[derive(Clone, Copy)]
pub struct Quantized {
    pub codes: Slot,
    pub range: Range,
}

impl Quantized {
    /// The codes at one input, and their range at another and the one after it.
    pub fn at(codes: Slot, min: Slot) -> Self {
        Self { codes, range: [min, min + 1] }
    }
}

impl From<Quantized> for Vec<Slot> {
    fn from(Quantized { codes, range: [min, max] }: Quantized) -> Self {
        vec![codes, min, max]
    }
}

/// The range that an operator's parameters give its result.
#[derive(Clone, Copy)]
pub struct Calibration(pub Option<[f32; 2]>);

impl Calibration {
    pub fn new(min: Option<f32>, max: Option<f32>) -> Result<Self> {
        let is_finite = min.iter().chain(&max).all(|end| end.is_finite());
        ensure!(is_finite, "min_calib_range and max_calib_range must be finite: calibrate again");
        Ok(Self(min.zip(max).map(Into::into)))
    }

    /// The dtype of a result that is `byte` if it is calibrated.
    pub fn result_type(self, is_float: bool, byte: DType) -> DType {
        match self.0 {
            _ if is_float => DType::F32,
            Some(_) => byte,
            None => DType::I32,
        }
    }

    /// A range of zero would turn everything into zeros, so the range is then measured.
    pub fn usable(self) -> Option<[f32; 2]> {
        self.0.filter(|&range| range != [0.0; 2])
    }
}

/// The steps in a reach, as the original counts them in `quantize`, `requantize` and exact products.
pub fn whole_levels(dtype: DType) -> f32 {
    match dtype {
        DType::U8 => 255.0,
        DType::I8 => 127.0,
        _ => i32::MAX as f32,
    }
}

/// Everywhere else it counts half a step more.
pub fn levels(dtype: DType) -> f32 {
    whole_levels(dtype) + 0.5
}

fn bounds(dtype: DType) -> [f32; 2] {
    match dtype {
        DType::U8 => [0.0, 255.0],
        DType::I8 => [-128.0, 127.0],
        _ => [i32::MIN as f32, (i32::MAX as f32).next_down()],
    }
}

/// All plans share these, so that they also share what is computed from weights with them.
static EXTREMES: Lazy<[OpInstance; 2]> = Lazy::new(|| {
    [Fold::Min, Fold::Max].map(|fold| {
        let reduce = move |call: &Call| match call.inputs[0].len() {
            0 => call.outputs[0].fill(0.0),
            _ => call.outputs[0].reduce(fold, &call.inputs[0]),
        };
        Kernel::new("quantization_range", reduce).instance(1, 1)
    })
});

impl Recipe {
    /// The extremes of `x` for each position of its first `kept` axes. They keep its rank.
    pub(super) fn extremes(&mut self, x: Slot, kept: usize) -> Range {
        let mut shape = self.shape(x);
        shape[kept..].fill(1);
        EXTREMES.each_ref().map(|op| self.step(op, &[x], &[Signature::new(&shape, DType::F32)]))
    }

    pub(super) fn measure(&mut self, x: Slot) -> Range {
        self.extremes(x, 0).map(|end| self.reshape(end, &[1]))
    }

    pub(super) fn range_of(&mut self, x: Slot, calibration: Calibration) -> Range {
        match calibration.usable() {
            Some(range) => range.map(|end| self.number(end)),
            None => self.measure(x),
        }
    }

    pub(super) fn reach(&mut self, range: Range) -> Slot {
        let magnitudes = [0, 1].map(|end| Part::Map(Unary::Abs, Operand::Input(end)));
        let larger = Part::Zip(Binary::Maximum, Operand::Part(0), Operand::Part(1));
        self.float(Formula([&magnitudes[..], &[larger]].concat()), &range)
    }

    pub(super) fn around_zero(&mut self, reach: Slot) -> Range {
        [self.map(Unary::Negative, reach), reach]
    }

    /// The step of a reach that has so many.
    pub(super) fn step_in(&mut self, range: Range, levels: f32) -> Slot {
        let reach = self.reach(range);
        self.with_number(Binary::Div, reach, levels)
    }

    pub(super) fn step_of(&mut self, x: Quantized) -> Slot {
        self.step_in(x.range, levels(self.dtype(x.codes)))
    }

    /// `a / b` in the shape of `b`, which is a step or a reach. A `b` of zero does no harm.
    pub(super) fn ratio(&mut self, a: Slot, b: Slot) -> Slot {
        let floored = Part::Zip(Binary::Maximum, Operand::Input(0), Operand::Number(1e-28));
        self.float(
            Formula(vec![floored, Part::Zip(Binary::Div, Operand::Input(1), Operand::Part(0))]),
            &[b, a],
        )
    }

    /// The codes of `x * factor`.
    pub(super) fn round(&mut self, x: Slot, factor: Slot, dtype: DType) -> Slot {
        let result = Signature::new(&self.shape(x), dtype);
        self.formula(Formula::rounding(bounds(dtype)), &[x, factor], result)
    }

    /// The codes of `x`, where `reach` has so many steps.
    pub(super) fn encode_in(&mut self, x: Slot, reach: Slot, levels: f32, dtype: DType) -> Slot {
        let levels = self.number(levels);
        let factor = self.ratio(levels, reach);
        self.round(x, factor, dtype)
    }

    pub(super) fn encode(&mut self, x: Slot, range: Range, dtype: DType) -> Quantized {
        let reach = self.reach(range);
        Quantized { codes: self.encode_in(x, reach, levels(dtype), dtype), range }
    }

    pub(super) fn decode(&mut self, x: Quantized) -> Slot {
        let step = self.step_of(x);
        self.zip(Binary::Mul, x.codes, step)
    }

    /// The same numbers in steps of another size. `steps` are the old and the new one.
    pub(super) fn recode(&mut self, codes: Slot, [old, new]: [Slot; 2], dtype: DType) -> Slot {
        let factor = self.ratio(old, new);
        self.round(codes, factor, dtype)
    }

    /// The operator's outputs for a float32 result: that itself, or its codes and their range.
    pub(super) fn deliver(&mut self, result: Slot, calibration: Calibration) -> Vec<Slot> {
        let dtype = self.wanted()[0].dtype;
        if dtype == DType::F32 {
            return vec![result];
        }
        let range = self.range_of(result, calibration);
        self.encode(result, range, dtype).into()
    }
}

/// Each of these is an array of one number.
pub fn are_numbers(shapes: &mut [PartialShape]) -> Result<()> {
    // NumPy-shape mode gives the extremes of an array no axis.
    let mut with_axes = shapes.iter_mut().filter(|shape| shape.rank() != Some(0));
    with_axes.try_for_each(|shape| shape.merge(&[1]).map_err(|error| error.within("a range")))
}

pub fn are_of(dtype: DType, dtypes: &mut [Option<DType>]) -> Result<()> {
    dtypes.iter_mut().try_for_each(|slot| infer::set_type(slot, dtype))
}

pub fn are_bytes(dtypes: &[Option<DType>]) -> Result<()> {
    let other = dtypes.iter().flatten().find(|dtype| !dtype.is_byte());
    other.map_or(Ok(()), |dtype| bail!("quantized data must be int8 or uint8, not {dtype}"))
}

/// The outputs are codes of this dtype, if that is known, and then perhaps their range.
pub fn give(dtype: Option<DType>, outputs: &mut [Option<DType>]) -> Result<()> {
    dtype.map_or(Ok(()), |dtype| infer::set_type(&mut outputs[0], dtype))?;
    are_of(DType::F32, &mut outputs[1..])
}

/// Infers with the rule of a float operator, whose first `count` outputs are those here too. The
/// other inputs and outputs are ranges.
pub fn shapes_like(
    float: &OpInstance,
    count: usize,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let ((inputs, ranges), (outputs, result_range)) =
        (inputs.split_at_mut(float.input_count), outputs.split_at_mut(count));
    let mut all = outputs.to_vec();
    all.resize(float.output_count, PartialShape::default());
    float.infer_shapes(inputs, &mut all)?;
    outputs.clone_from_slice(&all[..count]);
    are_numbers(ranges).and_then(|()| are_numbers(result_range))
}

pub const OUTPUTS: &[&str] = &["output", "min_output", "max_output"];
