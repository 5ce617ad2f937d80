//! The medians of the main works as an SVG bar chart, on a logarithmic scale.

use std::fmt::Write;

use crate::contestant::{CONTESTANTS, Contestant, MOST_USERS_OF_A_DAEMON};
use crate::report::{Results, with_commas};
use crate::work::Work;

const USERS: u32 = 100_000;
const LEFT: f64 = 190.0;
const DECADE: f64 = 66.0;
const LINE: u32 = 19;

/// The axis, in powers of ten nanoseconds.
const FIRST_POWER: i32 = 1;
const TICKS: [&str; 9] =
    ["10 ns", "100 ns", "1 µs", "10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s"];

pub fn draw(results: &Results) -> String {
    let (mut bars, mut y) = (String::new(), 10);
    for work in [Work::Getpwnam, Work::Getgrouplist, Work::Id] {
        y += LINE + 8;
        let title =
            format!("{}, {} users", work.label().replace('`', ""), with_commas(USERS.into()));
        writeln!(bars, r#"<text x="10" y="{y}" font-weight="bold">{title}</text>"#).unwrap();
        for contestant in CONTESTANTS.into_iter().filter(|it| *it == it.role()) {
            let (users, label) = match contestant.is_daemon() {
                true => (
                    MOST_USERS_OF_A_DAEMON,
                    format!(
                        "{} ({} users)",
                        contestant.label(),
                        with_commas(MOST_USERS_OF_A_DAEMON.into())
                    ),
                ),
                false => (USERS, contestant.label().to_owned()),
            };
            let Some(nanos) = results.median(work, users, contestant) else { continue };
            y += LINE;
            let width = ((nanos.log10() - f64::from(FIRST_POWER)) * DECADE).round();
            let is_ours = matches!(contestant, Contestant::Ours | Contestant::OursUnindexed);
            let colour = if is_ours { "#0b6bcb" } else { "#a4adb8" };
            let (top, label_end, value_start, value) =
                (y - 12, LEFT - 8.0, LEFT + width + 6.0, work.show(nanos));
            writeln!(bars, r#"<text x="{label_end}" y="{y}" text-anchor="end">{label}</text>"#)
                .unwrap();
            writeln!(
                bars,
                r#"<rect x="{LEFT}" y="{top}" width="{width}" height="14" fill="{colour}"/>"#
            )
            .unwrap();
            writeln!(bars, r#"<text x="{value_start}" y="{y}">{value}</text>"#).unwrap();
        }
    }

    let (mut axis, bottom, labels, caption, height) =
        (String::new(), y + 10, y + 26, y + 46, y + 58);
    for (step, tick) in (0..).zip(TICKS) {
        let x = LEFT + f64::from(step) * DECADE;
        writeln!(axis, r##"<path d="M{x} 44V{bottom}" stroke="#e4e7eb"/>"##).unwrap();
        writeln!(axis, r#"<text x="{x}" y="{labels}" text-anchor="middle">{tick}</text>"#).unwrap();
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{axis}{bars}<text x="{LEFT}" y="{caption}">Median time, on a logarithmic scale. Shorter is better.</text>
</svg>
"#
    )
}
