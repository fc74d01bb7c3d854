//! A library's partitioner: each of its strategies chooses regions for one of its operators to run.

use super::backend::{Annotated, DTYPES, Request, SHAPES};
use super::library::{Dictionary, Library, Opaque, c_string, copy_text, words};
use crate::base::{Result, ensure};
use crate::graph::attributes::Attributes;
use crate::graph::regions::Selector;
use crate::graph::{Graph, InputKind, Node, Part, Symbol};
use crate::ops::registry;
use std::ffi::{c_char, c_int};
use std::ptr::null;

#[derive(Clone)]
pub struct Strategy {
    library: &'static Library,
    operator: String,
    list_supported: Opaque,
    create_selector: Opaque,
    review: Opaque,
}

pub fn read_all(library: &'static Library) -> Result<Vec<(String, Vec<Strategy>)>> {
    let read = |index| {
        let mut name = null::<c_char>();
        // SAFETY: it writes a name.
        let (count, name) = unsafe {
            (
                library.call("_partRegGetCount", words![index as usize, &raw mut name])?,
                copy_text(name)?,
            )
        };
        ensure!(count > 0, "its partitioner {name} has no strategy");
        let strategies =
            (0..count).map(|number| Strategy::read(library, index as usize, number as usize));
        Ok((name, strategies.collect::<Result<_>>()?))
    };
    // SAFETY: it takes nothing.
    (0..unsafe { library.call("_partRegSize", &[]) }?).map(read).collect()
}

/// For each node, the number of the region that the library wants it in.
struct Marks(Vec<c_int>);

impl Marks {
    const NO_REGION: c_int = -2;
    const ANY_REGION: c_int = -1;
}

impl Selector for Marks {
    fn starts_region(&self, node: usize) -> Result<bool> {
        Ok(self.0[node] != Self::NO_REGION)
    }

    fn takes_input(&self, member: usize, other: usize) -> Result<bool> {
        Ok([self.0[member], Self::ANY_REGION].contains(&self.0[other]))
    }

    fn takes_reader(&self, member: usize, other: usize) -> Result<bool> {
        self.takes_input(member, other)
    }
}

/// An object of the library. The interface has no way to free it.
struct OwnSelector(&'static Library, Opaque);

impl OwnSelector {
    fn ask(&self, entry_point: &str, nodes: &[usize]) -> Result<bool> {
        let mut answer: c_int = 0;
        // SAFETY: each of these entry points takes the object, its nodes and room for the answer.
        unsafe { self.0.call(entry_point, &[&[self.1], nodes, words![&raw mut answer]].concat()) }?;
        Ok(answer != 0)
    }
}

impl Selector for OwnSelector {
    fn starts_region(&self, node: usize) -> Result<bool> {
        self.ask("_partCallSelect", &[node])
    }

    fn takes_input(&self, member: usize, input: usize) -> Result<bool> {
        self.ask("_partCallSelectInput", &[member, input])
    }

    fn takes_reader(&self, member: usize, reader: usize) -> Result<bool> {
        self.ask("_partCallSelectOutput", &[member, reader])
    }

    fn filter(&self, members: Vec<usize>) -> Result<Vec<usize>> {
        let mut offered: Vec<_> = members.iter().map(|&node| node as c_int).collect();
        let (mut kept, mut count) = (null::<c_int>(), 0);
        let words =
            words![self.1, offered.as_mut_ptr(), offered.len(), &raw mut kept, &raw mut count];
        // SAFETY: those are its arguments, and it allocates the list.
        let kept = unsafe {
            self.0.call("_partCallFilter", words).and_then(|_| self.0.take_list(kept, count))
        }?;
        Ok(kept.into_iter().map(|node| node as usize).collect())
    }

    fn reset(&self) -> Result<()> {
        // SAFETY: it takes the object.
        unsafe { self.0.call("_partCallReset", &[self.1]) }.map(drop)
    }
}

fn python_bool(value: bool) -> String {
    if value { "True" } else { "False" }.into()
}

/// Tells the library, through attributes, what each variable of a part stands for.
fn describe_inputs(part: &Part, outer: &Annotated) {
    for (input, (variable, source)) in Graph::new(&part.symbol).inputs.iter().zip(&part.sources) {
        let (mut attributes, is_argument) = (variable.attributes.lock(), source.node.op.is_none());
        attributes.extend(outer.describe([outer.graph.value_of(source)].into_iter()));
        attributes.insert("isArg".into(), python_bool(is_argument));
        attributes.insert("isAux".into(), python_bool(input.kind == InputKind::Auxiliary));
        attributes.extend(is_argument.then(|| ("argName".into(), source.node.name.clone())));
    }
}

impl Strategy {
    fn read(library: &'static Library, partitioner: usize, number: usize) -> Result<Self> {
        let [mut name, mut operator] = [null::<c_char>(); 2];
        let [mut list_supported, mut create_selector, mut review] = [0; 3];
        let words = words![
            partitioner,
            number,
            &raw mut name,
            &raw mut list_supported,
            &raw mut create_selector,
            &raw mut review,
            &raw mut operator,
        ];
        // SAFETY: it writes two names and three functions.
        let (name, operator) = unsafe {
            library.call("_partRegGet", words)?;
            (copy_text(name)?, copy_text(operator)?)
        };
        let can_choose = list_supported != 0 || create_selector != 0;
        ensure!(can_choose, "its strategy {name} has neither SupportedOps nor CreateSelector");
        Ok(Self { library, operator, list_supported, create_selector, review })
    }

    fn selector(&self, graph: &Graph, options: &Dictionary) -> Result<Box<dyn Selector>> {
        let json = c_string(graph.to_json())?;
        if self.list_supported != 0 {
            let mut marks = vec![Marks::NO_REGION; graph.nodes.len()];
            let words = words![
                self.list_supported,
                json.as_ptr(),
                marks.len(),
                marks.as_mut_ptr(),
                options
            ];
            // SAFETY: those are its arguments.
            unsafe { self.library.run("SupportedOps", "_partCallSupportedOps", words) }?;
            return Ok(Box::new(Marks(marks)));
        }
        let mut object = 0;
        let words = words![self.create_selector, json.as_ptr(), &raw mut object, options];
        // SAFETY: those are its arguments.
        unsafe { self.library.run("CreateSelector", "_partCallCreateSelector", words) }?;
        ensure!(object != 0, "the library's CreateSelector made no selector");
        Ok(Box::new(OwnSelector(self.library, object)))
    }

    /// The attributes that the library gives the part's node, or nothing if it rejects the part.
    fn review(
        &self,
        number: usize,
        part: &Part,
        options: &Dictionary,
        arrays: &[usize],
    ) -> Result<Option<Attributes>> {
        if self.review == 0 {
            return Ok(Some(Attributes::new()));
        }
        let (library, json) = (self.library, c_string(Graph::new(&part.symbol).to_json())?);
        let ([mut keys, mut values], [mut accepts, mut count]) =
            ([null::<*const c_char>(); 2], [1 as c_int, 0]);
        let first = words![
            self.review,
            json.as_ptr(),
            number,
            &raw mut accepts,
            options,
            &raw mut keys,
            &raw mut values,
            &raw mut count,
        ];
        let mut attributes = Attributes::new();
        // SAFETY: those are its arguments. It allocates both lists, and every text.
        unsafe {
            library.run("ReviewSubgraph", "_partCallReviewSubgraph", &[first, arrays].concat())?;
            for (key, value) in
                library.take_list(keys, count)?.into_iter().zip(library.take_list(values, count)?)
            {
                attributes.insert(library.take_text(key)?, library.take_text(value)?);
            }
        }
        Ok((accepts != 0).then_some(attributes))
    }

    pub(super) fn apply(&self, symbol: &Symbol, request: &Request) -> Result<Symbol> {
        let (outer, def) = (request.annotate(symbol)?, registry::find(&self.operator)?);
        let shares_inputs = request.options.contains(&("dedup_subgraph", "True"));
        request.lend_arrays(|options, arrays| {
            outer.graph.partition(
                &*self.selector(&outer.graph, options)?,
                shares_inputs,
                |number, part| {
                    describe_inputs(part, &outer);
                    let Some(own) = self.review(number, part, options, arrays)? else {
                        return Ok(None);
                    };
                    let facts = outer
                        .describe(part.outputs.iter().map(|output| outer.graph.value_of(output)));
                    // Libraries count on these two being there.
                    let unknown = [SHAPES, DTYPES].map(|key| (key.into(), "[]".into()));
                    let attributes = unknown.into_iter().chain(facts).chain(own).collect();
                    Node::holding(
                        def,
                        format!("_op{number}"),
                        attributes,
                        vec![part.symbol.clone()],
                    )
                    .map(Some)
                },
            )
        })
    }
}
