//! Pairs the rows of a data file with those of a label file.

use crate::base::room::CollectLarge;
use crate::base::{Result, error};
use crate::formats::text_lines::TextRows;

/// What stands for the path of a label file that is not given.
pub const NO_FILE: &str = "NULL";
/// Roughly the simple operations that parsing takes for each byte.
pub const COST_PER_BYTE: usize = 8;

#[derive(Clone)]
pub struct Labelled<Row> {
    pub number: u64,
    pub data: Row,
    pub label: Option<Row>,
}

pub fn labels_of<Row>(rows: &[Labelled<Row>]) -> Option<Vec<&Row>> {
    let labels = rows.iter().filter_map(|row| row.label.as_ref()).collect_large();
    (labels.len() == rows.len()).then_some(labels)
}

pub fn count<R: TextRows>(rows: &mut R) -> Result<u64> {
    rows.rewind();
    let mut count = 0;
    while rows.next()?.is_some() {
        count += 1;
    }
    Ok(count)
}

/// Goes through both before any batch is made. A row that one of them lacks shifts all later
/// labels, and a program may have trained on those, or stopped, before the end shows it.
pub fn check_pairing<R: TextRows>(data: &mut R, labels: &mut R) -> Result<()> {
    let mut pairs = 0u64;
    loop {
        let (unpaired, cause) = match (data.next()?, labels.next()?) {
            (None, None) => return Ok(()),
            (Some(row), None) => (row, "it has no label: the labels end"),
            (None, Some(label)) => (label, "this label has no row: the data end"),
            _ => {
                pairs += 1;
                continue;
            }
        };
        return Err(R::place(&unpaired).blame(error!("{cause} after {pairs} rows")));
    }
}

pub struct LabelledRows<R> {
    data: R,
    labels: Option<R>,
    /// How many labels belong to the parts before this one.
    earlier_labels: u64,
    taken: u64,
    /// Rows may have been lost, so those that are left of the epoch could get the labels of others.
    is_out_of_step: bool,
}

impl<R: TextRows> LabelledRows<R> {
    pub fn new(data: R, labels: Option<R>, earlier_labels: u64) -> Self {
        Self { data, labels, earlier_labels, taken: 0, is_out_of_step: false }
    }

    pub fn rewind(&mut self) {
        self.data.rewind();
        self.labels.iter_mut().for_each(R::rewind);
        (self.taken, self.is_out_of_step) = (0, false);
    }

    fn next_pair(&mut self) -> Result<Option<Labelled<R::Row>>> {
        let Some(data) = self.data.next()? else { return Ok(None) };
        let row = Labelled { number: self.taken, data, label: None };
        let Some(labels) = &mut self.labels else { return Ok(Some(row)) };
        if self.taken == 0 {
            (0..self.earlier_labels).try_for_each(|_| labels.next().map(drop))?;
        }
        match labels.next()? {
            None => Err(R::place(&row.data).blame(error!("it has no label: a file has changed"))),
            label => Ok(Some(Labelled { label, ..row })),
        }
    }

    pub fn next(&mut self) -> Result<Option<Labelled<R::Row>>> {
        // It is set first, since running out of memory unwinds from the middle of a row.
        if std::mem::replace(&mut self.is_out_of_step, true) {
            return Ok(None);
        }
        let pair = self.next_pair();
        self.is_out_of_step = pair.is_err() && self.labels.is_some();
        self.taken += 1;
        pair
    }
}
