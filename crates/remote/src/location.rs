//! A location says where files lie: on S3, on HDFS or on this machine.

use std::fmt::{self, Display};
use std::str::FromStr;

use object_store::path::Path;
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    S3 { bucket: String },
    Hdfs { name_node: String },
    Local,
}

/// A location's path is taken as it is written: `%20` is three characters of a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    pub(crate) root: Root,
    pub(crate) path: Path,
}

impl FromStr for Location {
    type Err = Error;

    /// Also takes the spellings in other engines' metadata: `s3a://`, `file:/tmp` and `/tmp`.
    fn from_str(text: &str) -> Result<Self> {
        let split = text.split_once(':').filter(|_| !text.starts_with('/'));
        let (scheme, rest) = split.unwrap_or(("file", text));
        let (host, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        if host.contains('@') {
            return Err(Error::invalid(
                "the URL may not hold an account. That comes from AWS_ACCESS_KEY_ID or HADOOP_USER_NAME",
            ));
        }
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._:[]".contains(letter);
        let has_host = !host.is_empty() && host.chars().all(is_plain);
        let root = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" if has_host => Root::S3 { bucket: host.to_owned() },
            "hdfs" if has_host => Root::Hdfs { name_node: host.to_ascii_lowercase() },
            "file" if host.is_empty() && path.starts_with('/') => Root::Local,
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not s3://BUCKET/PATH, hdfs://HOST:PORT/PATH or file:///PATH",
                    quote(text)
                )));
            }
        };
        Ok(Self { root, path: parse_path(path)? })
    }
}

fn parse_path(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|_| {
        Error::invalid(format!("the path {} has `//`, `..` or a control character", quote(path)))
    })
}

impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.root {
            Root::S3 { bucket } => write!(f, "s3://{bucket}"),
            Root::Hdfs { name_node } => write!(f, "hdfs://{name_node}"),
            Root::Local => f.write_str("file://"),
        }?;
        if self.path.is_root() && !self.is_local() { Ok(()) } else { write!(f, "/{}", self.path) }
    }
}

impl Location {
    pub fn has_scheme(text: &str) -> bool {
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        matches!(scheme.as_deref(), Some("s3" | "s3a" | "hdfs" | "file"))
    }

    /// Reads a URL, or a path as a user gives it.
    pub fn given(text: &str) -> Result<Self> {
        if text.contains("://") {
            return text.parse();
        }
        let path = std::fs::canonicalize(text).or_else(|_| std::path::absolute(text));
        path.map_err(|error| Error::invalid(error).at(quote(text)))?.to_string_lossy().parse()
    }

    pub fn is_local(&self) -> bool {
        self.root == Root::Local
    }

    pub fn join(&self, name: &str) -> Result<Self> {
        let path = self.path.parts().chain(parse_path(name)?.parts()).collect();
        Ok(Self { root: self.root.clone(), path })
    }

    /// Returns the folder that the location lies in, and its own name.
    pub fn split(&self) -> Option<(Self, &str)> {
        Some((Self { root: self.root.clone(), path: self.path.parent()? }, self.path.filename()?))
    }

    /// Returns the location's name within `folder`, if it lies there.
    pub fn within(&self, folder: &Self) -> Option<String> {
        let parts = self.path.prefix_match(&folder.path).filter(|_| self.root == folder.root)?;
        Some(parts.collect::<Path>().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_are_equal_and_none_leaves_its_folder() -> Result<()> {
        let lake: Location = "s3://lake/shop/".parse()?;
        for (url, name) in [
            ("S3A://lake/shop/day=1%2F2/a b", Some("day=1%2F2/a b")),
            ("s3://lake/shop", Some("")),
            ("s3://lake/shopping/a", None),
            ("hdfs://lake/shop/a", None),
        ] {
            assert_eq!(url.parse::<Location>()?.within(&lake).as_deref(), name, "{url}");
        }
        for url in ["/srv/a:b", "file:/srv/a:b", "file:///srv/a:b/"] {
            assert_eq!(url.parse::<Location>()?.to_string(), "file:///srv/a:b");
        }
        for url in ["s3://lake/shop/../a", "s3:///a", "file://srv/a", "s3://k:sesame@lake/a"] {
            assert!(url.parse::<Location>().is_err_and(|it| !it.to_string().contains("sesame")));
        }
        assert!(lake.join("a/../../b").is_err());
        Ok(())
    }
}
