//! `reprise schema add` registers Protobuf types. It compiles `.proto` files itself, so the user
//! needs no `protoc` and the store sees only descriptor sets.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use protox::file::{
    ChainFileResolver, DescriptorSetFileResolver, File, FileResolver, GoogleFileResolver,
    IncludeFileResolver,
};
use reprise_engine::{Input, Registered, Value, command};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output;
use crate::terminal::{self, Progress};

#[derive(Subcommand)]
pub enum Schema {
    /// Register .proto files or descriptor sets. Payloads of their types then have fields, stored ones too
    #[command(after_help = "\
Examples:
  reprise schema add order.proto
  reprise schema add -I proto -I vendor proto/shop/v1/*.proto
  reprise schema add shop.binpb    from protoc --include_imports --descriptor_set_out, or buf build")]
    Add {
        /// Each is one commit. A name that does not end in .proto is a descriptor set
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Where imports are found. May be repeated [default: the file's folder, and those above it]
        #[arg(short = 'I', long, value_name = "FOLDER")]
        include: Vec<PathBuf>,
    },
}

impl Schema {
    pub fn run(self, common: &Common) -> Result {
        let Self::Add { files, include } = self;
        let sets: Vec<Vec<u8>> =
            files.iter().map(|path| descriptor_set(path, &include)).collect::<Result<_>>()?;
        let store = common.open_or_create()?;
        let mut total = Registered::default();
        for (path, set) in files.iter().zip(sets) {
            let added = store
                .call_with(
                    command::AddSchema,
                    Input::new(Cursor::new(set)),
                    Progress::spinner("registering"),
                )
                .finish();
            let added: Registered = added
                .map_err(|failure| Failure::Failed(format!("{}: {failure}", path.display())))?;
            terminal::say_each("warning", &added.warnings);
            total.version = added.version;
            total.is_new = total.is_new || added.is_new;
            total.messages.extend(added.messages);
        }
        total.messages.sort();
        total.messages.dedup();
        let names = terminal::printable(&total.messages.join(", "));
        let sentence = if total.is_new {
            format!("Registered {names}. The store is at version {}.", total.version)
        } else {
            format!("Already registered: {names}.")
        };
        let messages = Value::List(total.messages.into_iter().map(Value::Text).collect());
        output::report(
            common.format(),
            &sentence,
            vec![
                ("is_new", Value::Bool(total.is_new)),
                ("messages", messages),
                ("version", Value::Integer(total.version.0)),
            ],
        )
    }
}

fn descriptor_set(given: &Path, includes: &[PathBuf]) -> Result<Vec<u8>> {
    let canonical =
        |path: &Path| path.canonicalize().map_err(|error| Failure::with_file("read", path, &error));
    if !given.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("proto")) {
        return std::fs::read(given).map_err(|error| Failure::with_file("read", given, &error));
    }
    let path = canonical(given)?;
    let mut folders: Vec<PathBuf> =
        includes.iter().map(|folder| canonical(folder)).collect::<Result<_>>()?;
    if !folders.iter().any(|folder| path.starts_with(folder)) {
        folders.extend(path.ancestors().skip(1).map(Path::to_owned));
    }
    // The library's Debug form names the file, the line and the column.
    let failed = |error: protox::Error| {
        Failure::Failed(format!("cannot compile {}: {error:?}", given.display()))
    };
    let mut resolver = ChainFileResolver::new();
    folders.into_iter().for_each(|folder| resolver.add(Folder(folder)));
    resolver.add(GoogleFileResolver::new());
    resolver.add(
        DescriptorSetFileResolver::decode(reprise_client::proto::DESCRIPTORS)
            .map_err(reprise_engine::Error::bug)?,
    );
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    Ok(compiler
        .include_imports(true)
        .open_file(&path)
        .map_err(failed)?
        .encode_file_descriptor_set())
}

/// Finds files as `protoc` does. Unlike the library's own resolver, it lets a byte-order mark pass.
struct Folder(PathBuf);

impl FileResolver for Folder {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match std::fs::read_to_string(self.0.join(name)) {
            Ok(text) if text.starts_with('\u{feff}') => {
                File::from_source(name, text.trim_start_matches('\u{feff}'))
            }
            _ => File::open(name, &self.0.join(name)),
        }
    }
}
