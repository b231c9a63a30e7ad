//! These flags give a server its tokens, and say what each token may see.

use std::collections::BTreeMap;

use clap::Args;
use reprise_engine::{Error, Restriction, Result};
use reprise_server::Token;

use crate::common::token_in_environment;

/// A flag adds to these options of the file, as replacing one would uncover what the file hides.
pub const ADDITIVE_OPTIONS: [&str; 2] = ["token_types", "token_hides"];

#[derive(Args)]
pub struct TokenFlags {
    /// A token with some of the scopes read, append, correct and admin, as in shop:append=env:SHOP_TOKEN. May be repeated
    #[arg(long, value_name = "[NAME:]SCOPES=env:VARIABLE|file:PATH")]
    token: Vec<String>,
    /// Limit the token of this name to some entity types, as in analyst=orders,customers. May be repeated
    #[arg(long, value_name = "NAME=TYPE,…", value_parser = named_list)]
    token_types: Vec<(String, Vec<String>)>,
    /// Hide fields from the token of this name, as in analyst=customers.email,*.phone. May be repeated
    #[arg(long, value_name = "NAME=TYPE.FIELD,…", value_parser = named_list)]
    token_hides: Vec<(String, Vec<String>)>,
}

fn named_list(text: &str) -> Result<(String, Vec<String>), &'static str> {
    const EXPECTED: &str =
        "expected a token's name, then =, and then names with commas between them";
    let (name, list) = text.split_once('=').ok_or(EXPECTED)?;
    let items: Vec<String> = list.split(',').map(|item| item.trim().to_owned()).collect();
    if items.iter().any(String::is_empty) {
        return Err(EXPECTED);
    }
    Ok((name.trim().to_owned(), items))
}

#[derive(Default)]
struct Limits {
    entity_types: Vec<String>,
    hidden: Vec<String>,
}

impl TokenFlags {
    pub fn into_tokens(self) -> Result<Vec<Token>> {
        let parse = |text: &String| text.parse().map_err(|error: Error| error.at("--token"));
        let mut tokens: Vec<Token> = self.token.iter().map(parse).collect::<Result<_>>()?;
        if let Some(secret) = token_in_environment() {
            let token = Token::admin("REPRISE_TOKEN", &secret);
            tokens.push(token.map_err(|error| error.at("REPRISE_TOKEN"))?);
        }
        let mut by_name: BTreeMap<String, Limits> = BTreeMap::new();
        for (name, entity_types) in self.token_types {
            by_name.entry(name).or_default().entity_types.extend(entity_types);
        }
        for (name, hidden) in self.token_hides {
            by_name.entry(name).or_default().hidden.extend(hidden);
        }
        for (name, Limits { entity_types, hidden }) in by_name {
            let restriction = Restriction::new(entity_types, &hidden);
            let restriction = restriction.map_err(|error| error.at("--token-hides"))?;
            Token::restrict(&mut tokens, &name, restriction)?;
        }
        Ok(tokens)
    }
}
