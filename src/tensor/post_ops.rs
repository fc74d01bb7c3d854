//! Post-operations: elementwise work that a kernel does on each result while that is still in
//! registers or in cache.

use super::{Binary, Formula, Operand, Part, Tensor, Unary};
use crate::base::{DType, Layout, Result};
use crate::cpu::gate::Gate;
use crate::cpu::gemm::{Activation, Epilogue, Tail};
use smallvec::SmallVec;
use std::sync::Arc;

/// One step, whose operands are of type `T`: tensors when it runs, and values in a program.
/// The steps work in float32. A result of float64 or of integers can have a bias alone, unless it is
/// the bytes that the last step of a product of bytes has rounded to.
#[derive(Clone, Debug)]
pub enum PostOp<T = Tensor> {
    /// Adds one number for each channel.
    Bias(T),
    /// Multiplies by one number for each channel, and then adds another.
    Affine([T; 2]),
    /// A formula of the result, as input 0, and of operands that broadcast to the result's shape.
    Map(Arc<Formula>, SmallVec<[T; 1]>),
}

pub type PostOps = SmallVec<[PostOp; 3]>;

impl<T> PostOp<T> {
    /// The step for no vector, for a bias, or for a scale and a shift.
    pub fn of_vectors(vectors: &[T]) -> Option<Self>
    where
        T: Clone,
    {
        match vectors {
            [] => None,
            [bias] => Some(Self::Bias(bias.clone())),
            [scale, shift, ..] => Some(Self::Affine([scale.clone(), shift.clone()])),
        }
    }

    pub fn operands(&self) -> &[T] {
        match self {
            Self::Bias(bias) => std::slice::from_ref(bias),
            Self::Affine(vectors) => vectors,
            Self::Map(_, operands) => operands,
        }
    }

    pub fn operands_mut(&mut self) -> &mut [T] {
        match self {
            Self::Bias(bias) => std::slice::from_mut(bias),
            Self::Affine(vectors) => vectors,
            Self::Map(_, operands) => operands,
        }
    }

    pub fn with_operands<U>(&self, mut change: impl FnMut(&T) -> U) -> PostOp<U> {
        match self {
            Self::Bias(bias) => PostOp::Bias(change(bias)),
            Self::Affine(vectors) => PostOp::Affine(vectors.each_ref().map(change)),
            Self::Map(formula, all) => {
                PostOp::Map(formula.clone(), all.iter().map(change).collect())
            }
        }
    }

    /// Whether they make one formula within its limits.
    pub fn fit_together<'a>(ops: impl Iterator<Item = &'a Self>) -> bool
    where
        T: 'a,
    {
        let (inputs, parts) = ops.fold((1, 0), |(inputs, parts), op| {
            let own =
                if let Self::Map(formula, _) = op { formula.0.len() } else { op.operands().len() };
            (inputs + op.operands().len(), parts + own)
        });
        inputs <= Formula::MAX_INPUTS && parts <= Formula::MAX_PARTS
    }

    pub fn as_unary(&self) -> Option<Unary> {
        if let Self::Map(formula, _) = self { formula.as_unary() } else { None }
    }

    /// The smallest and the largest result, if the step only limits its input.
    pub(super) fn as_clamp(&self) -> Option<(f32, f32)> {
        match self.as_unary()? {
            Unary::Relu => Some((0.0, f32::INFINITY)),
            Unary::Clip(min, max) if min <= max => Some((min, max)),
            _ => None,
        }
    }

    /// The operand, if the step just adds it.
    fn as_addend(&self) -> Option<&T> {
        use Operand::Input;
        let Self::Map(formula, operands) = self else { return None };
        match formula.0[..] {
            [Part::Zip(Binary::Add, Input(a), Input(b))] if a + b == 1 => operands.first(),
            _ => None,
        }
    }
}

impl PostOp {
    /// The factors and the addends that the steps begin with, if any, and the other steps.
    pub(super) fn split_vectors(ops: &[Self]) -> Result<([Option<Tensor>; 2], &[Self])> {
        let vector = |vector: &Tensor| vector.to_plain(DType::F32).map(Some);
        Ok(match ops {
            [Self::Bias(bias), rest @ ..] => ([None, vector(bias)?], rest),
            [Self::Affine([scale, shift]), rest @ ..] => ([vector(scale)?, vector(shift)?], rest),
            _ => ([None, None], ops),
        })
    }

    /// The slopes, if the step is a PReLU with one for each of these channels, which are last.
    fn as_slopes(&self, channels: usize) -> Option<Tensor> {
        use Operand::Input;
        let Self::Map(formula, operands) = self else { return None };
        let ([Part::Zip(Binary::Prelu, Input(0), Input(1))], [slopes]) =
            (&formula.0[..], &operands[..])
        else {
            return None;
        };
        let mut axes = slopes.shape().iter().zip(&slopes.layout.strides).rev();
        let is_vector = axes.next() == Some((&channels, &1))
            && axes.all(|(&extent, &stride)| extent == 1 || stride == 0);
        let layout = Layout { offset: slopes.layout.offset, ..Layout::plain(&[channels]) };
        (is_vector && slopes.dtype == DType::F32).then(|| slopes.with_layout(layout))
    }

    /// The steps for some of the channels of a result of this `shape`, in which they are last.
    pub(super) fn narrow_channels(
        ops: &[Self],
        shape: &[usize],
        start: usize,
        count: usize,
    ) -> Result<PostOps> {
        let mut ops =
            Self::rearrange(ops, shape, |all| Ok(all.narrow(shape.len() - 1, start, count)))?;
        let vectors = ops.iter_mut().filter(|op| !matches!(op, Self::Map(..)));
        for vector in vectors.flat_map(Self::operands_mut) {
            *vector = vector.reshape(&[vector.len()])?.narrow(0, start, count);
        }
        Ok(ops)
    }

    /// The steps for a view of a result of this `shape`, which `view` makes of anything that large.
    pub fn rearrange(
        ops: &[Self],
        shape: &[usize],
        view: impl Fn(Tensor) -> Result<Tensor>,
    ) -> Result<PostOps> {
        let mut ops: PostOps = ops.into();
        for op in &mut ops {
            if let Self::Map(_, operands) = op {
                for operand in operands {
                    *operand = view(operand.broadcast_to(shape)?)?;
                }
            }
        }
        Ok(ops)
    }
}

/// The steps as one formula of `out` and of the tensors that are returned with it.
fn as_formula(ops: &[PostOp], out: &Tensor, channel_axis: usize) -> Result<(Formula, Vec<Tensor>)> {
    let (mut formula, mut operands, mut value) =
        (Formula::default(), Vec::new(), Operand::Input(0));
    for op in ops {
        let first = operands.len();
        let input = |index: usize| Operand::Input(first + index);
        value = match op {
            PostOp::Bias(_) => formula.push(Part::Zip(Binary::Add, value, input(1))),
            PostOp::Affine(_) => {
                let scaled = formula.push(Part::Zip(Binary::Mul, value, input(1)));
                formula.push(Part::Zip(Binary::Add, scaled, input(2)))
            }
            PostOp::Map(own, _) => formula.append(own, |i| if i == 0 { value } else { input(i) }),
        };
        for operand in op.operands() {
            operands.push(match op {
                PostOp::Map(..) => operand.clone(),
                _ => operand.reshape(&[operand.len()])?.along_axis(channel_axis, out.rank()),
            });
        }
    }
    Ok((formula, operands))
}

impl Tensor {
    /// Applies the steps, in one pass, to a result that is already there.
    pub(super) fn apply(&self, ops: &[PostOp], channel_axis: usize) -> Result<()> {
        if ops.is_empty() { Ok(()) } else { self.apply_to(self, ops, channel_axis) }
    }

    /// Writes what one or more steps make of `x`.
    pub(super) fn apply_to(&self, x: &Self, ops: &[PostOp], channel_axis: usize) -> Result<()> {
        let (formula, mut inputs) = as_formula(ops, self, channel_axis)?;
        if let [PostOp::Bias(_)] = ops {
            return self.zip(Binary::Add, x, &inputs[0]);
        }
        inputs.insert(0, x.clone());
        self.evaluate(&formula, &inputs)
    }

    /// Has a host `kernel` write this tensor, whose channels are last, and apply the steps as it goes.
    /// The kernel is given float32 memory whose rows are evenly spaced.
    pub(super) fn write_fused(
        &self,
        ops: &[PostOp],
        kernel: impl FnOnce(&Self, Epilogue) -> Result<()>,
    ) -> Result<()> {
        if self.dtype != DType::F32 || self.layout.row_stride().is_none() {
            return self.write_through_plain(DType::F32, |out| out.write_fused(ops, kernel));
        }
        let ([scale, shift], mut ops) = PostOp::split_vectors(ops)?;
        let addend = ops.first().and_then(PostOp::as_addend);
        let residual = addend
            .filter(|all| all.dtype == DType::F32 && all.layout.has_arrangement_of(&self.layout));
        ops = &ops[usize::from(residual.is_some())..];
        let (first, last_axis) = (ops.first(), self.rank() - 1);
        let slopes =
            first.filter(|_| shift.is_some()).and_then(|op| op.as_slopes(self.shape()[last_axis]));
        let mut activation =
            match (first.and_then(PostOp::as_clamp), first.and_then(PostOp::as_unary)) {
                (Some((min, max)), _) => Some(Activation::Clamp(min, max)),
                (_, Some(Unary::LeakyRelu(slope))) => Some(Activation::Leaky(slope)),
                _ => slopes.as_ref().map(|slopes| Activation::LeakyByChannel(slopes.view())),
            };
        ops = &ops[usize::from(activation.is_some())..];
        let (formula, mut operands) = as_formula(ops, self, last_axis)?;
        if activation.is_none()
            && let Some(gate) = Gate::of(&formula).filter(Gate::is_hard)
        {
            (activation, ops) = (Some(Activation::Gate(gate)), &[]);
        }
        for operand in &mut operands {
            *operand = operand.to_dtype(DType::F32)?.as_tail_operand(self.shape())?;
        }
        let operands: Vec<_> = operands.iter().map(Self::view).collect();
        let [scale, shift] = [&scale, &shift].map(|vector| vector.as_ref().map(Self::view));
        let tail = (!ops.is_empty()).then(|| Tail::new(&formula, &operands));
        kernel(
            self,
            Epilogue { scale, shift, residual: residual.map(Self::view), activation, tail },
        )
    }

    /// This tensor, broadcast to `shape`, as `[samples, pixels, channels]`.
    fn as_tail_operand(&self, shape: &[usize]) -> Result<Self> {
        let (all, channels) = (self.broadcast_to(shape)?, shape[shape.len() - 1]);
        let has_rows = channels == 1 || matches!(all.layout.strides.last(), Some(0 | 1));
        let all = if has_rows { all } else { all.copy_as(DType::F32)? };
        all.reshape(&[shape[0], all.len() / (shape[0] * channels), channels])
    }
}
