//! Prints figures, and each ratio beside its aim.

use std::time::Duration;

pub fn heading(text: &str) {
    println!("\n{text}");
}

pub fn figure(name: &str, value: impl std::fmt::Display) {
    println!("  {name:<58}{value}");
}

pub fn at_most(name: &str, value: f64, aim: f64) {
    figure(name, format!("{value:.4} (aim: at most {aim}; {})", if value <= aim { "met" } else { "MISSED" }));
}

pub fn at_least(name: &str, value: f64, aim: f64) {
    figure(name, format!("{value:.4} (aim: at least {aim}; {})", if value >= aim { "met" } else { "MISSED" }));
}

pub fn time(duration: Duration) -> String {
    format!("{duration:.2?}")
}

pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
