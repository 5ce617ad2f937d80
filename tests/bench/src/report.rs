//! The results, as tab-separated rows and as tables.

use std::fmt::{self, Write};

use crate::contestant::{self, CONTESTANTS, Contestant};
use crate::work::{self, Work};

/// With fewer samples, the 99th percentile is only the maximum.
const FEWEST_FOR_P99: usize = 100;

pub struct Row {
    work: Work,
    users: u32,
    contestant: Contestant,
    samples: usize,
    median: f64,
    p99: f64,
}

impl Row {
    pub fn of_samples(
        work: Work,
        users: u32,
        contestant: Contestant,
        mut samples: Vec<f64>,
    ) -> Self {
        samples.sort_by(f64::total_cmp);
        let percentile = |percent: usize| samples[samples.len() * percent / 100];
        Self {
            work,
            users,
            contestant,
            samples: samples.len(),
            median: percentile(50),
            p99: percentile(99),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let [work, users, contestant, samples, median, p99] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            work: work::named(work),
            users: users.parse().ok()?,
            contestant: contestant::named(contestant),
            samples: samples.parse().ok()?,
            median: median.parse().ok()?,
            p99: p99.parse().ok()?,
        })
    }

    fn cell(&self) -> String {
        let [median, p99] = [self.median, self.p99].map(|value| self.work.show(value));
        if self.samples < FEWEST_FOR_P99 { median } else { format!("{median} ({p99})") }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, users, contestant, samples, median, p99 } = self;
        write!(f, "{work:?}\t{users}\t{contestant:?}\t{samples}\t{median}\t{p99}")
    }
}

/// One for each work and contestant.
pub fn print_rows(users: u32, mut samples: Vec<(Work, Contestant, f64)>) {
    samples.sort_by_key(|&(work, contestant, _)| (work as u8, contestant as u8));
    for row in samples.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let values = row.iter().map(|sample| sample.2).collect();
        println!("{}", Row::of_samples(row[0].0, users, row[0].1, values));
    }
}

pub struct Results(Vec<Row>);

impl Results {
    pub fn parse(table: &str) -> Self {
        Self(table.lines().map(|line| Row::parse(line).expect(line)).collect())
    }

    pub fn add(&mut self, run: Self) {
        self.0.extend(run.0);
    }

    /// Adds our rows of a run in which the last release stood in for ours.
    pub fn add_as_released(&mut self, run: Self) {
        let ours = run.0.into_iter().filter(|row| row.contestant == Contestant::Ours);
        self.0.extend(ours.map(|row| Row { contestant: Contestant::Released, ..row }));
    }

    /// Each figure that the last release has too, with the median of ours over the release's.
    pub fn over_release(&self) -> impl Iterator<Item = (Work, u32, Contestant, f64)> {
        let released = self.0.iter().filter(|row| row.contestant != row.contestant.role());
        released.filter_map(|row| {
            let ours = row.contestant.role();
            Some((row.work, row.users, ours, self.median(row.work, row.users, ours)? / row.median))
        })
    }

    pub fn median(&self, work: Work, users: u32, contestant: Contestant) -> Option<f64> {
        self.row(work, users, contestant).map(|row| row.median)
    }

    /// One table for each work: the median, and in brackets the 99th percentile.
    pub fn tables(&self) -> String {
        let mut sizes: Vec<_> = self.0.iter().map(|row| row.users).collect();
        sizes.sort_unstable();
        sizes.dedup();
        let mut text = String::new();
        for work in work::all().filter(|&work| self.0.iter().any(|row| row.work == work)) {
            let headings =
                sizes.iter().map(|&users| format!("{} users", with_commas(users.into())));
            let mut rows = vec![[work.label().to_owned()].into_iter().chain(headings).collect()];
            for contestant in CONTESTANTS.into_iter().filter(|&contestant| work.is_for(contestant))
            {
                let label = work.label_of(contestant);
                let cell =
                    |&users| self.row(work, users, contestant).map(Row::cell).unwrap_or_default();
                rows.push([label.to_owned()].into_iter().chain(sizes.iter().map(cell)).collect());
            }
            writeln!(text, "{}", markdown(&rows)).unwrap();
        }
        text
    }

    fn row(&self, work: Work, users: u32, contestant: Contestant) -> Option<&Row> {
        self.0.iter().find(|row| (row.work, row.users, row.contestant) == (work, users, contestant))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}

pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// A table whose first row is its heading, padded to read well in a terminal too.
pub fn markdown(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("| {cell:0$} ", width(column)));
        cells.collect::<String>() + "|\n"
    };
    let rule = (0..rows[0].len()).map(|column| "-".repeat(width(column))).collect();
    [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect()
}
