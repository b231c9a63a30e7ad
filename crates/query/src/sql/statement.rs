//! This module tells queries from Reprise's own statements, and reads the latter.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use reprise_model::definition::{Retained, Setting, View, retention};
use reprise_model::external::{ExternalTable, TableFormat};
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result, Zone, limits};

use super::connectors::{self, ConnectorStatement};
use super::tokens;
use super::words::{IfExists, Words};

pub enum Statement {
    Query(Query),
    Describe(Query),
    ShowTables,
    /// `None` goes back to the store's zone.
    SetZone(Option<Zone>),
    /// `None` goes back to the line that the session began on.
    SetBranch(Option<String>),
    /// `at` is a version, a tag or a record time.
    CreateBranch {
        name: String,
        at: Option<String>,
    },
    DropBranch {
        name: String,
        may_be_missing: bool,
    },
    AlterEntity {
        entity_type: String,
        settings: Vec<Setting>,
    },
    SetStoreZone(Option<Zone>),
    SetArchive(Option<String>),
    SetRetention(Retained, Option<Duration>),
    CreateExternalTable {
        table: ExternalTable,
        if_exists: IfExists,
    },
    DropExternalTable {
        name: String,
        may_be_missing: bool,
    },
    /// `at` is a version, a tag or a record time.
    CreateTag {
        name: String,
        at: Option<String>,
        replace: bool,
    },
    DropTag {
        name: String,
    },
    Call {
        procedure: Procedure,
        dry_run: bool,
    },
    Tick,
    /// This holds an id from `system.queries`.
    CancelQuery(i64),
    CreateView {
        view: View,
        if_exists: IfExists,
    },
    DropView {
        name: String,
        is_plain: bool,
        may_be_missing: bool,
        /// This tells whether the views that read it go with it.
        cascades: bool,
    },
    /// `ALTER TABLE` takes a view of either kind, and so leaves `is_plain` open.
    RenameView {
        name: String,
        is_plain: Option<bool>,
        new_name: String,
    },
    RefreshView(String),
    DropConsumer {
        name: String,
    },
    DropRun {
        name: String,
        may_be_missing: bool,
    },
    /// This shows one materialized view, or all.
    ShowViews(Option<String>),
    ShowPlainViews,
    Connector(ConnectorStatement),
}

#[derive(Clone, Copy)]
pub enum Procedure {
    ExpireSnapshots { retention: Option<Duration> },
    RewriteManifests,
    RewriteDataFiles,
    RemoveOrphanFiles,
}

/// A query is a statement that only reads.
#[derive(Clone)]
pub struct Query(pub(crate) Vec<TokenWithSpan>);

impl Statement {
    pub fn writes(&self) -> bool {
        !matches!(
            self,
            Self::Query(_)
                | Self::Describe(_)
                | Self::ShowTables
                | Self::ShowViews(_)
                | Self::ShowPlainViews
                | Self::SetZone(_)
                | Self::SetBranch(_)
                | Self::CancelQuery(_)
        )
    }
}

/// Reads statements with `;` between them.
pub fn parse_script(text: &str) -> Result<Vec<Statement>> {
    tokens::check_length("the SQL", text.len())?;
    tokens::tokenize(text)?
        .split(|token| token.token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
        .map(|tokens| parse(tokens, text))
        .collect()
}

/// Returns the text of each statement, and its words, numbers and quoted texts.
pub fn split_script(text: &str) -> Result<Vec<(&str, Vec<String>)>> {
    tokens::check_length("the SQL", text.len())?;
    let word = |token: &TokenWithSpan| Words(std::slice::from_ref(token)).text("").ok();
    let tokens = tokens::tokenize(text)?;
    let statements: Vec<_> = tokens
        .split(|token| token.token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
        .collect();
    if statements.len() > limits::SQL_STATEMENTS {
        return Err(Error::too_large(format!(
            "one request may have {} statements",
            limits::SQL_STATEMENTS
        )));
    }
    Ok(statements
        .into_iter()
        .map(|tokens| (tokens::source(text, tokens), tokens.iter().filter_map(word).collect()))
        .collect())
}

/// Returns whether text that is being typed ends with a `;` outside quotes and comments.
pub fn ends_statement(text: &str) -> bool {
    tokens::tokenize(text)
        .is_ok_and(|tokens| tokens.last().is_some_and(|last| last.token == Token::SemiColon))
}

fn parse(tokens: &[TokenWithSpan], text: &str) -> Result<Statement> {
    tokens::check_size(tokens)?;
    let mut words = Words(tokens);
    let statement = if words.skip("ALTER ENTITY") {
        Statement::AlterEntity {
            entity_type: words.text("an entity type")?,
            settings: words.settings()?,
        }
    } else if words.skip("ALTER STORE") {
        store_option(&words.settings()?)?
    } else if let Some(replace) =
        ["CREATE TAG", "CREATE OR REPLACE TAG"].iter().position(|start| words.skip(start))
    {
        let name = words.text("a name for the tag")?;
        Statement::CreateTag { name, at: words.as_of()?, replace: replace == 1 }
    } else if let Some(statement) = words.about_branch()? {
        statement
    } else if let Some(statement) = words.about_view(text)? {
        statement
    } else if words.skip("DROP TAG") {
        Statement::DropTag { name: words.text("a tag")? }
    } else if words.skip("DROP RUN") {
        Statement::DropRun { may_be_missing: words.skip("IF EXISTS"), name: words.text("a run")? }
    } else if words.skip("DROP CONSUMER") {
        Statement::DropConsumer { name: words.text("a consumer")? }
    } else if words.skip("CREATE EXTERNAL TABLE") {
        let if_exists = if words.skip("IF NOT EXISTS") { IfExists::Keep } else { IfExists::Fail };
        Statement::CreateExternalTable { table: words.external_table()?, if_exists }
    } else if words.skip("CREATE OR REPLACE EXTERNAL TABLE") {
        Statement::CreateExternalTable {
            table: words.external_table()?,
            if_exists: IfExists::Replace,
        }
    } else if words.skip("DROP EXTERNAL TABLE") {
        let may_be_missing = words.skip("IF EXISTS");
        Statement::DropExternalTable { name: words.text("a table")?, may_be_missing }
    } else if let Some(statement) = connectors::parse(&mut words)? {
        Statement::Connector(statement)
    } else if words.skip("CALL tick") {
        words.expect(&Token::LParen)?;
        words.expect(&Token::RParen)?;
        Statement::Tick
    } else if words.skip("CALL cancel_query") {
        Statement::CancelQuery(words.query_id()?)
    } else if words.skip("CALL") {
        words.call()?
    } else if words.skip("SET TIME ZONE") || words.skip("SET TIMEZONE") {
        let _ = words.skip("TO") || words.skip_token(&Token::Eq);
        Statement::SetZone(if words.skip("DEFAULT") {
            None
        } else {
            Some(words.text("a time zone")?.parse()?)
        })
    } else if words.skip("SHOW TABLES") {
        Statement::ShowTables
    } else if words.skip("DESCRIBE") || words.skip("DESC") || words.skip("SHOW COLUMNS FROM") {
        let start = if words.skip("SELECT") { "SELECT" } else { "SELECT * FROM" };
        return Ok(Statement::Describe(Query([&tokens::tokenize(start)?, words.0].concat())));
    } else {
        return query(tokens);
    };
    if words.0.is_empty() { Ok(statement) } else { Err(words.expected("the end of the statement")) }
}

fn query(tokens: &[TokenWithSpan]) -> Result<Statement> {
    let starts_with_any =
        |words: &[&str]| words.iter().any(|word| tokens::is_word(&tokens[0], word));
    if starts_with_any(&["UPDATE", "DELETE", "MERGE", "TRUNCATE"]) {
        Err(Error::invalid(
            "events are never changed or deleted. Append a correction with `reprise correct` or `reprise import --on-conflict correct`, cancel an event with `reprise void`, or remove an entity for good with `reprise erase`",
        ))
    } else if starts_with_any(&["INSERT", "COPY"]) {
        Err(Error::invalid(
            "SQL here neither adds events nor writes files. Use `reprise import`, or `reprise sql --format csv`",
        ))
    } else if starts_with_any(&[
        "CREATE", "DROP", "ALTER", "SET", "RESET", "SHOW", "BEGIN", "COMMIT", "PREPARE", "EXECUTE",
    ]) {
        Err(Error::invalid(
            "no such statement. Besides queries there are SHOW TABLES, DESCRIBE, SET TIME ZONE, SET BRANCH, ALTER ENTITY, ALTER STORE, DROP CONSUMER, DROP RUN, CALL, CREATE and DROP TAG, BRANCH, SOURCE, SINK or EXTERNAL TABLE, and CREATE, ALTER, DROP and SHOW VIEW or MATERIALIZED VIEW",
        ))
    } else {
        Ok(Statement::Query(Query(tokens.to_vec())))
    }
}

fn store_option(settings: &[Setting]) -> Result<Statement> {
    let (name, value) = match settings {
        [Setting { name, value }] => (name.to_lowercase(), value.as_deref()),
        _ => Default::default(),
    };
    let retain = |of| Ok(Statement::SetRetention(of, value.map(retention).transpose()?));
    match name.as_str() {
        "timezone" => Ok(Statement::SetStoreZone(value.map(str::parse).transpose()?)),
        "archive" => Ok(Statement::SetArchive(value.map(str::to_owned))),
        "retain_attempts" => retain(Retained::Attempts),
        "retain_runs" => retain(Retained::Runs),
        _ => Err(Error::invalid(
            "give one option of the store: timezone, archive, retain_attempts or retain_runs, as in ALTER STORE SET (timezone = 'Europe/Berlin')",
        )),
    }
}

impl Words<'_> {
    fn as_of(&mut self) -> Result<Option<String>> {
        let has_point =
            ["AS OF VERSION", "AS OF TIMESTAMP", "AS OF"].iter().any(|it| self.skip(it));
        has_point.then(|| self.text("a version, a tag or a time")).transpose()
    }

    fn about_branch(&mut self) -> Result<Option<Statement>> {
        Ok(Some(if self.skip("CREATE BRANCH") {
            Statement::CreateBranch { name: self.text("a name for the branch")?, at: self.as_of()? }
        } else if self.skip("DROP BRANCH") {
            Statement::DropBranch {
                may_be_missing: self.skip("IF EXISTS"),
                name: self.text("a branch")?,
            }
        } else if self.skip("SET BRANCH") {
            let _ = self.skip("TO") || self.skip_token(&Token::Eq);
            Statement::SetBranch(
                (!self.skip("DEFAULT")).then(|| self.text("a branch")).transpose()?,
            )
        } else {
            return Ok(None);
        }))
    }

    /// `text` is the script that these words are part of.
    fn about_view(&mut self, text: &str) -> Result<Option<Statement>> {
        for (kind, is_plain) in [("MATERIALIZED VIEW", false), ("VIEW", true)] {
            let if_exists = if self.skip(&format!("CREATE {kind}")) {
                if self.skip("IF NOT EXISTS") { IfExists::Keep } else { IfExists::Fail }
            } else if self.skip(&format!("CREATE OR REPLACE {kind}")) {
                IfExists::Replace
            } else if self.skip(&format!("DROP {kind}")) {
                let may_be_missing = self.skip("IF EXISTS");
                let name = self.view_name("a view")?;
                let cascades = !self.skip("RESTRICT") && self.skip("CASCADE");
                return Ok(Some(Statement::DropView { name, is_plain, may_be_missing, cascades }));
            } else if self.skip(&format!("ALTER {kind}")) {
                return self.renaming(Some(is_plain)).map(Some);
            } else {
                continue;
            };
            return Ok(Some(Statement::CreateView { view: self.view(text, is_plain)?, if_exists }));
        }
        if self.skip("ALTER TABLE") {
            return self.renaming(None).map(Some);
        } else if self.skip("REFRESH MATERIALIZED VIEW") {
            return Ok(Some(Statement::RefreshView(self.view_name("a view")?)));
        }
        let shown =
            ["SHOW MATERIALIZED VIEWS", "SHOW MATERIALIZED VIEW", "SHOW CREATE MATERIALIZED VIEW"];
        if shown.iter().any(|start| self.skip(start)) {
            let name = (!self.0.is_empty()).then(|| self.text("a view")).transpose()?;
            return Ok(Some(Statement::ShowViews(name)));
        }
        Ok(self.skip("SHOW VIEWS").then_some(Statement::ShowPlainViews))
    }

    /// Reads a name that may have the schema and the database before it, as tools write it.
    fn view_name(&mut self, what: &str) -> Result<String> {
        let mut place = Vec::new();
        let mut name = self.text(what)?;
        while self.skip_token(&Token::Period) {
            place.push(name.to_lowercase());
            name = self.text(what)?;
        }
        if !place.is_empty() && place != ["public"] && place != [crate::engine::CATALOG, "public"] {
            return Err(Error::invalid(format!(
                "views are in the schema public of the database reprise, and not in {}",
                quote(&place.join("."))
            )));
        }
        Ok(name)
    }

    fn renaming(&mut self, is_plain: Option<bool>) -> Result<Statement> {
        let name = self.view_name("a view")?;
        if !self.skip("RENAME TO") {
            return Err(Error::invalid(
                "ALTER can only give a view a new name, with RENAME TO. For the rules of an entity type, use ALTER ENTITY",
            ));
        }
        Ok(Statement::RenameView { name, is_plain, new_name: self.text("a name for the view")? })
    }

    fn view(&mut self, text: &str, is_plain: bool) -> Result<View> {
        let name = self.view_name("a name for the view")?;
        let has_columns = self.0.first().is_some_and(|next| next.token == Token::LParen);
        let column = |words: &mut Self| words.text("a name for a column");
        let columns = if has_columns { self.list(column)? } else { Vec::new() };
        let mut options = BTreeMap::new();
        for Setting { name, value } in
            if self.skip("WITH") { self.options(true)? } else { Vec::new() }
        {
            if options.insert(name.to_lowercase(), value.unwrap_or_default()).is_some() {
                return Err(Error::invalid(format!("the option {} is given twice", quote(&name))));
            }
        }
        if is_plain && !options.is_empty() {
            return Err(Error::invalid("only a MATERIALIZED VIEW has options"));
        } else if !self.skip("AS") || self.0.is_empty() {
            return Err(self.expected("AS and a query"));
        }
        let mut query = tokens::source(text, std::mem::take(&mut self.0)).to_owned();
        if has_columns {
            let quoted = |column: &String| Ident::with_quote('"', column).to_string();
            let columns: Vec<String> = columns.iter().map(quoted).collect();
            query = format!("SELECT * FROM ({query}) AS named ({})", columns.join(", "));
        }
        Ok(View { name, query, options, is_plain })
    }

    fn external_table(&mut self) -> Result<ExternalTable> {
        let name = self.text("a name for the table")?;
        let mut formats = TableFormat::ALL.into_iter();
        let format = formats.find(|format| self.skip(&format!("STORED AS {}", format.name())));
        let format = format.ok_or_else(|| {
            Error::invalid(
                "after its name, an external table has STORED AS ICEBERG, DELTA or HUDI. For other files, use `reprise import`",
            )
        })?;
        if !self.skip("LOCATION") {
            return Err(self.expected("LOCATION"));
        }
        let location = self.text("a folder or a URL in quotes")?;
        let options = if self.skip("WITH") { self.options(true)? } else { Vec::new() };
        let mut timeline_zone = None;
        for Setting { name, value } in options {
            if format != TableFormat::Hudi || !name.eq_ignore_ascii_case("timeline_zone") {
                return Err(Error::invalid(format!(
                    "there is no option {}. Only a Hudi table has one, which is timeline_zone",
                    quote(&name)
                )));
            }
            timeline_zone = value.as_deref().map(str::parse).transpose()?;
        }
        Ok(ExternalTable { name, format, location, timeline_zone })
    }

    fn query_id(&mut self) -> Result<i64> {
        const WANTED: &str = "the id of a query, from system.queries";
        self.expect(&Token::LParen)?;
        let id = self.text(WANTED)?;
        self.expect(&Token::RParen)?;
        id.parse().map_err(|_| Error::invalid(format!("{} is not {WANTED}", quote(&id))))
    }

    fn call(&mut self) -> Result<Statement> {
        let procedures = [
            ("expire_snapshots", Procedure::ExpireSnapshots { retention: None }),
            ("rewrite_manifests", Procedure::RewriteManifests),
            ("rewrite_data_files", Procedure::RewriteDataFiles),
            ("remove_orphan_files", Procedure::RemoveOrphanFiles),
        ];
        let known = procedures.iter().map(|(name, _)| *name);
        let name = self.dotted_name("a procedure")?.to_lowercase();
        let found = names::find(name.trim_start_matches("system."), known.clone());
        let unknown = || {
            Error::not_found(format!(
                "there is no procedure {}. {}",
                quote(&name),
                names::alternatives(
                    &name,
                    "procedures",
                    known.chain([
                        "tick",
                        "cancel_query",
                        "retry_dead_letters",
                        "discard_dead_letters"
                    ])
                )
            ))
        };
        let mut procedure = procedures[found.ok_or_else(unknown)?].1;
        let mut dry_run = false;
        let arguments = self.list(|words| {
            let first = words.text("an argument, such as dry_run => true")?;
            let is_named = words.skip_token(&Token::RArrow) || words.skip_token(&Token::Eq);
            Ok(if is_named {
                (first.to_lowercase(), words.text("a value")?)
            } else {
                ("retention".to_owned(), first)
            })
        })?;
        for (argument, value) in arguments {
            match (argument.as_str(), &mut procedure) {
                ("dry_run", _) => {
                    dry_run = value
                        .to_lowercase()
                        .parse()
                        .map_err(|_| Error::invalid("dry_run is true or false"))?
                }
                ("retention", Procedure::ExpireSnapshots { retention }) => {
                    let not_a_duration = |_| {
                        Error::invalid(format!(
                            "{} is not a retention such as '7 days'. The call covers every table",
                            quote(&value)
                        ))
                    };
                    *retention = Some(humantime::parse_duration(&value).map_err(not_a_duration)?);
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "{name} covers every table, and takes only dry_run => true (expire_snapshots also retention => '7 days')"
                    )));
                }
            }
        }
        Ok(Statement::Call { procedure, dry_run })
    }
}
