//! Rewriting one server's `allow_tools`, and nothing else in the file.

use anyhow::Context;
use toml_edit::{Array, DocumentMut, Item, RawString, Value};
use toolshed_mcp::text::without_bom;

const KEY: &str = "allow_tools";

pub(super) fn rewrite(text: &str, server: &str, tools: &[String]) -> anyhow::Result<String> {
    let body = without_bom(text);
    let mut document: DocumentMut = body.parse()?;
    let entry = document.get_mut("mcp_servers").and_then(|servers| servers.get_mut(server));
    let entry = entry.and_then(Item::as_table_like_mut).context("the server has no table")?;
    let list = entry.entry(KEY).or_insert(toml_edit::value(Array::new()));
    replace(list.as_array_mut().context("`allow_tools` is not a list")?, tools);
    // The library drops the byte order mark, and writes Unix line ends.
    let edited = format!("{}{document}", text.strip_suffix(body).unwrap_or_default());
    Ok(if text.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    })
}

/// Entries that stay keep their place, and the comments around those that go are kept too.
fn replace(list: &mut Array, tools: &[String]) {
    let text =
        |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or_default().to_owned();
    let last_prefix = text(list.iter().last().and_then(|last| last.decor().prefix()));
    let line_start = last_prefix.rsplit_once('\n').map(|(_, indent)| format!("\n{indent}"));
    let (mut entries, mut comments) = (Vec::<Value>::new(), String::new());
    for mut entry in list.iter().cloned() {
        let (before, after) = (text(entry.decor().prefix()), text(entry.decor().suffix()));
        if tools.iter().any(|tool| Some(tool.as_str()) == entry.as_str()) {
            entry.decor_mut().set_prefix(joined(&std::mem::take(&mut comments), &before));
            entries.push(entry);
        } else {
            let kept = [before, after].into_iter().filter(|space| space.contains('#'));
            comments = kept.fold(comments, |comments, more| joined(&comments, &more));
        }
    }
    let mut trailing = joined(&comments, &text(Some(list.trailing())));
    for tool in tools {
        if entries.iter().all(|entry| entry.as_str() != Some(tool)) {
            let space = line_start.as_deref().unwrap_or(if entries.is_empty() { "" } else { " " });
            // A comment after the last entry is about that entry, so the new one goes below it.
            let comment = if trailing.contains('#') {
                std::mem::replace(&mut trailing, "\n".into())
            } else {
                String::new()
            };
            entries.push(Value::from(tool).decorated(joined(&comment, space), ""));
        }
    }
    if let Some(first) = entries.first_mut().filter(|first| text(first.decor().prefix()) == " ") {
        first.decor_mut().set_prefix("");
    }
    list.clear();
    entries.into_iter().for_each(|entry| list.push_formatted(entry));
    list.set_trailing(trailing);
}

/// Two stretches of white space and comments, with no blank line where they meet.
fn joined(first: &str, second: &str) -> String {
    let first = if second.starts_with('\n') { first.trim_end() } else { first };
    [first, second].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_list(list: &str, tools: &[&str]) -> String {
        let file = |list: &str| {
            format!("\u{feff}# a\n[mcp_servers.s] # b\nallow_tools = {list} # c\nurl = 'u'\n")
        };
        let tools = Vec::from_iter(tools.iter().map(|tool| tool.to_string()));
        let rewritten = rewrite(&file(list), "s", &tools).unwrap();
        let windows = rewrite(&file(list).replace('\n', "\r\n"), "s", &tools).unwrap();
        assert_eq!(windows, rewritten.replace('\n', "\r\n"));
        let frame = file("@");
        let (before, after) = frame.split_once('@').unwrap();
        rewritten.strip_prefix(before).unwrap().strip_suffix(after).unwrap().to_owned()
    }

    #[test]
    fn only_the_entries_change() {
        assert_eq!(with_list(r#"["a", 'b']"#, &["c\"", "b", "b"]), r#"['b', 'c"']"#);
        assert_eq!(with_list(r#"["a"]"#, &[]), "[]");
    }

    #[test]
    fn comments_inside_the_list_stay() {
        let list = "[\n  \"a\", # one\n  \"b\", # two\n]";
        assert_eq!(with_list(list, &["a", "b"]), list);
        assert_eq!(
            with_list(list, &["a", "b", "c"]),
            "[\n  \"a\", # one\n  \"b\", # two\n  \"c\",\n]"
        );
        let emptied = with_list(list, &[]);
        assert!(emptied.contains("# one\n") && emptied.ends_with("# two\n]"), "{emptied}");
    }
}
