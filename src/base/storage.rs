//! How an array stores its elements.

use super::params::choices;
use super::shape::show;
use super::{Result, ensure, error};
use std::fmt;

choices! {
    /// The positions are the codes of the C ABI and of `.params` files.
    pub enum Storage { Dense = "default", RowSparse = "row_sparse", Csr = "csr" }
}

impl Storage {
    /// -1, which stands for an unknown one, is dense.
    pub fn from_code(code: i32) -> Result<Self> {
        let all = [Self::Dense, Self::RowSparse, Self::Csr];
        let found = all.into_iter().find(|storage| storage.code() == code || code == -1);
        found.ok_or_else(|| error!("unknown storage type {code}"))
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    pub fn is_sparse(self) -> bool {
        self != Self::Dense
    }

    /// The number of index arrays: the rows, or the row offsets and the columns.
    pub fn index_count(self) -> usize {
        self as usize
    }

    pub fn check_shape(self, shape: &[usize]) -> Result<()> {
        let fits = match self {
            Self::Dense => true,
            Self::RowSparse => !shape.is_empty(),
            Self::Csr => shape.len() == 2,
        };
        ensure!(fits, "a {self} array cannot have shape {}", show(shape));
        Ok(())
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["dense", "row_sparse", "csr"][*self as usize])
    }
}
