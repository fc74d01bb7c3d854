//! Einstein's notation for sums of products.

use super::contraction::{Contraction, Labels, contracting};
use crate::ops::prelude::*;

params! {
    struct EinsumParams {
        /// The number of arrays.
        num_args: i32,
        /// A letter for each axis of each array, as in ij,jk->ik. Three dots stand for the rest.
        subscripts: String = "",
        /// Ignored: the order of the products is always chosen for its cost.
        optimize: i32 = "0",
    }
}

/// A letter's label is its code. Those of the axes under an ellipsis count on from here, starting
/// with the last axis so that they broadcast.
const LAST_UNNAMED: usize = 128;

/// The subscripts of one array.
struct Subscripts {
    before: Labels,
    /// What follows the ellipsis, if there is one.
    after: Option<Labels>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Self> {
        let letters = |part: &str| -> Result<Labels> {
            let label = |letter: char| {
                ensure!(letter.is_ascii_alphabetic(), "invalid subscript '{letter}' in '{text}'");
                Ok(letter as usize)
            };
            part.chars().filter(|&letter| letter != ' ').map(label).collect()
        };
        let (before, after) = text.split_once("...").unzip();
        Ok(Self {
            before: letters(before.unwrap_or(text))?,
            after: after.map(letters).transpose()?,
        })
    }

    fn labels(&self, unnamed_count: usize) -> Labels {
        let unnamed = (LAST_UNNAMED..LAST_UNNAMED + unnamed_count).rev();
        let after = self.after.iter().flatten().copied();
        self.before.iter().copied().chain(unnamed).chain(after).collect()
    }
}

fn operand_labels(text: &str, rank: usize) -> Result<Labels> {
    let subscripts = Subscripts::parse(text)?;
    match rank.checked_sub(subscripts.labels(0).len()) {
        Some(rest) if rest == 0 || subscripts.after.is_some() => Ok(subscripts.labels(rest)),
        _ => bail!("the subscripts '{text}' do not fit an array of {rank} dimensions"),
    }
}

fn plan(p: &EinsumParams, ranks: &[usize]) -> Result<Contraction> {
    let (left, right) = p.subscripts.split_once("->").unzip();
    let terms: Vec<_> = left.unwrap_or(&p.subscripts).split(',').collect();
    ensure!(
        terms.len() == ranks.len(),
        "'{}' does not describe {} arrays",
        p.subscripts,
        ranks.len()
    );
    let operands = terms.iter().zip(ranks).map(|(text, &rank)| operand_labels(text, rank));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let uses = |label: usize| operands.iter().flatten().filter(|&&other| other == label).count();
    let unnamed_count = (LAST_UNNAMED..).take_while(|&label| uses(label) > 0).count();
    let result = match right {
        Some(text) => Subscripts::parse(text)?,
        None => {
            let single = (0..LAST_UNNAMED).filter(|&label| uses(label) == 1).collect();
            Subscripts { before: Labels::new(), after: Some(single) }
        }
    };
    let has_room = unnamed_count == 0 || result.after.is_some();
    ensure!(has_room, "the output of '{}' needs an ellipsis", p.subscripts);
    let output = result.labels(unnamed_count);
    for (i, &label) in output.iter().enumerate() {
        let letter = label as u8 as char;
        ensure!(uses(label) > 0, "the output's subscript '{letter}' belongs to no operand");
        ensure!(!output[..i].contains(&label), "the output's subscript '{letter}' is repeated");
    }
    Ok(Contraction { operands, output, broadcast_below: usize::MAX })
}

pub fn ops() -> Vec<OpDef> {
    let op = Op::<EinsumParams>::new("_npi_einsum", "A sum of products, in Einstein's notation.")
        .inputs(&["data[]"])
        .numbered_inputs("arg", |p| p.num_args as usize)
        .counts_its_inputs();
    vec![contracting(op, plan)]
}
