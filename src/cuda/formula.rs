//! Writes a formula as the body of a routine. Its numbers are passed at the launch, so that a new
//! learning rate needs no new kernel.

use super::{Device, Operand, Routine};
use crate::base::formula::{self, Formula, Part};
use crate::base::{DType, Result, Scalar};
use std::fmt::Write;

pub struct Evaluation<'a> {
    pub formula: &'a Formula,
    pub results: Vec<formula::Operand>,
    pub compute_type: DType,
    /// One for each of the results, then the formula's inputs, in one shape that is not empty. All
    /// inputs are read before any result is written.
    pub operands: Vec<Operand>,
}

impl Evaluation<'_> {
    fn body_and_numbers(&self) -> (String, Vec<Scalar>) {
        let Self { formula, results, operands, .. } = self;
        let (mut body, mut numbers) = (String::new(), Vec::<Scalar>::new());
        let mut spell = |operand| match operand {
            formula::Operand::Input(index) => format!("x{index}"),
            formula::Operand::Part(index) => format!("p{index}"),
            formula::Operand::Number(value) => {
                numbers.push(value.into());
                format!("NUMBER({})", numbers.len() - 1)
            }
        };
        for index in 0..operands.len() - results.len() {
            let _ = write!(body, "C x{index} = IN({}); ", results.len() + index);
        }
        for (index, &part) in formula.0.iter().enumerate() {
            let _ = match part {
                Part::Copy(x) => write!(body, "C p{index} = (C){}; ", spell(x)),
                Part::Choose(condition, a, b) => {
                    let [condition, a, b] = [condition, a, b].map(&mut spell);
                    write!(body, "C p{index} = (C){condition} != 0 ? (C){a} : (C){b}; ")
                }
                Part::Zip(function, a, b) => {
                    write!(body, "C p{index} = {function:?}((C){}, (C){}); ", spell(a), spell(b))
                }
                Part::Map(function, x) => {
                    let (name, mut arguments) =
                        (format!("{function:?}"), format!("(C){}", spell(x)));
                    for parameter in function.parameters() {
                        arguments +=
                            &format!(", {}", spell(formula::Operand::Number(parameter.into())));
                    }
                    write!(
                        body,
                        "C p{index} = {}({arguments}); ",
                        name.split('(').next().unwrap_or(&name)
                    )
                }
            };
        }
        for (index, &result) in results.iter().enumerate() {
            let _ = write!(body, "SET({index}, {}); ", spell(result));
        }
        (body, numbers)
    }
}

impl Device {
    /// None may write what another uses, so those that differ only in their arrays and their
    /// numbers can share a launch.
    pub fn evaluate(&self, evaluations: &[Evaluation]) -> Result<()> {
        let codes: Vec<_> = evaluations.iter().map(Evaluation::body_and_numbers).collect();
        let mut all = evaluations.iter().zip(&codes).map(|(one, (body, numbers))| {
            let compute_type = one.compute_type;
            (Routine { name: "formula", body: Some(body), compute_type, numbers }, &one.operands)
        });
        if evaluations.len() < 2 {
            return all.try_for_each(|(routine, operands)| self.each(routine, operands));
        }
        let prepared = all.map(|(routine, operands)| self.prepare_each(routine, operands, true));
        self.start_together(prepared.collect::<Result<_>>()?)
    }
}
