//! Checks the rules that every pass must keep. A failure is a bug in the compiler.

use super::ir::{Instruction, Kind, Place, Program, ValueId};
use super::passes::memory;
use super::tiled::Tiling;
use crate::base::{DType, Result, error};
use crate::tensor::{Formula, Operand, PostOp};

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(error!(Internal: $($message)*));
        }
    };
}

fn is_well_formed(formula: &Formula, input_count: usize) -> bool {
    let mut is_in_range = true;
    for (index, part) in formula.0.iter().enumerate() {
        part.with_operands(|operand| {
            is_in_range &= match operand {
                Operand::Input(input) => input < input_count,
                Operand::Part(earlier) => earlier < index,
                Operand::Number(_) => true,
            };
            operand
        });
    }
    is_in_range
        && input_count <= Formula::MAX_INPUTS
        && (1..=Formula::MAX_PARTS).contains(&formula.0.len())
}

fn suits_a_formula(dtype: DType) -> bool {
    dtype.compute_type() == DType::F32 || dtype == DType::I32 || dtype.is_byte()
}

impl Program {
    pub fn validate(&self) -> Result<()> {
        self.check_order()?;
        for (index, instruction) in self.instructions.iter().enumerate() {
            let name = format_args!("instruction {index} ({})", instruction.label);
            self.check_types(instruction).map_err(|error| error.within(name))?;
        }
        self.check_places()
    }

    /// Each value is made once, and is read only between that and its last use.
    fn check_order(&self) -> Result<()> {
        let (mut is_made, mut is_gone) =
            (vec![false; self.values.len()], vec![false; self.values.len()]);
        self.inputs.iter().for_each(|&value| is_made[value] = true);
        for instruction in &self.instructions {
            for value in instruction.reads() {
                require!(
                    is_made[value] && !is_gone[value],
                    "%{value} is read while it does not exist"
                );
            }
            for &value in &instruction.outputs {
                require!(!std::mem::replace(&mut is_made[value], true), "%{value} is made twice");
            }
            instruction.last_uses.iter().for_each(|&value| is_gone[value] = true);
        }
        self.results().try_for_each(|value| {
            require!(is_made[value] && !is_gone[value], "the result %{value} does not exist");
            Ok(())
        })
    }

    fn broadcasts(&self, operands: &[ValueId], shape: &[usize]) -> bool {
        let mut values = operands.iter().map(|&value| &self.values[value]);
        values.all(|value| suits_a_formula(value.dtype) && value.layout.broadcast_to(shape).is_ok())
    }

    fn post_op_fits(
        &self,
        op: &PostOp<ValueId>,
        shape: &[usize],
        channel_axis: Option<usize>,
    ) -> bool {
        let is_per_channel = |&vector: &ValueId| {
            channel_axis.is_some_and(|axis| self.values[vector].layout.len() == shape[axis])
        };
        match op {
            PostOp::Bias(_) | PostOp::Affine(_) => op.operands().iter().all(is_per_channel),
            PostOp::Map(formula, operands) => {
                is_well_formed(formula, 1 + operands.len()) && self.broadcasts(operands, shape)
            }
        }
    }

    fn check_types(&self, instruction: &Instruction) -> Result<()> {
        let Instruction { kind, inputs, post, outputs, .. } = instruction;
        let Some(out) = outputs.first().map(|&value| &self.values[value]) else { return Ok(()) };
        let is_like_output = |value: ValueId| self.values[value].signature() == out.signature();
        let are_alike =
            |ours: &[ValueId], inner: &Program, theirs: &[ValueId], from_axis: usize| {
                let is_alike = |(&ours, &theirs): (&ValueId, &ValueId)| {
                    self.values[ours].dtype == inner.values[theirs].dtype
                        && self
                            .shape(ours)
                            .iter()
                            .skip(from_axis)
                            .eq(inner.shape(theirs).iter().skip(from_axis))
                };
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_alike)
            };
        let fits = match kind {
            Kind::Opaque(op) | Kind::Pool(op) => {
                inputs.len() == op.input_count && outputs.len() <= op.output_count
            }
            Kind::View(_) => inputs.len() == 1,
            Kind::Map(formula) => {
                is_well_formed(formula, inputs.len())
                    && self.broadcasts(inputs, out.shape())
                    && suits_a_formula(out.dtype)
            }
            Kind::Conv(_) => inputs.len() == 2 && self.shape(inputs[0])[0] == out.shape()[0],
            Kind::Linear => {
                inputs.len() == 2 && out.shape().last() == self.shape(inputs[1]).first()
            }
            Kind::MatMul(_) => inputs.len() == 2,
            Kind::Attention(spec) => {
                let mut stages = spec.before_softmax.iter().chain(&spec.after_softmax);
                inputs.len() == 3
                    && stages.all(|stage| self.post_op_fits(&stage.op, &stage.shape, None))
            }
            &Kind::Moments(axis) => {
                outputs.len() == 2
                    && is_like_output(outputs[1])
                    && out.shape() == [self.shape(inputs[0])[axis]]
            }
            &Kind::Norm(axis) => {
                let is_vector = |&value: &ValueId| self.shape(value) == [out.shape()[axis]];
                inputs.len() == 4 && is_like_output(inputs[0]) && inputs[1..].iter().all(is_vector)
            }
            Kind::Softmax(..) => is_like_output(inputs[0]),
            &Kind::Concat(axis) => {
                inputs.iter().map(|&part| self.shape(part)[axis]).sum::<usize>()
                    == out.shape()[axis]
            }
            Kind::Tiled(tiled) => {
                let (body, from_axis) =
                    (&tiled.body, usize::from(matches!(tiled.tiling, Tiling::Slices { .. })));
                body.validate()?;
                are_alike(inputs, body, &body.inputs, from_axis)
                    && are_alike(outputs, body, &body.outputs, from_axis)
            }
            Kind::Prologue(prologue) => {
                let body = &prologue.program;
                body.validate()?;
                are_alike(inputs, body, &body.inputs, 0) && are_alike(outputs, body, &body.kept, 0)
            }
        };
        require!(fits, "its operands do not suit {kind}");
        let channel_axis = kind.channel_axis(out.shape().len());
        let may_have_them = match &post[..] {
            [] => true,
            [PostOp::Bias(_)] => channel_axis.is_some(),
            _ => {
                kind.takes_post_ops()
                    && (out.dtype.compute_type() == DType::F32
                        || out.dtype.is_byte() && self.multiplies_bytes(instruction))
                    && PostOp::fit_together(post.iter())
            }
        };
        let all_fit = post.iter().all(|op| self.post_op_fits(op, out.shape(), channel_axis));
        require!(may_have_them && all_fit, "its post-operations do not suit it");
        Ok(())
    }

    /// Each value lies inside its memory, which no other needs at the same time.
    fn check_places(&self) -> Result<()> {
        for (id, value) in self.values.iter().enumerate() {
            if let Place::Inside(whole) = value.place {
                let whole = &self.values[whole];
                let is_inside =
                    value.layout.span().1 <= whole.layout.span().1 && value.dtype == whole.dtype;
                require!(
                    is_inside && !matches!(whole.place, Place::Inside(_)),
                    "%{id} is not inside its whole"
                );
            }
        }
        let mut live: Vec<(usize, std::ops::Range<usize>)> = Vec::new();
        for memory::Lifetime { value, first, last } in memory::lifetimes(self) {
            let Place::Scratch(start) = self.values[value].place else { continue };
            let end = start + self.values[value].byte_len();
            live.retain(|(until, _)| *until >= first);
            let is_free = live.iter().all(|(_, other)| other.end <= start || end <= other.start);
            require!(is_free && end <= self.scratch_bytes, "%{value} has memory that is not free");
            live.push((last, start..end));
        }
        Ok(())
    }
}
