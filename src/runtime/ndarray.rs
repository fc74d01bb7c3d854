//! What an `NDArrayHandle` points at.

use super::Array;
use super::autograd::{GradRequest, Origin, Source, Tracked, Variable, record_operator};
use super::imperative::Env;
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, error, thread_state};
use crate::ops::registry;
use crate::profiler::Category;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// An array, or a placeholder that the first operator to write it turns into one.
#[derive(Default)]
pub struct NDArray {
    array: OnceLock<Array>,
    origin: Mutex<Option<Origin>>,
}

impl From<Tracked> for NDArray {
    fn from(Tracked { array, origin }: Tracked) -> Self {
        Self { array: array.into(), origin: Mutex::new(origin) }
    }
}

impl From<Array> for NDArray {
    fn from(array: Array) -> Self {
        Tracked::from(array).into()
    }
}

impl From<Option<Array>> for NDArray {
    fn from(array: Option<Array>) -> Self {
        array.map(Self::from).unwrap_or_default()
    }
}

impl Clone for NDArray {
    fn clone(&self) -> Self {
        Self { array: self.array.clone(), origin: Mutex::new(self.origin.lock().clone()) }
    }
}

impl NDArray {
    pub fn get(&self) -> Option<&Array> {
        self.array.get()
    }

    pub fn array(&self) -> Result<&Array> {
        self.get()
            .ok_or_else(|| error!("the NDArray is an empty placeholder: nothing was written to it"))
    }

    pub fn tracked(&self) -> Result<Tracked> {
        Ok(Tracked { array: self.array()?.clone(), origin: self.origin.lock().clone() })
    }

    /// Fails if a recorded call on `inputs` may not write this array. As in the original, it may if
    /// the array depends on no variable, and is not also an operand beside one that does.
    pub fn check_recordable(&self, inputs: &[Tracked]) -> Result<()> {
        let is_input = |array: &Array| inputs.iter().any(|input| input.array.overlaps(array));
        let spoils_input =
            self.get().is_some_and(is_input) && inputs.iter().any(Tracked::needs_gradient);
        ensure!(
            !spoils_input && !self.origin.lock().as_ref().is_some_and(Origin::needs_gradient),
            "Inplace operations (+=, -=, x[:]=, etc) are not supported when recording with \
             autograd. Call backward first, or detach the array"
        );
        Ok(())
    }

    /// Takes on the result of a call that had this array as its target.
    pub fn adopt(&self, result: Tracked) {
        self.array.get_or_init(|| result.array);
        if result.origin.is_some() {
            *self.origin.lock() = result.origin;
        }
    }

    /// A view of some rows, or of all of them, under another shape. It is recorded like a call.
    pub fn view(
        &self,
        rows: Option<(i64, i64)>,
        reshape: impl FnOnce(&Array) -> Result<Array>,
    ) -> Result<Self> {
        let mut view = self.tracked()?;
        if let Some((begin, end)) = rows {
            let pairs =
                [("axis", "0".into()), ("begin", begin.to_string()), ("end", end.to_string())];
            // Of the two operators, only `slice` allows an empty range.
            let (name, pairs) =
                if begin == end { ("slice", &pairs[1..]) } else { ("slice_axis", &pairs[..]) };
            view = recorded_view(view.array.slice(begin, end)?, view, name, pairs)?;
        }
        let reshaped = reshape(&view.array)?;
        if rows.is_none() || reshaped.shape() != view.array.shape() {
            let pairs = [("shape", show(reshaped.shape()))];
            view = recorded_view(reshaped, view, "Reshape", &pairs)?;
        }
        Ok(view.into())
    }

    pub fn mark_variable(&self, gradient: Option<&Array>, request: GradRequest) -> Result<()> {
        if let (Some(array), Some(gradient)) = (self.get(), gradient) {
            let (shape, expected) = (gradient.shape(), array.shape());
            ensure!(
                shape == expected,
                "a gradient of shape {} for an array of shape {}",
                show(shape),
                show(expected)
            );
        }
        *self.origin.lock() = Some(Origin::variable(gradient.cloned(), request));
        Ok(())
    }

    fn variable(&self) -> Option<Arc<Variable>> {
        match &*self.origin.lock() {
            Some(Origin::Variable(variable)) => Some(variable.clone()),
            _ => None,
        }
    }

    pub fn gradient(&self) -> Option<Array> {
        self.variable().filter(|variable| !variable.released.load(Relaxed))?.gradient.clone()
    }

    pub fn is_gradient_fresh(&self) -> bool {
        self.variable().is_some_and(|variable| variable.fresh.load(Relaxed))
    }

    pub fn set_gradient_fresh(&self, fresh: bool) -> Result<()> {
        self.variable()
            .ok_or_else(|| error!("the NDArray has not been marked as a variable"))?
            .fresh
            .store(fresh, Relaxed);
        Ok(())
    }
}

/// `view`, with the history that it would have if the operator `name` had made it from `source`.
fn recorded_view(
    view: Array,
    source: Tracked,
    name: &str,
    pairs: &[(&str, String)],
) -> Result<Tracked> {
    if !thread_state::is_recording() {
        return Ok(view.into());
    }
    let (def, borrowed) = (
        registry::find(name)?,
        pairs.iter().map(|(key, value)| (*key, value.as_str())).collect::<Vec<_>>(),
    );
    let source_op = Source::Operator(
        def,
        pairs.iter().map(|(key, value)| (key.to_string(), value.clone())).collect(),
    );
    let (op, env) = (def.instantiate(&borrowed)?, Env::current(Category::Imperative));
    Ok(record_operator(&op, &[source], [view], source_op, env).remove(0))
}
