//! Copies and elementwise functions. Inputs are broadcast to the output's shape, results are cast to
//! its dtype, and an input may be the very same view as the output.

use super::{Binary, Buffer, Formula, Operand, Part, Tensor, Unary};
use crate::base::dtype::with_element;
use crate::base::{Context, DType, Element, Result, Scalar};
use crate::cpu;
use smallvec::SmallVec;
use std::borrow::Cow;

impl Tensor {
    fn stretched_to(&self, shape: &[usize]) -> Result<Cow<'_, Self>> {
        if self.shape().iter().eq(shape) {
            Ok(Cow::Borrowed(self))
        } else {
            self.broadcast_to(shape).map(Cow::Owned)
        }
    }

    /// `value` as a tensor of rank 0 with this one's dtype and device.
    pub fn constant(&self, value: impl Into<Scalar>) -> Result<Self> {
        self.constant_as(value.into(), self.dtype)
    }

    pub fn constant_as(&self, value: Scalar, dtype: DType) -> Result<Self> {
        let context = if self.context().is_gpu() { self.context() } else { Context::CPU };
        let constant = Self::from_buffer(Buffer::new(dtype.size(), context)?, &[], dtype);
        with_element!(dtype, T => constant.view().with_slice_mut(|slot| slot[0] = T::from_scalar(value)));
        Ok(constant)
    }

    pub fn assign(&self, source: &Self) -> Result<()> {
        if self.is_same_view(source) {
            return Ok(());
        }
        if self.is_on_gpu() || source.is_on_gpu() {
            return self.assign_with_gpu(source);
        }
        // Only a copy within one dtype transposes in blocks.
        if self.dtype != source.dtype && self.is_plain() && source.has_transposed_matrices() {
            return self.assign(&source.copy_as(source.dtype)?);
        }
        cpu::copy::copy(self.view(), source.stretched_to(self.shape())?.view());
        Ok(())
    }

    /// Whether its last two axes are long, and its columns contiguous.
    fn has_transposed_matrices(&self) -> bool {
        matches!(self.shape(), [.., (64..), (64..)])
            && matches!(self.layout.strides[..], [.., 1, (64..)])
    }

    /// Writes the parts side by side along `axis`. One that already lies in its place costs nothing.
    pub fn concatenate(&self, axis: usize, parts: &[Self]) -> Result<()> {
        let mut start = 0;
        for part in parts {
            let extent = part.shape()[axis];
            self.narrow(axis, start, extent).assign(part)?;
            start += extent;
        }
        Ok(())
    }

    pub fn fill(&self, value: impl Into<Scalar>) -> Result<()> {
        let value = self.constant(value)?;
        let is_zero = || value.bytes().iter().all(|&byte| byte == 0);
        // Skipping the write keeps the pages unmapped.
        if !self.is_on_gpu()
            && self.buffer.is_blank()
            && is_zero()
            && self.buffer.keep_fresh_zeros()
        {
            Ok(())
        } else {
            self.assign(&value)
        }
    }

    /// Whether it is sure that its memory was never written.
    pub fn is_blank(&self) -> bool {
        self.buffer.is_blank()
    }

    /// Fills a plain tensor with NaN, or with zeros if its dtype has none, without allocating. A GPU
    /// that cannot do that cannot be read either.
    pub fn clear_after_failure(&self) {
        // With every bit set, a float of any width is a NaN.
        let (value, byte) = if self.dtype.is_float() { (f64::NAN, 0xff) } else { (0.0, 0) };
        if self.is_on_gpu() {
            let _ = self.fill(value);
        } else {
            self.with_bytes_mut(|bytes| bytes.fill(byte));
        }
    }

    /// This tensor, broadcast to the shape of `out`. If going through `out` in order would take one
    /// element from each of its cache lines, it is first transposed, which uses them whole.
    fn in_step_with(&self, out: &Self) -> Result<Cow<'_, Self>> {
        const LARGE: usize = 1 << 14;
        let stretched = self.stretched_to(out.shape())?;
        let long_run = |all: &Self| {
            (0..all.rank()).find(|&axis| all.layout.strides[axis] == 1 && all.shape()[axis] >= 8)
        };
        let is_across = |axis: usize| stretched.layout.strides[axis].abs() >= 8;
        if out.len() < LARGE || !long_run(out).is_some_and(is_across) || long_run(self).is_none() {
            return Ok(stretched);
        }
        let repeated = (0..out.rank()).filter(|&axis| stretched.layout.strides[axis] == 0);
        let own = repeated.fold(stretched.as_ref().clone(), |all, axis| all.narrow(axis, 0, 1));
        let order = out.memory_order();
        own.permute(&order)
            .copy_as(self.dtype)?
            .unpermute(&order)
            .broadcast_to(out.shape())
            .map(Cow::Owned)
    }

    pub fn map(&self, function: Unary, x: &Self) -> Result<()> {
        if self.is_on_gpu() {
            let formula = Formula::unary(function);
            return self.write_formula(&formula, &[x], cpu::unary::compute_type(function, x.dtype));
        }
        cpu::unary::map(function, self.view(), x.in_step_with(self)?.view());
        Ok(())
    }

    /// Inputs of different compute types meet in float32 if that holds both, else in float64.
    pub fn zip(&self, function: Binary, a: &Self, b: &Self) -> Result<()> {
        if self.is_on_gpu() {
            let formula = Formula::binary(function);
            let compute_type = cpu::binary::common_compute_type(a.dtype, b.dtype);
            return self.write_formula(&formula, &[a, b], compute_type);
        }
        let (a, b) = (a.in_step_with(self)?, b.in_step_with(self)?);
        cpu::binary::zip(function, self.view(), a.view(), b.view());
        Ok(())
    }

    /// It computes in float32.
    pub fn evaluate(&self, formula: &Formula, inputs: &[Self]) -> Result<()> {
        if self.is_on_gpu() {
            return self.write_formula(formula, &Vec::from_iter(inputs), DType::F32);
        }
        if self.round_if_suited(formula, inputs) {
            return Ok(());
        }
        let stretched = inputs.iter().map(|input| input.in_step_with(self));
        let inputs = stretched.collect::<Result<SmallVec<[_; 3]>>>()?;
        let views: SmallVec<[_; 3]> = inputs.iter().map(|input| input.view()).collect();
        cpu::formula::evaluate(formula, self.view(), &views);
        Ok(())
    }

    /// Writes some values of a formula to tensors of one shape on one device. An input may be the very
    /// same view as one of those. The formula may be of any size.
    pub fn evaluate_many(
        results: &[(&Self, Operand)],
        formula: &Formula,
        inputs: &[&Self],
        compute_type: DType,
    ) -> Result<()> {
        let Some(&(first, _)) = results.first() else { return Ok(()) };
        if first.is_on_gpu() {
            return Self::evaluate_on_gpu(results, formula, inputs, compute_type);
        }
        let fits = inputs.len() <= Formula::MAX_INPUTS && formula.0.len() < Formula::MAX_PARTS;
        let are_narrow = inputs.iter().all(|input| input.dtype.compute_type() == DType::F32);
        if compute_type == DType::F32 && fits && are_narrow && first.len() > 0 {
            let inputs: Vec<_> = inputs.iter().map(|&input| input.clone()).collect();
            let in_one_pass = |&(_, value): &(&Self, Operand)| {
                let out = first.scratch(first.shape(), DType::F32)?;
                out.evaluate(&formula.up_to(value), &inputs).map(|()| out)
            };
            // The first result is written once no other needs the inputs.
            let others = &results[1..];
            let values = others.iter().map(in_one_pass).collect::<Result<Vec<_>>>()?;
            first.evaluate(&formula.up_to(results[0].1), &inputs)?;
            return others.iter().zip(values).try_for_each(|((out, _), value)| out.assign(&value));
        }
        let inputs =
            inputs.iter().map(|input| input.copy_as(compute_type)).collect::<Result<Vec<_>>>()?;
        let value = |parts: &[Self], operand| match operand {
            Operand::Input(index) => Ok(inputs[index].clone()),
            Operand::Part(index) => Ok(parts[index].clone()),
            Operand::Number(number) => first.constant_as(number.into(), compute_type),
        };
        let mut parts = Vec::new();
        for &part in &formula.0 {
            let (out, of) =
                (first.scratch(first.shape(), compute_type)?, |operand| value(&parts, operand));
            match part {
                Part::Copy(x) => out.assign(&of(x)?),
                Part::Map(function, x) => out.map(function, &of(x)?),
                Part::Zip(function, a, b) => out.zip(function, &of(a)?, &of(b)?),
                Part::Choose(condition, a, b) => out.choose(&of(condition)?, &of(a)?, &of(b)?),
            }?;
            parts.push(out);
        }
        results.iter().try_for_each(|(out, operand)| out.assign(&value(&parts, *operand)?))
    }

    /// `a` where `condition` is not zero, else `b`.
    pub fn choose(&self, condition: &Self, a: &Self, b: &Self) -> Result<()> {
        if self.is_on_gpu() {
            let arguments = [condition, a, b].map(Into::into);
            return self.launch("choose", self.dtype.compute_type(), &arguments, &[]);
        }
        let condition = condition.to_dtype(DType::Bool)?;
        let [condition, a, b] = [&condition, a, b].map(|input| input.stretched_to(self.shape()));
        cpu::binary::choose(self.view(), condition?.view(), a?.view(), b?.view());
        Ok(())
    }
}
