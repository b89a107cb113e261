//! The XML of project files: found among other text, limited in depth, with no entities, and read in any letter case.

use std::ops::Range;
use std::path::Path;

use roxmltree::{Document, Node};

use crate::error::{Place, Result};
use crate::text::Text;

const MAX_DEPTH: usize = 100;

/// A file reduced to its root element, which stays at its line and column.
pub struct Xml {
    text: Text,
}

impl Xml {
    /// `roots` are the names that the root may have, without their prefix.
    pub fn read(file: &Path, roots: &[&str], warnings: &mut Vec<String>) -> Result<Xml> {
        let mut text = Text::read(file)?;
        if find_root(&text.content, roots).is_none() && text.content.contains("&lt;") {
            // A page that shows the file's source has it escaped.
            let escapes = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#34;", "\""), ("&amp;", "&")];
            let plain = escapes.iter().fold(text.content, |content, (from, to)| content.replace(from, to));
            text = Text::new(file, plain);
        }
        let content = &text.content;
        let Some(root) = find_root(content, roots) else {
            return Err(text.place(0).error(format!("this file has none of the elements {}", roots.join(", "))));
        };
        let (before, after) = (&content[..root.start], &content[root.end..]);
        if let Some(at) = before.find("<!ENTITY") {
            return Err(text.place(at).error("XML entities are not allowed in project files\nremove the DOCTYPE"));
        }
        if !is_only_prolog(before) || !is_only_prolog(after) {
            let page = "has text around its XML, as if saved from a web page; that text was ignored";
            warnings.push(format!("{} {page}", file.display()));
        }
        let start = text.place(root.start);
        let kept = "\n".repeat(start.line - 1) + &" ".repeat(start.column - 1) + &content[root];
        let text = Text::new(file, kept);
        refuse_deep_nesting(&text)?;
        Ok(Xml { text })
    }

    pub fn parse(&self) -> Result<Document<'_>> {
        Document::parse(&self.text.content).map_err(|error| {
            let position = error.pos();
            let place = match error {
                roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                    self.text.place(self.text.content.trim_end().len())
                }
                _ => Place { line: position.row as usize, column: position.col as usize, ..self.text.place(0) },
            };
            let cause = error.to_string().replace(&format!(" at {position}"), "");
            place.error(format!("malformed XML: {cause}\nrepair the file, or restore it from version control"))
        })
    }

    pub fn root<'a>(&'a self, document: &'a Document<'a>) -> Element<'a> {
        Element { node: document.root_element(), text: &self.text }
    }
}

/// From the first start tag with one of these names to its last end tag, or to the end of a file that was cut short.
fn find_root(content: &str, roots: &[&str]) -> Option<Range<usize>> {
    let (start, name) = tags(content).find_map(|(at, tag)| {
        let name = tag.split(|c: char| c.is_whitespace() || matches!(c, '>' | '/')).next()?;
        let local = name.rsplit(':').next()?;
        roots.iter().any(|root| root.eq_ignore_ascii_case(local)).then_some((at, name))
    })?;
    let end_tag = content.rfind(&format!("</{name}")).filter(|&at| at > start);
    let end = end_tag.and_then(|at| Some(at + content[at..].find('>')? + 1));
    Some(start..end.unwrap_or(content.len()))
}

/// Each `<` outside comments, with the text up to the next.
fn tags(content: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut comment_end = 0;
    content.match_indices('<').filter_map(move |(at, _)| {
        let rest = &content[at + 1..];
        if at >= comment_end && rest.starts_with("!--") {
            comment_end = rest.find("-->").map_or(content.len(), |length| at + length);
        }
        (at >= comment_end).then(|| (at, rest.split('<').next().unwrap_or_default()))
    })
}

/// Whether there is nothing but declarations, comments and space.
fn is_only_prolog(mut rest: &str) -> bool {
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}' | '\0'));
        let skip = |(open, close): (&str, &str)| Some(rest.strip_prefix(open)?.split_once(close)?.1);
        match [("<?", "?>"), ("<!--", "-->")].into_iter().find_map(skip) {
            Some(after) => rest = after,
            None => return rest.is_empty(),
        }
    }
}

/// The parser recurses, so depth is counted before it starts.
fn refuse_deep_nesting(text: &Text) -> Result<()> {
    let mut depth = 0_usize;
    for (at, tag) in tags(&text.content) {
        let mut quote = None;
        let end = tag.find(|c| {
            match quote {
                None if matches!(c, '"' | '\'') => quote = Some(c),
                Some(open) if open == c => quote = None,
                _ => {}
            }
            quote.is_none() && c == '>'
        });
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if !tag.starts_with(['?', '!']) && !end.is_some_and(|end| tag[..end].ends_with('/')) {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return Err(text.place(at).error(format!("elements are nested more than {MAX_DEPTH} deep")));
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    node: Node<'a, 'a>,
    text: &'a Text,
}

impl<'a> Element<'a> {
    pub fn is(self, name: &str) -> bool {
        self.node.tag_name().name().eq_ignore_ascii_case(name)
    }

    pub fn place(self) -> Place {
        self.text.place(self.node.range().start)
    }

    pub fn children(self, name: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.node.children().map(move |node| Element { node, ..self }).filter(move |child| child.is(name))
    }

    pub fn descendants(self, name: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.node.descendants().map(move |node| Element { node, ..self }).filter(move |child| child.is(name))
    }

    pub fn content(self) -> &'a str {
        self.node.text().unwrap_or_default()
    }

    /// Those with a value, and without a namespace.
    pub fn attributes(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let plain = self.node.attributes().filter(|attribute| attribute.namespace().is_none());
        plain.map(|attribute| (attribute.name(), attribute.value().trim())).filter(|(_, value)| !value.is_empty())
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.attributes().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn owned(self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    /// An attribute with any prefix, as in a platform's files.
    pub fn qualified(self, name: &str) -> Option<String> {
        self.node.attributes().find(|it| it.name().eq_ignore_ascii_case(name)).map(|it| it.value().to_owned())
    }

    pub fn required(self, name: &str) -> Result<String> {
        let element = self.node.tag_name().name();
        self.owned(name).ok_or_else(|| self.place().error(format!("<{element}> lacks its {name:?} attribute")))
    }

    pub fn switch(self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, "true or false")
    }

    pub fn number(self, name: &str) -> Result<Option<u32>> {
        self.parsed(name, "a whole number")
    }

    fn parsed<T: std::str::FromStr>(self, name: &str, expected: &str) -> Result<Option<T>> {
        let refusal = |value| self.place().error(format!("{name} is {value:?}, and must be {expected}"));
        self.get(name).map(|value| value.to_ascii_lowercase().parse().map_err(|_| refusal(value))).transpose()
    }
}
