//! The history of an array as a symbol.

use super::{Origin, Source, Tracked};
use crate::base::{Result, bail, error};
use crate::graph::{Node, Symbol};
use crate::ops::registry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Marked inputs are named `var0`, `var1` and so on, and the others `null0`, `null1` and so on.
pub fn to_symbol(array: &Tracked) -> Result<Symbol> {
    let root = array.origin.clone().filter(Origin::is_live);
    let root = root.ok_or_else(|| {
        error!(
            "the NDArray is not part of a computation graph: was it made under autograd.record()?"
        )
    })?;
    let (mut bodies, mut unexplored) = (BTreeMap::new(), vec![root.clone()]);
    while let Some(origin) = unexplored.pop() {
        if let Origin::Output(record, _) = origin
            && !bodies.contains_key(&record.sequence)
            && let Some(body) = record.body.lock().clone()
        {
            unexplored.extend(body.inputs.iter().flatten().cloned());
            bodies.insert(record.sequence, body);
        }
    }
    let mut names = Names::default();
    for (count, (sequence, body)) in bodies.into_iter().enumerate() {
        let inputs = body
            .inputs
            .iter()
            .map(|input| names.symbol_of(input.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let callee: Symbol = match &body.source {
            Source::Operator(def, attributes) => {
                Node::operator(def, String::new(), attributes.clone())?.into()
            }
            Source::Graph(symbol) => {
                let (def, subgraphs) = (registry::find("_CachedOp")?, vec![symbol.clone()]);
                Node::holding(def, String::new(), Default::default(), subgraphs)?.into()
            }
            Source::Opaque => bail!("the history holds a step that no symbol can express"),
        };
        names.calls.insert(sequence, callee.compose(&format!("node_{count}"), None, &inputs)?);
    }
    names.symbol_of(Some(&root))
}

#[derive(Default)]
struct Names {
    calls: HashMap<u64, Symbol>,
    variables: HashMap<usize, Symbol>,
    constants: usize,
}

impl Names {
    fn symbol_of(&mut self, origin: Option<&Origin>) -> Result<Symbol> {
        let named = |name: String| Symbol::from(Node::variable(name, Default::default()));
        match origin {
            Some(Origin::Output(record, index)) if self.calls.contains_key(&record.sequence) => {
                self.calls[&record.sequence].output(*index)
            }
            Some(Origin::Variable(variable)) => {
                let count = self.variables.len();
                Ok(self
                    .variables
                    .entry(Arc::as_ptr(variable).addr())
                    .or_insert_with(|| named(format!("var{count}")))
                    .clone())
            }
            _ => {
                self.constants += 1;
                Ok(named(format!("null{}", self.constants - 1)))
            }
        }
    }
}
