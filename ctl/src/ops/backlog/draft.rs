//! Another tracker's task, and how it is fitted to the board's limits. Whatever doesn't fit is named.

use std::collections::BTreeSet;

use harness_proto::board::backlog::{Fields, MAX_FIELD_BYTES, MAX_FIELDS};
use harness_proto::board::work::{ItemState, MAX_DEPENDENCIES, MAX_LABELS, MAX_NOTES, Note, PortableItem, Priority};
use harness_proto::secrets::{MASK, Masker, refuse_in};
use harness_proto::{Digest, ItemId, Label, Result, Text, Timestamp, Title};
use serde_json::Value;

use super::record::{Record, name_of};

#[derive(Default)]
pub struct Draft {
    pub id: String,
    pub title: String,
    pub body: String,
    pub standing: Standing,
    pub priority: Option<Priority>,
    pub labels: Vec<String>,
    pub after: Vec<String>,
    pub parent: Option<String>,
    /// It is parked in place of a dependency, which its descendants would have inherited.
    pub parks_descendants: bool,
    pub not_before: Option<Timestamp>,
    pub comments: Vec<Comment>,
    /// Who wrote its text, if a person must approve that.
    pub stranger: Option<String>,
    /// The fields that the board has no place of its own for.
    pub rest: Record,
}

#[derive(Clone, Default, PartialEq)]
pub enum Standing {
    #[default]
    Open,
    Done,
    Cancelled,
    /// Not for an agent to take, for this reason.
    Parked(String),
}

pub struct Comment {
    pub author: Option<String>,
    pub at: Option<Timestamp>,
    pub text: String,
}

impl Draft {
    /// Parks it, unless it is closed or parked already.
    pub fn park(&mut self, why: impl Into<String>) {
        if self.standing == Standing::Open {
            self.standing = Standing::Parked(why.into());
        }
    }

    /// Parks it and its descendants, for a dependency that the board can't express.
    pub fn hold_back(&mut self, why: impl Into<String>) {
        self.parks_descendants |= !matches!(self.standing, Standing::Done | Standing::Cancelled);
        self.park(why);
    }

    /// The item, and what had to be left out of it.
    pub fn fit(mut self) -> Result<(PortableItem, Vec<String>)> {
        let mut fitter = Fitter::default();
        let id = item_id(&self.id)?;
        let mut after = self.after.iter().map(|id| item_id(id)).collect::<Result<BTreeSet<_>>>()?;
        if after.remove(&id) {
            fitter.left_out.push("its dependency on itself".into());
        }
        if after.len() > MAX_DEPENDENCIES {
            self.park(format!("it has {} dependencies, and the board takes {MAX_DEPENDENCIES}", after.len()));
            fitter.left_out.push(format!("{} of its dependencies", after.len() - MAX_DEPENDENCIES));
        }

        let mut title =
            fitter.masked(self.title).trim_end_matches('\0').split_whitespace().collect::<Vec<_>>().join(" ");
        let mut body = fitter.masked(self.body);
        if title.len() > Title::MAX_BYTES {
            body = format!("{title}\n\n{body}");
            title = format!("{title:.200}...");
        }
        let mut pieces = pieces(&body);
        let mut item = PortableItem::new(id, title.parse()?);
        item.body = pieces.next().map(str::parse).transpose()?;
        for piece in pieces {
            let by = "the rest of the body".parse()?;
            item.notes.push(Note { by, at: Timestamp::default(), text: piece.parse()? });
        }
        for Comment { author, at, text } in self.comments {
            let by = author.and_then(|author| fitter.label(author)).map_or_else(|| "someone".parse(), Ok)?;
            for piece in self::pieces(&fitter.masked(text)) {
                item.notes.push(Note { by: by.clone(), at: at.unwrap_or_default(), text: piece.parse()? });
            }
        }
        // Agents need room for notes of their own.
        fitter.keep_first(MAX_NOTES - 50, &mut item.notes, "comments");

        let mut labels: Vec<_> = self.labels.into_iter().filter_map(|label| fitter.label(label)).collect();
        fitter.keep_first(MAX_LABELS, &mut labels, "labels");
        item.labels = labels.into_iter().collect();
        item.priority = self.priority.unwrap_or_default();
        item.after = after.into_iter().take(MAX_DEPENDENCIES).collect();
        item.parent = self.parent.as_deref().map(item_id).transpose()?;
        item.not_before = self.not_before;
        item.stranger = self.stranger.map(|who| one_line(&who).parse()).transpose()?;
        item.fields = fitter.fields(self.rest);
        match self.standing {
            Standing::Open => {}
            Standing::Done => item.state = Some(ItemState::Done),
            Standing::Cancelled => item.state = Some(ItemState::Cancelled),
            Standing::Parked(why) => item.park(&fitter.masked(why)),
        }
        Ok((item, fitter.left_out))
    }
}

#[derive(Default)]
struct Fitter {
    left_out: Vec<String>,
}

impl Fitter {
    /// One pasted key must not keep a whole backlog off the board.
    fn masked(&mut self, text: String) -> String {
        if refuse_in(&text).is_ok() {
            return text;
        }
        self.left_out.push("what looks like a key, a token or a password".into());
        Some(Masker::default().mask(&text)).filter(|masked| refuse_in(masked).is_ok()).unwrap_or_else(|| MASK.into())
    }

    fn label(&mut self, text: String) -> Option<Label> {
        let text = self.masked(text);
        let label = one_line(&text);
        if label.len() + 4 > Label::MAX_BYTES {
            self.left_out.push(format!("the end of `{label:.40}...`"));
        }
        label.parse().ok()
    }

    fn keep_first<T>(&mut self, most: usize, all: &mut Vec<T>, things: &str) {
        if all.len() > most {
            self.left_out.push(format!("the last {} of its {things}", all.len() - most));
            all.truncate(most);
        }
    }

    fn fields(&mut self, rest: Record) -> Fields {
        let mut texts: Vec<_> = rest.0.into_iter().filter_map(|(name, value)| Some((name, text_of(&value)?))).collect();
        // Dates and names are short, and must not be crowded out.
        texts.sort_by_key(|(_, text)| text.len());
        let mut fields = Fields::new();
        let mut bytes = 0;
        for (name, text) in texts {
            let text = self.masked(text);
            bytes += name.len() + text.len();
            // A sync needs room for its own.
            match (name.parse(), text.parse()) {
                (Ok(name), Ok(text)) if fields.len() < MAX_FIELDS - 8 && bytes <= MAX_FIELD_BYTES / 2 => {
                    fields.insert(name, text);
                }
                _ => self.left_out.push(format!("its field `{name:.64}`")),
            }
        }
        fields
    }
}

/// `None` for a value that says nothing.
fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Array(all) => Some(all.iter().filter_map(text_of).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => (!fields.is_empty()).then(|| value.to_string()),
        scalar => name_of(scalar),
    }
    .filter(|text| !text.is_empty())
}

fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(text.floor_char_boundary(Text::MAX_BYTES));
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}

fn one_line(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    let text = text.trim();
    text[..text.floor_char_boundary(Label::MAX_BYTES)].trim_end().into()
}

/// The id itself where the board takes it, and otherwise the nearest that it does.
pub fn item_id(id: &str) -> Result<ItemId> {
    id.trim().parse().or_else(|_| format!("{}-{}", slug(id), short_hash(id)).trim_start_matches('-').parse())
}

/// For a task with no id of its own, so that importing it again finds it on the board.
pub fn short_hash(text: &str) -> String {
    Digest::of(text).hex()[..10].into()
}

/// A few words of `text`, fit for an id.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let slug = words.collect::<Vec<_>>().join("-").to_lowercase();
    slug[..slug.floor_char_boundary(40)].trim_end_matches('-').into()
}
