//! Turns tensors into the operands of routines.

use crate::base::formula::{self, Formula};
use crate::base::{DType, Layout, Result, Scalar};
use crate::cuda::{self, Join, Operand, Routine, Source};
use crate::tensor::{Evaluation, Tensor};

/// An operand of a routine. Each is broadcast to the routine's shape.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Values(&'a Tensor),
    /// The position along this axis.
    Position(usize),
    Number(Scalar),
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Values(tensor)
    }
}

pub(super) fn whole(value: usize) -> Scalar {
    Scalar::Int(value as i64)
}

impl Tensor {
    /// Whether it is one element in host memory.
    pub(super) fn is_number(&self) -> bool {
        !self.is_on_gpu()
            && self.len() > 0
            && self.layout.span().1 == self.layout.offset as isize + 1
            && self.layout.span().0 == self.layout.offset as isize
    }

    pub(super) fn operand(&self, shape: &[usize]) -> Result<Operand> {
        self.check_inside_buffer();
        let source = if self.is_on_gpu() {
            Source::Memory { device: self.context().id, address: self.buffer.address() as u64 }
        } else {
            assert!(self.is_number(), "a kernel was given host memory");
            let (element, mut bits) = (
                self.with_layout(Layout { offset: self.layout.offset, ..Layout::plain(&[]) }),
                [0; 8],
            );
            bits[..self.dtype.size()].copy_from_slice(&element.bytes());
            Source::Number(u64::from_le_bytes(bits))
        };
        Ok(Operand { source, dtype: self.dtype, layout: self.layout.broadcast_to(shape)? })
    }

    /// Gives `launch` the arguments as operands on this tensor's GPU, moving any that are elsewhere.
    pub(super) fn with_operands<'a>(
        &self,
        shape: &[usize],
        arguments: impl IntoIterator<Item = impl Into<Argument<'a>>>,
        launch: impl FnOnce(&[Operand]) -> Result<()>,
    ) -> Result<()> {
        if shape.contains(&0) {
            return Ok(());
        }
        let (mut moved, mut operands) = (Vec::new(), Vec::new());
        let everywhere = Layout::plain(&[]).broadcast_to(shape)?;
        for argument in arguments {
            let layout = everywhere.clone();
            operands.push(match argument.into() {
                Argument::Values(tensor) if tensor.is_number() => tensor.operand(shape)?,
                Argument::Values(tensor) => {
                    moved.push(tensor.to_device(self.context())?);
                    moved[moved.len() - 1].operand(shape)?
                }
                Argument::Position(axis) => {
                    let strides =
                        (0..shape.len()).map(|other| isize::from(other == axis)).collect();
                    Operand {
                        source: Source::Positions,
                        dtype: DType::I64,
                        layout: Layout { strides, ..layout },
                    }
                }
                Argument::Number(Scalar::Int(value)) => {
                    Operand { source: Source::Number(value as u64), dtype: DType::I64, layout }
                }
                Argument::Number(Scalar::Float(value)) => {
                    Operand { source: Source::Number(value.to_bits()), dtype: DType::F64, layout }
                }
            });
        }
        launch(&operands)
    }

    /// Runs a routine for each element of this tensor, which is its first operand.
    pub(in crate::tensor) fn launch(
        &self,
        name: &str,
        compute_type: DType,
        arguments: &[Argument],
        numbers: &[Scalar],
    ) -> Result<()> {
        let routine = Routine { name, body: None, compute_type, numbers };
        self.with_operands(
            self.shape(),
            [self.into()].iter().chain(arguments).copied(),
            |operands| self.device()?.each(routine, operands),
        )
    }

    /// Like `launch`, for a routine that takes whole lines along `axis`.
    pub(super) fn launch_on_lines(
        &self,
        (name, axis): (&str, usize),
        compute_type: DType,
        arguments: &[Argument],
        numbers: &[Scalar],
    ) -> Result<()> {
        let routine = Routine { name, body: None, compute_type, numbers };
        self.with_operands(
            self.shape(),
            [self.into()].iter().chain(arguments).copied(),
            |operands| self.device()?.each_line(routine, axis, operands),
        )
    }

    /// Folds a term into this tensor, over the axes on which `x`, which is not empty, is larger.
    /// The operands are this tensor, `x` and the arguments. The types are those of a term and of the total.
    pub(super) fn fold(
        &self,
        (name, join): (&str, Join),
        (x, [compute_type, total_type]): (&Self, [DType; 2]),
        arguments: &[Argument],
        numbers: &[Scalar],
    ) -> Result<()> {
        let routine = Routine { name, body: None, compute_type, numbers };
        self.with_operands(
            x.shape(),
            [self.into(), x.into()].iter().chain(arguments).copied(),
            |operands| self.device()?.reduce(routine, (join, total_type), operands),
        )
    }

    /// The elements of each of these, which lie on one GPU or are numbers, in as few launches as can be.
    pub(in crate::tensor) fn evaluate_together_on_gpu(all: &[Evaluation]) -> Result<()> {
        fn prepare(one: &Evaluation) -> Result<cuda::Evaluation<'_>> {
            let (shape, results) = (one.results[0].0.shape(), one.results.iter());
            let tensors = results.clone().map(|(out, _)| out).chain(&one.inputs);
            Ok(cuda::Evaluation {
                formula: &one.formula,
                results: results.map(|(_, value)| *value).collect(),
                compute_type: one.compute_type,
                operands: tensors.map(|tensor| tensor.operand(shape)).collect::<Result<_>>()?,
            })
        }
        let prepared = all.iter().filter(|one| one.results[0].0.len() > 0).map(prepare);
        all[0].results[0].0.device()?.evaluate(&prepared.collect::<Result<Vec<_>>>()?)
    }

    /// Writes some values of a formula to tensors of one shape on one GPU, in one pass. An input may
    /// be the very same view as one of those.
    pub(in crate::tensor) fn evaluate_on_gpu(
        results: &[(&Self, formula::Operand)],
        formula: &Formula,
        inputs: &[&Self],
        compute_type: DType,
    ) -> Result<()> {
        let Some((first, _)) = results.first() else { return Ok(()) };
        let (outputs, values): (Vec<&Self>, Vec<_>) = results.iter().copied().unzip();
        first.with_operands(first.shape(), outputs.iter().chain(inputs).copied(), |operands| {
            let (results, operands) = (values, operands.into());
            first.device()?.evaluate(&[cuda::Evaluation {
                formula,
                results,
                compute_type,
                operands,
            }])
        })
    }

    /// `evaluate_on_gpu` for the formula's own value.
    pub(in crate::tensor) fn write_formula(
        &self,
        formula: &Formula,
        inputs: &[&Self],
        compute_type: DType,
    ) -> Result<()> {
        Self::evaluate_on_gpu(
            &[(self, formula::Operand::Part(formula.0.len() - 1))],
            formula,
            inputs,
            compute_type,
        )
    }
}
