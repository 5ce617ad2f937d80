//! The manual's own rules: guides are short and tested, and links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

const MOST_WORDS_IN_A_GUIDE: usize = 899;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The files at any depth below a folder of the project.
fn files_below(folder: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![project().join(folder)];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() { folders.push(path) } else { files.push(path) }
        }
    }
    assert!(!files.is_empty(), "{folder}");
    files
}

fn pages() -> Vec<PathBuf> {
    let mut pages = files_below("docs");
    pages.extend(project().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages
}

/// A page without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    title.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page).lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

fn relative_links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://")).map(String::from).collect()
}

#[test]
fn every_guide_is_under_900_words() {
    for guide in files_below("docs/guide") {
        let words = fs::read_to_string(&guide).unwrap().split_whitespace().count();
        assert!(words <= MOST_WORDS_IN_A_GUIDE, "{} has {words} words", guide.display());
    }
}

#[test]
fn every_guide_has_a_test() {
    let read = |path| fs::read_to_string(path).unwrap();
    let tests: String = files_below("tests/tests/e2e/guides").into_iter().map(read).collect();
    for guide in files_below("docs/guide") {
        let name = guide.file_stem().unwrap().to_str().unwrap();
        assert!(tests.contains(&format!("Guide::open(\"{name}\")")), "no test follows {name}");
    }
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in relative_links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_anchor(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let links = relative_links(&project().join("README.md"));
    for page in pages().iter().filter(|page| page.starts_with(project().join("docs"))) {
        assert!(links.iter().any(|link| page.ends_with(link)), "{}", page.display());
    }
}
