//! [`Page`]: the code blocks, links and headings of a Markdown file.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub struct Page {
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    /// The destinations of its links and pictures.
    pub links: Vec<String>,
    /// The anchors that mdBook and GitHub give its headings.
    pub anchors: BTreeSet<String>,
}

pub struct Block {
    pub language: String,
    pub text: String,
    pub note: Option<Note>,
}

/// What an HTML comment says about the code block after it.
pub enum Note {
    /// `from: PATH`. The block is quoted from that file, which other tests run.
    From(PathBuf),
    /// `tested by: PATH`. That script has the block's commands, which install or test the project itself.
    TestedBy(PathBuf),
    /// `varies, but has: A | B`. The output depends on timing, except for those phrases.
    Varies(Vec<String>),
}

impl Note {
    fn parse(html: &str) -> Option<Self> {
        let comment = html.trim().strip_prefix("<!-- ")?.strip_suffix(" -->")?;
        Some(match comment.split_once(": ") {
            Some(("from", path)) => Self::From(path.into()),
            Some(("tested by", path)) => Self::TestedBy(path.into()),
            Some(("varies, but has", phrases)) => {
                Self::Varies(phrases.split(" | ").map(String::from).collect())
            }
            _ => panic!("`{comment}` says nothing about a code block"),
        })
    }
}

impl Block {
    /// The file that a comment such as `// src/main.rs` names, in the first line after any `#!`.
    pub fn file(&self) -> Option<&Path> {
        let line = self.text.lines().find(|line| !line.starts_with("#!"))?;
        let name = line.strip_prefix("// ").or(line.strip_prefix("# "))?;
        (!name.contains(' ') && name.contains('.')).then_some(Path::new(name))
    }
}

impl Page {
    pub fn read(path: PathBuf) -> Self {
        let source = fs::read_to_string(&path).unwrap_or_else(|it| panic!("{path:?}: {it}"));
        let mut page = Self { path, blocks: vec![], links: vec![], anchors: BTreeSet::new() };
        // The text since the last heading or code block began.
        let mut text = String::new();
        let (mut language, mut note) = (String::new(), None);
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let CodeBlockKind::Fenced(info) = kind else { panic!("a block has no fence") };
                    (language, text) = (info.into_string(), String::new());
                }
                Event::Text(more) | Event::Code(more) => text += &more,
                Event::Html(html) => note = Note::parse(&html),
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|it| it.is_alphanumeric() || " -_".contains(it));
                    page.anchors.insert(text.to_lowercase().replace(' ', "-"));
                }
                Event::End(TagEnd::CodeBlock) => {
                    let (language, text) = (language.clone(), text.clone());
                    page.blocks.push(Block { language, text, note: note.take() });
                }
                _ => {}
            }
        }
        page
    }

    /// The name of its `.ci` file, which is the one that `charmeuse-ci new` needs. Failing that, the page's own.
    pub fn project_name(&self) -> String {
        let mut files = self.blocks.iter().filter(|it| it.language == "ci").filter_map(Block::file);
        files.next().unwrap_or(&self.path).file_stem().unwrap().to_str().unwrap().to_lowercase()
    }
}
