//! The walk back along the tape. It alone deals with write, add and null requests.

use super::tape::{Body, Record};
use super::{GradRequest, Origin, Pull, Pullback, Source, Tracked, Variable, record};
use crate::base::{Result, ensure, error};
use crate::runtime::Array;
use crate::runtime::imperative::{self, Env};
use crate::tensor::Footprints;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy)]
pub struct Options {
    /// Keep the history for another pass.
    pub retain_graph: bool,
    /// It is recording if the pass is to be differentiated in turn.
    pub env: Env,
}

/// A variable whose gradient the pass is after.
struct Target {
    variable: Arc<Variable>,
    uses: usize,
    sum: Option<Tracked>,
}

/// A record that the outputs depend on.
struct Visit {
    record: Arc<Record>,
    body: Arc<Body>,
    heads: Vec<Option<Tracked>>,
}

struct Pass {
    options: Options,
    /// By sequence number.
    visits: BTreeMap<u64, Visit>,
    /// The records through which a target is reached.
    on_path: HashSet<u64>,
    /// By address.
    targets: HashMap<usize, Target>,
    /// The record at which the pass ends, if it goes only so far. Its heads are then the result.
    end: Option<u64>,
}

fn key(variable: &Arc<Variable>) -> usize {
    Arc::as_ptr(variable).addr()
}

/// Puts the gradient of every variable that `outputs` depend on into its attached array.
/// A head of `None` is ones.
pub fn backward(outputs: &[Tracked], heads: &[Option<Tracked>], options: Options) -> Result<()> {
    let wants = |variable: &Arc<Variable>| {
        variable.request != GradRequest::Null && variable.gradient.is_some()
    };
    let mut pass = Pass::new(outputs, &wants, None, options)?;
    ensure!(
        !pass.targets.is_empty(),
        "There are no inputs in the computation graph that require gradients"
    );
    pass.run(outputs, heads, true)?;
    for Target { variable, sum, .. } in pass.targets.into_values() {
        let Some(attached) = &variable.gradient else { continue };
        match (variable.request, sum) {
            (GradRequest::Add, None) => {}
            (GradRequest::Add, Some(sum)) => imperative::add_to(attached, &sum.array)?,
            (_, Some(sum)) if sum.array.is_same(attached) => {}
            (_, Some(sum)) => imperative::copy(&sum.array, attached)?,
            (_, None) => imperative::clear(attached)?,
        }
        variable.fresh.store(true, Relaxed);
    }
    Ok(())
}

/// The gradients of `variables` as new arrays. Nothing that is attached changes.
pub fn gradients(
    outputs: &[Tracked],
    heads: &[Option<Tracked>],
    variables: &[Tracked],
    options: Options,
) -> Result<Vec<Tracked>> {
    let key_of = |(i, variable): (usize, &Tracked)| match &variable.origin {
        Some(Origin::Variable(variable)) => Ok(key(variable)),
        _ => Err(error!(
            "Cannot differentiate with respect to variable {i}: it has no gradient attached"
        )),
    };
    let keys = variables.iter().enumerate().map(key_of).collect::<Result<Vec<_>>>()?;
    let asked: HashSet<_> = keys.iter().collect();
    let mut pass = Pass::new(outputs, &|variable| asked.contains(&key(variable)), None, options)?;
    if let Some(i) = keys.iter().position(|key| !pass.targets.contains_key(key)) {
        return Err(error!(
            "Cannot differentiate with respect to variable {i}: it is unreachable from the outputs"
        ));
    }
    pass.run(outputs, heads, false)?;
    let result = |(key, variable): (&usize, &Tracked)| {
        // The sum may be the caller's own head, so it is copied. A zero is recorded too, so that it
        // can be differentiated again.
        let (name, input) =
            pass.targets[key].sum.as_ref().map_or(("zeros_like", variable), |sum| ("_copy", sum));
        imperative::call(name, std::slice::from_ref(input), options.env)
    };
    keys.iter().zip(variables).map(result).collect()
}

struct Identity;

impl Pullback for Identity {
    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        Ok(request.pass_heads_on())
    }
}

/// Answers a request by going back through what `forward` records from the `inputs`, and no further.
pub fn pull_through(
    request: &Pull,
    mut inputs: Vec<Tracked>,
    forward: impl FnOnce(&[Tracked]) -> Result<Vec<Tracked>>,
) -> Result<Vec<Option<Tracked>>> {
    let wanted: Vec<_> = (0..inputs.len()).filter(|&input| request.wanted[input]).collect();
    let sources: Vec<_> = wanted.iter().map(|&input| inputs[input].clone()).collect();
    let arrays = sources.iter().map(|source| source.array.clone());
    let border = record(&sources, arrays, Source::Opaque, |_, _| Box::new(Identity));
    let mut gradients = vec![None; inputs.len()];
    let Some(Origin::Output(end, _)) = border.first().and_then(|first| first.origin.clone()) else {
        return Ok(gradients);
    };
    wanted.iter().zip(border).for_each(|(&input, tracked)| inputs[input] = tracked);
    let (mut outputs, mut heads) = (Vec::new(), Vec::new());
    for (index, output) in forward(&inputs)?.into_iter().enumerate() {
        if output.needs_gradient() {
            outputs.push(output);
            heads.push(Some(request.head_or_zeros(index)?));
        }
    }
    let options = Options { retain_graph: true, env: request.env };
    let mut pass = Pass::new(&outputs, &|_| false, Some(end.sequence), options)?;
    pass.run(&outputs, &heads, false)?;
    let reached = pass.visits.remove(&end.sequence).map(|visit| visit.heads).unwrap_or_default();
    wanted.into_iter().zip(reached).for_each(|(input, head)| gradients[input] = head);
    Ok(gradients)
}

impl Pass {
    /// Finds the whole history first, so that a freed part is an error before anything is written.
    fn new(
        outputs: &[Tracked],
        wants: &dyn Fn(&Arc<Variable>) -> bool,
        end: Option<u64>,
        options: Options,
    ) -> Result<Self> {
        let advice =
            "record it under autograd.record(), and pass retain_graph=True to go through it twice";
        let origin = |(i, output): (usize, &Tracked)| {
            output.origin.clone().filter(Origin::is_live).ok_or_else(|| error!("Cannot differentiate output {i}, because it is not in a computational graph: {advice}"))
        };
        let mut unexplored = outputs.iter().enumerate().map(origin).collect::<Result<Vec<_>>>()?;
        let (visits, on_path, targets) = Default::default();
        let mut pass = Self { options, visits, on_path, targets, end };
        while let Some(origin) = unexplored.pop() {
            match origin {
                Origin::Variable(variable) if wants(&variable) => {
                    pass.targets
                        .entry(key(&variable))
                        .or_insert(Target { variable, uses: 0, sum: None })
                        .uses += 1;
                }
                Origin::Variable(variable)
                    if variable.request == GradRequest::Null && !options.retain_graph =>
                {
                    variable.released.store(true, Relaxed)
                }
                Origin::Output(record, _) if Some(record.sequence) < end => {}
                Origin::Output(record, _) if !pass.visits.contains_key(&record.sequence) => {
                    let body = record.body.lock().clone();
                    let body = body.ok_or_else(|| {
                        error!("An earlier backward pass has freed part of this graph: {advice}")
                    })?;
                    unexplored.extend(body.inputs.iter().flatten().cloned());
                    pass.visits.insert(
                        record.sequence,
                        Visit { heads: vec![None; record.outputs.len()], record, body },
                    );
                }
                _ => {}
            }
        }
        for (&sequence, visit) in &pass.visits {
            if Some(sequence) == end
                || visit.body.inputs.iter().any(|input| pass.leads_to_target(input))
            {
                pass.on_path.insert(sequence);
            }
        }
        Ok(pass)
    }

    fn leads_to_target(&self, origin: &Option<Origin>) -> bool {
        match origin {
            Some(Origin::Variable(variable)) => self.targets.contains_key(&key(variable)),
            Some(Origin::Output(record, _)) => self.on_path.contains(&record.sequence),
            None => false,
        }
    }

    fn run(
        &mut self,
        outputs: &[Tracked],
        heads: &[Option<Tracked>],
        writes_attached: bool,
    ) -> Result<()> {
        for (i, (output, head)) in outputs.iter().zip(heads).enumerate() {
            let head = self
                .seed(output, head)
                .map_err(|error| error.within(format_args!("the head gradient of output {i}")))?;
            self.accumulate(&output.origin, head)?;
        }
        // A head may be read after any record, so none may write over one.
        let given = Footprints::of(
            heads
                .iter()
                .flatten()
                .filter(|head| !head.array.is_sparse())
                .map(|head| head.array.tensor()),
        );
        let given = given.without_repeats();
        let writes_attached = writes_attached && given.are_apart();
        let may_be_written =
            |array: &&Array| writes_attached && given.overlapping(array.tensor()).next().is_none();
        // Each record is let go as soon as it is done, and with it whatever it had saved.
        while let Some(last) = self.visits.last_entry().filter(|last| Some(*last.key()) != self.end)
        {
            let (sequence, visit) = last.remove_entry();
            let inputs = &visit.body.inputs;
            let wanted: Vec<_> = inputs.iter().map(|input| self.leads_to_target(input)).collect();
            if let Some(pullback) = &visit.body.pullback
                && self.on_path.contains(&sequence)
                && (visit.heads.iter().any(Option::is_some) || pullback.acts_alone(&wanted))
            {
                let gradients = pullback.pull(&Pull {
                    record: &visit.record,
                    inputs,
                    heads: &visit.heads,
                    wanted: &wanted,
                    destinations: &inputs
                        .iter()
                        .map(|input| self.destination(input).filter(may_be_written))
                        .collect::<Vec<_>>(),
                    retains: self.options.retain_graph,
                    env: Env { context: visit.record.context, ..self.options.env },
                })?;
                for (input, gradient) in inputs.iter().zip(gradients) {
                    gradient.map_or(Ok(()), |gradient| self.accumulate(input, gradient))?;
                }
            }
            if !self.options.retain_graph {
                visit.record.body.lock().take();
            }
        }
        Ok(())
    }

    fn reads_head(&self, output: &Tracked) -> bool {
        let Some(Origin::Output(record, index)) = &output.origin else { return true };
        let pullback =
            self.visits.get(&record.sequence).and_then(|visit| visit.body.pullback.as_ref());
        pullback.is_some_and(|pullback| pullback.reads_head(*index))
    }

    fn seed(&self, output: &Tracked, head: &Option<Tracked>) -> Result<Tracked> {
        let (expected, context) = (output.array.signature(), output.array.context());
        // The original never checks a head. So programs pass any shape of the right size, and any
        // shape at all where nothing reads it.
        let has_its_size = |head: &Tracked| {
            head.array.shape().iter().product::<usize>() == expected.shape.iter().product::<usize>()
        };
        let matters = |head: &&Tracked| has_its_size(head) || self.reads_head(output);
        let Some(head) = head.as_ref().filter(matters) else {
            let ones = Array::like(&expected, context)?;
            imperative::fill(&ones, 1.0)?;
            return Ok(ones.into());
        };
        let given = head.array.signature();
        ensure!(
            has_its_size(head),
            "Shape inconsistent: it is {given}, and the output is {expected}"
        );
        let (mut head, env) = (head.clone(), self.options.env);
        if given.shape != expected.shape {
            head = imperative::call("reshape_like", &[head, output.array.clone().into()], env)?;
        }
        if given.dtype != expected.dtype {
            head =
                imperative::call_with("Cast", &[("dtype", expected.dtype.name())], &[head], env)?;
        }
        Ok(head)
    }

    /// The attached array of a variable that gets its whole gradient through this one use.
    fn destination(&self, origin: &Option<Origin>) -> Option<&Array> {
        let Some(Origin::Variable(variable)) = origin else { return None };
        let target = self.targets.get(&key(variable))?;
        target.variable.gradient.as_ref().filter(|array| {
            target.uses == 1 && variable.request == GradRequest::Write && !array.is_sparse()
        })
    }

    fn accumulate(&mut self, origin: &Option<Origin>, part: Tracked) -> Result<()> {
        let sum = match origin {
            Some(Origin::Variable(variable)) => {
                self.targets.get_mut(&key(variable)).map(|target| &mut target.sum)
            }
            Some(Origin::Output(record, index)) => {
                self.visits.get_mut(&record.sequence).map(|visit| &mut visit.heads[*index])
            }
            None => None,
        };
        if let Some(sum) = sum {
            *sum = Some(match sum.take() {
                Some(earlier) => imperative::call("_grad_add", &[earlier, part], self.options.env)?,
                None => part,
            });
        }
        Ok(())
    }
}
