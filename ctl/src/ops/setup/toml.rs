//! Our entry in a host's TOML file of MCP servers.

use harness_config::hosts::{Field, Mcp, PASSED_VARIABLES};
use harness_proto::{Result, line_at};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, value};

use super::plan::invalid_file;
use super::{Action, SERVER, is_our_program, name_is_taken};

pub fn server(text: Option<&str>, mcp: &Mcp, action: Action) -> Result<Option<String>> {
    let mut config: DocumentMut = text.unwrap_or_default().parse().map_err(|cause: toml_edit::TomlError| {
        let line = cause.span().map_or(1, |span| line_at(text.unwrap_or_default(), span.start));
        invalid_file(format!("it is not valid TOML: {}", cause.message())).at_line(line)
    })?;
    let mut absent = Table::new();
    absent.set_implicit(true);
    let servers = config.entry(mcp.key).or_insert(absent.into()).as_table_like_mut();
    let servers = servers.ok_or_else(|| invalid_file(format!("`{}` is not a table", mcp.key)))?;
    let is_ours = |entry: &Item| entry.get("command").and_then(Item::as_str).is_some_and(is_our_program);
    let ours = servers.iter().find(|(_, entry)| is_ours(entry)).map(|(name, _)| name.to_owned());
    // Comments above a table would go with it.
    let mut comments = String::new();
    match (action, ours) {
        (Action::Remove, None) => return Ok(text.map(Into::into)),
        (Action::Install, Some(name)) => {
            if !servers.get_mut(&name).is_some_and(|entry| add_missing_variables(entry, mcp)) {
                return Ok(text.map(Into::into));
            }
        }
        (Action::Install, None) if servers.contains_key(SERVER) => return Err(name_is_taken()),
        (Action::Install, None) => {
            let mut entry = Table::new();
            for &(name, field) in mcp.our_entry {
                entry[name] = match field {
                    Field::Text(text) => value(text),
                    Field::List(words) => value(Array::from_iter(words.iter().copied())),
                    Field::Number(number) => value(i64::from(number)),
                    Field::Table(pairs) => value(InlineTable::from_iter(pairs.iter().copied())),
                };
            }
            servers.insert(SERVER, entry.into());
        }
        (Action::Remove, Some(name)) => {
            let entry = servers.remove(&name);
            let above = entry.as_ref().and_then(|entry| entry.as_table()?.decor().prefix()?.as_str());
            comments.extend(above.filter(|above| above.contains('#')));
        }
    }
    Ok(Some(config.to_string() + &comments).filter(|text| !text.trim().is_empty()))
}

/// Completes the list of variables that the host passes to our server. Returns whether any was missing.
fn add_missing_variables(entry: &mut Item, mcp: &Mcp) -> bool {
    let listing =
        mcp.our_entry.iter().find(|(_, field)| matches!(field, Field::List(words) if *words == PASSED_VARIABLES));
    let list = listing.and_then(|(key, _)| entry[key].or_insert(value(Array::new())).as_array_mut());
    let Some(list) = list else { return false };
    let is_missing = |name: &&str| list.iter().all(|listed| listed.as_str() != Some(name));
    let missing: Vec<_> = PASSED_VARIABLES.iter().copied().filter(is_missing).collect();
    missing.iter().for_each(|name| list.push(*name));
    !missing.is_empty()
}
