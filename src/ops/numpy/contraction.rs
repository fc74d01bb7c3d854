//! Sums of products over labelled axes: what `dot`, `matmul`, `tensordot` and `einsum` all are.
//! Pairs of operands become batched matrix products, and each gradient is another such sum.

use crate::base::Layout;
use crate::base::params::Params;
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

/// A number for each axis. Axes with the same number run together.
pub type Labels = Shape;

/// Labels that the output lacks are summed over. One that repeats within an array selects its
/// diagonal, and along one that only the output has, the result repeats.
#[derive(Clone)]
pub struct Contraction {
    pub operands: Vec<Labels>,
    pub output: Labels,
    /// An axis of extent 1 broadcasts if its label is below this.
    pub broadcast_below: usize,
}

/// An array whose axes have distinct labels and an extent above 1.
#[derive(Clone)]
struct Factor {
    tensor: Tensor,
    labels: Labels,
}

impl Factor {
    fn new(tensor: &Tensor, all_labels: &[usize]) -> Self {
        let from = tensor.layout();
        let (mut layout, mut labels) =
            (Layout { offset: from.offset, ..Layout::plain(&[]) }, Labels::new());
        for (axis, label) in
            all_labels.iter().enumerate().filter(|(axis, _)| from.shape[*axis] != 1)
        {
            if let Some(twin) = labels.iter().position(|other| other == label) {
                layout.strides[twin] += from.strides[axis];
            } else {
                labels.push(*label);
                layout.shape.push(from.shape[axis]);
                layout.strides.push(from.strides[axis]);
            }
        }
        Self { tensor: tensor.with_layout(layout), labels }
    }

    fn axis_of(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&other| other == label)
    }

    fn has(&self, label: usize) -> bool {
        self.labels.contains(&label)
    }

    fn extent(&self, label: usize) -> usize {
        self.axis_of(label).map_or(1, |axis| self.tensor.shape()[axis])
    }

    /// A view with these axes, which include all its own. The others have extent 1.
    fn aligned(&self, labels: &[usize]) -> Tensor {
        let layout = self.tensor.layout();
        let stride = |&label: &usize| self.axis_of(label).map_or(0, |axis| layout.strides[axis]);
        self.tensor.with_layout(Layout {
            offset: layout.offset,
            shape: labels.iter().map(|&label| self.extent(label)).collect(),
            strides: labels.iter().map(stride).collect(),
        })
    }

    /// With each group of axes joined into one.
    fn grouped(&self, groups: [&[usize]; 3]) -> Result<Tensor> {
        let extents = groups.map(|group| group.iter().map(|&label| self.extent(label)).product());
        self.aligned(&groups.concat()).reshape(&extents)
    }

    fn summed_except(self, is_needed: impl Fn(usize) -> bool) -> Result<Self> {
        let kept = |&label: &usize| if is_needed(label) { self.extent(label) } else { 1 };
        let shape: Shape = self.labels.iter().map(kept).collect();
        if *shape == *self.tensor.shape() {
            return Ok(self);
        }
        let sums = self.tensor.scratch(&shape, self.tensor.dtype().compute_type())?;
        sums.reduce(Fold::Sum, &self.tensor)?;
        Ok(Self::new(&sums, &self.labels))
    }
}

/// `[batch, M, K]` times `[batch, K, N]`, exactly, wrapping on overflow.
fn multiply_integers(out: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
    let (rows, depth, columns) = (a.shape()[1], a.shape()[2], b.shape()[2]);
    let (a, b) = (a.read::<i64>()?, b.read::<i64>()?);
    let (a, b) = (&*a, &*b);
    out.write::<i64>(|out| {
        parallel_chunks(out, columns, depth * columns, |row, sums| {
            sums.fill(0);
            let matrix = b[row / rows * depth * columns..].chunks(columns);
            for (factor, terms) in a[row * depth..][..depth].iter().zip(matrix) {
                let add = |(sum, term): (&mut i64, &i64)| {
                    *sum = sum.wrapping_add(factor.wrapping_mul(*term))
                };
                sums.iter_mut().zip(terms).for_each(add);
            }
        });
        Ok(())
    })
}

/// The product with the axes in `kept`. It is written to `target` if that has just those, in order.
fn multiply(a: &Factor, b: &Factor, kept: &[usize], target: Option<&Factor>) -> Result<Factor> {
    let in_only = |this: &Factor, other: &Factor| -> Labels {
        kept.iter().copied().filter(|&label| this.has(label) && !other.has(label)).collect()
    };
    if kept.last().is_some_and(|&last| !b.has(last)) && !in_only(b, a).is_empty() {
        return multiply(b, a, kept, target);
    }
    let batch: Labels =
        kept.iter().copied().filter(|&label| a.has(label) && b.has(label)).collect();
    let summed: Labels = a.labels.iter().copied().filter(|label| !kept.contains(label)).collect();
    let (rows, columns) = (in_only(a, b), in_only(b, a));
    let labels: Labels =
        if summed.is_empty() { kept.into() } else { [&batch[..], &rows, &columns].concat().into() };
    let target = target.filter(|target| target.labels == labels && target.tensor.is_plain());
    let product = if let Some(target) = target {
        target.clone()
    } else {
        let shape: Shape =
            labels.iter().map(|&label| a.extent(label).max(b.extent(label))).collect();
        Factor { tensor: a.tensor.scratch(&shape, a.tensor.dtype().compute_type())?, labels }
    };
    if summed.is_empty() {
        product.tensor.zip(Binary::Mul, &a.aligned(kept), &b.aligned(kept))?;
        return Ok(product);
    }
    let out = product.grouped([&batch, &rows, &columns])?;
    let (a, b) = (a.grouped([&batch, &rows, &summed])?, b.grouped([&batch, &summed, &columns])?);
    if out.dtype().is_float() { out.matmul(&a, &b) } else { multiply_integers(&out, &a, &b) }?;
    Ok(product)
}

/// Whether the result, or a factor other than those `skipped`, has this label.
fn is_needed(label: usize, target: &Factor, factors: &[Factor], skipped: &[usize]) -> bool {
    let mut others = factors.iter().enumerate().filter(|(i, _)| !skipped.contains(i));
    target.has(label) || others.any(|(_, factor)| factor.has(label))
}

/// The pair whose product frees the most memory, and the labels of that product.
fn best_pair(factors: &[Factor], target: &Factor) -> ([usize; 2], Labels) {
    let pairs = (1..factors.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let candidates = pairs.map(|pair| {
        let [a, b] = pair.map(|i| &factors[i]);
        let mut kept = Labels::new();
        for &label in target.labels.iter().chain(&a.labels).chain(&b.labels) {
            let is_present = a.has(label) || b.has(label);
            if is_present && !kept.contains(&label) && is_needed(label, target, factors, &pair) {
                kept.push(label);
            }
        }
        let extents = kept.iter().map(|&label| a.extent(label).max(b.extent(label)) as f64);
        let growth = extents.product::<f64>() - (a.tensor.len() + b.tensor.len()) as f64;
        (growth, pair, kept)
    });
    let (_, pair, kept) =
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are two factors");
    (pair, kept)
}

impl Contraction {
    /// Infers the output, and the extents of operands that others imply.
    fn link(&self, inputs: &mut [PartialShape], output: &mut PartialShape) -> Result<()> {
        let count = self.operands.iter().flatten().max().map_or(0, |last| last + 1);
        let mut extents = vec![None; count];
        for (input, labels) in inputs.iter().zip(&self.operands) {
            let dims = infer::with_rank(input, labels.len(), "an operand")?;
            for (axis, (&label, &extent)) in labels.iter().zip(&dims).enumerate() {
                let twin = dims[labels.iter().position(|&other| other == label).unwrap_or(axis)];
                let is_square = twin == extent || twin.min(extent) == UNKNOWN;
                ensure!(is_square, "a diagonal of shape {input} needs axes of one size");
                let broadcasts = label < self.broadcast_below;
                extents[label] = Some(match (extents[label].unwrap_or(extent), extent) {
                    (1, other) | (other, 1) if broadcasts => other,
                    (UNKNOWN, other) | (other, UNKNOWN) => other,
                    (a, b) if a == b => a,
                    (a, b) => bail!("shapes {} are not aligned: sizes {a} and {b}", show(inputs)),
                });
            }
        }
        let mut extents: Dims = extents.iter().map(|extent| extent.unwrap_or(UNKNOWN)).collect();
        output.merge(&self.output.iter().map(|&label| extents[label]).collect::<Dims>())?;
        let known = self.output.iter().zip(output.dims().unwrap_or_default());
        known.for_each(|(&label, extent)| extents[label] = extent);
        let implied =
            |&label: &usize| if label < self.broadcast_below { UNKNOWN } else { extents[label] };
        let mut operands = inputs.iter_mut().zip(&self.operands);
        operands.try_for_each(|(input, labels)| {
            input.merge(&labels.iter().map(implied).collect::<Dims>())
        })
    }

    fn evaluate(&self, inputs: &[Tensor], out: &Tensor) -> Result<()> {
        if inputs.iter().any(|input| input.len() == 0) {
            return out.fill(0.0);
        }
        let target = Factor::new(out, &self.output);
        if target.tensor.len() < out.len() {
            out.fill(0.0)?;
        }
        let labelled = inputs.iter().zip(&self.operands);
        let mut factors: Vec<_> =
            labelled.map(|(input, labels)| Factor::new(input, labels)).collect();
        for i in 0..factors.len() {
            let factor = factors[i].clone();
            factors[i] = factor.summed_except(|label| is_needed(label, &target, &factors, &[i]))?;
        }
        while factors.len() > 1 {
            let ([first, second], kept) = best_pair(&factors, &target);
            let b = factors.remove(second);
            let last_target = Some(&target).filter(|_| factors.len() == 1);
            factors[first] = multiply(&factors[first], &b, &kept, last_target)?;
        }
        target.tensor.assign(&factors[0].aligned(&target.labels))
    }

    /// The gradient of an operand is the same sum, with the head in that operand's place.
    fn differentiate(&self, b: &Backward) -> Result<()> {
        for operand in (0..b.input_count()).filter(|&operand| b.wants(operand)) {
            let mut inputs: Vec<_> = (0..b.input_count()).map(|i| b.input(i)).collect();
            let signature = std::mem::replace(&mut inputs[operand], b.head(0)).signature();
            let mut adjoint = self.clone();
            std::mem::swap(&mut adjoint.operands[operand], &mut adjoint.output);
            let again = adjoint.clone();
            let kernel = Kernel::new("_backward_contraction", move |call| {
                adjoint.evaluate(call.inputs, &call.outputs[0])
            });
            b.set(
                operand,
                b.run(kernel.gradient(move |b| again.differentiate(b)), &inputs, signature),
            );
        }
        Ok(())
    }
}

/// Declares an operator by the contraction that it is, given the ranks of its inputs.
pub fn contracting<P: Params>(op: Op<P>, plan: fn(&P, &[usize]) -> Result<Contraction>) -> OpDef {
    op.shapes(move |p, inputs, outputs| {
        let ranks: Option<Shape> = inputs.iter().map(PartialShape::rank).collect();
        ranks.map_or(Ok(()), |ranks| plan(p, &ranks)?.link(inputs, &mut outputs[0]))
    })
    // For a matrix product this is the number of multiplications.
    .cost(|inputs, outputs| {
        inputs.iter().chain(outputs).map(|array| array.len() as f64).product::<f64>().sqrt()
            as usize
    })
    .gradient(move |p, b| {
        let ranks: Shape = (0..b.input_count()).map(|i| b.input(i).shape().len()).collect();
        plan(p, &ranks)?.differentiate(b)
    })
    .compute(move |p, call| {
        let ranks: Shape = call.inputs.iter().map(Tensor::rank).collect();
        plan(p, &ranks)?.evaluate(call.inputs, &call.outputs[0])
    })
}
