//! Writes a formula as the body of a routine. Its numbers are passed at the launch, so that a new
//! learning rate needs no new kernel.

use super::{Device, Operand, Routine};
use crate::base::formula::{self, Formula, Part};
use crate::base::{DType, Result, Scalar};
use std::fmt::Write;

impl Device {
    /// The operands are one for each of `results`, then the formula's inputs. All of those are read
    /// before any result is written.
    pub fn evaluate(
        &self,
        formula: &Formula,
        results: &[formula::Operand],
        compute_type: DType,
        operands: &[Operand],
    ) -> Result<()> {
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
        self.each(
            Routine { name: "formula", body: Some(&body), compute_type, numbers: &numbers },
            operands,
        )
    }
}
