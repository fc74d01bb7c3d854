//! Prints a program, with one line for each instruction.

use super::ir::{Instruction, Kind, Place, Program, ValueId};
use super::tiled::Tiling;
use crate::base::shape::show;
use crate::tensor::{MatMulSpec, Matrices, PostOp, Window};
use std::fmt::{self, Write};
use std::time::Duration;

fn names(values: &[ValueId]) -> String {
    values.iter().map(|value| format!("%{value}")).collect::<Vec<_>>().join(", ")
}

fn post_op(op: &PostOp<ValueId>) -> String {
    match op {
        PostOp::Bias(_) => format!("bias({})", names(op.operands())),
        PostOp::Affine(vectors) => format!("affine({})", names(vectors)),
        PostOp::Map(formula, operands) if operands.is_empty() => format!("{{{formula}}}"),
        PostOp::Map(formula, operands) => format!("{{{formula}}}({})", names(operands)),
    }
}

fn product(spec: &MatMulSpec) -> String {
    let form = |matrices| match matrices {
        Matrices::Stacked { transposed } => if transposed { "transposed" } else { "plain" }.into(),
        Matrices::Interleaved { heads, index, count, .. } => {
            format!("part {index} of {count} in {heads} heads")
        }
    };
    format!(
        "{} by {}{}",
        form(spec.left),
        form(spec.right),
        if spec.is_scaled { ", scaled" } else { "" }
    )
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Opaque(op) => write!(f, "opaque[{}]", op.name),
            Self::View(op) => write!(f, "view[{}]", op.name),
            Self::Pool(op) => write!(f, "pool[{}]", op.name),
            Self::Map(formula) => write!(f, "map{{{formula}}}"),
            Self::Conv(spec) => {
                let Window { stride, dilation, padding, groups, .. } = &spec.window;
                write!(
                    f,
                    "{}conv[stride {}",
                    if spec.is_transposed { "de" } else { "" },
                    show(stride)
                )?;
                write!(f, " pad {} dilation {} groups {groups}]", show(padding), show(dilation))
            }
            Self::Linear => write!(f, "linear"),
            Self::MatMul(spec) => write!(f, "matmul[{}]", product(spec)),
            Self::Attention(spec) => {
                write!(f, "attention[{}", product(&spec.scores))?;
                spec.before_softmax
                    .iter()
                    .try_for_each(|stage| write!(f, " | {}", post_op(&stage.op)))?;
                write!(f, " | softmax({})", names(spec.lengths.as_slice()))?;
                spec.after_softmax
                    .iter()
                    .try_for_each(|stage| write!(f, " | {}", post_op(&stage.op)))?;
                write!(f, "]")
            }
            Self::Moments(axis) => write!(f, "moments[axis {axis}]"),
            Self::Norm(axis) => write!(f, "norm[axis {axis}]"),
            Self::Softmax(form, axis) => {
                write!(f, "{}softmax[axis {axis}]", if form.log { "log_" } else { "" })
            }
            Self::Concat(axis) => write!(f, "concat[axis {axis}]"),
            Self::Tiled(tiled) => match tiled.tiling {
                Tiling::Slices { samples, .. } => write!(f, "slices[of {samples}]"),
                Tiling::Bands(bands) => write!(f, "bands[{} or more]", bands.count),
            },
            Self::Prologue(_) => write!(f, "prologue"),
        }
    }
}

impl Program {
    fn typed(&self, id: ValueId) -> String {
        let value = &self.values[id];
        let order = match value.layout.strides.get(1) {
            _ if value.layout.is_plain() => "",
            Some(1) if value.shape().len() > 2 => " channels-last",
            _ => " strided",
        };
        let place = if let Place::Inside(whole) = value.place {
            format!(" in %{whole}")
        } else {
            String::new()
        };
        format!("%{id}: {}{order}{place}", value.signature())
    }

    fn line(&self, instruction: &Instruction) -> String {
        let Instruction { kind, inputs, post, outputs, origin, .. } = instruction;
        let outputs: Vec<_> = outputs.iter().map(|&value| self.typed(value)).collect();
        let made = if outputs.is_empty() { String::new() } else { outputs.join(", ") + " = " };
        let post: String = post.iter().map(|op| format!(" | {}", post_op(op))).collect();
        format!(
            "{made}{kind}({}){post}  # {}",
            names(inputs),
            origin.node.as_ref().map_or(origin.name, |node| &node.name)
        )
    }

    fn write_lines(&self, text: &mut String, indent: usize, times: &[Duration]) -> fmt::Result {
        let inputs: Vec<_> = self.inputs.iter().map(|&value| self.typed(value)).collect();
        let per_line = if indent == 0 { 3 } else { inputs.len().max(1) };
        for some in inputs.chunks(per_line) {
            writeln!(text, "{:12}{:indent$}input {}", "", "", some.join(", "))?;
        }
        for (index, instruction) in self.instructions.iter().enumerate() {
            let time = times.get(index).map(|time| format!("{:.3} ms", time.as_secs_f64() * 1e3));
            writeln!(
                text,
                "{:>10}  {:indent$}{}",
                time.unwrap_or_default(),
                "",
                self.line(instruction)
            )?;
            match &instruction.kind {
                Kind::Tiled(tiled) => tiled.body.write_lines(text, indent + 4, &[])?,
                Kind::Prologue(prologue) => prologue.program.write_lines(text, indent + 4, &[])?,
                _ => {}
            }
        }
        writeln!(text, "{:12}{:indent$}return {}", "", "", names(&Vec::from_iter(self.results())))
    }

    /// The program, with each instruction's entry in `times` if there is one. An inner program is
    /// indented, and numbers its values anew.
    pub fn listing(&self, times: &[Duration]) -> String {
        let mut text = String::new();
        self.write_lines(&mut text, 0, times).expect("a string takes any text");
        text
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.listing(&[]))
    }
}
