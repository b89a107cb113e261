//! The functions by which a kernel loads and stores bytes, over arrays that WGSL gives one element type each.

/// Ordered so that a set of them has each function once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Access {
    is_store: bool,
    /// A power of two up to 16, to which the offset is aligned.
    bytes: usize,
}

/// The element type of an array. Two views of one array would be assumed not to overlap, so it has only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    Quads,
    Pairs,
    Words,
    Halves,
    /// Words whose bytes different threads may store at once.
    Atomic,
}

impl View {
    /// Any view serves any load, but an element is no wider than the narrowest store.
    pub(super) fn serving<'a>(accesses: impl IntoIterator<Item = &'a Access> + Clone, has_halves: bool) -> View {
        match accesses.clone().into_iter().filter(|access| access.is_store).map(|access| access.bytes).min() {
            None => View::for_loads(accesses),
            Some(16) => View::Quads,
            Some(8) => View::Pairs,
            Some(4) => View::Words,
            Some(2) if has_halves => View::Halves,
            Some(_) => View::Atomic,
        }
    }

    pub(super) fn for_loads<'a>(accesses: impl IntoIterator<Item = &'a Access>) -> View {
        match accesses.into_iter().map(|access| access.bytes).max() {
            Some(16) => View::Quads,
            Some(8) => View::Pairs,
            _ => View::Words,
        }
    }

    pub(super) fn element(self) -> &'static str {
        ["vec4<u32>", "vec2<u32>", "u32", "u16", "atomic<u32>"][self as usize]
    }

    pub(super) fn bytes(self) -> usize {
        [16, 8, 4, 2, 4][self as usize]
    }

    fn load_word(self, array: &str, word: &str) -> String {
        match self {
            View::Halves => format!("u32({array}[{word} * 2u]) | (u32({array}[{word} * 2u + 1u]) << 16u)"),
            View::Atomic => format!("atomicLoad(&{array}[{word}])"),
            _ => self.place(array, word),
        }
    }

    fn store_word(self, array: &str, word: &str, value: &str) -> String {
        match self {
            View::Halves => {
                format!("{array}[{word} * 2u] = u16({value}); {array}[{word} * 2u + 1u] = u16({value} >> 16u);")
            }
            View::Atomic => format!("atomicStore(&{array}[{word}], {value});"),
            _ => format!("{} = {value};", self.place(array, word)),
        }
    }

    fn place(self, array: &str, word: &str) -> String {
        match self.bytes() / 4 {
            1 => format!("{array}[{word}]"),
            words => format!("{array}[{word} >> {}u][{word} & {}u]", words.ilog2(), words - 1),
        }
    }
}

impl Access {
    /// From the first part of its function's name, such as `load16`.
    pub(super) fn named(name: &str) -> Option<Access> {
        let digits = name.strip_prefix("load").or(name.strip_prefix("store"))?;
        let bytes = digits.parse().ok().filter(|bytes| [1, 2, 4, 8, 16].contains(bytes))?;
        Some(Access { is_store: name.starts_with("store"), bytes })
    }

    /// For memory that begins at `start` in the first of `arrays`, of which all but the last hold `span` bytes.
    pub(super) fn function(self, home: &str, arrays: &[(String, View)], start: usize, span: usize) -> String {
        let bytes = self.bytes;
        let ty = if bytes > 4 { format!("vec{}<u32>", bytes / 4) } else { "u32".into() };
        let head = match self.is_store {
            true => format!("fn store{bytes}_{home}(offset: u32, value: {ty})"),
            false => format!("fn load{bytes}_{home}(offset: u32) -> {ty}"),
        };
        let part = |(part, (array, view)): (usize, &(String, View))| {
            let condition =
                if part + 1 < arrays.len() { format!("if offset < {}u ", (part + 1) * span) } else { String::new() };
            let statements = if self.is_store { self.store(array, *view) } else { self.load(array, *view) };
            format!("{condition}{{ let at = offset + {start}u - {}u; {statements} }}", part * span)
        };
        format!("{head} {{ {} }}", Vec::from_iter(arrays.iter().enumerate().map(part)).join(" else "))
    }

    /// Written so that a compiler can see their alignment, and join them.
    fn words(self) -> impl Iterator<Item = String> {
        let words = self.bytes.div_ceil(4);
        (0..words).map(move |word| format!("((at >> {}u) * {words}u + {word}u)", words.ilog2() + 2))
    }

    fn is_one_element(self, view: View) -> bool {
        self.bytes == view.bytes() && view != View::Atomic
    }

    /// Less than a word comes in the low bits, with anything above.
    fn load(self, array: &str, view: View) -> String {
        let words = Vec::from_iter(self.words().map(|word| view.load_word(array, &word))).join(", ");
        match self.bytes {
            4.. if self.is_one_element(view) => format!("return {array}[at >> {}u];", self.bytes.ilog2()),
            4 => format!("return {words};"),
            5.. => format!("return vec{}({words});", self.bytes / 4),
            _ => format!("return ({words}) >> ((at & 3u) * 8u);"),
        }
    }

    fn store(self, array: &str, view: View) -> String {
        match self.bytes {
            2 if view == View::Halves => format!("{array}[at >> 1u] = u16(value);"),
            bytes @ ..4 => format!(
                "let shift = (at & 3u) * 8u; atomicAnd(&{array}[at >> 2u], ~({:#x}u << shift)); \
                 atomicOr(&{array}[at >> 2u], value << shift);",
                (1 << (8 * bytes)) - 1
            ),
            bytes if self.is_one_element(view) => format!("{array}[at >> {}u] = value;", bytes.ilog2()),
            bytes => {
                let part = |position| if bytes > 4 { format!("value[{position}]") } else { "value".into() };
                self.words()
                    .enumerate()
                    .map(|(position, word)| view.store_word(array, &word, &part(position)))
                    .collect()
            }
        }
    }
}
