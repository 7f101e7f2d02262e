// A small highlighter for definitions and loop nests, which are Python in form, and for C.

const anyOf = (words) => new RegExp(`\\b(?:${words.trim().split(/\s+/).join("|")})\\b`);
const NUMBER = /\b(?:0x[\da-fA-F.]+(?:p[-+]?\d+)?|\d[\d_]*\.?\d*(?:[eE][-+]?\d+)?)[fuUlL]*/;
const STRING = /"(?:[^"\\\n]|\\.)*"|(?<![\w'])'(?:[^'\\\n]|\\.)*'/; // a prime inside a name opens none

/** The first rule that matches at a place wins. */
const grammar = (rules) =>
  new RegExp(
    Object.entries(rules)
      .map(([kind, rule]) => `(?<${kind}>${rule.source})`)
      .join("|"),
    "gm",
  );

const GRAMMARS = {
  python: grammar({
    comment: /#.*|"""[^]*?(?:"""|(?![^]))/,
    string: STRING,
    keyword: anyOf("def return for in if else and or not lambda import as const extern True False None"),
    type: anyOf("f16 bf16 f32 f64 i8 u8 i16 u16 i32 u32 i64 u64 bool"),
    call: /\b(?:sum|prod|max|min|argmax|argmin)(?=\[)|\b[A-Za-z_]\w*(?=\()/,
    number: NUMBER,
  }),
  c: grammar({
    comment: /\/\/.*|\/\*[^]*?(?:\*\/|(?![^]))/,
    string: STRING,
    directive: /^[ \t]*#[ \t]*\w+/,
    keyword: anyOf(`break case const continue default do else enum extern for goto if inline restrict return sizeof
      static struct switch typedef union volatile while __attribute__ __restrict`),
    type: anyOf(
      "void char short int long float double signed unsigned _Bool _Float16 \\w+_t (?:tw_)?[fiu]\\d+(?:x\\d+)?",
    ),
    call: /\b[A-Za-z_]\w*(?=\()/,
    number: NUMBER,
  }),
  shell: grammar({ comment: /(?<!\S)#.*/, string: STRING, keyword: /(?<!\S)--?[A-Za-z][\w-]*/ }),
};

/** The text as lines, each a list of {text, kind}. Plain text has no kind. */
export function highlight(text, language) {
  const lines = [[]];
  const add = (run, kind) =>
    run.split(/\r\n|\r|\n/).forEach((piece, position) => {
      if (position) lines.push([]);
      if (piece) lines.at(-1).push({ text: piece, kind });
    });
  let done = 0;
  for (const match of language ? text.matchAll(GRAMMARS[language]) : []) {
    add(text.slice(done, match.index));
    add(
      match[0],
      Object.keys(match.groups).find((kind) => match.groups[kind] !== undefined),
    );
    done = match.index + match[0].length;
  }
  add(text.slice(done));
  return lines;
}
