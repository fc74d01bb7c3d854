//! Totals per category and name, printed as a table or as JSON in the original's layout.

use super::event::{Detail, Event, Name};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy)]
pub enum SortKey {
    Total,
    Average,
    Min,
    Max,
    Count,
}

/// Values are thousandths of the printed unit: microseconds or bytes.
struct Stats {
    count: u64,
    sum: f64,
    /// The sum of a duration, the last value of a counter.
    total: f64,
    min: f64,
    max: f64,
}

impl Stats {
    fn get(&self, key: SortKey) -> f64 {
        match key {
            SortKey::Total => self.total / 1e3,
            SortKey::Average => self.sum / self.count as f64 / 1e3,
            SortKey::Min => self.min / 1e3,
            SortKey::Max => self.max / 1e3,
            SortKey::Count => self.count as f64,
        }
    }
}

/// The statistics of one unit, by category and then by name.
type Section = BTreeMap<Name, BTreeMap<Name, Stats>>;

/// The JSON key, table heading and value of a column.
type Column = (&'static str, &'static str, SortKey);

const TIME_COLUMNS: &[Column] = &[
    ("Total", "Time (ms)", SortKey::Total),
    ("Min", "Min Time (ms)", SortKey::Min),
    ("Max", "Max Time (ms)", SortKey::Max),
    ("Avg", "Avg Time (ms)", SortKey::Average),
];
const MEMORY_COLUMNS: &[Column] = &[
    ("Min", "Min Use  (kB)", SortKey::Min),
    ("Max", "Max Use  (kB)", SortKey::Max),
    ("Avg", "Avg Use  (kB)", SortKey::Average),
];

#[derive(Default)]
pub struct Aggregate {
    time: Section,
    memory: Section,
}

impl Aggregate {
    pub fn add(&mut self, event: &Event) {
        let (section, value) = match event.detail {
            Detail::Span { start, .. } => (&mut self.time, (event.time - start) as f64),
            Detail::Counter(value) => (&mut self.time, value as f64),
            Detail::Memory(bytes) => (&mut self.memory, bytes as f64),
            Detail::Marker(_) => return,
        };
        let names = section.entry(event.category.clone()).or_default();
        let first = Stats { count: 0, sum: 0.0, total: 0.0, min: value, max: value };
        let stats = names.entry(event.name.clone()).or_insert(first);
        stats.count += 1;
        stats.sum += value;
        stats.total = if matches!(event.detail, Detail::Span { .. }) { stats.sum } else { value };
        (stats.min, stats.max) = (stats.min.min(value), stats.max.max(value));
    }

    pub fn print(&self, format: Format, sort_by: SortKey, ascending: bool) -> String {
        let [time, memory] = [(&self.time, TIME_COLUMNS), (&self.memory, MEMORY_COLUMNS)].map(
            |(section, columns)| {
                section.iter().map(move |(category, names)| {
                    let mut rows: Vec<_> = names.iter().collect();
                    rows.sort_by(|a, b| a.1.get(sort_by).total_cmp(&b.1.get(sort_by)));
                    if !ascending {
                        rows.reverse();
                    }
                    (category, columns, rows)
                })
            },
        );
        match format {
            Format::Table => {
                let blocks = memory
                    .chain(time)
                    .map(|(category, columns, rows)| table_block(category, columns, &rows));
                format!(
                    "\nProfile Statistics:\n\tNote the difference in units for different entries.\n{}",
                    String::from_iter(blocks)
                )
            }
            Format::Json => {
                let [time, memory] =
                    [time, memory].map(|blocks| {
                        Value::from_iter(blocks.map(|(category, columns, rows)| {
                            (&**category, json_block(columns, &rows))
                        }))
                    });
                format!(
                    "{:#}\n",
                    json!({"Time": time, "Memory": memory, "Unit": {"Time": "ms", "Memory": "kB"}})
                )
            }
        }
    }
}

fn table_block(category: &str, columns: &[Column], rows: &[(&Name, &Stats)]) -> String {
    let line = |name: &str, count: &str, cell: &dyn Fn(&Column) -> String| {
        let cells: String = columns.iter().map(|column| format!(" {:>16}", cell(column))).collect();
        format!("{name:<25}{count:>16}{cells}\n")
    };
    let mut text = format!("{category}\n=================\n");
    text += &line("Name", "Total Count", &|column| column.1.into());
    text += &line("----", "-----------", &|column| "-".repeat(column.1.len()));
    for (name, stats) in rows {
        text +=
            &line(name, &stats.count.to_string(), &|column| format!("{:.4}", stats.get(column.2)));
    }
    text + "\n"
}

fn json_block(columns: &[Column], rows: &[(&Name, &Stats)]) -> Value {
    let fields = |stats: &Stats| {
        let cell = |&(key, _, value): &Column| (key, json!((stats.get(value) * 1e4).round() / 1e4));
        Value::from_iter(
            [("Count", json!(stats.count))].into_iter().chain(columns.iter().map(cell)),
        )
    };
    rows.iter().map(|(name, stats)| (name.to_string(), fields(stats))).collect()
}
