//! Writes the `Cargo.toml` of a new project, and chooses its package name.

use std::path::{self, Path, PathBuf};
use std::{fs, io};

use crate::error::Cause;

/// The names that a package cannot have: Cargo's own directories, and crates that it would shadow.
const RESERVED: [&str; 9] =
    ["build", "deps", "examples", "incremental", "alloc", "core", "std", "test", "charmeuse"];

/// The flags that choose where a project gets Charmeuse from.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct DependencyFlags {
    /// Depend on the checkout of Charmeuse whose root is DIR [default: the one that this command
    /// was built from or, if that is gone, the same version from crates.io]
    #[arg(long, value_name = "DIR")]
    charmeuse_path: Option<PathBuf>,
    /// Depend on the Git repository of Charmeuse at URL
    #[arg(long, value_name = "URL")]
    charmeuse_git: Option<String>,
}

/// The source of a project's dependency on Charmeuse.
enum Source {
    /// A local checkout, by the absolute path of its root.
    Checkout(String),
    Git(String),
    Registry,
}

impl Source {
    fn choose(flags: DependencyFlags) -> Result<Self, Cause> {
        match (flags.charmeuse_path, flags.charmeuse_git) {
            (Some(root), _) => Self::checkout(&root).map_err(|error| Cause::Checkout(root, error)),
            (_, Some(url)) => Ok(Self::Git(url)),
            (None, None) => {
                let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
                Ok(Self::checkout(&own).unwrap_or(Self::Registry))
            }
        }
    }

    fn checkout(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        for (folder, package) in [("runtime", "charmeuse"), ("ci-compiler", "charmeuse-ci")] {
            let manifest = fs::read_to_string(root.join(folder).join("Cargo.toml"));
            if !manifest.is_ok_and(|text| text.contains(&format!("name = \"{package}\""))) {
                return Err(io::Error::other(format!("`{folder}` there is not `{package}`")));
            }
        }
        let root = root.into_os_string().into_string();
        root.map(Self::Checkout).map_err(|_| io::Error::other("Cargo needs a path in UTF-8"))
    }

    /// Returns the TOML key and value that locate a package. `folder` is the package's within a
    /// checkout.
    fn of(&self, folder: &str) -> String {
        match self {
            Self::Checkout(root) => format!("path = {}", quoted(&format!("{root}/{folder}"))),
            Self::Git(url) => format!("git = {}", quoted(url)),
            Self::Registry => format!("version = \"={}\"", env!("CARGO_PKG_VERSION")),
        }
    }
}

pub fn text(name: &str, flags: DependencyFlags, extra_crates: &[&str]) -> Result<String, Cause> {
    let source = Source::choose(flags)?;
    let (runtime, compiler) = (source.of("runtime"), source.of("ci-compiler"));
    let extra_crates: String = extra_crates.iter().flat_map(|line| [line, "\n"]).collect();
    Ok(format!(
        r#"[package]
name = "{name}"
version = "0.1.0"
edition = "2024"

# Remove this to join a workspace in a directory above.
[workspace]

[dependencies]
charmeuse = {{ {runtime} }}
serde = {{ version = "1", features = ["derive"] }}
{extra_crates}
[build-dependencies]
charmeuse-ci = {{ {compiler}, default-features = false }}
"#
    ))
}

/// Makes a valid package name from the last component of `dir`.
pub fn package_name(dir: &Path) -> String {
    let dir = dir.canonicalize().or_else(|_| path::absolute(dir)).unwrap_or_default();
    let last = dir.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let separator = if last.contains('_') { "_" } else { "-" };
    let mut words: Vec<_> =
        last.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let is_usable = match words[..] {
        [] => false,
        [only] if RESERVED.contains(&only) => false,
        ["charmeuse", "ci" | "macros" | "memory" | "net"] | ["charmeuse", "ofi" | "ucx", "sys"] => {
            false
        }
        [first, ..] => first.starts_with(char::is_alphabetic),
    };
    if !is_usable {
        words.insert(0, "app");
    }
    words.join(separator)
}

/// Writes a TOML string. Its escapes are JSON's, except that DEL must be escaped too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7F', r"\u007F")
}
