//! Borders on any axes. They are added one axis after another, so a corner is a border of borders.

use super::along_axis::{add_back, resized, take};
use super::once_known;
use crate::base::Layout;
use crate::base::params::ParamType;
use crate::base::room::CollectLarge;
use crate::base::shape::element_count;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

choices! {
    enum Mode {
        Constant = "constant", Edge = "edge", Maximum = "maximum", Minimum = "minimum",
        Reflect = "reflect", Symmetric = "symmetric",
    }
}

/// The widths before and after: one pair for all axes, or one for each.
#[derive(Clone, Debug)]
struct Widths(Vec<[usize; 2]>);

impl ParamType for Widths {
    fn type_name() -> String {
        Vec::<Tuple>::type_name()
    }

    /// Takes a pair, or a list of pairs. A lone number stands for a pair of equals.
    fn parse(text: &str) -> Option<Self> {
        let pair = |text: &str| match *Vec::<u32>::parse(text)? {
            [both] => Some([both as usize; 2]),
            [before, after] => Some([before as usize, after as usize]),
            _ => None,
        };
        if let Some(only) = pair(text) {
            return Some(Self(vec![only]));
        }
        let inside = text.trim().strip_prefix(['(', '['])?.strip_suffix([')', ']'])?;
        let mut depth = 0;
        let separates = |character| {
            depth += i32::from(matches!(character, '(' | '['))
                - i32::from(matches!(character, ')' | ']'));
            character == ',' && depth == 0
        };
        inside.trim().split_terminator(separates).map(pair).collect::<Option<_>>().map(Self)
    }
}

params! {
    struct PadParams {
        /// The widths before and after each axis, as in ((1, 2), (0, 3)), or one pair for all.
        pad_width: Widths,
        /// What a border holds: one value, the nearest element, an extreme of its line, or a mirror
        /// image without the edge (reflect) or with it (symmetric).
        mode: Mode = "constant",
        /// The value of a constant border.
        constant_value: f64 = "0",
        /// How a mirror image is made. Only even is supported.
        reflect_type: String = "even",
    }
}

impl PadParams {
    fn widths(&self, axis: usize) -> [usize; 2] {
        self.pad_width.0[axis % self.pad_width.0.len()]
    }

    fn shape(&self, shapes: &[Shape]) -> Result<Shape> {
        let (mut shape, count) = (shapes[0].clone(), self.pad_width.0.len());
        ensure!(
            [1, shape.len()].contains(&count),
            "{count} pairs of widths do not fit {}",
            show(&shape)
        );
        ensure!(
            self.reflect_type == "even",
            "reflect_type '{}' is not supported",
            self.reflect_type
        );
        for (axis, extent) in shape.iter_mut().enumerate() {
            let added: usize = self.widths(axis).iter().sum();
            let has_source = *extent > 0 || added == 0 || self.mode == Mode::Constant;
            ensure!(has_source, "the empty axis {axis} can only have a constant border");
            *extent += added;
        }
        element_count(&shape).map(|_| shape)
    }

    /// The part of a padded array that has this shape and came from the input.
    fn interior(&self, padded: &Layout, shape: &[usize]) -> Layout {
        let axes = shape.iter().enumerate();
        axes.fold(padded.clone(), |layout, (axis, &extent)| {
            layout.slice(axis, self.widths(axis)[0], extent, 1)
        })
    }

    fn padded_axes(&self, rank: usize) -> Shape {
        (0..rank).filter(|&axis| self.widths(axis) != [0, 0]).collect()
    }

    /// The position that each position of the padded axis copies.
    fn sources(&self, axis: usize, extent: usize) -> Vec<usize> {
        let ([before, after], last) =
            (self.widths(axis).map(|width| width as i64), extent as i64 - 1);
        let mirrored = |position: i64, turn: i64, period: i64| {
            let position = position.rem_euclid(period.max(1));
            position.min(turn - position)
        };
        let source = |position: i64| match self.mode {
            Mode::Reflect => mirrored(position, 2 * last, 2 * last),
            Mode::Symmetric => mirrored(position, 2 * last + 1, 2 * last + 2),
            _ => position.clamp(0, last),
        };
        (-before..=last + after).map(|position| source(position) as usize).collect_large()
    }

    /// The extreme of each line along `axis`, in the modes that use it.
    fn extremes(&self, x: &Tensor, axis: usize) -> Result<Option<Tensor>> {
        let fold = match self.mode {
            Mode::Maximum => Fold::Max,
            Mode::Minimum => Fold::Min,
            _ => return Ok(None),
        };
        let extremes = x.scratch(&resized(x.shape(), axis, 1), x.dtype())?;
        extremes.reduce(fold, x)?;
        Ok(Some(extremes))
    }

    fn pad_axis(&self, out: &Tensor, x: &Tensor, axis: usize) -> Result<()> {
        let extent = x.shape()[axis];
        match self.extremes(x, axis)? {
            Some(extremes) => {
                out.assign(&extremes)?;
                out.narrow(axis, self.widths(axis)[0], extent).assign(x)
            }
            None => take(out, x, axis, &self.sources(axis, extent)),
        }
    }

    /// The input of each of the steps that pad these axes.
    fn stages(&self, x: &Tensor, axes: &[usize]) -> Result<Vec<Tensor>> {
        let mut stages = vec![x.clone()];
        for (i, &axis) in axes[..axes.len() - 1].iter().enumerate() {
            let extent = x.shape()[axis] + self.widths(axis).iter().sum::<usize>();
            let next = x.scratch(&resized(stages[i].shape(), axis, extent), x.dtype())?;
            self.pad_axis(&next, &stages[i], axis)?;
            stages.push(next);
        }
        Ok(stages)
    }

    /// The gradient of `pad_axis`. Each of several equal extremes gets all of its borders' heads.
    fn unpad_axis(&self, head: &Tensor, x: &Tensor, axis: usize) -> Result<Tensor> {
        let (gradient, extent) = (super::workspace(x)?, x.shape()[axis]);
        let Some(extremes) = self.extremes(x, axis)? else {
            return add_back(&gradient, head, axis, &self.sources(axis, extent)).map(|()| gradient);
        };
        let (borders, totals) = (head.copy_as(gradient.dtype())?, super::workspace(&extremes)?);
        borders.narrow(axis, self.widths(axis)[0], extent).fill(0.0)?;
        totals.reduce(Fold::Sum, &borders)?;
        gradient.zip(Binary::Equal, x, &extremes)?;
        gradient.zip(Binary::WherePositive, &totals, &gradient)?;
        gradient.zip(Binary::Add, &gradient, &head.narrow(axis, self.widths(axis)[0], extent))?;
        Ok(gradient)
    }
}

fn pad(p: &PadParams, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    let axes = p.padded_axes(x.rank());
    match axes.last() {
        Some(&last) if p.mode != Mode::Constant => {
            p.pad_axis(out, &p.stages(x, &axes)?[axes.len() - 1], last)
        }
        _ => {
            out.fill(p.constant_value)?;
            out.with_layout(p.interior(out.layout(), x.shape())).assign(x)
        }
    }
}

fn pad_gradient(p: &PadParams, b: &Backward) -> Result<()> {
    let (p, x) = (p.clone(), b.input(0));
    let (shape, axes) = (x.shape(), p.padded_axes(x.shape().len()));
    if p.mode == Mode::Constant || axes.is_empty() {
        b.set(0, b.head(0).part(move |layout| p.interior(layout, &shape)));
        return Ok(());
    }
    let kernel = Kernel::new("_backward_pad", move |call| {
        let (head, stages) = (call.inputs[0].clone(), p.stages(&call.inputs[1], &axes)?);
        let mut steps = stages.iter().zip(&axes).rev();
        call.outputs[0]
            .assign(&steps.try_fold(head, |head, (x, &axis)| p.unpad_axis(&head, x, axis))?)
    });
    b.set(0, b.run(kernel, &[b.head(0), x], x.signature()));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("_npi_pad", "Adds a border before and after each axis.")
            .shapes(once_known(PadParams::shape))
            .gradient(pad_gradient)
            .compute(pad),
    ]
}
