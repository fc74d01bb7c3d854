//! The formulas that lead to and from quantized numbers, and the kernels' short ways for them.
//!
//! A formula says all that is done, so any device can evaluate it as it stands.

use super::{Binary, Formula, Operand, Part, PostOp, Tensor, Unary};
use crate::base::{DType, Layout, Result};
use crate::cpu::gemm::Epilogue;
use crate::cpu::low_precision::{Ending, Requantization};
use crate::cpu::rounding::{Rounding, round};

impl Formula {
    /// Input 0 times input 1, as the nearest whole number within these bounds.
    pub fn rounding([min, max]: [f32; 2]) -> Self {
        Self(vec![
            Part::Zip(Binary::Mul, Operand::Input(0), Operand::Input(1)),
            Part::Map(Unary::Clip(min, max), Operand::Part(0)),
            Part::Map(Unary::RoundEven, Operand::Part(1)),
        ])
    }

    /// The factor and the bounds, if it is a `rounding`.
    pub fn as_rounding(&self) -> Option<(Operand, [f32; 2])> {
        match self.0[..] {
            [
                Part::Zip(Binary::Mul, Operand::Input(0), factor),
                Part::Map(Unary::Clip(min, max), Operand::Part(0)),
                Part::Map(Unary::RoundEven, Operand::Part(1)),
            ] => Some((factor, [min, max])),
            _ => None,
        }
    }

    /// Input 0 plus input 1 times input 2.
    pub fn scaled_sum() -> Self {
        Self(vec![
            Part::Zip(Binary::Mul, Operand::Input(1), Operand::Input(2)),
            Part::Zip(Binary::Add, Operand::Input(0), Operand::Part(0)),
        ])
    }

    /// The factor, if it is a `scaled_sum`.
    fn as_scaled_sum(&self) -> Option<Operand> {
        match self.0[..] {
            [
                Part::Zip(Binary::Mul, Operand::Input(1), factor),
                Part::Zip(Binary::Add, Operand::Input(0), Operand::Part(0)),
            ] => Some(factor),
            _ => None,
        }
    }
}

/// The one number that an operand stands for, if it does. `others` are the inputs after the first.
fn number_of(operand: Operand, others: &[Tensor]) -> Option<f32> {
    let all = match operand {
        Operand::Number(number) => return Some(number as f32),
        Operand::Input(index @ 1..) => &others[index - 1],
        _ => return None,
    };
    let mut axes = all.shape().iter().zip(&all.layout.strides);
    let is_one = all.len() > 0 && axes.all(|(&extent, &stride)| extent == 1 || stride == 0);
    let first = all.with_layout(Layout { offset: all.layout.offset, ..Layout::plain(&[]) });
    is_one.then(|| first.read().ok())?.map(|one| one[0])
}

fn rounding_of(formula: &Formula, others: &[Tensor]) -> Option<Rounding> {
    let (factor, bounds) = formula.as_rounding()?;
    Some(Rounding { factor: number_of(factor, others)?, bounds })
}

/// The last step, if that is a rounding, and the steps before it.
fn split_rounding(post: &[PostOp]) -> Option<(Rounding, &[PostOp])> {
    let (PostOp::Map(formula, operands), before) = post.split_last()? else { return None };
    Some((rounding_of(formula, operands)?, before))
}

/// Post-operations that end in bytes, and that all fit a kernel's registers.
pub(super) struct InRegisters {
    vectors: [Option<Tensor>; 2],
    residual: Option<(Tensor, f32)>,
    slope: Option<f32>,
    rounding: Rounding,
}

impl InRegisters {
    pub fn of(out: &Tensor, post: &[PostOp]) -> Result<Option<Self>> {
        let suits = out.dtype.is_byte() && out.layout.row_stride().is_some();
        let Some((mut rounding, post)) = split_rounding(post).filter(|_| suits) else {
            return Ok(None);
        };
        let (vectors, mut rest) = PostOp::split_vectors(post)?;
        let mut residual = None;
        if let [PostOp::Map(formula, operands), later @ ..] = rest
            && let Some(step) = formula.as_scaled_sum().and_then(|step| number_of(step, operands))
            && operands[0].dtype.is_byte()
            && operands[0].layout.has_arrangement_of(&out.layout)
        {
            (residual, rest) = (Some((operands[0].clone(), step)), later);
        }
        let mut slope = None;
        if let Some(Unary::LeakyRelu(own)) = rest.first().and_then(PostOp::as_unary) {
            (slope, rest) = (Some(own), &rest[1..]);
        }
        if let Some((min, max)) = rest.first().and_then(PostOp::as_clamp) {
            let [lowest, highest] = rounding.bounds;
            rounding.bounds =
                [min, max].map(|end| (end * rounding.factor).max(lowest).min(highest));
            rest = &rest[1..];
        }
        let keeps_order = rounding.factor > 0.0 && rounding.factor.is_finite();
        Ok((rest.is_empty() && keeps_order).then_some(Self { vectors, residual, slope, rounding }))
    }

    pub fn requantization(&self) -> Requantization<'_> {
        let [scale, shift] =
            self.vectors.each_ref().map(|vector| vector.as_ref().map(Tensor::view));
        let residual = self.residual.as_ref().map(|(bytes, step)| (bytes.view(), *step));
        Requantization { scale, shift, residual, slope: self.slope, rounding: self.rounding }
    }
}

impl Tensor {
    /// Writes the formula by the kernel for rounding, if that is what it is. Returns whether it has.
    pub(super) fn round_if_suited(&self, formula: &Formula, inputs: &[Self]) -> bool {
        let Some((x, others)) = inputs.split_first().filter(|_| self.dtype.is_byte()) else {
            return false;
        };
        let suits = x.dtype == DType::F32 && x.layout.has_arrangement_of(&self.layout);
        let Some(rounding) = rounding_of(formula, others).filter(|_| suits) else { return false };
        let [out, x] = [self, x].map(|all| all.permute(&self.memory_order()));
        out.is_plain().then(|| round(out.view(), x.view(), rounding)).is_some()
    }

    /// Has `compute` write exact sums as floats, with some of the steps, and goes on from those to
    /// this tensor. Its channels are last.
    pub(super) fn write_through_floats(
        &self,
        post: &[PostOp],
        compute: impl FnOnce(&Self, &[PostOp]) -> Result<()>,
    ) -> Result<()> {
        if self.dtype == DType::F32 {
            return compute(self, post);
        }
        let floats = self.scratch(self.shape(), DType::F32)?;
        if self.dtype == DType::I32 {
            compute(&floats, &[]).and_then(|()| self.assign(&floats))?;
            return self.apply(post, self.rank() - 1);
        }
        let Some((rounding, before)) = split_rounding(post).filter(|_| !self.is_on_gpu()) else {
            return compute(&floats, post).and_then(|()| self.assign(&floats));
        };
        compute(&floats, before)?;
        self.write_through_plain(self.dtype, |out| {
            round(out.view(), floats.view(), rounding);
            Ok(())
        })
    }

    /// Like `write_fused`, for a host kernel that multiplies bytes.
    pub(super) fn write_sums(
        &self,
        post: &[PostOp],
        kernel: &dyn Fn(&Self, Ending) -> Result<()>,
    ) -> Result<()> {
        if self.layout.row_stride().is_none() {
            return self.write_through_plain(self.dtype, |out| out.write_sums(post, kernel));
        }
        if self.dtype == DType::I32 {
            return kernel(self, Ending::Exact).and_then(|()| self.apply(post, self.rank() - 1));
        }
        if let Some(steps) = InRegisters::of(self, post)? {
            return kernel(self, Ending::Bytes(steps.requantization()));
        }
        let as_floats = |out: &Self, epilogue: Epilogue| kernel(out, Ending::Floats(epilogue));
        self.write_through_floats(post, |floats, post| floats.write_fused(post, as_floats))
    }
}
