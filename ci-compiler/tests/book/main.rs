//! Follows the README and the book as a reader would: saves their files, runs their commands, and compares the output.
//!
//! CONTRIBUTING.md says what each kind of code block means.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod page;
mod reader;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use page::Page;
use reader::Reader;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize().unwrap()
}

/// The book's pages, in the order of its table of contents.
fn chapters() -> Vec<Page> {
    let summary = Page::read(root().join("docs/SUMMARY.md"));
    summary.links.iter().map(|link| Page::read(root().join("docs").join(link))).collect()
}

fn is_in(page: &Page, folder: &str) -> bool {
    page.path.starts_with(root().join("docs").join(folder))
}

/// Follows each page in a project of its own.
fn follow_each(pages: impl Iterator<Item = Page>) {
    let only = std::env::var("CHARMEUSE_TEST_PAGE").unwrap_or_default();
    let is_chosen = |page: &Page| page.path.to_str().unwrap().contains(&only);
    assert!(chapters().iter().any(is_chosen), "no page's name has `{only}`");
    for page in pages.filter(is_chosen) {
        let mut reader = Reader::new(&page.project_name());
        if page.blocks.iter().all(|block| block.language != "ci") {
            reader.remove_build_script();
        }
        reader.follow(&page);
    }
}

#[test]
fn the_tutorial_prints_what_it_shows_via_cargo() {
    let mut reader = Reader::new("heat");
    chapters().iter().filter(|it| is_in(it, "tutorial")).for_each(|page| reader.follow(page));
}

#[test]
fn the_guides_print_what_they_show_via_cargo() {
    follow_each(chapters().into_iter().filter(|it| is_in(it, "how-to")));
}

#[test]
fn the_other_pages_print_what_they_show_via_cargo() {
    let rest = chapters().into_iter().filter(|it| !is_in(it, "tutorial") && !is_in(it, "how-to"));
    follow_each(rest.chain([Page::read(root().join("README.md"))]));
}

#[test]
fn the_table_of_contents_has_every_page() {
    let listed = BTreeSet::from_iter(chapters().into_iter().map(|page| page.path));
    for part in ["tutorial", "how-to", "explanation", "reference"] {
        for file in fs::read_dir(root().join("docs").join(part)).unwrap() {
            let path = file.unwrap().path();
            assert!(listed.contains(&path), "{} is not in SUMMARY.md", path.display());
        }
    }
}

#[test]
fn every_link_has_a_target() {
    let book = chapters();
    let in_book = BTreeSet::from_iter(book.iter().map(|page| page.path.clone()));
    let others = ["README.md", "CONTRIBUTING.md", "docs/architecture.md"]
        .into_iter()
        .chain(["examples/README.md", "examples/BENCHMARKS.md"]);
    for page in book.into_iter().chain(others.map(|name| Page::read(root().join(name)))) {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let place = format!("`{link}` in {}", page.path.display());
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.path.clone(),
                file => page.path.with_file_name(file).canonicalize().expect(&place),
            };
            // mdBook copies the pictures, and renders only the pages that it lists.
            let is_published = in_book.contains(&target) || file.ends_with(".svg");
            assert!(is_published || !in_book.contains(&page.path), "{place} leaves the book");
            assert!(anchor.is_empty() || Page::read(target).anchors.contains(anchor), "{place}");
        }
    }
}
