//! How an update operator lays out its inputs, and the inference rules that follow from that.

use super::pass::Pass;
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::tensor::{Evaluation, Footprints};
use std::cell::RefCell;

/// For each weight the inputs are the weight, its gradient, its states and, in mixed precision, its
/// float32 master copy. After all of those come the `shared` inputs.
#[derive(Clone, Copy)]
pub struct Form {
    pub states: &'static [&'static str],
    pub mixed: bool,
    pub shared: Shared,
}

#[derive(Clone, Copy)]
pub enum Shared {
    Nothing,
    /// One number that multiplies every gradient.
    Scale,
    /// A learning rate and a weight decay for each weight.
    Rates,
}

impl Shared {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Nothing => &[],
            Self::Scale => &["rescale_grad"],
            Self::Rates => &["lrs", "wds"],
        }
    }
}

impl Form {
    pub const fn plain(states: &'static [&'static str]) -> Self {
        Self { states, mixed: false, shared: Shared::Nothing }
    }

    pub const fn mixed(states: &'static [&'static str]) -> Self {
        Self { states, mixed: true, shared: Shared::Nothing }
    }

    pub const fn with(self, shared: Shared) -> Self {
        Self { shared, ..self }
    }

    pub fn stride(self) -> usize {
        2 + self.states.len() + usize::from(self.mixed)
    }

    fn names_per_weight(self) -> impl Iterator<Item = &'static str> {
        let names = ["weight", "grad"].into_iter().chain(self.states.iter().copied());
        names.chain(self.mixed.then_some("weight32"))
    }

    /// Declares an operator that updates one weight.
    pub fn single<P: Params>(self, name: &'static str, about: &'static str) -> Op<P> {
        let names: Vec<_> = self.names_per_weight().chain(self.shared.names().to_vec()).collect();
        Op::new(name, about)
            .inputs(&names)
            .mutates_if(move |_, input| (2..self.stride()).contains(&input))
            .in_place(&[0])
            .shapes(move |_, inputs, outputs| self.infer_shapes(inputs, outputs))
            .types(move |_, inputs, outputs| self.infer_types(inputs, outputs))
    }

    /// Declares an operator that updates several weights.
    pub fn multi<P: PerWeight>(self, name: &'static str, about: &'static str) -> Op<P> {
        let (stride, shared) = (self.stride(), self.shared.names());
        Op::<P>::new(name, about)
            .inputs(&["data[]"])
            .listed_inputs(move |p| {
                let names_of = |i| self.names_per_weight().map(move |name| format!("{name}_{i}"));
                let shared = shared.iter().map(|name| name.to_string());
                (0..array_count(p.count())).flat_map(names_of).chain(shared).collect()
            })
            .numbered_outputs(|p| array_count(p.count()))
            .mutates_if(move |p, input| {
                input % stride >= 2 && input / stride < array_count(p.count())
            })
            .in_place_if(move |input| input % stride == 0)
            // A trainer that is given a shared parameter twice updates it twice.
            .writes_in_turn()
            .shapes(move |p, inputs, outputs| {
                let count = outputs.len();
                for (name, len) in p.list_lengths() {
                    ensure!(len == count, "{name} has {len} entries for {count} weights");
                }
                self.infer_shapes(inputs, outputs)
            })
            .types(move |_, inputs, outputs| self.infer_types(inputs, outputs))
    }

    fn infer_shapes(self, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
        let (groups, shared) = inputs.split_at_mut(outputs.len() * self.stride());
        for (shape, name) in shared.iter_mut().zip(self.shared.names()) {
            match self.shared {
                Shared::Rates => shape.merge(&[outputs.len() as i64])?,
                _ => infer_one_number(shape, name)?,
            }
        }
        let mut pairs = groups.chunks_mut(self.stride()).zip(outputs.chunks_mut(1));
        pairs.try_for_each(|(group, output)| infer::unify(group, output))
    }

    pub fn infer_types(
        self,
        inputs: &mut [Option<DType>],
        outputs: &mut [Option<DType>],
    ) -> Result<()> {
        let (groups, shared) = inputs.split_at_mut(outputs.len() * self.stride());
        for dtype in shared {
            infer::require_float(Some(*dtype.get_or_insert(DType::F32)))?;
        }
        for (group, output) in groups.chunks_mut(self.stride()).zip(outputs.chunks_mut(1)) {
            let (like_weight, float32) =
                group.split_at_mut(if self.mixed { 2 } else { self.stride() });
            float32.iter_mut().try_for_each(|dtype| infer::set_type(dtype, DType::F32))?;
            infer::same_float_type(&(), like_weight, output)?;
        }
        Ok(())
    }

    /// Has `update` run the pass of each weight, which it is given with its index.
    pub fn for_each(self, call: &Call, update: impl Fn(usize, Pass) -> Result<()>) -> Result<()> {
        let groups = || call.inputs.chunks(self.stride()).zip(call.outputs);
        let outputs = Footprints::of(call.outputs);
        // A weight that is another's output must be read before that one is written.
        let set_aside = |(group, own): (&[Tensor], &Tensor)| {
            let weight = &group[0];
            let is_safe = own.is_same_view(weight) || outputs.overlapping(weight).next().is_none();
            if is_safe { Ok(weight.clone()) } else { weight.copy_as(weight.dtype()) }
        };
        let weights = groups().map(set_aside).collect::<Result<Vec<_>>>()?;
        let batch = RefCell::default();
        let may_wait = weights.len() > 1
            && loop_or_compose(&weights[0], || Ok(false), || Ok(self.are_independent(call)))?;
        groups().zip(&weights).enumerate().try_for_each(|(index, ((group, out), weight))| {
            let (states, master) = group[2..].split_at(self.states.len());
            let (master, batch) = (master.first(), may_wait.then_some(&batch));
            let (weight, results) = (master.unwrap_or(weight), [master, Some(out)]);
            update(index, Pass { weight, grad: &group[1], states, results, numbers: &[], batch })
        })?;
        Evaluation::run_all(&batch.into_inner())
    }

    /// Whether no two arrays overlap, but for a weight that is its own output.
    fn are_independent(self, call: &Call) -> bool {
        let weights = call.inputs.iter().step_by(self.stride());
        let outputs =
            call.outputs.iter().zip(weights).filter(|(out, weight)| !out.is_same_view(weight));
        Footprints::of(call.inputs.iter().chain(outputs.map(|(out, _)| out))).are_apart()
    }
}

/// The parameters of an operator that updates several weights.
pub trait PerWeight: Params {
    fn count(&self) -> i32;

    /// The names and lengths of the lists that need an entry for each weight.
    fn list_lengths(&self) -> Vec<(&'static str, usize)> {
        Vec::new()
    }
}

/// An absurd count becomes zero, which is refused before anything is sized by it.
pub fn array_count(parameter: i32) -> usize {
    if (1..=1 << 16).contains(&parameter) { parameter as usize } else { 0 }
}

pub fn infer_one_number(shape: &mut PartialShape, name: &str) -> Result<()> {
    let ones = vec![1; shape.dims().map_or(1, |dims| dims.len())];
    shape.merge(&ones).map_err(|_| error!("{name} must be one number, but has shape {shape}"))
}
